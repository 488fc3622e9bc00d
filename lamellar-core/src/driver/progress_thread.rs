//! The thread that keeps a PE responsive while its program computes or its handlers block.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ThreadPool;
use crate::engine::Engine;
use crate::log::warn;
use crate::stall::LOOKS;

const TICK: Duration = Duration::from_millis(1);

/// A tick interrupts a busy core, which in a virtual machine costs several percent of a
/// millisecond. So once a driver has been stepping for a number of ticks, they come less often.
const DRIVEN_TICKS: u32 = 8;
const SLOW_TICK: Duration = Duration::from_millis(4);

#[derive(Default)]
pub(super) struct ProgressThread {
    /// Whether it has stopped ticking, or is about to.
    dormant: AtomicBool,
    thread: OnceLock<Thread>,
    handle: Mutex<Option<JoinHandle<()>>>,
}

impl ProgressThread {
    pub(super) fn start(
        &self,
        thread_pool: Arc<ThreadPool>,
        engine: Arc<Engine>,
        stall_limit: Duration,
    ) -> std::io::Result<()> {
        let handle = thread::Builder::new()
            .name("lamellar-watch".into())
            .spawn(move || watch(&thread_pool, &engine, stall_limit))?;
        self.thread.get_or_init(|| handle.thread().clone());
        *self.handle.lock() = Some(handle);
        Ok(())
    }

    /// Makes sure that it ticks.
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
        self.thread.get().into_iter().for_each(Thread::unpark);
    }
}

/// Looks for stalls when that is due.
struct StallDetector {
    limit: Duration,
    last_look: Instant,
}

impl StallDetector {
    /// Returns the time until the next look.
    fn look(&mut self, engine: &Engine, now: Instant) -> Duration {
        if now - self.last_look >= self.limit / LOOKS {
            self.last_look = now;
            engine.look_for_stalls(now, self.limit).iter().for_each(|report| warn(report));
        }
        (self.limit / LOOKS).saturating_sub(now - self.last_look).max(TICK)
    }
}

fn watch(thread_pool: &ThreadPool, engine: &Engine, stall_limit: Duration) {
    let mut detector = StallDetector { limit: stall_limit, last_look: Instant::now() };
    // It recruits for the work that it queues only if no driver is stepping.
    super::CURRENT.set(thread_pool);
    let steps = || (thread_pool.caller_steps.load(Relaxed), thread_pool.worker_steps.load(Relaxed));
    let is_stopped = || thread_pool.stopped.load(SeqCst);
    let mut driven_ticks = 0u32;
    while !is_stopped() {
        let steps_before = steps();
        thread::park_timeout(if driven_ticks < DRIVEN_TICKS { TICK } else { SLOW_TICK });
        let now = Instant::now();
        engine.tick(now);
        detector.look(engine, now);

        let is_driven = steps() != steps_before;
        driven_ticks = if is_driven { driven_ticks.saturating_add(1) } else { 0 };
        let is_unattended = !is_driven && !thread_pool.has_listener();
        if is_unattended {
            engine.communicate();
        }
        // A driver that is stepping will take one permit itself.
        let spare_permits =
            engine.free_permits().min(engine.permits().saturating_sub(is_driven.into()));
        match engine.queued_work().min(spare_permits).max(is_unattended.into()) {
            0 => {}
            wanted => thread_pool.wake_workers(wanted),
        }

        let is_needed = || !thread_pool.has_listener() || engine.needs_tick();
        if !is_needed() {
            let dormant = &thread_pool.progress_thread.dormant;
            dormant.store(true, SeqCst);
            while dormant.load(SeqCst) && !is_needed() && !is_stopped() {
                thread::park_timeout(detector.look(engine, Instant::now()));
            }
            dormant.store(false, SeqCst);
            driven_ticks = 0;
        }
    }
}
