//! Disables the copies of the engines in a forked child.
//!
//! Another thread may have held any of an engine's locks at the fork. So the child's handler only
//! marks each engine as forked, and every call checks that mark before it takes a lock.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{PES, running_engines};

thread_local! {
    /// Whether this thread has locked `PES` for a fork.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
}

pub(super) fn add_handlers() {
    static ARE_ADDED: AtomicBool = AtomicBool::new(false);
    // Not a `Once`, which a fork could copy while it runs. Racing callers may each add the handlers,
    // which `IS_FORKING` makes harmless.
    if !ARE_ADDED.load(Acquire) {
        // SAFETY: the handlers use only statics, and the child's neither blocks nor allocates.
        let status = unsafe { libc::pthread_atfork(Some(before), Some(unlock), Some(in_child)) };
        assert_eq!(status, 0, "no memory for a fork handler");
        ARE_ADDED.store(true, Release);
    }
}

extern "C" fn before() {
    if !IS_FORKING.replace(true) {
        // An actor's sender checks its engine for a fork only after an alert.
        for engine in running_engines(|_| true) {
            engine.flush_list.alert();
        }
        std::mem::forget(PES.lock());
    }
}

extern "C" fn unlock() {
    if IS_FORKING.replace(false) {
        // SAFETY: this thread locked `PES` in `before`, and forgot the guard.
        unsafe { PES.force_unlock() };
    }
}

extern "C" fn in_child() {
    unlock();
    for pe in PES.lock().iter() {
        if let Some(engine) = pe.engine.upgrade() {
            engine.mark_forked();
            // The copy is never dropped, since its transport is the parent's.
            std::mem::forget(engine);
        }
    }
}
