//! The contract between a transport and whatever started the job.

use std::any::Any;
use std::fmt;
use std::time::Duration;

use super::Result;

/// This process's connection to whatever started the job.
///
/// Implement it to start a built-in transport under a launcher that `detect` does not know. Any
/// method that it gains will have a default.
pub trait Bootstrap: Send + Sync {
    /// This process's rank.
    fn my_pe(&self) -> usize;

    /// The number of processes in the job.
    fn num_pes(&self) -> usize;

    /// Gives `mine` to every PE and returns what each gave, in PE order. Collective.
    ///
    /// # Errors
    /// Names a PE that has exited, or those that have not called within `limit`. The PEs are then
    /// out of step, so later calls fail in the same way. A launcher that `detect` finds also
    /// refuses more than 16 MiB from one PE.
    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>>;

    /// Tells the launcher that this PE is failing, before its peers learn of it and fail in turn,
    /// so that the job's exit code is that of the cause. `reason` follows "PE 3 "; an empty one
    /// says that the program has printed its own message.
    fn announce_failure(&self, _reason: &str) {}

    /// Lets a built-in transport know a built-in bootstrap.
    #[doc(hidden)] // Not stable: only for this crate.
    fn as_any(&self) -> Option<&dyn Any> {
        None
    }
}

impl fmt::Debug for dyn Bootstrap + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bootstrap")
            .field("my_pe", &self.my_pe())
            .field("num_pes", &self.num_pes())
            .finish_non_exhaustive()
    }
}

/// The job of a process that no launcher has started.
#[derive(Clone, Copy, Debug)]
pub struct Alone;

impl Bootstrap for Alone {
    fn my_pe(&self) -> usize {
        0
    }

    fn num_pes(&self) -> usize {
        1
    }

    fn all_gather(&self, mine: &[u8], _limit: Duration) -> Result<Vec<Vec<u8>>> {
        Ok(vec![mine.to_vec()])
    }
}
