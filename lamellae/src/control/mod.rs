//! Control messages: their encoding and framing, and the protocol between a PE and its launcher.

mod format;
pub(crate) mod framed;
mod gather;
mod protocol;
pub(crate) mod wire;

use std::time::Duration;

pub(crate) use format::{name_pes, name_signal, quote};
pub(crate) use framed::Framed;
pub(crate) use gather::Gather;
pub(crate) use protocol::*;
pub(crate) use wire::{Fields, LENGTH_BYTES};

/// How long the other PEs get to end by themselves after a failure or a signal.
pub const GRACE: Duration = Duration::from_secs(2);
