//! Short messages from `send_all`, in the order of sending, before they are sorted into send buffers.
//!
//! A write to a send buffer goes to an address that depends on the message. Many processors then hold
//! back the iterator's next loads, so each message costs its whole latency. Staging breaks that chain.
//! A flush takes staged messages too, so that none waits for a slow iterator.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::send_buffer::{SendBuffers, Taker};
use crate::base::lock::Lock;
use crate::base::sort::sort_by_number;

/// The longest message that is staged.
pub(super) const STAGED_BYTES: usize = 16;

/// Enough to spread the cost of the lock, and few enough for the first-level cache.
const ENTRIES: usize = 256;

pub(super) struct Staging {
    entries: [Entry; ENTRIES],
    /// The length of every message.
    len: usize,
    /// How many entries the owner has written. It goes down only under the lock of `taken`.
    written: AtomicUsize,
    /// How many of those a flush has sent.
    taken: Lock<usize>,
}

#[derive(Default)]
struct Entry {
    to: AtomicUsize,
    words: [AtomicU64; STAGED_BYTES / 8],
}

impl Staging {
    pub(super) fn new(len: usize) -> Box<Self> {
        let entries = std::array::from_fn(|_| Entry::default());
        Box::new(Self { entries, len, written: 0.into(), taken: Lock::default() })
    }

    /// Writes the entry at `index`, which is the next one, and returns whether another would fit.
    #[inline(always)]
    pub(super) fn write(&self, index: usize, to: usize, message: &[u8]) -> bool {
        let entry = &self.entries[index % ENTRIES];
        entry.to.store(to, Relaxed);
        for (word, chunk) in entry.words.iter().zip(message.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            word.store(u64::from_ne_bytes(bytes), Relaxed);
        }
        self.written.store(index + 1, Release);
        index + 1 < ENTRIES
    }

    pub(super) fn is_empty(&self) -> bool {
        self.written.load(Relaxed) == 0
    }

    /// Empties the staging area, and gives the owner what no flush has sent: each message's actor and
    /// padded bytes.
    #[inline]
    pub(super) fn drain(&self) -> impl Iterator<Item = (usize, [u8; STAGED_BYTES])> {
        let mut taken = self.taken.lock();
        let unsent = std::mem::take(&mut *taken)..self.written.load(Relaxed);
        self.written.store(0, Relaxed);
        self.read(unsent)
    }

    /// As [`SendBuffers::take`], and then gives `take` the staged messages, which were sent later.
    pub(super) fn take_after(&self, buffers: &SendBuffers, take: Taker<'_>) -> bool {
        let mut taken = self.taken.lock();
        // Read first, so that whatever was written to a buffer before these entries is taken too.
        let written = self.written.load(Acquire);
        let has_news = buffers.take(take);
        let mut staged = Vec::from_iter(self.read(std::mem::replace(&mut taken, written)..written));
        sort_by_number(&mut staged, |&(to, _)| to as u64);
        for run in staged.chunk_by(|one, next| one.0 == next.0) {
            let bytes =
                Vec::from_iter(run.iter().flat_map(|(_, bytes)| &bytes[..self.len]).copied());
            take(run[0].0, run.len() as u32, &bytes);
        }
        has_news || !staged.is_empty()
    }

    #[inline]
    fn read(&self, range: Range<usize>) -> impl Iterator<Item = (usize, [u8; STAGED_BYTES])> {
        self.entries[range].iter().map(|Entry { to, words }| {
            (to.load(Relaxed), bytemuck::cast(words.each_ref().map(|word| word.load(Relaxed))))
        })
    }
}
