//! Waking a driver, whether it is parked or blocked in the transport.

#[cfg(all(test, loom))]
mod model;

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::task::Wake;
#[cfg(not(all(test, loom)))]
use std::{sync::atomic::AtomicU8, thread};

use lamellae::Lamellae;
#[cfg(all(test, loom))]
use loom::{sync::atomic::AtomicU8, thread};

use crate::engine::Engine;

const AWAKE: u8 = 0;
const NOTIFIED: u8 = 1;
const PARKED: u8 = 2;
const LISTENING: u8 = 3;

pub(super) struct Parker {
    state: AtomicU8,
    thread: thread::Thread,
    transport: Arc<dyn Lamellae>,
    /// Whether the thread is in `block_on`, and not a worker.
    pub(super) is_caller: bool,
}

impl Parker {
    /// Creates a parker for the calling thread.
    pub(super) fn new(engine: &Engine, is_caller: bool) -> Arc<Self> {
        let (thread, transport) = (thread::current(), engine.transport.clone());
        Arc::new(Self { state: AtomicU8::new(AWAKE), thread, transport, is_caller })
    }

    pub(super) fn notify(&self) {
        match self.state.swap(NOTIFIED, AcqRel) {
            PARKED => self.thread.unpark(),
            LISTENING => self.transport.wake(),
            _ => {}
        }
    }

    #[inline]
    pub(super) fn is_notified(&self) -> bool {
        self.state.load(Acquire) == NOTIFIED
    }

    /// Clears the notification, and returns whether there was one.
    #[inline]
    pub(super) fn take(&self) -> bool {
        self.is_notified() && self.state.swap(AWAKE, AcqRel) == NOTIFIED
    }

    /// Sleeps unless a notification is pending, and does not clear it. May return spuriously.
    pub(super) fn sleep(&self, listen: bool) {
        let asleep = if listen { LISTENING } else { PARKED };
        if self.state.compare_exchange(AWAKE, asleep, AcqRel, Acquire).is_ok() {
            if listen {
                self.transport.wait(None)
            } else {
                thread::park()
            }
            let _ = self.state.compare_exchange(asleep, AWAKE, AcqRel, Acquire);
        }
    }
}

impl Wake for Parker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Another part of this thread's future may have work, which spinning would hold up.
        super::busy_poll::forbid();
        self.notify();
    }
}
