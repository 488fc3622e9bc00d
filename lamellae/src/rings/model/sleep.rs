//! Whole ends of a mesh, each used by one thread, since loom cannot see their spin locks.

use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use loom::sync::atomic::AtomicUsize;
use loom::thread;

use super::{LONG, SHORT, SLOTS, batch, check, sync};
use crate::contract::{Departure, Event, Lamellae};
use crate::rings::staging::BLOCKS;
use crate::rings::{Arena, Mesh};

/// An end that drops without closing, so that its departure cannot hide a lost wake-up.
struct End(ManuallyDrop<Mesh>);

impl Drop for End {
    fn drop(&mut self) {
        self.0.closed.store(true, Relaxed);
        // SAFETY: the mesh is not used again.
        unsafe { ManuallyDrop::drop(&mut self.0) };
    }
}

#[derive(Debug, PartialEq)]
enum Received {
    Batch(usize, Vec<u8>),
    Departed(usize, Departure),
}

impl End {
    fn send(&self, pe: usize, batch: &[u8]) {
        while !self.0.try_send(pe, &[batch]) {
            self.0.wait(None);
            self.poll();
        }
    }

    fn poll(&self) -> Vec<Received> {
        let mut received = Vec::new();
        self.0.poll(&mut |event| match event {
            Event::Batch { source, bytes } => received.push(Received::Batch(source, bytes.into())),
            Event::Staged { source, head, body } => {
                received.push(Received::Batch(source, [head, &body].concat()))
            }
            Event::Departed { pe, how } => received.push(Received::Departed(pe, how)),
        });
        received
    }

    fn receive(&self, count: usize) -> Vec<Received> {
        let mut received = self.poll();
        while received.len() < count {
            self.0.wait(None);
            received.extend(self.poll());
        }
        received
    }
}

/// Joins its thread when dropped, since loom frees the model's state when the main thread ends.
struct Spawned(Option<thread::JoinHandle<()>>);

impl Drop for Spawned {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.0.take().unwrap().join().unwrap();
        }
    }
}

fn spawn(work: impl FnOnce() + 'static) -> Spawned {
    Spawned(Some(thread::spawn(work)))
}

fn job<const N: usize>() -> [End; N] {
    let arena = Arena::create(N).unwrap();
    // SAFETY: the arena is new, and each rank is used once.
    let mesh = |pe| unsafe { Mesh::new("model", arena.clone(), pe, Box::new(())) };
    std::array::from_fn(|pe| End(ManuallyDrop::new(mesh(pe))))
}

fn short(source: usize, number: usize) -> Received {
    Received::Batch(source, batch(number, SHORT))
}

#[test]
fn a_sender_wakes_a_sleeper() {
    check(|| {
        let [sleeper, sender] = job();
        let _other = spawn(move || {
            for number in 0..2 {
                sender.send(0, &batch(number, SHORT));
            }
        });
        assert_eq!(sleeper.receive(2), [short(1, 0), short(1, 1)]);
    });
}

#[test]
fn a_sender_whose_ring_is_watched_wakes_a_sleeper() {
    check(|| {
        let [sleeper, sender] = job();
        sender.send(0, &batch(0, SHORT));
        sleeper.receive(1);
        // This consumes the notification from the first batch.
        sleeper.0.wait(None);
        sleeper.0.arena.layout.header(0).watch(1);
        let _other = spawn(move || sender.send(0, &batch(1, SHORT)));
        assert_eq!(sleeper.receive(1), [short(1, 1)]);
    });
}

#[test]
fn two_senders_wake_a_sleeper() {
    check(|| {
        let [sleeper, first, second] = job();
        let _others = [first, second].map(|sender| spawn(move || sender.send(0, &batch(0, SHORT))));
        let received = sleeper.receive(2);
        assert!(received.contains(&short(1, 0)) && received.contains(&short(2, 0)));
    });
}

/// Counts to two with a wake after each step, while the sleeper first waits for `limit`.
fn count_and_wake(limit: Option<Duration>) {
    let (end, count) = (Arc::new(job::<1>()), Arc::new(AtomicUsize::new(0)));
    let (waker, counted) = (end.clone(), count.clone());
    let _other = spawn(move || {
        for step in 1..=2 {
            counted.store(step, Relaxed);
            waker[0].0.wake();
        }
    });
    end[0].0.wait(limit);
    while count.load(Relaxed) < 2 {
        end[0].0.wait(None);
    }
}

#[test]
fn a_wake_ends_this_wait_or_the_next_and_shows_what_came_before_it() {
    check(|| count_and_wake(None));
}

#[test]
fn a_wait_that_runs_out_swallows_no_wake() {
    check(|| count_and_wake(Some(Duration::ZERO)));
}

/// PE 1 has `count` batches of `len` bytes waiting for PE 0, and no room for another.
fn with_full_ring(count: usize, len: usize) -> [End; 2] {
    let [receiver, sender] = job();
    for number in 0..count {
        sender.send(0, &batch(number, len));
    }
    [receiver, sender]
}

fn make_room(count: usize, len: usize) {
    let [receiver, sender] = with_full_ring(count, len);
    let sending = spawn(move || sender.send(0, &batch(count, len)));
    // The first poll takes one batch, and the second a burst, which publishes the free room.
    let mut received = receiver.poll();
    received.extend(receiver.poll());
    drop(sending);
    received.extend(receiver.receive(count + 1 - received.len()));
    let sent = (0..=count).map(|number| Received::Batch(1, batch(number, len)));
    assert_eq!(received, Vec::from_iter(sent));
}

#[test]
fn room_for_data_wakes_a_refused_sender() {
    check(|| make_room(4, LONG));
}

#[test]
fn a_free_slot_wakes_a_refused_sender() {
    check(|| make_room(SLOTS as usize, SHORT));
}

#[test]
fn a_departure_wakes_a_refused_sender() {
    check(|| {
        let [receiver, sender] = with_full_ring(4, LONG);
        let _other = spawn(move || receiver.0.close(&Departure::Goodbye));
        sender.send(0, &batch(4, LONG));
    });
}

#[test]
fn a_departure_wakes_a_sleeper_and_follows_the_last_batch() {
    check(|| {
        let ([sleeper, leaver], how) = (job(), || Departure::Failed("gave up".into()));
        let _other = spawn(move || {
            leaver.send(0, &batch(0, SHORT));
            leaver.0.close(&how());
        });
        assert_eq!(sleeper.receive(2), [short(1, 0), Received::Departed(1, how())]);
    });
}

#[test]
fn a_sender_killed_between_its_store_and_its_futex_wake_blocks_nobody() {
    check(|| {
        let [sleeper, victim] = job();
        let _other = spawn(move || {
            sync::machine().loses_next_wake.set(true);
            victim.send(0, &batch(0, SHORT));
            sync::machine().loses_next_wake.set(false);
            // From here on, this is the thread of PE 0 that watches the other processes.
            victim.0.arena.report_death(1, 0);
        });
        assert_eq!(sleeper.receive(2), [short(1, 0), Received::Departed(1, Departure::died())]);
    });
}

#[test]
fn a_staging_block_is_reused_only_when_it_has_been_released() {
    const BODIES: usize = BLOCKS as usize + 1;
    check(|| {
        let [writer, reader] = job();
        let stage = move |writer: &End, number| {
            let (head, body) = (batch(number, 1), batch(number, SHORT));
            if writer.0.try_stage(&[1], &head, &body) == 0 {
                writer.send(1, &[head, body].concat());
            }
        };
        for number in 0..BODIES - 1 {
            stage(&writer, number);
        }
        let _writing = spawn(move || stage(&writer, BODIES - 1));
        let expected = (0..BODIES).map(|number| Received::Batch(0, batch(number, 1 + SHORT)));
        assert_eq!(reader.receive(BODIES), Vec::from_iter(expected));
    });
}
