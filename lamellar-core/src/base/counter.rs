//! Running totals.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, Release};

/// A total that only grows. Only differences between totals mean anything.
pub(crate) struct Counter(AtomicU64);

impl Default for Counter {
    /// Just below 2^32, so that a total narrowed by mistake fails in every test and not after hours.
    fn default() -> Self {
        Self(AtomicU64::new((1 << 32) - 100))
    }
}

impl Counter {
    /// Adds without an atomic update, for a total whose writers share a lock. Returns the old total.
    #[inline]
    pub(crate) fn add_alone(&self, amount: u64) -> u64 {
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
