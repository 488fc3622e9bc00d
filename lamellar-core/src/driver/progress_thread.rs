//! The thread that keeps a PE responsive while its program computes or its handlers block.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{StallCheck, ThreadPool};
use crate::base::spawn::spawn_thread;
use crate::engine::{Engine, run_queue};

const TICK: Duration = Duration::from_millis(1);

/// A tick interrupts a busy core, which in a virtual machine costs several percent of a millisecond.
/// So the period grows to `SLOW_TICK` once a driver has been stepping for this many ticks.
const DRIVEN_TICKS: u32 = 8;
const SLOW_TICK: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct ProgressThread {
    /// Whether the thread has stopped ticking, or is about to.
    dormant: AtomicBool,
    thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl ProgressThread {
    pub(super) fn start(
        &self,
        thread_pool: Arc<ThreadPool>,
        engine: Arc<Engine>,
        check_stalls: StallCheck,
    ) -> std::io::Result<()> {
        let body = Box::new(move || run(&thread_pool, &engine, check_stalls));
        let handle = spawn_thread("lamellar-watch", body)?;
        self.thread.get_or_init(|| handle.thread().clone());
        *self.handle.lock() = Some(handle);
        Ok(())
    }

    /// Restarts the ticks if the thread is dormant.
    #[inline]
    pub(super) fn wake(&self) {
        if self.dormant.load(SeqCst) && self.dormant.swap(false, SeqCst) {
            self.unpark();
        }
    }

    pub(super) fn stop(&self) -> Option<JoinHandle<()>> {
        self.unpark();
        self.handle.lock().take()
    }

    fn unpark(&self) {
        if let Some(thread) = self.thread.get() {
            thread.unpark();
        }
    }
}

fn run(thread_pool: &ThreadPool, engine: &Engine, mut check_stalls: StallCheck) {
    // Count as a driver, so that work queued from this thread wakes nobody. The loop below decides
    // how many workers to wake.
    let _driver = super::DriverGuard::begin(thread_pool);
    let steps = || (thread_pool.caller_steps.load(Relaxed), thread_pool.worker_steps.load(Relaxed));
    let is_stopped = || thread_pool.stopped.load(SeqCst);
    let mut driven_ticks = 0u32;
    while !is_stopped() {
        let steps_before = steps();
        thread::park_timeout(if driven_ticks < DRIVEN_TICKS { TICK } else { SLOW_TICK });
        let now = Instant::now();
        engine.tick(now);
        check_stalls(engine, now);

        let is_driven = steps() != steps_before;
        driven_ticks = if is_driven { driven_ticks.saturating_add(1) } else { 0 };
        let is_unattended = !is_driven && !thread_pool.has_listener();
        if is_unattended {
            engine.communicate();
        }
        // A driver that is stepping will take one permit itself.
        let spare_permits = run_queue::free_permits(engine)
            .min(run_queue::permits(engine).saturating_sub(is_driven.into()));
        match run_queue::queued_work(engine).min(spare_permits).max(is_unattended.into()) {
            0 => {}
            wanted => thread_pool.wake_workers(wanted),
        }

        let is_needed = || !thread_pool.has_listener() || engine.needs_tick();
        if !is_needed() {
            let dormant = &thread_pool.progress_thread.dormant;
            dormant.store(true, SeqCst);
            while dormant.load(SeqCst) && !is_needed() && !is_stopped() {
                thread::park_timeout(check_stalls(engine, Instant::now()).max(TICK));
            }
            dormant.store(false, SeqCst);
            driven_ticks = 0;
        }
    }
}
