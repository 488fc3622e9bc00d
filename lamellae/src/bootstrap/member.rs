//! What being a PE has in common under every launcher but our own.

use std::ffi::{c_int, c_void};
use std::io::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{process, ptr};

use parking_lot::Mutex;

use super::Bootstrap;
use super::protocol::check_payload;
use crate::Result;

/// How long a process that is exiting waits for its launcher.
pub(super) const PARTING_LIMIT: Duration = Duration::from_secs(5);

/// One protocol's way of gathering.
pub(super) trait Exchange: Send + 'static {
    /// As [`Bootstrap::all_gather`]. It is not called again after an error.
    fn gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>>;

    /// The process is exiting with `code`.
    fn part(&mut self, _code: u8) {}
}

struct Member {
    my_pe: usize,
    num_pes: usize,
    exchange: Arc<Mutex<dyn Exchange>>,
    /// Locked before `exchange`.
    health: Mutex<Result<()>>,
}

/// The exchange, and the process that it belongs to: a forked copy must not part in its name.
static PARTING: OnceLock<(Arc<Mutex<dyn Exchange>>, u32)> = OnceLock::new();

/// Call it once in a process. The exchange lasts until the exit, so it serves any number of worlds.
pub(super) fn enrol(my_pe: usize, num_pes: usize, exchange: impl Exchange) -> Box<dyn Bootstrap> {
    let exchange: Arc<Mutex<dyn Exchange>> = Arc::new(Mutex::new(exchange));
    if PARTING.set((exchange.clone(), process::id())).is_ok() {
        part_at_exit();
    }
    Box::new(Member { my_pe, num_pes, exchange, health: Mutex::new(Ok(())) })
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

impl Bootstrap for Member {
    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.num_pes
    }

    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        check_payload(mine)?;
        let mut health = self.health.lock();
        health.clone()?;
        self.exchange.lock().gather(mine, limit).inspect_err(|error| *health = Err(error.clone()))
    }

    /// No other launcher would say which PE it was, and why.
    fn announce_failure(&self, reason: &str) {
        if !reason.is_empty() {
            let line = format!("lamellar: PE {} {reason}\n", self.my_pe);
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }
}
