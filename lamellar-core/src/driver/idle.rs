//! What a driver does between running out of work and sleeping.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::{ThreadPool, yielding};
use crate::engine::Engine;

/// How many times longer an empty step takes in this build than in an optimised one.
pub(super) const STEP_COST: u32 = if cfg!(debug_assertions) { 32 } else { 1 };

/// Empty steps before a search is counted in `searching`. A round trip ends sooner, and so avoids the
/// atomic updates.
const UNANNOUNCED_SPINS: u32 = 64 / STEP_COST;

/// Empty steps before the clock is first read: a few microseconds' worth. They use no `pause`
/// instruction, which would take longer than a step.
const SPINS: u32 = 400 / STEP_COST;

/// How long a `block_on` caller spins: several times the cost of sleeping and being woken.
const CALLER_SPIN_TIME: Duration = Duration::from_micros(300);

/// How long a worker spins. It is shorter, because a worker takes a core from computing threads.
const WORKER_SPIN_TIME: Duration = Duration::from_micros(40);

/// A period of spinning for work before sleeping.
pub(super) struct Search<'a> {
    thread_pool: &'a ThreadPool,
    is_caller: bool,
    steps: u32,
    /// Whether this search is counted in `ThreadPool::searching`.
    is_announced: bool,
    since: Option<Instant>,
}

impl<'a> Search<'a> {
    #[inline]
    pub(super) fn for_caller(thread_pool: &'a ThreadPool) -> Self {
        Self { thread_pool, is_caller: true, steps: 0, is_announced: false, since: None }
    }

    pub(super) fn for_worker(thread_pool: &'a ThreadPool) -> Self {
        Self { thread_pool, is_caller: false, steps: 0, is_announced: false, since: None }
    }

    /// Call after each empty step. Returns `false` when it is time to sleep.
    #[inline]
    pub(super) fn keep_spinning(&mut self, engine: &Engine) -> bool {
        self.steps += 1;
        if self.steps < UNANNOUNCED_SPINS && !self.thread_pool.crowded.load(Relaxed) {
            return true;
        }
        if !std::mem::replace(&mut self.is_announced, true) {
            self.thread_pool.searching.fetch_add(1, SeqCst);
            engine.flush();
        }
        if self.steps < SPINS && !self.thread_pool.crowded.load(Relaxed) {
            return true;
        }
        self.keep_spinning_timed(engine)
    }

    fn keep_spinning_timed(&mut self, engine: &Engine) -> bool {
        // A caller yields, since the awaited PE may need this core. A worker does not, since it would
        // lose a whole time slice to a computing thread.
        let yields = self.is_caller && yielding::is_allowed();
        let spin_time = match (yields, self.thread_pool.crowded.load(Relaxed)) {
            (true, _) => CALLER_SPIN_TIME,
            (false, false) => WORKER_SPIN_TIME,
            (false, true) => Duration::ZERO,
        };
        let now = Instant::now();
        if now - *self.since.get_or_insert(now) >= spin_time {
            self.restart();
            return false;
        }
        if yields {
            yielding::yield_now(engine);
        }
        true
    }

    #[inline]
    pub(super) fn restart(&mut self) {
        self.steps = 0;
        if std::mem::take(&mut self.is_announced) {
            self.thread_pool.searching.fetch_sub(1, SeqCst);
            self.since = None;
        }
    }
}

impl Drop for Search<'_> {
    #[inline]
    fn drop(&mut self) {
        self.restart();
    }
}
