//! Actors: state that one thread at a time updates, from messages of a few bytes.
//!
//! A sender writes bare updates to a [buffer](send_buffer) for each actor. What it has written leaves
//! as a [packet], which travels in the engine's batches and under its credits. In a
//! [routed](crate::engine::router) team, a packet passes through one [forwarder]. The actor's [cell]
//! queues packets, and [turns](turn) handle them.

mod asking;
mod buffer_set;
mod buffered_sender;
mod cell;
pub mod container;
mod context;
mod forwarder;
mod framing;
mod group;
mod group_state;
mod packet;
mod pending_asks;
mod send_buffer;
mod sender;
pub(crate) mod service;
mod stage;
mod turn;
mod unconfirmed;

pub use context::{ActorContext, check_reply};
pub use group::ActorGroup;
pub use sender::Sender;

use crate::Value;

/// State that is changed only by its own `handle`, one message at a time. See [`ActorGroup`].
pub trait Actor: Sized + Send + 'static {
    /// An update or a request. It travels as its encoded bytes, and one byte more if a sender's
    /// messages differ in length.
    type Message: Value;

    /// What `handle` answers. It travels only if the message was [asked](Sender::ask). With no
    /// asker, the `Err` of a `Result` fails the team's next `quiesce` or `end_epoch`.
    type Reply: Value;

    /// Runs on one of the PE's handler threads, so it should not block.
    ///
    /// If it panics, the asker gets [`Panicked`](crate::ErrorKind::Panicked), or with no asker the
    /// team's next `quiesce` or `end_epoch` does. The actor lives on as the panic left it, and
    /// handles every other message.
    fn handle(&mut self, message: Self::Message, cx: &mut ActorContext<'_, Self>) -> Self::Reply;

    /// The part of the state that `handle` will touch for `message`, if that is cheap to tell.
    ///
    /// The runtime asks some messages ahead, and starts to load it. That is worth up to twice the
    /// speed for a table larger than the cache. It is only a hint, and is not asked for messages
    /// that own memory.
    #[inline]
    fn place_of(&self, _message: &Self::Message) -> Option<&impl Sized> {
        None::<&()>
    }
}
