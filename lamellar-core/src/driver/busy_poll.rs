//! Polling the transport from inside a future, which for a very short wait is quicker than a wake-up.
//!
//! It holds up the other parts of a `join!`, which may not have sent their own messages yet. So a thread
//! stops for a while once it has polled in vain twice in a short time, or has seen two parts of its future wait.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::idle::STEP_COST;
use super::yielding;
use crate::engine::{Awaited, Engine, run_queue};

/// How long one wait polls, once it has made its first `POLLS_PER_CHECK`.
const LONGEST: Duration = Duration::from_micros(3);
/// The same for a future that is known to have no other part, or where a wait spans another core's context switch.
const LONGEST_ALONE: Duration = Duration::from_micros(15);
const POLLS_PER_CHECK: u32 = 32 / STEP_COST;

/// The waits in one poll of a `block_on` future, so that steady traffic holds off no `timeout`.
const MOST_WAITS: u32 = 256;
/// A wait that yields takes longer, and counts as so many more.
const YIELD_WEIGHT: u32 = 7;
/// The polls of a `block_on` future for which a thread stops.
const PAUSE: u32 = 32;

struct State {
    waits_left: Cell<u32>,
    /// The waits in this poll that were not ended by busy polling.
    unmet_waits: Cell<u32>,
    pause_left: Cell<u32>,
    /// The waits that must still succeed before the last vain poll is forgotten.
    waits_to_forget: Cell<u32>,
    is_alone: Cell<bool>,
    /// Whether this poll has been stopped by the limit on its waits.
    is_exhausted: Cell<bool>,
    /// Whether the last poll was, and then had only one part waiting, so that it is no `join!`.
    is_sequential: Cell<bool>,
}

thread_local! {
    static STATE: State = const {
        State {
            waits_left: Cell::new(0),
            unmet_waits: Cell::new(0),
            pause_left: Cell::new(0),
            waits_to_forget: Cell::new(0),
            is_alone: Cell::new(false),
            is_exhausted: Cell::new(false),
            is_sequential: Cell::new(false),
        }
    };
}

/// Call before polling a `block_on` future.
#[inline]
pub(super) fn allow() {
    STATE.with(|state| {
        let unmet_waits = state.unmet_waits.take();
        state.is_sequential.set(state.is_exhausted.take() && unmet_waits == 1);
        if unmet_waits > 1 {
            state.pause_left.set(PAUSE);
        }
        let pause_left = state.pause_left.replace(state.pause_left.get().saturating_sub(1));
        state.waits_left.set(if pause_left == 0 { MOST_WAITS } else { 0 });
        state.is_alone.set(false);
    });
}

/// As [`allow`], for a future that is a single call, and so needs no pause.
#[inline]
pub(super) fn allow_alone() {
    STATE.with(|state| {
        state.unmet_waits.set(0);
        state.waits_left.set(MOST_WAITS);
        state.is_alone.set(true);
    });
}

/// Ends busy polling until the next [`allow`].
#[inline]
pub(super) fn forbid() {
    STATE.with(|state| state.waits_left.set(0));
}

/// Polls, if this thread may, and returns whether anything arrived. Among crowded PEs it polls only while `awaited`
/// is near, and then yields once.
#[inline]
pub(super) fn poll(engine: &Engine, weight: u32, awaited: &dyn Awaited, is_crowded: bool) -> bool {
    let may_poll = STATE.with(|state| state.waits_left.get() > 0);
    charge(weight);
    if may_poll && poll_briefly(engine, awaited, is_crowded) {
        STATE.with(|state| state.waits_to_forget.update(|left| left.saturating_sub(1)));
        return true;
    }
    forbid();
    STATE.with(|state| state.unmet_waits.set(state.unmet_waits.get().saturating_add(1)));
    false
}

/// A lone vain poll means only that the other PE was interrupted.
#[cold]
fn note_vain_poll() {
    STATE.with(|state| {
        if state.waits_to_forget.replace(PAUSE) > 0 {
            state.pause_left.set(PAUSE);
        }
    });
}

/// A weight mostly guards the other parts of a `join!`, so a sequential future pays less of it.
#[inline]
fn charge(weight: u32) {
    STATE.with(|state| {
        let weight = if state.is_sequential.get() { weight.div_ceil(8) } else { weight };
        let waits_left = state.waits_left.replace(state.waits_left.get().saturating_sub(weight));
        if (1..=weight).contains(&waits_left) {
            state.is_exhausted.set(true);
        }
    });
}

#[inline]
fn poll_briefly(engine: &Engine, awaited: &dyn Awaited, is_crowded: bool) -> bool {
    engine.flush();
    spin(engine, awaited, is_crowded)
        .or_else(|| {
            if !yielding::is_allowed() {
                return None;
            }
            charge(YIELD_WEIGHT);
            yielding::yield_now(engine);
            spin(engine, awaited, is_crowded)
        })
        .unwrap_or(false)
}

/// Returns whether anything arrived, or `None` if that takes another PE's turn on this core.
#[inline]
fn spin(engine: &Engine, awaited: &dyn Awaited, is_crowded: bool) -> Option<bool> {
    let (mut since, mut is_first) = (None, true);
    loop {
        for _ in 0..if is_first { 1 } else { POLLS_PER_CHECK } {
            if run_queue::queued_work(engine) > 0 {
                return Some(false);
            }
            if engine.communicate() | awaited.has_arrived() {
                return Some(true);
            }
        }
        if !is_first {
            let now = Instant::now();
            let is_alone = STATE.with(|state| state.is_alone.get());
            let longest = if is_alone || is_crowded { LONGEST_ALONE } else { LONGEST };
            if now - *since.get_or_insert(now) >= longest {
                note_vain_poll();
                return Some(false);
            }
        }
        if is_crowded && !awaited.is_near() {
            return None;
        }
        is_first = false;
    }
}
