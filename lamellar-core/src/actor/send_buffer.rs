//! Buffers that one thread fills with no lock, while any other can take what it has finished.
//!
//! The producer appends past a buffer's cursor and then publishes the new cursor. A consumer holds
//! the lock, and reads only below the cursor that it has seen. The producer goes back to the start,
//! or replaces the memory, only under that lock. So no byte is ever read and written at once.

#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use lamellae::newer_std::cold_path;

use super::stage::Stage;
use crate::base::lock::Lock;
use crate::base::sparse_table::SparseTable;

/// A cursor has the number of records in its high half, and their bytes in the low.
const ONE_RECORD: u64 = 1 << 32;

/// Once one buffer in so many has been used, the heads are put in a slice, which is quicker.
const DENSE_FROM_ONE_IN: usize = 16;

pub(super) struct SendBuffers(Lock<Shared>);

struct Shared {
    heads: Arc<SparseTable<Head>>,
    /// One for each buffer that has been used.
    storages: Vec<Storage>,
    /// What it holds is newer than all that the buffers hold.
    stage: Option<Arc<Stage>>,
    /// How many of its messages have been taken.
    stage_taken: usize,
    scratch: Vec<u32>,
}

/// The state of one buffer that only the producer changes.
#[derive(Default)]
#[repr(align(32))]
struct Head {
    cursor: AtomicU64,
    /// The buffer's memory, and how much of it may be used.
    start: AtomicPtr<u8>,
    capacity: AtomicUsize,
    /// The position of its storage, from 1, or 0 if it has none yet.
    storage: AtomicUsize,
}

#[derive(Default)]
struct Storage {
    /// The buffer's index.
    index: usize,
    /// Its length stays 0, so no reference to the bytes is ever made through it.
    buffer: Vec<u8>,
    /// The cursor up to which records have been taken.
    taken: u64,
}

/// The exclusive right to write to a set of buffers.
pub(super) struct Producer {
    heads: Arc<SparseTable<Head>>,
    buffers: Arc<SendBuffers>,
}

/// Gets a buffer's index, and the number and bytes of its new records.
pub(super) type Taker<'a> = &'a dyn Fn(usize, u32, &[u8]);

impl SendBuffers {
    /// Gives `take` what is new in each buffer, and returns whether there was any.
    pub(super) fn take(&self, take: Taker<'_>) -> bool {
        let Shared { heads, storages, stage, stage_taken, scratch } = &mut *self.0.lock();
        // Read before the cursors, so that they cover whatever was written before these messages.
        let staged = *stage_taken..stage.as_ref().map_or(0, |stage| stage.len());
        let mut has_news = !staged.is_empty();
        for storage in storages {
            let head = &heads[storage.index];
            if head.cursor.load(Relaxed) != storage.taken {
                has_news = true;
                Self::take_one(head, storage, take);
            }
        }
        if let Some(stage) = stage.as_ref().filter(|_| !staged.is_empty()) {
            *stage_taken = staged.end;
            stage.sort(staged, heads.len(), scratch, take);
        }
        has_news
    }

    fn take_one(head: &Head, storage: &mut Storage, take: Taker<'_>) {
        let cursor = head.cursor.load(Acquire);
        let from = std::mem::replace(&mut storage.taken, cursor);
        if let new @ 1.. = cursor - from {
            // SAFETY: the writer filled these bytes before it published the cursor, and it neither
            // touches them nor frees them until it has the lock, which `storage` shows that we hold.
            let bytes = unsafe {
                let start = head.start.load(Relaxed).add(from as u32 as usize);
                std::slice::from_raw_parts(start, new as u32 as usize)
            };
            take(storage.index, (new / ONE_RECORD) as u32, bytes);
        }
    }
}

/// Write access to the buffers. A send loop can keep its slice in registers.
pub(super) struct Cursor<'a> {
    dense: &'a [Head],
    all: &'a SparseTable<Head>,
}

impl Cursor<'_> {
    /// Appends a record, unless there is no such buffer or it lacks the room.
    #[inline(always)]
    pub(super) fn write(&mut self, index: usize, prefix: &[u8], value: &[u8]) -> bool {
        self.write_records(index, 1, prefix, value)
    }

    #[inline(always)]
    fn write_records(&mut self, index: usize, count: u32, prefix: &[u8], value: &[u8]) -> bool {
        let Some(head) = self.dense.get(index).or_else(|| {
            cold_path();
            self.all.get(index)
        }) else {
            return false;
        };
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
        head.cursor.store(cursor + u64::from(count) * ONE_RECORD + len as u64, Release);
        true
    }
}

impl Producer {
    /// Makes `count` buffers, which have no memory yet.
    pub(super) fn new(count: usize) -> Self {
        let heads = Arc::new(SparseTable::new(count));
        let shared = Shared {
            heads: heads.clone(),
            storages: Vec::new(),
            stage: None,
            stage_taken: 0,
            scratch: Vec::new(),
        };
        Self { heads, buffers: Arc::new(SendBuffers(Lock::new(shared))) }
    }

    pub(super) fn buffers(&self) -> &Arc<SendBuffers> {
        &self.buffers
    }

    #[inline(always)]
    pub(super) fn cursor(&mut self) -> Cursor<'_> {
        Cursor { dense: self.heads.dense(), all: &self.heads }
    }

    /// Gives `take` the rest of a buffer, and empties it. `refit` may replace its memory, and says
    /// how much of that to use.
    pub(super) fn restart(
        &mut self,
        index: usize,
        take: Taker<'_>,
        refit: impl FnOnce(&mut Vec<u8>) -> usize,
    ) {
        let Shared { heads, storages, .. } = &mut *self.buffers.0.lock();
        if heads.dense().is_empty() && DENSE_FROM_ONE_IN * storages.len() >= heads.len() {
            *heads = Arc::new(dense_copy(heads));
            self.heads = heads.clone();
        }
        let head = &heads[index];
        if head.storage.load(Relaxed) == 0 {
            storages.push(Storage { index, ..Storage::default() });
            head.storage.store(storages.len(), Relaxed);
        }
        let storage = &mut storages[head.storage.load(Relaxed) - 1];
        SendBuffers::take_one(head, storage, take);
        // With no room meanwhile, a panic in `refit` leaves nothing dangling.
        head.capacity.store(0, Relaxed);
        head.cursor.store(0, Relaxed);
        storage.taken = 0;
        let capacity =
            refit(&mut storage.buffer).min(storage.buffer.capacity()).min(i32::MAX as usize);
        head.start.store(storage.buffer.as_mut_ptr(), Relaxed);
        head.capacity.store(capacity, Relaxed);
    }

    /// The bytes that a buffer can still take.
    pub(super) fn room(&self, index: usize) -> usize {
        let room =
            |head: &Head| head.capacity.load(Relaxed) - head.cursor.load(Relaxed) as u32 as usize;
        self.heads.get(index).map_or(0, room)
    }

    /// Lends the stage, which is empty. A buffer that gets a message through it must have room for a
    /// whole stage.
    #[inline]
    pub(super) fn staging(&mut self) -> Staging<'_> {
        let stage =
            self.buffers.0.lock().stage.get_or_insert_with(|| Arc::new(Stage::new())).clone();
        Staging { producer: self, stage }
    }

    /// Whether there is such a buffer, and it has no memory yet.
    #[inline]
    pub(super) fn is_unused(&self, index: usize) -> bool {
        let heads = &self.heads;
        heads.get(index).map_or(index < heads.len(), |head| head.capacity.load(Relaxed) == 0)
    }

    /// The indices of the buffers that have been used.
    pub(super) fn used(&self) -> Vec<usize> {
        self.buffers.0.lock().storages.iter().map(|storage| storage.index).collect()
    }
}

/// Moves the staged messages to their buffers when it is dropped, even in a panic.
pub(super) struct Staging<'a> {
    producer: &'a mut Producer,
    pub(super) stage: Arc<Stage>,
}

impl Drop for Staging<'_> {
    fn drop(&mut self) {
        let Shared { heads, stage_taken, scratch, .. } = &mut *self.producer.buffers.0.lock();
        let mut cursor = Cursor { dense: heads.dense(), all: heads };
        let untaken = std::mem::take(stage_taken)..self.stage.len();
        self.stage.sort(untaken, heads.len(), scratch, |index, count, bytes| {
            assert!(
                cursor.write_records(index, count, &[], bytes),
                "the buffer has room for a stage"
            );
        });
        self.stage.clear();
    }
}

fn dense_copy(heads: &SparseTable<Head>) -> SparseTable<Head> {
    let mut copy = SparseTable::new_dense(heads.len());
    for (index, Head { cursor, start, capacity, storage }) in heads.iter() {
        copy[index] = Head {
            cursor: cursor.load(Relaxed).into(),
            start: start.load(Relaxed).into(),
            capacity: capacity.load(Relaxed).into(),
            storage: storage.load(Relaxed).into(),
        };
    }
    copy
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::sync::atomic::AtomicBool;

    use super::*;

    #[test]
    fn a_taker_beside_the_writer_gets_each_record_once_and_in_order() {
        const RECORDS: u32 = 200_000;
        let (mut producer, is_done) = (Producer::new(1), AtomicBool::new(false));
        let (buffers, seen) = (producer.buffers().clone(), Mutex::new(Vec::new()));
        let take = |_, count: u32, bytes: &[u8]| {
            assert_eq!(bytes.len(), count as usize * size_of::<u32>());
            seen.lock()
                .unwrap()
                .extend(bytes.as_chunks().0.iter().copied().map(u32::from_ne_bytes));
        };
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Acquire) {
                    buffers.take(&take);
                }
            });
            for record in 0..RECORDS {
                while !producer.cursor().write(0, &[], &record.to_ne_bytes()) {
                    producer.restart(0, &take, |buffer| {
                        *buffer = Vec::with_capacity(1000);
                        usize::MAX
                    });
                }
            }
            is_done.store(true, Release);
        });
        buffers.take(&take);
        assert!(seen.into_inner().unwrap().into_iter().eq(0..RECORDS));
    }
}
