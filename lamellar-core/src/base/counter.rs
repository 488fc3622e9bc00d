//! Running totals.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

/// A total that only grows. Its atomic does not start at 0.
pub(crate) struct Counter(AtomicU64);

/// Just below 2^32, so that truncation to 32 bits fails in tests rather than after hours.
pub(crate) const START: u64 = (1 << 32) - 100;

impl Default for Counter {
    fn default() -> Self {
        Self(AtomicU64::new(START))
    }
}

impl Counter {
    /// All that has been added.
    pub(crate) fn total(&self) -> u64 {
        self.0.load(SeqCst).wrapping_sub(START)
    }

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
