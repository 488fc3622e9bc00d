//! How a process learns which PE it is, and exchanges addresses with the others.

use std::time::Duration;

use crate::Result;

/// This process's line to whatever started the job.
pub trait Bootstrap: Send + Sync {
    /// This process's rank.
    fn my_pe(&self) -> usize;

    /// The number of processes in the job.
    fn num_pes(&self) -> usize;

    /// Gives `mine` to every PE and returns what each gave, in PE order. Collective.
    ///
    /// # Errors
    /// Names a PE that has exited, or those that have not called within `limit`.
    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>>;

    /// Tells the launcher that this PE is failing, before its peers learn of it and fail in turn,
    /// so that the job's exit code is that of the cause. `reason` follows "PE 3 ".
    fn announce_failure(&self, _reason: &str) {}
}

/// The launcher that started this process, or `None` if it was started alone.
///
/// # Errors
/// A launcher's variables are set, but it cannot be reached.
pub fn detect() -> Result<Option<&'static dyn Bootstrap>> {
    Ok(None)
}
