//! How a process learns which PE it is, and exchanges addresses with the others.
//!
//! ```
//! use lamellae::{Config, bootstrap};
//!
//! let mut config = Config::default();
//! config.job_key = std::env::var("LAMELLAR_JOB_KEY").ok();
//! let job = bootstrap::detect(&config)?.unwrap_or(&bootstrap::Alone);
//!
//! let addresses = job.all_gather(b"my address", config.start_timeout)?;
//! assert_eq!(addresses[job.my_pe()], b"my address");
//! # Ok::<(), lamellae::Error>(())
//! ```

mod ancestry;
#[allow(unsafe_code)]
mod at_exit;
mod client;
mod external;
mod host_cache;
mod host_exchange;
mod launcher;
pub(crate) mod mpi;
pub(crate) mod pmi1;
mod pmix;
mod rendezvous;
mod timed;
mod variables;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

pub use crate::contract::{Alone, Bootstrap};
use crate::contract::{Config, ForkGuard, Result};
use crate::sys::fork;
pub(crate) use host_exchange::HostExchange;
use launcher::Launcher;
use variables::Variables;

static DETECTED: OnceLock<Detected> = OnceLock::new();
/// The [`fork::generation`] of the process that first called [`detect`].
static DETECTOR: AtomicU32 = AtomicU32::new(NO_DETECTOR);
const NO_DETECTOR: u32 = u32::MAX;

struct Detected {
    job: Result<Option<ForkGuard<Box<dyn Bootstrap>>>>,
    /// Computed before joining, which changes what the detection looks at.
    description: String,
}

/// The launcher that started this process, or `None` if it was started alone.
///
/// It may be `lamrun`, one that speaks PMIx or PMI-1, torchrun, or a person who has set `RANK` and
/// its companions. The first call claims this process's rank, and later ones give the same answer
/// whatever their `config`. Under `lamrun`, the process from then on dies with the launcher. A child
/// that it forks afterwards gets `None`.
///
/// # Errors
/// A launcher's variables are set, but it cannot be spoken to or refuses the rank.
pub fn detect(config: &Config) -> Result<Option<&'static dyn Bootstrap>> {
    fork::watch();
    // Kept outside `DETECTED`, which a fork could copy while it is being initialised.
    let detector = DETECTOR.compare_exchange(NO_DETECTOR, fork::generation(), Relaxed, Relaxed);
    if detector.is_err_and(|earlier| earlier != fork::generation()) {
        return Ok(None);
    }
    let detected = DETECTED.get_or_init(|| {
        let variables = Variables::of_process();
        let launcher = Launcher::choose(&variables, ancestry::is_taken);
        let description = launcher.describe(&variables);
        let job = launcher.join(&variables, config).map(|job| job.map(ForkGuard::new));
        Detected { job, description }
    });
    let job = detected.job.as_ref().map_err(Clone::clone)?;
    Ok(job.as_ref().map(|job| job as _))
}

/// Calls [`Bootstrap::announce_failure`] if [`detect`] has found a launcher, whoever asked.
#[doc(hidden)] // Not stable: only for the runtime.
pub fn announce_failure(reason: &str) {
    if let Some(Detected { job: Ok(Some(job)), .. }) = DETECTED.get() {
        job.announce_failure(reason);
    }
}

/// Whether this process waits for the others as it exits. They then do not see it die, and must be told.
#[doc(hidden)] // Not stable: only for the runtime.
pub fn waits_at_exit() -> bool {
    crate::libmpi::lifetime::is_ours()
}

/// One line that says which launcher [`detect`] uses here, and why. It contacts and loads nothing.
#[doc(hidden)] // Not stable: only for `lamrun --info`.
pub fn describe() -> String {
    if let Some(detected) = DETECTED.get() {
        return detected.description.clone();
    }
    let variables = Variables::of_process();
    Launcher::choose(&variables, ancestry::is_taken).describe(&variables)
}
