//! Detects that this process is a forked child.

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod descriptors;

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub(crate) use descriptors::{CloseOnFork, close_on_fork};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

/// A number that changes in every child forked after the first [`watch`], and never in the parent.
/// An object that sees another value than at its creation is a child's copy.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Makes every later `fork` change the child's [`generation`]. It may be called any number of times.
pub fn watch() {
    // Not a `Once`, which a fork could copy half run. Racing callers may each add the handlers.
    if !IS_WATCHING.load(Acquire) {
        // SAFETY: the handlers use only statics, and the child's is async-signal-safe.
        let status =
            unsafe { libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) };
        assert_eq!(status, 0, "no memory for a fork handler");
        IS_WATCHING.store(true, Release);
    }
}

extern "C" fn before_fork() {
    #[cfg(all(target_os = "linux", not(lamellar_portable)))]
    descriptors::before_fork();
}

extern "C" fn in_parent() {
    #[cfg(all(target_os = "linux", not(lamellar_portable)))]
    descriptors::in_parent();
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    #[cfg(all(target_os = "linux", not(lamellar_portable)))]
    descriptors::in_child();
}
