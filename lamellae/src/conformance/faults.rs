//! The suite against `local`, and against broken wrappers of it.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::run;
use crate::contract::{Departure, Event, Lamellae};
use crate::transports::local;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    LosesABatch,
    NeverSleeps,
    HidesReasons,
}

struct Faulty<L> {
    inner: L,
    fault: Fault,
    sent: AtomicUsize,
}

impl<L: Lamellae> Lamellae for Faulty<L> {
    fn name(&self) -> &str {
        "faulty"
    }

    fn my_pe(&self) -> usize {
        self.inner.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.inner.num_pes()
    }

    fn max_batch(&self) -> usize {
        self.inner.max_batch()
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        (self.fault == Fault::LosesABatch && self.sent.fetch_add(1, Relaxed) == 100)
            || self.inner.try_send(pe, parts)
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        self.inner.poll(on_event);
    }

    fn wait(&self, limit: Option<Duration>) {
        if self.fault != Fault::NeverSleeps {
            self.inner.wait(limit);
        }
    }

    fn wake(&self) {
        self.inner.wake();
    }

    fn close(&self, how: &Departure) {
        self.inner.close(if self.fault == Fault::HidesReasons { &Departure::Goodbye } else { how });
    }
}

fn run_with(fault: Fault) {
    let wrap = |inner| Faulty { inner, fault, sent: AtomicUsize::new(0) };
    run(|num_pes| local::mesh(num_pes).unwrap().into_iter().map(wrap).collect());
}

#[test]
fn local_conforms() {
    run(|num_pes| local::mesh(num_pes).unwrap());
}

#[test]
fn exposed_memory_is_optional() {
    run_with(Fault::None);
}

#[test]
#[should_panic = "differs"]
fn a_lost_batch_is_caught() {
    run_with(Fault::LosesABatch);
}

#[test]
#[should_panic = "with nothing to do"]
fn a_busy_wait_is_caught() {
    run_with(Fault::NeverSleeps);
}

#[test]
#[should_panic = "ran out of luck"]
fn a_failure_passed_off_as_a_goodbye_is_caught() {
    run_with(Fault::HidesReasons);
}
