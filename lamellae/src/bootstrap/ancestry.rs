//! Distinguishes a PE from its child processes, which inherit the launcher's variables.
//!
//! A library cannot safely unset variables while other threads may run. So a PE keeps a *mark* for
//! each launcher whose variables it has seen: a socket that is named after their values and its own
//! process id, for which its descendants look.

use std::io;
use std::os::fd::IntoRawFd;

use rustix::process::{Pid, getpid};

use crate::sys::procfs::ancestors;
use crate::sys::unix_socket;

fn mark(process: Pid, fingerprint: u64) -> String {
    format!("lamellar-pe-{}-{fingerprint:016x}", process.as_raw_pid())
}

/// Keeps a mark for as long as this process lives.
pub(super) fn take(fingerprint: u64) -> io::Result<()> {
    match unix_socket::reserve(&mark(getpid(), fingerprint)) {
        Ok(socket) => _ = socket.into_raw_fd(),
        // A process in another PID namespace has the same id and variables.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

/// Whether a living ancestor has this mark.
pub(super) fn is_taken(fingerprint: u64) -> bool {
    ancestors().any(|process| unix_socket::is_reserved(&mark(process, fingerprint)))
}
