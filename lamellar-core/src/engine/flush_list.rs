//! The list of senders whose buffers the engine flushes.
//!
//! # Why no update stays in a buffer
//!
//! After each write, a sender reads its [`Flag`], and adds itself to the list unless the flag is
//! `WATCHED`. A fence between the write and the read would cost more than the write, so the engine
//! pays for the fence instead. A tick that finds a buffer empty marks it `UNWATCHED`. A later tick
//! has the kernel run a fence on every thread (`membarrier`), and removes the buffer only if it is
//! still empty. A sender that read its flag before that fence had already written, so the tick sees
//! the write. A sender that read it afterwards saw the mark, and adds itself again.

#[cfg(all(test, loom))]
mod model;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
#[cfg(not(all(test, loom)))]
use std::sync::atomic::{AtomicU8, AtomicUsize, compiler_fence as writer_fence};

#[cfg(not(all(test, loom)))]
use lamellae::membarrier::fence_all_threads;
#[cfg(all(test, loom))]
use loom::sync::atomic::{AtomicU8, AtomicUsize, fence as writer_fence};
#[cfg(all(test, loom))]
use model::{Lock, fence_all_threads};

#[cfg(not(all(test, loom)))]
use crate::base::lock::Lock;

/// The buffer is listed, and its owner need do nothing after a write.
const WATCHED: u8 = 0;
/// The buffer is listed, but its owner should check for a failure or a lack of credit.
const ALERTED: u8 = 1;
/// The buffer is not listed, or is about to be removed.
const UNWATCHED: u8 = 2;

pub(crate) struct Flag(AtomicU8);

impl Flag {
    pub(crate) fn new() -> Self {
        Self(AtomicU8::new(UNWATCHED))
    }

    /// A writer checks this after each write, and calls [`FlushList::add`] if it is false.
    #[inline(always)]
    pub(crate) fn is_watched(&self) -> bool {
        writer_fence(SeqCst);
        self.0.load(Relaxed) == WATCHED
    }

    pub(crate) fn alert(&self) {
        let _ = self.0.compare_exchange(WATCHED, ALERTED, SeqCst, SeqCst);
    }
}

pub(crate) trait Buffered: Send + Sync {
    fn flag(&self) -> &Flag;

    /// Whether the owner has paused in mid-stream, and will soon write more.
    fn is_streaming(&self) -> bool {
        false
    }

    /// Sends what has been written, and returns whether there was any.
    fn flush(&self) -> bool;
}

pub(crate) struct FlushList<T: ?Sized> {
    /// Lock order: this list, then a sender's buffers, then an outbox.
    list: Lock<Vec<Arc<T>>>,
    len: AtomicUsize,
    /// Held for a whole tick, so that no other tick marks a buffer between the fence and the removal.
    ticking: Lock<()>,
}

impl<T: ?Sized> Default for FlushList<T> {
    fn default() -> Self {
        Self { list: Lock::default(), len: AtomicUsize::new(0), ticking: Lock::default() }
    }
}

impl<T: Buffered + ?Sized> FlushList<T> {
    fn change(&self, change: impl FnOnce(&mut Vec<Arc<T>>)) {
        let mut list = self.list.lock();
        change(&mut list);
        self.len.store(list.len(), SeqCst);
    }

    pub(crate) fn add(&self, buffer: &Arc<T>) {
        self.change(|list| {
            buffer.flag().0.store(WATCHED, SeqCst);
            if !list.iter().any(|listed| Arc::ptr_eq(listed, buffer)) {
                list.push(buffer.clone());
            }
        });
    }

    pub(crate) fn remove(&self, buffer: &Arc<T>) {
        self.change(|list| list.retain(|listed| !Arc::ptr_eq(listed, buffer)));
    }

    pub(crate) fn clear(&self) {
        self.change(Vec::clear);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    /// Makes every sender look for a failure after its next write.
    pub(crate) fn alert(&self) {
        for buffer in self.list.lock().iter() {
            buffer.flag().alert();
        }
    }

    pub(crate) fn flush_all(&self) {
        for buffer in self.list.lock().iter() {
            buffer.flush();
        }
    }

    /// Flushes the buffers that are not streaming, before a thread waits. Does nothing if another
    /// thread has the list locked.
    #[inline]
    pub(crate) fn flush_paused(&self) {
        if !self.is_empty() {
            self.try_flush_paused();
        }
    }

    fn try_flush_paused(&self) {
        let Some(list) = self.list.try_lock() else { return };
        for buffer in list.iter().filter(|buffer| !buffer.is_streaming()) {
            buffer.flush();
        }
    }

    /// Flushes every buffer, and unlists those that have been idle since the last tick.
    pub(crate) fn tick(&self) {
        if self.is_empty() {
            return;
        }
        let Some(_ticking) = self.ticking.try_lock() else { return };
        let is_marked = |buffer: &Arc<T>| buffer.flag().0.load(SeqCst) == UNWATCHED;
        let has_marked = self.list.lock().iter().any(is_marked);
        // If the kernel refuses the fence, buffers stay listed while their senders live.
        let is_fenced = has_marked && fence_all_threads();
        let stays = |buffer: &Arc<T>| {
            buffer.flush() || buffer.flag().0.swap(UNWATCHED, SeqCst) != UNWATCHED || !is_fenced
        };
        self.change(|list| list.retain(stays));
    }
}
