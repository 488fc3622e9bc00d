//! The [`Bootstrap`] for every launcher other than `lamrun`.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::at_exit;
use crate::contract::{Bootstrap, Result};
use crate::control::check_payload;

/// How long a process that is exiting waits for its launcher.
pub(super) const EXIT_LIMIT: Duration = Duration::from_secs(5);

/// How a PE gathers under one kind of launcher.
pub(super) trait Protocol: Send + 'static {
    /// As [`Bootstrap::all_gather`]. It is not called again after an error.
    fn gather(&mut self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>>;

    /// The process is exiting with `code`.
    fn on_exit(&mut self, _code: u8) {}
}

struct External {
    my_pe: usize,
    num_pes: usize,
    protocol: Arc<Mutex<dyn Protocol>>,
    /// Locked before `protocol`.
    health: Mutex<Result<()>>,
}

/// Call this once in a process. `protocol` lasts until exit, and serves any number of worlds.
pub(super) fn install(my_pe: usize, num_pes: usize, protocol: impl Protocol) -> Box<dyn Bootstrap> {
    let protocol: Arc<Mutex<dyn Protocol>> = Arc::new(Mutex::new(protocol));
    let at_exit = protocol.clone();
    at_exit::register(move |code| {
        // Another thread may be in a gather, and the job has then failed in any case.
        if let Some(mut protocol) = at_exit.try_lock() {
            protocol.on_exit(code);
        }
    });
    Box::new(External { my_pe, num_pes, protocol, health: Mutex::new(Ok(())) })
}

impl Bootstrap for External {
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
        self.protocol.lock().gather(mine, limit).inspect_err(|error| *health = Err(error.clone()))
    }

    fn announce_failure(&self, reason: &str) {
        print_failure(self.my_pe, reason);
    }
}

/// For the launchers that would not name the PE or the reason.
pub(super) fn print_failure(pe: usize, reason: &str) {
    if !reason.is_empty() {
        let _ = io::stderr().write_all(format!("lamellar: PE {pe} {reason}\n").as_bytes());
    }
}
