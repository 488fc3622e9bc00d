//! The built-in transports.

mod buffers;
pub mod local;
pub mod mpi;
pub mod ofi;
mod segments;
pub mod shmem;
pub mod sim;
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
