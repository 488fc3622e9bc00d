//! Running a whole job on one thread, under virtual time, in an order that a seed decides.
//!
//! `LAMELLAR_BACKEND=sim LAMELLAR_PES=64 LAMELLAR_SEED=7` runs an unchanged `#[lamellar::main]` or
//! `#[lamellar::test]` program like this, and `#[lamellar::test(seeds = 0..100)]` tries many seeds.
//! The same seed gives the same run, if the program waits and [keeps time](crate::time) only
//! through the runtime. A deadlock ends the run at once, with what each PE waits for.
//!
//! The functions here are for the simulated program.
//!
//! ```
//! # use lamellar_core as lamellar;
//! use std::time::Duration;
//! use lamellar::{Backend, World, sim};
//!
//! let code = World::builder().backend(Backend::Sim).pes(4).seed(7).run(async |world| {
//!     if world.my_pe() == 0 {
//!         sim::kill(2, Duration::from_micros(sim::random(100)));
//!     }
//!     while world.barrier().await.is_ok() {}
//!     assert_eq!(world.shrink().await.unwrap().num_pes(), 3);
//! });
//! assert_eq!(code, std::process::ExitCode::SUCCESS);
//! ```

mod event_queue;
pub(crate) mod scheduler;

use std::time::Duration;

use event_queue::{Event, EventQueue};

/// Kills `pe` once `after` has passed. With no delay, that is when the calling code next waits.
///
/// The job goes on without it, and its values are dropped only when the run is over. A PE that is
/// still joining when it loses PE 0 fails to start, so pass a barrier first.
///
/// # Panics
/// Outside a simulation, or if the world has no such PE.
#[track_caller]
pub fn kill(pe: usize, after: Duration) {
    schedule(&[pe], after, Event::Kill(pe));
}

/// Cuts the link between `pe` and `other` once `after` has passed. `LAMELLAR_PEER_SECONDS` later,
/// `pe` and all other PEs treat each other as failed, unless the cuts by then amount to a [`split`].
///
/// # Panics
/// Outside a simulation, or if the world has no such PE.
#[track_caller]
pub fn cut(pe: usize, other: usize, after: Duration) {
    schedule(&[pe, other], after, Event::Cut(pe, other));
}

/// Cuts every link between `side` and the other PEs once `after` has passed.
/// `LAMELLAR_PEER_SECONDS` later, the two sides treat each other as failed.
///
/// # Panics
/// Outside a simulation, or if the world has no such PE.
#[track_caller]
pub fn split(side: &[usize], after: Duration) {
    let num_pes = EventQueue::with_current(EventQueue::num_pes).expect(OUTSIDE);
    for other in (0..num_pes).filter(|pe| !side.contains(pe)) {
        for &pe in side {
            cut(pe, other, after);
        }
    }
}

/// A number below `bound`, which the seed decides.
///
/// # Panics
/// Outside a simulation, or if `bound` is 0.
#[track_caller]
pub fn random(bound: u64) -> u64 {
    EventQueue::with_current(|event_queue| event_queue.random(bound)).expect(OUTSIDE)
}

/// How many batches all PEs together have sent to others, the runtime's own included.
///
/// # Panics
/// Outside a simulation.
#[doc(hidden)] // Unstable: only for measuring the runtime itself.
#[track_caller]
pub fn batches_sent() -> u64 {
    EventQueue::with_current(|event_queue| event_queue.network.batches_sent()).expect(OUTSIDE)
}

const OUTSIDE: &str = "`lamellar::sim` works only under LAMELLAR_BACKEND=sim";

#[track_caller]
fn schedule(pes: &[usize], after: Duration, event: Event) {
    let num_pes = EventQueue::with_current(EventQueue::num_pes).expect(OUTSIDE);
    assert!(pes.iter().all(|&pe| pe < num_pes), "the world's PEs are 0 to {}", num_pes - 1);
    EventQueue::with_current(|event_queue| event_queue.schedule(after, event));
}
