//! In place of `mod.rs` where no launcher is supported.

use std::env;

pub use crate::contract::{Alone, Bootstrap};
use crate::contract::{Config, Error, Result};

const SIZE_VARIABLES: [&str; 4] =
    ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "LOCAL_WORLD_SIZE"];

/// Gives `None`: this process is a job of its own.
///
/// # Errors
/// A launcher has started several, which would each do all of the work.
pub fn detect(_: &Config) -> Result<Option<&'static dyn Bootstrap>> {
    let is_ignored =
        env::var("LAMELLAR_LAUNCHER").is_ok_and(|name| name.trim().eq_ignore_ascii_case("none"));
    match SIZE_VARIABLES.iter().find(|name| env::var(name).is_ok_and(|size| size != "1")) {
        Some(name) if !is_ignored => Err(Error::config(format!(
            "{name} is set, but jobs of several processes need Linux: set LAMELLAR_PES, and use no launcher"
        ))),
        _ => Ok(None),
    }
}

/// There is no launcher to tell.
#[doc(hidden)] // Not stable: only for the runtime.
pub fn announce_failure(_reason: &str) {}

/// There are no others to wait for.
#[doc(hidden)] // Not stable: only for the runtime.
pub fn waits_at_exit() -> bool {
    false
}
