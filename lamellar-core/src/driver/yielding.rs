//! Yielding the core while a PE waits, unless that has proved slow.
//!
//! A yield to a thread that computes lasts for its whole time slice, whereas a sleeper preempts it when
//! woken. So after a few slow yields, a thread makes none for a while.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::engine::Engine;

const SLOW_YIELD: Duration = Duration::from_micros(700);
const PAUSE: Duration = Duration::from_millis(100);

/// What a slow yield adds to the score, from which any other takes 1, and the score that starts a pause.
const SLOW_SCORE: u32 = 16;
const HIGHEST_SCORE: u32 = 3 * SLOW_SCORE;

/// While the score is 0, few yields are timed, since reading the clock waits for earlier stores.
const YIELDS_PER_TIMING: u32 = 8;

thread_local! {
    static YIELDS: Cell<u32> = const { Cell::new(0) };
    static SCORE: Cell<u32> = const { Cell::new(0) };
    static PAUSED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
}

#[inline]
pub(super) fn is_allowed() -> bool {
    PAUSED_UNTIL.get().is_none_or(|end| Instant::now() >= end)
}

#[inline(always)]
pub(super) fn yield_now(engine: &Engine) {
    YIELDS.set(YIELDS.get().wrapping_add(1));
    if SCORE.get() == 0 && !YIELDS.get().is_multiple_of(YIELDS_PER_TIMING) {
        return engine.transport.yield_now();
    }
    timed_yield(engine);
}

fn timed_yield(engine: &Engine) {
    let start = Instant::now();
    engine.transport.yield_now();
    let now = Instant::now();
    let score = if now - start < SLOW_YIELD {
        SCORE.get().saturating_sub(1)
    } else {
        HIGHEST_SCORE.min(SCORE.get() + SLOW_SCORE)
    };
    SCORE.set(score);
    PAUSED_UNTIL.set((score == HIGHEST_SCORE).then(|| now + PAUSE));
}
