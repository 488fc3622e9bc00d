//! A fence that one thread runs on behalf of all, so that the others need only a compiler fence.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use rustix::thread::MembarrierCommand::{PrivateExpedited, RegisterPrivateExpedited};
use rustix::thread::membarrier;

static IS_AVAILABLE: AtomicBool = AtomicBool::new(false);

/// Asks the kernel for [`fence_all_threads`]. That takes milliseconds once a process has a second thread.
pub fn register() {
    IS_AVAILABLE.store(fence_all_threads(), Relaxed);
}

pub(super) fn is_available() -> bool {
    IS_AVAILABLE.load(Relaxed)
}

/// Runs a fence on every thread of this process. Returns `false` if the kernel refuses.
pub fn fence_all_threads() -> bool {
    let register =
        |_| membarrier(RegisterPrivateExpedited).and_then(|()| membarrier(PrivateExpedited));
    membarrier(PrivateExpedited).or_else(register).is_ok()
}
