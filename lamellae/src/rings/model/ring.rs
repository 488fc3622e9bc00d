//! A ring alone. The fences of a peer header would hide a missing ordering here.

use loom::thread;

use super::{LONG, RING_DATA, SHORT, SLOTS, batch, check};
use crate::contract::memory::Pages;
use crate::rings::ring::{Position, Ring, Writer};

/// One side of a ring that carries batches of the given lengths.
struct Side<S> {
    pages: Pages,
    lengths: Vec<usize>,
    done: usize,
    state: S,
}

impl<S: Default> Side<S> {
    fn new(pages: &Pages, lengths: &[usize]) -> Self {
        Self { pages: pages.clone(), lengths: lengths.into(), done: 0, state: S::default() }
    }
}

fn ring_in(pages: &Pages) -> Ring<'_> {
    assert!(pages.len() >= Ring::bytes(RING_DATA));
    // SAFETY: the pages have room for it.
    unsafe { Ring::at(pages, 0, RING_DATA) }
}

impl Side<Writer> {
    /// Stops at the first refusal.
    fn push(&mut self, most: usize) {
        let ring = ring_in(&self.pages);
        for &len in self.lengths[self.done..].iter().take(most) {
            let batch = batch(self.done, len);
            // SAFETY: `race` makes one writer for each ring.
            if !unsafe { ring.push(&mut self.state, &[&batch[..1], &batch[1..]]) } {
                break;
            }
            self.done += 1;
        }
    }
}

impl Side<Position> {
    /// Returns whether it was told that the writer waits for room.
    fn pop(&mut self, most: usize) -> bool {
        let (ring, mut was_told) = (ring_in(&self.pages), false);
        for _ in 0..most {
            let expect =
                |bytes: &[u8], _| assert_eq!(bytes, batch(self.done, self.lengths[self.done]));
            // SAFETY: `race` makes one reader for each ring.
            let Some(is_starved) = (unsafe { ring.pop(&mut self.state, expect) }) else { break };
            was_told |= is_starved;
            self.done += 1;
        }
        was_told
    }
}

/// Pushes `waiting` batches, and then the rest while the reader takes `taken`.
fn race(waiting: &[usize], racing: &[usize], taken: usize) {
    let (pages, lengths) =
        (Pages::zeroed(Ring::bytes(RING_DATA)).unwrap(), [waiting, racing].concat());
    let mut writer = Side::<Writer>::new(&pages, &lengths);
    let mut reader = Side::<Position>::new(&pages, &lengths);
    writer.push(waiting.len());
    assert_eq!(writer.done, waiting.len());

    let writing = thread::spawn(move || {
        writer.push(usize::MAX);
        writer
    });
    let mut was_told = reader.pop(taken);
    let mut writer = writing.join().unwrap();
    was_told |= reader.pop(usize::MAX);
    assert_eq!(reader.done, writer.done);
    assert!(was_told || writer.done == lengths.len(), "a refused writer would wait for ever");

    writer.push(usize::MAX);
    reader.pop(usize::MAX);
    assert_eq!(reader.done, lengths.len());
}

#[test]
fn a_batch_is_whole_once_it_can_be_seen() {
    check(|| race(&[], &[SHORT, LONG, SHORT], 3));
}

#[test]
fn a_slot_is_reused_only_when_it_has_been_read() {
    check(|| race(&[SHORT; SLOTS as usize], &[SHORT; 3], 4));
}

#[test]
fn the_data_area_is_reused_only_when_it_has_been_read() {
    check(|| race(&[LONG; 4], &[LONG; 3], 6));
}

#[test]
fn a_batch_that_skips_the_end_of_the_data_area_overwrites_nothing() {
    check(|| race(&[LONG / 2, LONG, LONG, LONG], &[LONG, SHORT, LONG / 2], 6));
}
