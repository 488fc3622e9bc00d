//! The engine of the Lamellar runtime. Programs depend on `lamellar-rt`, which re-exports it.

#![deny(unsafe_code)]

mod actor;
mod bounds;
mod codec;
mod collective;
mod darc;
mod driver;
mod engine;
mod error;
mod failures;
mod lock;
mod log;
mod message;
mod number;
mod objects;
pub mod op;
mod p2p;
#[allow(unsafe_code)]
mod process;
mod region;
mod registry;
mod returned;
pub mod sim;
mod stall;
pub mod stats;
mod team;
mod telemetry;
pub mod time;
mod transfer;
mod type_mark;
mod vectorise;
mod wakers;
mod world;

pub use actor::{Actor, ActorContext, ActorGroup, Routing, Sender};
pub use codec::Value;
pub use darc::Darc;
pub use error::{Error, ErrorKind, Result};
pub use message::{ActiveMessage, AmContext, Registered};
pub use number::{Integer, Number, Remote};
pub use op::ReduceOp;
pub use p2p::Received;
pub use region::{
    AtomicInteger, AtomicNumber, MemoryRegion, OneSidedMemoryRegion, RdmaInput, RdmaOutput,
    SharedMemoryRegion, Signal,
};
pub use stall::at_caller;
pub use team::{Messenger, Reply, Task, Team};
pub use world::{Backend, World, WorldBuilder};

/// Helpers that the containers share. `lamellar` does not export them, and they are not stable.
#[doc(hidden)]
pub mod support {
    pub use crate::actor::check_reply;
    pub use crate::bounds::{out_of_bounds, resolve_range};
    pub use crate::team::FirstError;
    pub use crate::vectorise::{GROUP, prefetch, prefetch_stream, vectorised};
}

/// What the macros expand to. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use inventory;
    pub use serde;

    pub use crate::__register_message as register_message;
    pub use crate::__with_error_text as with_error_text;
    pub use crate::codec::bulk;
    pub use crate::registry::{Handler, Registration};
    pub use crate::world::exit;
    pub use crate::world::testing::Test;
}

/// Compiles faster than a `BTreeMap`. Its order too is the same in every run, as a replay needs.
type IdMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;
