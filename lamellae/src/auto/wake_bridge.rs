//! Waits on two transports at once: a thread sleeps in one, and wakes the sleeper in the other.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::{self, JoinHandle};

use crate::contract::Lamellae;
use crate::sys::helper_thread;

pub(super) struct WakeBridge {
    flags: Arc<Flags>,
    from: Arc<dyn Lamellae>,
    thread: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Flags {
    is_armed: AtomicBool,
    has_fired: AtomicBool,
    is_stopped: AtomicBool,
}

impl WakeBridge {
    pub(super) fn start(from: Arc<dyn Lamellae>, to: Arc<dyn Lamellae>) -> io::Result<Self> {
        let flags = Arc::new(Flags::default());
        let (its_flags, its_source) = (flags.clone(), from.clone());
        let thread = helper_thread::spawn("lamellar-relay", move || {
            while !its_flags.is_stopped.load(SeqCst) {
                if its_flags.is_armed.swap(false, SeqCst) {
                    its_source.wait(None);
                    its_flags.has_fired.store(true, SeqCst);
                    to.wake();
                } else {
                    thread::park();
                }
            }
        })?;
        Ok(Self { flags, from, thread: Some(thread) })
    }

    /// Makes the thread wait once on the first transport, and then wake the second.
    pub(super) fn arm(&self) {
        if !self.flags.is_armed.swap(true, SeqCst)
            && let Some(bridge) = &self.thread
        {
            bridge.thread().unpark();
        }
    }

    /// Whether one of the thread's waits has ended since the last call.
    pub(super) fn has_fired(&self) -> bool {
        self.flags.has_fired.load(Relaxed) && self.flags.has_fired.swap(false, SeqCst)
    }
}

impl Drop for WakeBridge {
    fn drop(&mut self) {
        self.flags.is_stopped.store(true, SeqCst);
        self.from.wake();
        if let Some(bridge) = self.thread.take() {
            bridge.thread().unpark();
            let _ = bridge.join();
        }
    }
}
