//! Transports ("lamellae") and process launching for the Lamellar runtime.
//!
//! A transport moves batches of bytes between the PEs of a job, reliably and in order for each
//! pair. It knows nothing of messages, futures or teams. To write one, implement [`Lamellae`] and
//! check it with [`conformance::run`].

pub mod bootstrap;
pub mod conformance;
mod error;
pub mod launch;
pub mod local;
pub mod memory;
mod mesh;
pub mod shmem;
mod transport;
mod unix_socket;

pub use error::{Error, ErrorKind, Result};
pub use transport::{Departure, Event, Lamellae, MIN_BATCH};
