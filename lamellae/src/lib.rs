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
//! | Wrap a built-in one, or start it from your own bootstrap | [`auto`], [`local`], [`shmem`], [`tcp`], [`ofi`], [`mpi`] |
//! | Start a job from a program | [`launch::Job`] |
//!
//! On macOS there are only [`local`] and transports of your own.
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
// The shared modules have helpers that only the transports between processes call.
#![cfg_attr(any(not(target_os = "linux"), lamellar_portable), allow(dead_code, unused_imports))]

// A folder imports only from those in the groups above its own.
mod sys;

mod contract;

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[allow(unsafe_code)]
mod libmpi;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod net;
mod rings;

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod control;

#[cfg_attr(any(not(target_os = "linux"), lamellar_portable), path = "bootstrap/alone.rs")]
pub mod bootstrap;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub mod launch;

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
mod membership;

mod transports;

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub mod auto;
pub mod conformance;

#[cfg(all(target_os = "linux", not(lamellar_portable)))]
#[cfg(any(test, fuzzing))]
#[doc(hidden)] // Not stable: only for the fuzz targets.
pub mod fuzz;

pub use contract::{
    Config, Departure, Error, ErrorKind, Event, Lamellae, Lease, MAX_HEAD, MIN_BATCH, MpiUse,
    Result, memory,
};
#[doc(hidden)] // Not stable: only for the runtime.
pub use rings::MulticastRing;
#[doc(hidden)] // Not stable: only for the runtime.
pub use sys::{
    channel, copy, fork, lock, membarrier, monitor::Monitor, newer_std, platform,
    prefetch::prefetch, sort::sort_by_number, timer_queue::TimerQueue,
};
pub use transports::local;
#[doc(hidden)] // Not stable: only for the runtime's simulator.
pub use transports::sim;
#[cfg(all(target_os = "linux", not(lamellar_portable)))]
pub use transports::{mpi, ofi, shmem, tcp};
