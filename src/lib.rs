//! A distributed runtime for irregular parallel programs.
//!
//! A job is a number of PEs (processing elements) that run one program. A PE sends another an
//! *active message*: a value with a handler, which runs where it arrives.
//!
//! ```
//! use lamellar::prelude::*;
//!
//! #[am]
//! struct Square {
//!     x: u64,
//! }
//!
//! impl ActiveMessage for Square {
//!     type Output = u64;
//!
//!     async fn exec(self, _: &AmContext) -> u64 {
//!         self.x * self.x
//!     }
//! }
//!
//! #[lamellar::main]
//! async fn main(world: World) -> lamellar::Result<()> {
//!     let next = (world.my_pe() + 1) % world.num_pes();
//!     assert_eq!(world.spawn(next, Square { x: 7 }).await?, 49);
//!
//!     let name = String::from("ring");
//!     let greet = remote!(|cx, name: String| -> String { format!("{name} {}", cx.my_pe()) });
//!     assert_eq!(world.spawn(next, greet).await?, format!("ring {next}"));
//!     Ok(())
//! }
//! ```
//!
//! Run it with `LAMELLAR_PES=4 cargo run`, or with `lamrun -n 4 PROGRAM`. [`Team`] has the calls,
//! [`WorldBuilder`] the settings, and [`lamellae`] the transports.
//!
//! The API shows items of three other crates: serde 1, in [`Value`]; bytemuck 1, in [`Remote`]; and
//! the `Stream` of futures 0.3.

#![deny(unsafe_code)]

// The macros name this crate as its users do.
extern crate self as lamellar;

mod agreement;
pub mod array;
mod bag;
pub mod checkpoint;
pub mod gossip;
pub mod io;
pub mod map;
mod sort;
mod team_ext;

pub use array::{BuiltinOp, DistArray, Distribution};
pub use bag::DistBag;
pub use lamellae;
#[doc(hidden)]
pub use lamellar_core::__private;
pub use lamellar_core::{
    ActiveMessage, Actor, ActorContext, ActorGroup, AmContext, AtomicInteger, AtomicNumber,
    Backend, Darc, Error, ErrorKind, Integer, MemoryRegion, Messenger, Number,
    OneSidedMemoryRegion, RdmaInput, RdmaOutput, Received, ReduceOp, Registered, Remote, Reply,
    Result, Routing, SendIterator, Sender, SharedMemoryRegion, Signal, Task, Team, Value, World,
    WorldBuilder, at_caller, on_this_thread, sim, stats, time,
};
pub use lamellar_macros::{am, main, remote, test};
pub use map::{DistDisjointSet, DistMap, DistSet};
pub use team_ext::TeamExt;

/// Runs the guide's programs.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;

/// Operations for reductions, and for the elements of arrays. Integers wrap.
pub mod op {
    pub use lamellar_core::op::*;

    pub use crate::array::operation::{CompareExchange, Store, Subtract};
}

/// What nearly every program uses. It leaves out [`Result`], which would shadow the standard one.
pub mod prelude {
    pub use crate::{
        ActiveMessage, Actor, ActorContext, ActorGroup, AmContext, Darc, DistArray, DistBag,
        DistDisjointSet, DistMap, DistSet, Distribution, OneSidedMemoryRegion, SharedMemoryRegion,
        Team, TeamExt, World, am, op, remote,
    };
}
