//! Transports ("lamellae") and process launching for the Lamellar runtime.

pub mod bootstrap;
mod error;
mod unix_socket;

pub use error::{Error, ErrorKind, Result};
