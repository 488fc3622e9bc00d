//! Starting libfabric without leaving a mark on the rest of the process.

use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::SeqCst;
use std::{mem, ptr};

use libc::{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
use parking_lot::Mutex;

/// Those that the PSM libraries and the `shm` provider take over.
const SIGNALS: [c_int; 6] = [SIGINT, SIGILL, SIGABRT, SIGBUS, SIGSEGV, SIGTERM];

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// Runs `body`, and puts back the handlers that it replaces.
pub(super) fn keeping_signal_handlers<T>(body: impl FnOnce() -> T) -> T {
    // Or one thread would save, and later restore, what another is about to undo.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    // SAFETY: a zeroed action is valid, and a null new action changes nothing.
    let saved = SIGNALS.map(|signal| unsafe {
        let mut action = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        (signal, action)
    });
    let output = body();
    for (signal, action) in saved {
        // SAFETY: the process had this very action a moment ago.
        unsafe { libc::sigaction(signal, &action, ptr::null_mut()) };
    }
    output
}

/// Runs `body` with each `NAME=value` of `defaults` in the environment, unless `NAME` is set.
///
/// `setenv` may free the list that another thread is reading. This swaps in a longer copy, and
/// frees neither.
pub(super) fn with_variables<T>(defaults: &[&'static CStr], body: impl FnOnce() -> T) -> T {
    let is_unset = |entry: &&&CStr| {
        let entry = entry.to_string_lossy();
        entry.split_once('=').is_some_and(|(name, _)| std::env::var_os(name).is_none())
    };
    let mut list: Vec<_> = defaults.iter().filter(is_unset).map(|entry| entry.as_ptr()).collect();
    // SAFETY: `environ` is an aligned pointer that lives for ever. Whoever changes the environment
    // must see to it that no other thread uses it, so there is no other writer.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };
    let original = current.load(SeqCst);
    if !original.is_null() {
        // SAFETY: the list ends with a null entry, and nothing past that is read.
        let entries = (0..).map(|index| unsafe { *original.add(index) });
        list.extend(entries.take_while(|entry| !entry.is_null()));
    }
    list.push(ptr::null());
    let longer = list.leak().as_mut_ptr();
    current.store(longer, SeqCst);
    let output = body();
    // If `body` has added variables of its own, the original list may be gone.
    let _ = current.compare_exchange(longer, original, SeqCst, SeqCst);
    output
}
