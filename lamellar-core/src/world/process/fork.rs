//! Disowning the engines that a forked child has copies of.
//!
//! A parent's thread may have held any lock of an engine at the fork. So the child's handler only
//! marks each engine, and every call looks at the mark before it takes a lock.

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
    // Not a `Once`, which a fork could copy half run. Racing callers may each add the handlers.
    if !ARE_ADDED.load(Acquire) {
        // SAFETY: the handlers use only statics, and the child's takes no lock and no memory.
        let status = unsafe { libc::pthread_atfork(Some(before), Some(unlock), Some(in_child)) };
        assert_eq!(status, 0, "no memory for a fork handler");
        ARE_ADDED.store(true, Release);
    }
}

extern "C" fn before() {
    if !IS_FORKING.replace(true) {
        // An actor's sender looks at its engine only when it is alerted.
        for engine in running_engines(|_| true) {
            engine.flush_list.alert();
        }
        std::mem::forget(PES.lock());
    }
}

extern "C" fn unlock() {
    if IS_FORKING.replace(false) {
        // SAFETY: this thread has locked it in `before`, and has forgotten the guard.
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
