//! The atomics and futex calls of the rings. Under loom, `model/sync.rs` replaces this file.

pub(super) use std::sync::atomic::fence;

pub(super) use crate::sys::platform::{futex_wait, futex_wake};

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
