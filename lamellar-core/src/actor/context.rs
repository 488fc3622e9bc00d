//! What an actor sees while it handles a message.

use std::fmt;
use std::marker::PhantomData;

use super::Actor;
use super::buffered_sender::BufferedSender;
use super::group::ActorGroup;
use super::group_state::GroupHandle;
use crate::engine::{encoding, unobserved};
use crate::{Result, Team, Value};

/// The senders of one turn: one for each group that it has sent to.
pub(super) type BufferedSenders = Vec<(u64, BufferedSender)>;

/// Which actor is running and who sent its message, and a way to send more.
///
/// Sending never waits, and a message is handled later and not within the call, so recursion takes
/// no stack. One actor's messages to another keep their order. A bad index or a message that cannot
/// be encoded fails the next `quiesce` or `end_epoch`.
pub struct ActorContext<'a, A> {
    group: &'a GroupHandle,
    senders: &'a mut BufferedSenders,
    index: usize,
    source: usize,
    actor: PhantomData<fn(A)>,
}

impl<'a, A: Actor> ActorContext<'a, A> {
    pub(super) fn new(
        group: &'a GroupHandle,
        senders: &'a mut BufferedSenders,
        index: usize,
        source: usize,
    ) -> Self {
        Self { group, senders, index, source, actor: PhantomData }
    }

    /// Sends `message` to the actor with index `to` in this group.
    #[inline]
    pub fn send(&mut self, to: usize, message: A::Message) {
        self.push(self.group, to, &message);
    }

    /// Sends `message` to the actor with index `to` in another `group`. If that has another team,
    /// only the world's `quiesce` follows the message there.
    #[inline]
    pub fn send_to<B: Actor>(&mut self, group: &ActorGroup<B>, to: usize, message: B::Message) {
        self.push(group.handle(), to, &message);
    }

    #[inline]
    fn push(&mut self, group: &GroupHandle, to: usize, message: &impl Value) {
        let known = self.senders.iter().position(|(id, _)| *id == group.object_ref.id);
        let place = known.unwrap_or_else(|| {
            self.senders.push((group.object_ref.id, BufferedSender::new(group)));
            self.senders.len() - 1
        });
        if let Err(error) = self.senders[place].1.push(to, message) {
            unobserved::note_failure(self.team().engine(), self.team().group(), error);
        }
    }

    /// This actor's index in its group.
    #[inline]
    pub fn index(&self) -> usize {
        self.index
    }

    /// The number of actors in the group.
    #[inline]
    pub fn num_actors(&self) -> usize {
        self.group.part.num_actors()
    }

    /// The rank of the PE that sent the message, in the group's team.
    #[inline]
    pub fn source(&self) -> usize {
        self.source
    }

    /// The group's team.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.group.part.team
    }
}

impl<A> fmt::Debug for ActorContext<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorContext")
            .field("index", &self.index)
            .field("source", &self.source)
            .finish()
    }
}

/// Whether `reply` could reach the sender of the message that is being handled. An actor asks this
/// before it gives up its only copy of something.
pub fn check_reply<A: Actor>(cx: &ActorContext<'_, A>, reply: &A::Reply) -> Result<()> {
    encoding::check_sendable(cx.team().engine(), cx.team().group().pe_of(cx.source), reply)
}
