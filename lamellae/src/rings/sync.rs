//! The atomics and futex calls of the rings. Under loom, `model/sync.rs` replaces this file.

use std::sync::atomic::AtomicU32;
pub(super) use std::sync::atomic::fence;
use std::time::Duration;

use rustix::thread::futex;

/// A model has tiny rings, which a few batches fill and go round.
pub(super) const IS_MODEL: bool = false;

/// The type of a word of shared memory, which loom replaces with its own atomic.
pub(super) type Shared<W> = W;

#[inline(always)]
pub(super) fn shared<W>(word: &W) -> &Shared<W> {
    word
}

/// Marks a plain write to shared memory.
#[inline(always)]
pub(super) fn note_write(_start: *const u8, _len: usize) {}

/// Marks a plain read of shared memory.
#[inline(always)]
pub(super) fn note_read(_start: *const u8, _len: usize) {}

/// A private futex would not reach other processes.
const BETWEEN_PROCESSES: futex::Flags = futex::Flags::empty();

#[inline(always)]
pub(super) fn futex_wait(word: &AtomicU32, expected: u32, limit: Option<Duration>) {
    let limit = limit.and_then(|limit| futex::Timespec::try_from(limit).ok());
    let _ = futex::wait(word, BETWEEN_PROCESSES, expected, limit.as_ref());
}

#[inline(always)]
pub(super) fn futex_wake(word: &AtomicU32) {
    let _ = futex::wake(word, BETWEEN_PROCESSES, 1);
}
