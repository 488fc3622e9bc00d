//! The settings with which PEs find and reach each other.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::time::Duration;

/// The settings of the bootstrap and the transports.
///
/// Error messages call each by its variable, but nothing here reads those variables: the runtime
/// does so for the transports that it makes. Start from the default, and set what you need.
#[non_exhaustive]
#[derive(Clone)]
pub struct Config {
    /// The limit on each step of joining (`LAMELLAR_START_SECONDS`). 60 s by default.
    pub start_timeout: Duration,
    /// The silence after which a host counts as lost (`LAMELLAR_PEER_SECONDS`). 30 s by default.
    pub peer_timeout: Duration,
    /// A secret that every PE of the job has (`LAMELLAR_JOB_KEY`).
    pub job_key: Option<String>,
    /// The name or address of the interface between hosts (`LAMELLAR_INTERFACE`).
    pub interface: Option<String>,
    /// The libfabric provider (`LAMELLAR_OFI_PROVIDER`).
    pub ofi_provider: Option<String>,
    /// Treats each so many consecutive PEs as a host of their own (`LAMELLAR_PES_PER_HOST`).
    pub pes_per_host: Option<NonZeroUsize>,
    /// When [`detect`](crate::bootstrap::detect) starts the launcher's MPI. Never, by default.
    pub mpi: MpiUse,
}

/// When to start MPI, which [`mpi::connect`](crate::mpi::connect) needs.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiUse {
    /// Only the program starts it.
    Never,
    /// If an MPI's own launcher has put the job on several hosts, and its library is found.
    BetweenHosts,
    /// Under any launcher that can start an MPI program.
    Always,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            start_timeout: Duration::from_secs(60),
            peer_timeout: Duration::from_secs(30),
            job_key: None,
            interface: None,
            ofi_provider: None,
            pes_per_host: None,
            mpi: MpiUse::Never,
        }
    }
}

impl Config {
    /// A number that is equal for the PEs of one host: those that share a kernel and a network
    /// namespace, and that [`pes_per_host`](Self::pes_per_host) does not set apart.
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn host_id(&self, my_pe: usize) -> u64 {
        machine_id().wrapping_add(self.pes_per_host.map_or(0, |pes| (my_pe / pes) as u64))
    }
}

/// An id that is equal for processes that reach each other over loopback.
pub(crate) fn machine_id() -> u64 {
    let kernel = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    let mut hasher = DefaultHasher::new();
    (kernel, fs::read_link("/proc/self/ns/net").ok()).hash(&mut hasher);
    hasher.finish()
}

/// Leaves out the key.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config")
            .field("start_timeout", &self.start_timeout)
            .field("peer_timeout", &self.peer_timeout)
            .field("interface", &self.interface)
            .field("ofi_provider", &self.ofi_provider)
            .field("pes_per_host", &self.pes_per_host)
            .field("mpi", &self.mpi)
            .finish_non_exhaustive()
    }
}
