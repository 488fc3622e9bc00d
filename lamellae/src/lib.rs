//! Transports ("lamellae") and process launching for the Lamellar runtime.
//!
//! A transport moves batches of bytes between the PEs of a job, reliably and in order for each
//! pair. It knows nothing of messages, futures or teams. A program that depends on the runtime has
//! this crate as `lamellar::lamellae`.
//!
//! | To | Use |
//! |---|---|
//! | Write a transport | [`Lamellae`], and [`memory`] if it has one-sided access |
//! | Check it | [`conformance::run`] |
//! | Find its peers | [`bootstrap`] |
//! | Wrap a built-in one, or start it from your own bootstrap | [`auto`], [`local`], [`shmem`], [`tcp`], [`ofi`] |
//! | Start a job from a program | [`launch::Job`] |
//!
//! # Forks
//!
//! In a forked child, a built-in transport has lost every peer, and its memory and the bootstrap give
//! errors. Closing or dropping them there does nothing, and the child holds none of their connections
//! open.
//!
//! # Stability
//!
//! You may implement every trait here. Any method that one gains will have a default. Items that
//! these pages do not show serve Lamellar's own crates, and may change in any release. So may the
//! text of errors and the bytes between PEs: all PEs of a job need the same version.

#![deny(unsafe_code)]
#![warn(missing_debug_implementations)]

pub mod auto;
pub mod bootstrap;
mod channel;
mod config;
pub mod conformance;
mod error;
#[allow(unsafe_code)]
#[doc(hidden)] // Not stable: only for the runtime.
pub mod fork;
#[cfg(any(test, fuzzing))]
#[doc(hidden)] // Not stable: only for the fuzz targets.
pub mod fuzz;
#[allow(unsafe_code)]
mod helper_thread;
mod host_exchange;
mod hybrid;
pub mod launch;
pub mod local;
pub mod memory;
mod mesh;
mod net;
pub mod ofi;
mod random;
pub mod shmem;
#[doc(hidden)] // Not stable: only for the runtime's simulator.
pub mod sim;
pub mod tcp;
mod transport;
#[allow(unsafe_code)]
mod unix_socket;
mod wire;

pub use config::Config;
pub use error::{Error, ErrorKind, Result};
pub use transport::{Departure, Event, Lamellae, MIN_BATCH};

/// For numbers whose order does not matter. It compiles faster than a `BTreeMap`.
type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
