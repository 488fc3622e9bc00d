//! A fence that one thread runs on behalf of all, so that the others need only a compiler fence.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use super::platform::fence_all_threads;

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Asks the kernel for [`fence_all_threads`]. That takes milliseconds once a process has a second thread.
pub fn register() {
    IS_AVAILABLE.store(fence_all_threads(), Relaxed);
}

pub(super) fn is_available() -> bool {
    IS_AVAILABLE.load(Relaxed)
}
