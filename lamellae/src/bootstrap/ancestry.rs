//! Distinguishes a PE from its child processes, which inherit the launcher's variables.
//!
//! A library cannot safely unset variables while other threads may run. So a PE keeps a *mark* for
//! each launcher whose variables it has seen: an empty file that is named after their values, and
//! that its descendants can see in `/proc`.

use std::os::fd::IntoRawFd;
use std::{fs, io};

use rustix::fs::{MemfdFlags, memfd_create};

use crate::sys::procfs::ancestors;

fn mark(fingerprint: u64) -> String {
    format!("lamellar-pe-{fingerprint:016x}")
}

/// Keeps a mark for as long as this process lives.
pub(super) fn take(fingerprint: u64) -> io::Result<()> {
    let _kept = memfd_create(mark(fingerprint), MemfdFlags::CLOEXEC)?.into_raw_fd();
    Ok(())
}

/// Whether a living ancestor has this mark.
pub(super) fn is_taken(fingerprint: u64) -> bool {
    let marked = format!("/memfd:{} (deleted)", mark(fingerprint));
    ancestors()
        .filter_map(|pid| fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())).ok())
        .flatten()
        .filter_map(|descriptor| fs::read_link(descriptor.ok()?.path()).ok())
        .any(|file| file.as_os_str() == marked.as_str())
}
