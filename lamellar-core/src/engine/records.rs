//! Iterating over a frame's records, possibly shared with other threads.

use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::frame::{self, Record};

/// The records of a frame that this thread claims.
#[derive(Clone, Copy)]
pub(crate) struct Records<'a> {
    /// The bytes that this thread has not yet visited.
    rest: &'a [u8],
    /// The end of the frame, as an offset in its batch.
    end: usize,
    /// In a shared batch, the offset before which every record has been claimed.
    taken: Option<&'a AtomicUsize>,
}

impl<'a> Records<'a> {
    pub(crate) fn new(batch: &'a [u8], body: Range<usize>, taken: Option<&'a AtomicUsize>) -> Self {
        Self { end: body.end, rest: &batch[body], taken }
    }

    /// Claims all the remaining records.
    pub(crate) fn take_rest(self) -> &'a [u8] {
        self.skipping(self.taken.map_or(0, |taken| taken.fetch_max(self.end, Relaxed)))
    }

    /// The remaining bytes from batch offset `taken` on.
    #[inline]
    fn skipping(self, taken: usize) -> &'a [u8] {
        self.rest.get(taken.saturating_sub(self.end - self.rest.len())..).unwrap_or_default()
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        loop {
            let (record, after) = frame::split_record(self.rest)?;
            match self.taken.map(|taken| taken.fetch_max(self.end - after.len(), Relaxed)) {
                Some(taken) if taken > self.end - self.rest.len() => {
                    self.rest = self.skipping(taken)
                }
                _ => {
                    self.rest = after;
                    return Some(record);
                }
            }
        }
    }
}
