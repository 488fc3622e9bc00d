//! The engine of the Lamellar runtime. Programs depend on `lamellar-rt`, which re-exports it.

#![deny(unsafe_code)]

mod actor;
mod codec;
mod collective;
mod darc;
mod driver;
mod engine;
mod error;
mod insight;
mod lock;
mod log;
mod message;
mod number;
mod objects;
pub mod op;
mod post;
mod region;
mod registry;
pub mod sim;
mod stall;
pub mod stats;
mod team;
pub mod time;
mod transfer;
mod vectorise;
mod wakers;
mod world;

pub use actor::{Actor, ActorContext, ActorGroup, Routing, Sender};
pub use codec::Value;
pub use darc::Darc;
pub use error::{Error, ErrorKind, Result};
pub use message::{ActiveMessage, AmContext, Registered};
pub use number::{Number, Remote};
pub use op::ReduceOp;
pub use post::Received;
pub use region::{
    AtomicInteger, AtomicNumber, MemoryRegion, OneSidedMemoryRegion, RdmaInput, RdmaOutput,
    SharedMemoryRegion, Signal,
};
pub use stall::at_caller;
pub use team::{Messenger, Reply, Task, Team};
pub use vectorise::{prefetch, vectorised};
pub use world::{Backend, World, WorldBuilder};

/// What the macros expand to. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use inventory;
    pub use serde;

    pub use crate::__register_message as register_message;
    pub use crate::codec::bulk;
    pub use crate::registry::{Handler, Registration};
    pub use crate::world::testing::Test;
}
