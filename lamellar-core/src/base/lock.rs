//! The spin lock that the hot paths use.

use std::time::Duration;

use spin::mutex::{SpinMutex, SpinMutexGuard};

const YIELDS: u32 = 64;
const SHORTEST_SLEEP: Duration = Duration::from_micros(20);
const LONGEST_SLEEP: Duration = Duration::from_millis(1);

/// A lock for short sections that are rarely contended, and that run no user code. Releasing it is
/// a plain store, where a lock that wakes its waiters needs a second atomic update.
#[derive(Default)]
pub(crate) struct Lock<T>(SpinMutex<T>);

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(SpinMutex::new(value))
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> SpinMutexGuard<'_, T> {
        self.try_lock().unwrap_or_else(|| self.lock_contended())
    }

    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<SpinMutexGuard<'_, T>> {
        self.0.try_lock()
    }

    #[inline]
    pub(crate) fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    #[cold]
    fn lock_contended(&self) -> SpinMutexGuard<'_, T> {
        let mut attempts = 0;
        loop {
            back_off(attempts);
            attempts = attempts.saturating_add(1);
            if !self.is_locked()
                && let Some(guard) = self.try_lock()
            {
                return guard;
            }
        }
    }
}

/// Yields at first, since the holder may need this core. A holder that takes longer is in a system
/// call or has been descheduled, so the waiter then sleeps.
fn back_off(attempts: u32) {
    match attempts.checked_sub(YIELDS) {
        None => std::thread::yield_now(),
        Some(sleeps) => {
            std::thread::sleep(SHORTEST_SLEEP.saturating_mul(sleeps + 1).min(LONGEST_SLEEP));
        }
    }
}
