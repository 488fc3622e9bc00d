//! Taking leave of the launcher as the process exits.

use std::ffi::{c_int, c_void};
use std::sync::{Arc, OnceLock};
use std::{process, ptr};

use parking_lot::Mutex;

use super::member::Exchange;

/// The exchange, and the process that it belongs to: a forked copy must not part in its name.
static PARTING: OnceLock<(Arc<Mutex<dyn Exchange>>, u32)> = OnceLock::new();

/// Has `exchange` part when this process exits. Only the first call counts.
pub(super) fn arrange(exchange: Arc<Mutex<dyn Exchange>>) {
    if PARTING.set((exchange, process::id())).is_ok() {
        part_at_exit();
    }
}

extern "C" fn part(status: c_int, _: *mut c_void) {
    if let Some((exchange, _)) = PARTING.get().filter(|(_, owner)| *owner == process::id())
        // Another thread may be in a gather, and the job has then failed in any case.
        && let Some(mut exchange) = exchange.try_lock()
    {
        exchange.part(status as u8);
    }
}

#[cfg(target_env = "gnu")]
fn part_at_exit() {
    unsafe extern "C" {
        fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
    }
    // SAFETY: the declaration is glibc's, and `part` uses only statics.
    unsafe { on_exit(part, ptr::null_mut()) };
}

/// Only glibc tells a handler the exit code. The launcher still sees it when the process ends.
#[cfg(not(target_env = "gnu"))]
fn part_at_exit() {
    extern "C" fn part_quietly() {
        part(0, ptr::null_mut());
    }
    // SAFETY: `part` uses only statics.
    unsafe { libc::atexit(part_quietly) };
}
