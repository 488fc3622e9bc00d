//! What a driver does between running out of work and sleeping.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use super::ThreadPool;
use crate::engine::Engine;

/// Empty steps before a search is announced. A round trip ends sooner, and so saves the trouble.
const UNANNOUNCED_SPINS: u32 = 64;

/// Empty steps before the first look at the clock: a few microseconds' worth. They need no `pause`,
/// which would take longer than a step does.
const SPINS: u32 = 400;

/// Several times what it costs to sleep and be woken.
const CALLER_PATIENCE: Duration = Duration::from_micros(300);

/// Less, because a worker takes its core from the code that is computing.
const WORKER_PATIENCE: Duration = Duration::from_micros(40);

/// A spell of looking for work.
pub(super) struct Search<'a> {
    thread_pool: &'a ThreadPool,
    is_caller: bool,
    steps: u32,
    /// Whether it is counted in `searching`.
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

    /// Pauses after an empty step. Returns `false` when it is time to sleep.
    #[inline]
    pub(super) fn go_on(&mut self, engine: &Engine) -> bool {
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
        self.go_on_slowly()
    }

    fn go_on_slowly(&mut self) -> bool {
        let patience = match (self.is_caller, self.thread_pool.crowded.load(Relaxed)) {
            (true, _) => CALLER_PATIENCE,
            (false, false) => WORKER_PATIENCE,
            (false, true) => Duration::ZERO,
        };
        let now = Instant::now();
        if now - *self.since.get_or_insert(now) >= patience {
            self.restart();
            return false;
        }
        // The awaited PE may need this core. A worker would yield to a computing thread, and lose a
        // whole time slice.
        if self.is_caller {
            thread::yield_now();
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
