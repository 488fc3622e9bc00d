//! Running totals.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A total that only grows. Only differences between totals mean anything.
pub(crate) struct Counter(AtomicU64);

impl Default for Counter {
    /// Starts just below 2^32, so that truncation to 32 bits fails in tests rather than after hours.
    fn default() -> Self {
        Self(AtomicU64::new((1 << 32) - 100))
    }
}

impl Counter {
    /// Adds with a plain load and store, so writers must hold a common lock. Returns the old total.
    #[inline]
    pub(crate) fn add_under_lock(&self, amount: u64) -> u64 {
        let before = self.0.load(Relaxed);
        self.0.store(before + amount, Release);
        before
    }
}

impl Deref for Counter {
    type Target = AtomicU64;

    #[inline]
    fn deref(&self) -> &AtomicU64 {
        &self.0
    }
}
