//! Loom models of `Parker`, in which a lost wake-up shows as a deadlock. `.ci/checks loom` runs them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use lamellae::{Departure, Event, Lamellae, MIN_BATCH};
use loom::sync::Notify;
use loom::sync::atomic::{AtomicU8, AtomicUsize};
use loom::thread;

use super::{AWAKE, Parker};

/// The transport of a job of one PE. The real ones have a model of their own.
struct Alone(Notify);

impl Lamellae for Alone {
    fn name(&self) -> &str {
        "alone"
    }

    fn my_pe(&self) -> usize {
        0
    }

    fn num_pes(&self) -> usize {
        1
    }

    fn max_batch(&self) -> usize {
        MIN_BATCH
    }

    fn try_send(&self, _: usize, _: &[&[u8]]) -> bool {
        unreachable!("there is no other PE")
    }

    fn poll(&self, _: &mut dyn FnMut(Event<'_>)) {}

    fn wait(&self, _: Option<Duration>) {
        self.0.wait();
    }

    fn wake(&self) {
        self.0.notify();
    }

    fn close(&self, _: &Departure) {}
}

/// One thread counts to two, notifying after each step. Like `block_on`, the driver reads the count
/// only when notified. It alternates between listening and parking.
fn count_and_notify(mut listens: bool) {
    let (state, transport) = (AtomicU8::new(AWAKE), Arc::new(Alone(Notify::new())));
    let parker = Arc::new(Parker { state, thread: thread::current(), transport, is_caller: true });
    let count = Arc::new(AtomicUsize::new(0));
    let (notified, counted) = (parker.clone(), count.clone());
    thread::spawn(move || {
        for step in 1..=2 {
            counted.store(step, Relaxed);
            notified.notify();
        }
    });
    while !(parker.take() && count.load(Relaxed) == 2) {
        parker.sleep(listens);
        listens = !listens;
    }
}

#[test]
fn notify_wakes_a_listener_and_publishes_earlier_writes() {
    loom::model(|| count_and_notify(true));
}

#[test]
fn notify_wakes_a_parked_driver_and_publishes_earlier_writes() {
    loom::model(|| count_and_notify(false));
}
