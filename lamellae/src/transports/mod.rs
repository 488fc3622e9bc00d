//! The built-in transports.

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod buffers;
pub mod local;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub mod mpi;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub mod ofi;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub mod shmem;
pub mod sim;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub mod tcp;

use crate::contract::memory::{Exposed, Pages};
use crate::contract::{Lamellae, Result};

/// A transport that can carry the traffic between hosts beside shared memory within them.
pub(crate) trait Network: Lamellae {
    /// Exposes memory that is already mapped.
    fn register(&self, pages: Pages) -> Result<Box<dyn Exposed>>;
}

/// The shortest body that a network stages. A shorter one is cheap to copy, and its lease would hold a
/// whole buffer.
const SHORTEST_STAGED: usize = 4 << 10;

/// Each put or get that is served in software costs system calls of its own, so shorter ones do better in a batch.
const SHORTEST_WORTHWHILE: usize = 16 << 10;
