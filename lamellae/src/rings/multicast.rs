//! Numbered multicasts that one PE writes once, and all the others read where they lie.
//!
//! Every PE goes through the same numbers. A multicast takes the slot of the one `SLOTS` before it, once every other PE
//! has [released](MulticastRing::release_before) that. So nobody can send until all use the multicast ring.
//!
//! # Why no multicast is missed
//!
//! A multicast wakes nobody. Before a reader stops looking for one it asks for a message, fences, and looks once
//! more. A writer multicasts, fences, and sends a message to each reader that has asked. One of the two fences comes
//! first, so the reader gets the multicast, the message, or both.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::layout::LINE_PAIR;
use super::sync::{self, IS_MODEL, Shared, fence, shared};
use crate::contract::memory::Pages;
use crate::sys::prefetch::{prefetch_for_write, prefetch_lines};

const SLOTS: u64 = if IS_MODEL { 2 } else { 16 };
const WORD: usize = size_of::<u64>();

// A PE's part has these two words and then its slots.
/// The first number that this PE may not have released, plus `SLOTS`. It is 0 until it uses the multicast ring.
const FREE_END: usize = 0;
/// This PE has asked for messages in place of the multicasts before this number.
const ASKED_END: usize = LINE_PAIR;
const FIRST_SLOT: usize = 2 * LINE_PAIR;

// A slot has a stamp, which is the multicast's number plus 1, and then a head and a body.
const BODY: usize = WORD + size_of::<Head>();
const SLOT: usize = (BODY + MulticastRing::LONGEST_BODY).next_multiple_of(LINE_PAIR);

/// The start of a multicast. A body of up to 24 bytes shares its cache line.
type Head = [u64; 4];

const MAPPED: &str = "the multicast ring is mapped";

/// One PE's access to the multicasts of all.
#[derive(Debug)]
pub struct MulticastRing {
    pages: Pages,
    my_pe: usize,
    num_pes: usize,
    /// The least `FREE_END` of the others, when last loaded. Each load costs a cache miss.
    free_end: u64,
    /// This PE sends nothing before this number.
    paused_end: u64,
    /// The bytes of its slot that this PE's last multicast took.
    last_len: usize,
}

impl MulticastRing {
    /// The most bytes in a multicast, after its head.
    pub const LONGEST_BODY: usize = 1 << 10;

    pub(super) const BYTES_PER_PE: usize = FIRST_SLOT + SLOTS as usize * SLOT;

    /// `pages` are those of the transport of `my_pe`.
    pub fn new(pages: Pages, my_pe: usize) -> Self {
        Self {
            num_pes: pages.len() / Self::BYTES_PER_PE,
            pages,
            my_pe,
            free_end: 0,
            paused_end: 0,
            last_len: 0,
        }
    }

    /// Says that this PE will read no multicast before `number`.
    #[inline]
    pub fn release_before(&self, number: u64) {
        self.word(Self::part(self.my_pe) + FREE_END).store(number + SLOTS, Release);
    }

    /// Refuses multicasts from `number` on, until every PE must have released that.
    pub fn pause_from(&mut self, number: u64) {
        self.paused_end = number + SLOTS;
    }

    /// Sends to all, unless `body` is too long, sending is paused or the slot is not free. Afterwards the caller must send a message to
    /// each PE that [has asked](Self::has_asked).
    #[inline]
    pub fn try_send(&mut self, number: u64, head: Head, body: &[u8]) -> bool {
        if body.len() > Self::LONGEST_BODY
            || number < self.paused_end
            || number >= self.free_end && !self.is_free(number)
        {
            return false;
        }
        let slot = Self::slot(self.my_pe, number);
        if !body.is_empty() {
            sync::note_write(self.pages.as_ptr().wrapping_add(slot + BODY), body.len());
            self.pages.write(slot + BODY, body).expect(MAPPED);
        }
        for (index, word) in (1..).zip(head) {
            self.word(slot + index * WORD).store(word, Relaxed);
        }
        self.word(slot).store(number + 1, Release);
        self.last_len = BODY + body.len();
        fence(SeqCst);
        true
    }

    /// Hints that this PE will soon send `number`, if it has sent since the last hint, and as much as then.
    #[inline]
    pub fn prepare_send(&mut self, number: u64) {
        let slot = self.pages.as_ptr().wrapping_add(Self::slot(self.my_pe, number));
        prefetch_lines(slot, std::mem::take(&mut self.last_len), prefetch_for_write);
    }

    /// Whether `pe` may have stopped looking for the multicast `number`.
    #[inline]
    pub fn has_asked(&self, pe: usize, number: u64) -> bool {
        number < self.word(Self::part(pe) + ASKED_END).load(Relaxed)
    }

    /// Asks for a message with each multicast up to `number`. Afterwards the caller must look for that once more.
    pub fn ask_for_messages(&mut self, number: u64) {
        if !self.has_asked(self.my_pe, number) {
            self.word(Self::part(self.my_pe) + ASKED_END).store(number + 1, Relaxed);
        }
        fence(SeqCst);
    }

    /// The head of `pe`'s multicast, if it has been sent. This PE must not have released `number`.
    #[inline]
    pub fn head(&self, pe: usize, number: u64) -> Option<Head> {
        let slot = Self::slot(pe, number);
        let word = |index| self.word(slot + index * WORD);
        if word(0).load(Acquire) != number + 1 {
            return None;
        }
        let mut head = Head::default();
        for (index, value) in (1..).zip(&mut head) {
            *value = word(index).load(Relaxed);
        }
        Some(head)
    }

    /// Fills `into`, from byte `at` of the body of a multicast whose [head](Self::head) has been found.
    #[inline]
    pub fn read_body(&self, pe: usize, number: u64, at: usize, into: &mut [u8]) {
        let start = Self::slot(pe, number) + BODY + at;
        self.pages.read(start, into).expect(MAPPED);
        sync::note_read(self.pages.as_ptr().wrapping_add(start), into.len());
    }

    #[cold]
    fn is_free(&mut self, number: u64) -> bool {
        let others = (0..self.num_pes).filter(|&pe| pe != self.my_pe);
        let ends = others.map(|pe| self.word(Self::part(pe) + FREE_END).load(Acquire));
        self.free_end = ends.min().unwrap_or(0);
        number < self.free_end
    }

    #[inline]
    fn part(pe: usize) -> usize {
        pe * Self::BYTES_PER_PE
    }

    #[inline]
    fn slot(pe: usize, number: u64) -> usize {
        Self::part(pe) + FIRST_SLOT + (number % SLOTS) as usize * SLOT
    }

    #[inline]
    fn word(&self, at: usize) -> &Shared<AtomicU64> {
        shared(self.pages.word::<AtomicU64>(at).expect(MAPPED))
    }
}
