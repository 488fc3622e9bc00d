//! Turns an exit code of 0 into 1, after a failure that no remaining call can return.

use std::ffi::{c_int, c_void};
use std::fmt::Display;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::SeqCst;
use std::{process, ptr};

use lamellae::{Departure, bootstrap};

use super::running_engines;
use crate::base::log::print_error;
use crate::world::unfinished;

/// The id of the process that has added the hook, and of the one that has failed. They are ids rather
/// than flags because a forked child inherits them.
static HOOKED: AtomicU32 = AtomicU32::new(0);
static FAILED: AtomicU32 = AtomicU32::new(0);

/// Prints `failure`, and keeps this process from exiting with 0.
pub fn fail_at_exit(failure: &dyn Display) {
    print_error(failure);
    FAILED.store(process::id(), SeqCst);
    add_hook();
}

pub(super) fn add_hook() {
    if HOOKED.swap(process::id(), SeqCst) != process::id() {
        call_at_exit();
    }
}

extern "C" fn check(status: c_int, _: *mut c_void) {
    if status != 0 || HOOKED.load(SeqCst) != process::id() {
        return;
    }
    for engine in running_engines(|pe| pe.is_checked_at_exit) {
        if let Some(losses) = unfinished::losses_by_leaving(&engine) {
            let pe = engine.my_pe;
            fail_at_exit(&format_args!("PE {pe} exited without calling `shutdown`:\n  {losses}"));
        }
    }
    if FAILED.load(SeqCst) == process::id() {
        // SAFETY: a null stream means all of them, and `_exit` may be called from an exit hook.
        unsafe {
            libc::fflush(ptr::null_mut());
            libc::_exit(1);
        }
    }
    for engine in running_engines(|_| bootstrap::waits_at_exit()) {
        engine.transport.close(&Departure::Failed("exited without calling `shutdown`".into()));
    }
}

#[cfg(target_env = "gnu")]
fn call_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the declaration is glibc's, and `check` uses only statics.
    unsafe { on_exit(check, ptr::null_mut()) };
}

/// Only glibc tells a hook the exit code, so here any code becomes 1.
#[cfg(not(target_env = "gnu"))]
fn call_at_exit() {
    extern "C" fn check_any() {
        check(0, ptr::null_mut());
    }
    // SAFETY: `check` uses only statics.
    unsafe { libc::atexit(check_any) };
}
