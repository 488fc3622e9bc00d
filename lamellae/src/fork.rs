//! Telling a forked child from the process that it is a copy of.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

static GENERATION: AtomicU32 = AtomicU32::new(0);
static IS_WATCHING: AtomicBool = AtomicBool::new(false);

/// A number that differs in every child forked after the first [`watch`], and never changes in the
/// parent. An object that finds another than at its making is a copy, in a child.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Makes every later `fork` change the child's [`generation`]. It may be called any number of times.
pub fn watch() {
    // Not a `Once`, which a fork could copy half run. Racing callers may each add the handler.
    if !IS_WATCHING.load(Acquire) {
        // SAFETY: the handler is async-signal-safe, and uses only statics.
        let status = unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
        assert_eq!(status, 0, "no memory for a fork handler");
        IS_WATCHING.store(true, Release);
    }
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
}
