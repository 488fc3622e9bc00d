//! Restores the signal handlers that libfabric's libraries replace as they start.

use std::ffi::c_int;
use std::{mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGINT, SIGSEGV, SIGTERM};
use parking_lot::Mutex;

use super::library::text;
use crate::sys::signal::action_of;

/// The signals that the `shm` provider and the PSM and UCX libraries take over.
const SIGNALS: [c_int; 7] = [SIGINT, SIGILL, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGTERM];
/// The prefixes of the file names of libfabric and those libraries.
const LIBRARIES: [&str; 4] = ["libfabric.", "libinfinipath.", "libpsm", "libucs."];
/// The suffix of a provider that is built as a library of its own.
const PROVIDER_SUFFIX: &str = "-fi.so";

/// Runs `body`, and puts back the handlers that libfabric's libraries replace meanwhile. Those
/// that other code sets stay.
pub(super) fn keeping_signal_handlers<T>(body: impl FnOnce() -> T) -> T {
    // Without the lock, one thread could save and later restore a handler that another removes.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    let saved = SIGNALS.map(action_of);
    let output = body();
    for (signal, saved) in SIGNALS.into_iter().zip(saved) {
        let handler = action_of(signal).sa_sigaction;
        if handler == saved.sa_sigaction || !is_in_libfabric(handler) {
            continue;
        }
        // SAFETY: a zeroed action is valid, and the process had each new one a moment ago.
        unsafe {
            let mut replaced: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, &saved, &mut replaced);
            // Another thread may have set its own since the check.
            if replaced.sa_sigaction != handler {
                libc::sigaction(signal, &replaced, ptr::null_mut());
            }
        }
    }
    output
}

fn is_in_libfabric(handler: libc::sighandler_t) -> bool {
    // SAFETY: `dladdr` takes any address, and leaves the name null or makes it a C string.
    let path = unsafe {
        let mut object: libc::Dl_info = mem::zeroed();
        libc::dladdr(ptr::without_provenance(handler), &mut object);
        text(object.dli_fname)
    };
    let name = path.rsplit('/').next().unwrap_or_default();
    LIBRARIES.iter().any(|start| name.starts_with(start)) || name.ends_with(PROVIDER_SUFFIX)
}
