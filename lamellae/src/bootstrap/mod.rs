//! How a process learns which PE it is, and exchanges addresses with the others.

mod client;
pub(crate) mod protocol;

use std::sync::OnceLock;
use std::time::Duration;

use crate::{Config, Result};
use client::Client;

/// This process's line to whatever started the job.
pub trait Bootstrap: Send + Sync {
    /// This process's rank.
    fn my_pe(&self) -> usize;

    /// The number of processes in the job.
    fn num_pes(&self) -> usize;

    /// Gives `mine` to every PE and returns what each gave, in PE order. Collective.
    ///
    /// # Errors
    /// Names a PE that has exited, or those that have not called within `limit`. The PEs are then
    /// out of step, so later calls fail in the same way.
    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>>;

    /// Tells the launcher that this PE is failing, before its peers learn of it and fail in turn,
    /// so that the job's exit code is that of the cause. `reason` follows "PE 3 "; an empty one
    /// says that the program has printed its own message.
    fn announce_failure(&self, _reason: &str) {}
}

/// The launcher that started this process, or `None` if it was started alone.
///
/// The first call claims this process's rank. From then on the process dies with the launcher.
///
/// # Errors
/// A launcher's variables are set, but it cannot be reached or refuses the rank.
pub fn detect(_config: &Config) -> Result<Option<&'static dyn Bootstrap>> {
    static CLIENT: OnceLock<Result<Option<Client>>> = OnceLock::new();
    match CLIENT.get_or_init(Client::from_environment) {
        Ok(client) => Ok(client.as_ref().map(|client| client as &dyn Bootstrap)),
        Err(error) => Err(error.clone()),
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
