//! Running totals.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;

/// A total that only grows. Only differences between totals mean anything.
pub(crate) struct Counter(AtomicU64);

impl Default for Counter {
    /// Just below 2^32, so that a total narrowed by mistake fails in every test and not after hours.
    fn default() -> Self {
        Self(AtomicU64::new((1 << 32) - 100))
    }
}

impl Deref for Counter {
    type Target = AtomicU64;

    #[inline]
    fn deref(&self) -> &AtomicU64 {
        &self.0
    }
}
