//! Transports ("lamellae") and process launching for the Lamellar runtime.
//!
//! A transport moves batches of bytes between the PEs of a job, reliably and in order for each
//! pair. It knows nothing of messages, futures or teams. To write one, implement [`Lamellae`] and
//! check it with [`conformance::run`].

pub mod auto;
pub mod bootstrap;
mod config;
pub mod conformance;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod helper_thread;
mod hybrid;
pub mod launch;
pub mod local;
pub mod memory;
mod mesh;
mod net;
pub mod ofi;
mod random;
pub mod shmem;
pub mod sim;
mod survey;
pub mod tcp;
mod transport;
mod unix_socket;
mod wire;

pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use transport::{Departure, Event, Lamellae, MIN_BATCH};
