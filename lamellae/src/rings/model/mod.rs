//! The real rings, multicast ring and peer headers under loom, which tries the interleavings and the stale loads that
//! the memory model allows. A lost wake-up shows as a deadlock. `.ci/checks loom` runs these.

mod multicast;
mod ring;
mod sleep;

use super::layout::MAX_RING as RING_DATA;
use super::ring::SLOTS;
use super::sync;

const SHORT: usize = 8;
const LONG: usize = RING_DATA / 4;

/// The most preemptions in one run, unless `LOOM_MAX_PREEMPTIONS` is set.
const PREEMPTIONS: usize = 3;

fn check(model: fn()) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound.get_or_insert(PREEMPTIONS);
    checker.check(move || {
        sync::machine();
        model();
    });
}

/// Differs from its neighbours in every byte, and from fresh memory.
fn batch(number: usize, len: usize) -> Vec<u8> {
    vec![number as u8 + 1; len]
}
