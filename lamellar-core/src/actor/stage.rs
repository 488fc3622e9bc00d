//! A short list of four-byte messages that have yet to be sorted among a few actors' buffers.
//!
//! Writing here needs no buffer's cursor, so one write does not wait for the last. As in a
//! [buffer](super::send_buffer), the producer appends and then publishes the length, and it empties the
//! list only under the lock that a consumer holds.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicUsize};

use crate::base::selection::select;

pub(super) const LEN: usize = 512;
pub(super) const MESSAGE_BYTES: usize = size_of::<u32>();

pub(super) struct Stage {
    actors: [AtomicU32; LEN],
    messages: [AtomicU32; LEN],
    len: AtomicUsize,
}

impl Stage {
    pub(super) fn new() -> Self {
        let zeros = || [const { AtomicU32::new(0) }; LEN];
        Self { actors: zeros(), messages: zeros(), len: AtomicUsize::new(0) }
    }

    /// Appends a message at `at`, which is the length so far.
    #[inline(always)]
    pub(super) fn push(&self, at: usize, actor: usize, message: [u8; MESSAGE_BYTES]) {
        self.actors[at].store(actor as u32, Relaxed);
        self.messages[at].store(u32::from_ne_bytes(message), Relaxed);
        self.len.store(at + 1, Release);
    }

    pub(super) fn len(&self) -> usize {
        self.len.load(Acquire)
    }

    pub(super) fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    /// Gives `take` each of the first so many `actors` that has messages in `range`, with their number and
    /// bytes. The caller holds the lock, and the range is below a length that it has seen since.
    pub(super) fn sort(
        &self,
        range: Range<usize>,
        actors: usize,
        scratch: &mut Vec<u32>,
        mut take: impl FnMut(usize, u32, &[u8]),
    ) {
        let [keys, messages] = [&self.actors, &self.messages].map(|words| {
            let words = &words[range.clone()];
            // SAFETY: the atomics have the layout of `u32`. Published ones are not written again before
            // the list is emptied, which needs the caller's lock.
            unsafe { std::slice::from_raw_parts(words.as_ptr().cast::<u32>(), words.len()) }
        });
        for actor in 0..actors {
            scratch.clear();
            select(scratch, keys, actor as u32, messages, 0);
            if !scratch.is_empty() {
                take(actor, scratch.len() as u32, bytemuck::cast_slice(scratch));
            }
        }
    }
}
