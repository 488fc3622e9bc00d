//! The traits that transports and bootstraps implement, and the types in their signatures.

mod bootstrap;
mod config;
mod error;
#[allow(unsafe_code)]
mod fork_guard;
#[allow(unsafe_code)]
mod lease;
pub mod memory;
mod transport;

pub use bootstrap::{Alone, Bootstrap};
pub(crate) use config::machine_id;
pub use config::{Config, MpiUse};
pub(crate) use error::Context;
pub use error::{Error, ErrorKind, Result};
pub(crate) use fork_guard::ForkGuard;
pub use lease::Lease;
pub(crate) use lease::{BufferOwner, LeasableBuffer};
pub use transport::{Departure, Event, Lamellae, MAX_HEAD, MIN_BATCH};
