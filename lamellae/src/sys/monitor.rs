//! A value under a lock, with a condition variable to wait for its changes.
//!
//! `parking_lot` would queue a waiting thread in a global table. A forked child would still find it there, and
//! its own threads, which reuse that memory, would then miss their wake-ups.

#![allow(missing_docs, missing_debug_implementations)]

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

#[derive(Default)]
pub struct Monitor<T> {
    value: Mutex<T>,
    changed: Condvar,
    /// Changed under the lock. It spares a notification its system call.
    waiters: AtomicUsize,
}

impl<T> Monitor<T> {
    pub const fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Condvar::new(), waiters: AtomicUsize::new(0) }
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Releases the lock while `must_wait` holds, for at most `limit`.
    pub fn wait_while<'a>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Duration,
        must_wait: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        self.waiters.fetch_add(1, Relaxed);
        let waited = self.changed.wait_timeout_while(guard, limit, must_wait);
        self.waiters.fetch_sub(1, Relaxed);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Includes those that have been notified, and do not yet have the lock again.
    pub fn waiters(&self) -> usize {
        self.waiters.load(Relaxed)
    }

    pub fn notify_one(&self) {
        if self.waiters() > 0 {
            self.changed.notify_one();
        }
    }

    pub fn notify_all(&self) {
        if self.waiters() > 0 {
            self.changed.notify_all();
        }
    }
}
