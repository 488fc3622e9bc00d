//! The engine of the Lamellar runtime. Programs depend on `lamellar-rt`, which re-exports it.

#![deny(unsafe_code)]

mod actor;
mod am;
mod base;
mod collective;
mod darc;
mod driver;
mod engine;
mod p2p;
mod recovery;
mod region;
mod team;
mod telemetry;
mod transfer;
mod world;

pub use actor::{Actor, ActorContext, ActorGroup, Sender};
pub use am::message::{ActiveMessage, AmContext, Registered};
pub use am::messenger::Messenger;
pub use base::codec::Value;
pub use base::error::{Error, ErrorKind, Result};
pub use base::number::{Integer, Number, Remote};
pub use base::op::ReduceOp;
pub use base::send_iterator::{SendIterator, on_this_thread};
pub use base::{op, stats, time};
pub use darc::Darc;
pub use driver::sim;
pub use engine::router::Routing;
pub use engine::waits::at_caller;
pub use p2p::Received;
pub use region::{
    AtomicInteger, AtomicNumber, MemoryRegion, OneSidedMemoryRegion, RdmaInput, RdmaOutput,
    SharedMemoryRegion, Signal,
};
pub use team::{Reply, Task, Team};
pub use world::{Backend, World, WorldBuilder};

/// Helpers that the containers share. `lamellar` does not export them, and they are not stable.
#[doc(hidden)]
pub mod support {
    pub use crate::actor::check_reply;
    pub use crate::actor::container::{self, Container, Updates};
    pub use crate::base::bounds::{out_of_bounds, resolve_range};
    pub use crate::base::codec::{described_len, packed};
    pub use crate::base::futures::yield_now;
    pub use crate::base::huge_pages::prefer_huge_pages;
    pub use crate::base::selection;
    pub use crate::base::vectorise::{GROUP, LOOK_AHEAD, prefetch, prefetch_stream, vectorised};
    pub use crate::collective::neighbours::NeighbourExchange;
    pub use crate::team::{FirstError, share_work};
    pub use crate::transfer::pipeline;
}

/// What a binding for another language needs. `lamellar` does not export it, and it is not stable.
#[doc(hidden)]
pub mod binding {
    pub use crate::base::items::{Items, ItemsMut, Resizable, Staging};
    pub use crate::base::records::Place;
    pub use crate::base::type_mark::TypeMark;
    pub use crate::collective::checks::refuse;
    pub use crate::collective::combine::{Chosen, Combine, Like, Typed};
    pub use crate::collective::items as collectives;
    pub use crate::engine::waits::at_site;
    pub use crate::p2p::items as transfers;
    pub use crate::world::embedding::{abandon, build, fail_at_exit, poll_once, shut_down};
}

/// What the macros expand to. None of it is stable.
#[doc(hidden)]
pub mod __private {
    pub use inventory;
    pub use serde;

    pub use crate::am::output::ReplyType;
    pub use crate::am::registry::{Handler, Registration};
    pub use crate::base::codec::{bulk, vector};
    pub use crate::world::exit;
    pub use crate::world::testing::Test;
    pub use crate::{__register_message as register_message, __with_error_text as with_error_text};
}
