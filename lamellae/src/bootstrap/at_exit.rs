//! Finalizes the launcher's protocol when the process exits.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::{process, ptr};

type Hook = Box<dyn Fn(u8) + Send + Sync>;

/// The hook, and the id of the process that owns it. A forked child must not call it.
static REGISTERED: OnceLock<(Hook, u32)> = OnceLock::new();

/// Calls `hook` with the exit code when this process exits. Only the first registration counts.
pub(super) fn register(hook: impl Fn(u8) + Send + Sync + 'static) {
    if REGISTERED.set((Box::new(hook), process::id())).is_ok() {
        install_handler();
    }
}

extern "C" fn exit_handler(status: c_int, _: *mut c_void) {
    if let Some((hook, _)) = REGISTERED.get().filter(|(_, owner)| *owner == process::id()) {
        hook(status as u8);
    }
}

#[cfg(target_env = "gnu")]
fn install_handler() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the declaration is glibc's, and `exit_handler` uses only statics.
    unsafe { on_exit(exit_handler, ptr::null_mut()) };
}

/// Only glibc tells a handler the exit code. The launcher still sees it when the process ends.
#[cfg(not(target_env = "gnu"))]
fn install_handler() {
    extern "C" fn exit_handler_without_code() {
        exit_handler(0, ptr::null_mut());
    }
    // SAFETY: `exit_handler` uses only statics.
    unsafe { libc::atexit(exit_handler_without_code) };
}
