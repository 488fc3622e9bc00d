//! The list of senders whose buffers the engine flushes.
//!
//! # Why no update stays in a buffer
//!
//! After each write, a sender reads its [`Flag`], and lists itself if that says it is unwatched. A
//! fence between the two would cost more than the write, so the engine pays for it instead. A tick
//! that finds a buffer empty marks it unwatched. A later tick has the kernel run a fence on every
//! thread (`membarrier`), and unlists the buffer only if it is then still empty. A sender that read
//! its flag before that fence had already written, and the tick sees the write. One that read it
//! afterwards saw the mark, and lists itself again.

#[cfg(all(test, loom))]
mod model;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
#[cfg(not(all(test, loom)))]
use std::sync::atomic::{AtomicU8, AtomicUsize, compiler_fence as writer_fence};

#[cfg(all(test, loom))]
use loom::sync::atomic::{AtomicU8, AtomicUsize, fence as writer_fence};
#[cfg(all(test, loom))]
use model::{Lock, fence_all_threads};

#[cfg(not(all(test, loom)))]
use crate::lock::Lock;

/// The buffer is listed, and its owner need do nothing after a write.
const WATCHED: u8 = 0;
/// It is listed, but its owner should look for a failure or a lack of credit.
const ALERTED: u8 = 1;
/// It is not listed, or soon will not be.
const UNWATCHED: u8 = 2;

pub(super) struct Flag(AtomicU8);

impl Flag {
    pub(super) fn new() -> Self {
        Self(AtomicU8::new(UNWATCHED))
    }

    /// A writer asks this after each write, and if not it calls [`FlushList::add`].
    #[inline(always)]
    pub(super) fn is_watched(&self) -> bool {
        writer_fence(SeqCst);
        self.0.load(Relaxed) == WATCHED
    }

    pub(super) fn alert(&self) {
        let _ = self.0.compare_exchange(WATCHED, ALERTED, SeqCst, SeqCst);
    }
}

pub(super) trait Buffered {
    fn flag(&self) -> &Flag;

    /// Sends what has been written, and returns whether there was any.
    fn flush(&self) -> bool;
}

pub(super) struct FlushList<T> {
    /// Locked before any sender's buffers, and those before an outbox.
    list: Lock<Vec<Arc<T>>>,
    len: AtomicUsize,
    /// Held for a whole tick, so that no buffer is marked after that tick's fence.
    ticking: Lock<()>,
}

impl<T> Default for FlushList<T> {
    fn default() -> Self {
        Self { list: Lock::default(), len: AtomicUsize::new(0), ticking: Lock::default() }
    }
}

impl<T: Buffered> FlushList<T> {
    fn change(&self, change: impl FnOnce(&mut Vec<Arc<T>>)) {
        let mut list = self.list.lock();
        change(&mut list);
        self.len.store(list.len(), SeqCst);
    }

    pub(super) fn add(&self, buffer: &Arc<T>) {
        self.change(|list| {
            buffer.flag().0.store(WATCHED, SeqCst);
            if !list.iter().any(|listed| Arc::ptr_eq(listed, buffer)) {
                list.push(buffer.clone());
            }
        });
    }

    pub(super) fn remove(&self, buffer: &Arc<T>) {
        self.change(|list| list.retain(|listed| !Arc::ptr_eq(listed, buffer)));
    }

    pub(super) fn clear(&self) {
        self.change(Vec::clear);
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    pub(super) fn visit(&self, visit: impl Fn(&T)) {
        for buffer in self.list.lock().iter() {
            visit(buffer);
        }
    }

    /// As `visit`, unless another thread is using the list.
    pub(super) fn try_visit(&self, visit: impl Fn(&T)) {
        if let Some(list) = self.list.try_lock() {
            for buffer in list.iter() {
                visit(buffer);
            }
        }
    }

    /// Flushes every buffer, and unlists those that have been idle since the last tick.
    pub(super) fn tick(&self) {
        let Some(_only_tick) = self.ticking.try_lock() else { return };
        let is_marked = |buffer: &Arc<T>| buffer.flag().0.load(SeqCst) == UNWATCHED;
        let has_marked = self.list.lock().iter().any(is_marked);
        let is_fenced = has_marked && fence_all_threads();
        let stays = |buffer: &Arc<T>| {
            buffer.flush() || buffer.flag().0.swap(UNWATCHED, SeqCst) != UNWATCHED || !is_fenced
        };
        self.change(|list| list.retain(stays));
    }
}

/// Returns whether it could. Where the kernel refuses, a buffer stays listed while its sender lives.
#[cfg(not(all(test, loom)))]
fn fence_all_threads() -> bool {
    use rustix::thread::MembarrierCommand::{PrivateExpedited, RegisterPrivateExpedited};
    use rustix::thread::membarrier;

    membarrier(RegisterPrivateExpedited).and_then(|()| membarrier(PrivateExpedited)).is_ok()
}
