//! Buffers that one thread fills with no lock, while any other can take what it has finished.
//!
//! The writer appends past a tape's cursor and then publishes the new cursor. A taker holds the lock
//! and reads only below the cursor that it has seen. The writer goes back to the start, or changes
//! the buffer, only under that lock. So no byte is ever read and written at once.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use crate::lock::Lock;

/// A cursor has the number of records in its high half, and their bytes in the low.
const ONE_RECORD: u64 = 1 << 32;

pub(super) struct Tapes {
    heads: Box<[Head]>,
    reels: Lock<Box<[Reel]>>,
}

/// Only the writer changes it.
#[derive(Default)]
#[repr(align(32))]
struct Head {
    cursor: AtomicU64,
    /// The reel's buffer, and how much of it may be used.
    start: AtomicPtr<u8>,
    capacity: AtomicUsize,
}

#[derive(Default)]
struct Reel {
    /// Its length stays 0, so no reference to the bytes is ever made through it.
    buffer: Vec<u8>,
    /// The cursor up to which records have been taken.
    taken: u64,
}

/// The one right to write.
pub(super) struct Pen(Arc<Tapes>);

/// Gets a tape's index, and the number and bytes of its new records.
pub(super) type Taker<'a> = &'a dyn Fn(usize, u32, &[u8]);

impl Tapes {
    /// Gives `take` what is new on each tape, and returns whether there was any.
    pub(super) fn take(&self, take: Taker<'_>) -> bool {
        let (mut reels, mut has_news) = (self.reels.lock(), false);
        for (index, head) in self.heads.iter().enumerate() {
            if head.cursor.load(Relaxed) != reels[index].taken {
                has_news = true;
                self.take_one(&mut reels, index, take);
            }
        }
        has_news
    }

    fn take_one(&self, reels: &mut [Reel], index: usize, take: Taker<'_>) {
        let (head, reel) = (&self.heads[index], &mut reels[index]);
        let cursor = head.cursor.load(Acquire);
        let from = std::mem::replace(&mut reel.taken, cursor);
        if let new @ 1.. = cursor - from {
            // SAFETY: the writer filled these bytes before it published the cursor, and it neither
            // touches them nor frees them until it has the lock, which `reels` shows that we hold.
            let bytes = unsafe {
                let start = head.start.load(Relaxed).add(from as u32 as usize);
                std::slice::from_raw_parts(start, new as u32 as usize)
            };
            take(index, (new / ONE_RECORD) as u32, bytes);
        }
    }
}

/// A pen in use, which a loop can keep in registers.
pub(super) struct Nib<'a>(&'a [Head]);

impl Nib<'_> {
    /// Appends a record, unless there is no such tape or it lacks the room.
    #[inline(always)]
    pub(super) fn write(&mut self, index: usize, prefix: &[u8], value: &[u8]) -> bool {
        let Some(head) = self.0.get(index) else { return false };
        let (cursor, capacity) = (head.cursor.load(Relaxed), head.capacity.load(Relaxed));
        let (used, len) = (cursor as u32 as usize, prefix.len() + value.len());
        if len > capacity - used || len == 0 && cursor / ONE_RECORD >= capacity as u64 {
            return false;
        }
        // SAFETY: the record fits in the buffer, past the cursor, where nobody else looks.
        unsafe {
            let end = head.start.load(Relaxed).add(used);
            end.copy_from_nonoverlapping(prefix.as_ptr(), prefix.len());
            end.add(prefix.len()).copy_from_nonoverlapping(value.as_ptr(), value.len());
        }
        head.cursor.store(cursor + ONE_RECORD + len as u64, Release);
        true
    }
}

impl Pen {
    /// Makes `count` tapes, which have no room yet.
    pub(super) fn new(count: usize) -> Self {
        Self(Arc::new(Tapes {
            heads: (0..count).map(|_| Head::default()).collect(),
            reels: Lock::new((0..count).map(|_| Reel::default()).collect()),
        }))
    }

    pub(super) fn tapes(&self) -> &Arc<Tapes> {
        &self.0
    }

    #[inline(always)]
    pub(super) fn nib(&mut self) -> Nib<'_> {
        Nib(&self.0.heads)
    }

    /// Gives `take` the rest of a tape, and starts it afresh. `refit` may exchange the buffer, and
    /// says how much of it to use.
    pub(super) fn rewind(
        &mut self,
        index: usize,
        take: Taker<'_>,
        refit: impl FnOnce(&mut Vec<u8>) -> usize,
    ) {
        let mut reels = self.0.reels.lock();
        self.0.take_one(&mut reels, index, take);
        let (head, reel) = (&self.0.heads[index], &mut reels[index]);
        // With no room meanwhile, a panic in `refit` leaves nothing dangling.
        head.capacity.store(0, Relaxed);
        head.cursor.store(0, Relaxed);
        reel.taken = 0;
        let capacity = refit(&mut reel.buffer).min(reel.buffer.capacity()).min(i32::MAX as usize);
        head.start.store(reel.buffer.as_mut_ptr(), Relaxed);
        head.capacity.store(capacity, Relaxed);
    }

    /// Whether there is such a tape, and it has no buffer yet.
    #[inline]
    pub(super) fn is_unused(&self, index: usize) -> bool {
        self.0.heads.get(index).is_some_and(|head| head.capacity.load(Relaxed) == 0)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_taker_beside_the_writer_gets_each_record_once_and_in_order() {
        const RECORDS: u32 = 200_000;
        let (mut pen, is_done) = (Pen::new(1), AtomicBool::new(false));
        let (tapes, seen) = (pen.tapes().clone(), Mutex::new(Vec::new()));
        let take = |_, count: u32, bytes: &[u8]| {
            assert_eq!(bytes.len(), count as usize * size_of::<u32>());
            seen.lock()
                .unwrap()
                .extend(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Acquire) {
                    tapes.take(&take);
                }
            });
            for record in 0..RECORDS {
                while !pen.nib().write(0, &[], &record.to_ne_bytes()) {
                    pen.rewind(0, &take, |buffer| {
                        *buffer = Vec::with_capacity(1000);
                        usize::MAX
                    });
                }
            }
            is_done.store(true, Release);
        });
        tapes.take(&take);
        assert!(seen.into_inner().unwrap().into_iter().eq(0..RECORDS));
    }
}
