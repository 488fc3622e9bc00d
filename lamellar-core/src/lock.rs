//! The lock of the hot paths.

/// A lock for short sections that are rarely contended. Releasing it is a plain store, where a
/// sleeping lock needs a second atomic update. Waiters yield, since the holder may need their core.
pub(crate) type Lock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
