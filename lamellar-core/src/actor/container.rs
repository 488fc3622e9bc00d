//! What a container needs of its actors beyond the public calls: a shard for each thread, and updates
//! that are confirmed a packet at a time and that it decodes itself.

use std::any::Any;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use super::buffered_sender::{BufferedSender, Writer};
use super::framing::Layout;
use super::group_state::ActorGroupState;
use super::packet::AskId;
use super::turn::AnyActor;
use super::unconfirmed::{Unconfirmed, WINDOW};
use super::{Actor, ActorGroup, cell, pending_asks};
use crate::base::codec::{self, Format, ReturnedError};
use crate::base::records::Subject;
use crate::collective::signature::{Collective, Signature};
use crate::collective::value_algorithms;
use crate::engine::flush_list::Buffered;
use crate::engine::objects::handles::Scope;
use crate::team::{FirstError, share_work};
use crate::{Error, ErrorKind, Result, Team, Value, at_caller};

/// PEs have several shards only up to about so many in all, since a sender needs a buffer for each.
const MOST_SHARDS: usize = 512;

/// An actor that takes [`update_all`] as well as messages.
pub trait Container: Actor {
    /// Applies the updates until one fails. After an error or a panic it is called again, and must go on
    /// with the next.
    fn apply(&mut self, updates: &mut Updates<'_>) -> Result<()>;
}

pub(super) type ApplyUpdates = fn(&mut dyn Any, &mut Updates<'_>) -> Result<()>;

fn apply_updates<A: Container>(actor: &mut dyn Any, updates: &mut Updates<'_>) -> Result<()> {
    actor.downcast_mut::<A>().expect("the group has this type").apply(updates)
}

/// Turns a shard into the actor for one packet, runs that, and turns it back.
pub(super) type View = Box<dyn Fn(&mut dyn Any, &mut dyn FnMut(&mut dyn AnyActor)) + Send + Sync>;

/// Makes a group that works on the shards of `base` with other messages. Collective.
///
/// For each packet, `take` moves what it needs of a shard into a `B`, and `put_back` returns that. The
/// group must only be sent to.
#[track_caller]
pub fn new_view<A: Actor, B: Container>(
    base: &ActorGroup<A>,
    take: impl Fn(&mut A) -> B + Send + Sync + 'static,
    put_back: fn(&mut A, B),
) -> impl Future<Output = Result<ActorGroup<B>>> + Send {
    let team = base.team();
    let opening = team.open_constructor(Signature::of(Collective::NewActors).with_type::<B>());
    async move {
        let mut call = opening.agree().await?;
        let mut state = ActorGroupState::with_cells::<B>(team, base.handle().part.cells.clone());
        state.apply_updates = Some(apply_updates::<B>);
        state.view = Some(Box::new(move |shard, run| {
            let shard = shard.downcast_mut().expect("the base has this type");
            let mut actor = take(shard);
            run(&mut actor);
            put_back(shard, actor);
        }));
        let handle = call.install(state);
        call.synchronise().await?;
        call.end(ActorGroup::from_handle(handle))
    }
}

/// Whether `view` works on the shards of `base`.
pub fn is_view_of<A, B>(view: &ActorGroup<B>, base: &ActorGroup<A>) -> bool {
    Arc::ptr_eq(&view.handle().part.cells, &base.handle().part.cells)
}

/// Fails if `output`, which an update has given and nobody takes, is an `Err`.
#[inline(always)]
pub fn check_output<T: Value>(output: &T, name: &str) -> Result<()> {
    if !codec::is_err(output) {
        return Ok(());
    }
    let _handles = Scope::encoding();
    Err(match codec::returned_error(output) {
        ReturnedError::Own(error) => error,
        ReturnedError::Text(text) => {
            Error::new(ErrorKind::HandlerFailed, format!("{name} returned an error: {text}"))
        }
    })
}

/// Makes a group with a shard for each thread of the member that has the most. Collective.
#[track_caller]
pub fn new_group<A: Container>(
    team: &Team,
    new_shard: impl FnMut() -> A + Send,
) -> impl Future<Output = Result<ActorGroup<A>>> + Send {
    let opening = team.open_constructor(Signature::of(Collective::NewActors).with_type::<A>());
    async move {
        let mut call = opening.agree().await?;
        let threads =
            value_algorithms::all_reduce_own(&call, team.num_threads(), usize::max).await?;
        let count = threads.min(MOST_SHARDS / team.num_pes()).max(1);
        let mut state =
            ActorGroupState::new(team, std::iter::repeat_with(new_shard).take(count).collect());
        state.apply_updates = Some(apply_updates::<A>);
        let handle = call.install(state);
        call.synchronise().await?;
        call.end(ActorGroup::from_handle(handle))
    }
}

/// Runs `f` on all of this PE's shards at once.
#[track_caller]
pub fn with_all_local<A: Actor, R: Send>(
    group: &ActorGroup<A>,
    f: impl FnOnce(Vec<&mut A>) -> R + Send,
) -> impl Future<Output = R> + Send {
    at_caller(async move {
        let mut claims = cell::claim_all(group.handle()).await;
        f(claims.iter_mut().map(cell::Claim::actor_as).collect())
    })
}

/// Sends each update to the actor with its index, and waits until all have been
/// applied. It stops sending at one that cannot be sent, and gives the first error.
#[track_caller]
pub fn update_all<A: Container, K: Value, V: Value>(
    group: &ActorGroup<A>,
    updates: impl Iterator<Item = (usize, (Head, K, V))> + Send,
) -> impl Future<Output = Result<()>> + Send {
    at_caller(async move {
        let mut sender = BufferedSender::new(group.handle());
        let (mut call, mut rest) = (UpdateCall::new(&mut sender, group.team()), Some(updates));
        poll_fn(|cx| {
            // As a local, the iterator stays in registers.
            if let Some(mut updates) = rest.take() {
                loop {
                    let Poll::Ready(room) = call.poll_room(cx.waker()) else {
                        rest = Some(updates);
                        share_work(group.team());
                        return Poll::Pending;
                    };
                    let pushed =
                        room.and_then(|()| call.writer.buffered_sender.push_some(&mut updates));
                    if call.refusal.check(pushed) != Some(true) {
                        break;
                    }
                }
                call.writer.buffered_sender.buffer_set.flush();
            }
            call.poll_end(cx.waker())
        })
        .await
    })
}

/// What leads each update: a word that its actor can see ahead of time, and what to do.
pub type Head = (u32, u8);

struct UpdateCall<'a> {
    writer: Writer<'a>,
    id: AskId,
    /// The failures of updates that were sent.
    failure: FirstError<'a>,
    /// Why the next update could not be sent.
    refusal: FirstError<'a>,
}

impl<'a> UpdateCall<'a> {
    fn new(sender: &'a mut BufferedSender, team: &'a Team) -> Self {
        let id = pending_asks::open_ask(sender.group_state());
        sender.buffer_set.unconfirmed.get_or_init(Unconfirmed::default);
        sender.buffer_set.turn_to(Some(id));
        Self {
            writer: Writer::new(sender),
            id,
            failure: FirstError::new(team),
            refusal: FirstError::new(team),
        }
    }

    #[inline]
    fn poll_room(&mut self, waker: &Waker) -> Poll<Result<()>> {
        if self
            .writer
            .buffered_sender
            .buffer_set
            .unconfirmed
            .get()
            .is_some_and(Unconfirmed::may_be_over_window)
        {
            ready!(self.poll_confirmed(WINDOW, waker))?;
        }
        if self.writer.buffered_sender.poll_ready(waker)?.is_pending() {
            return self.writer.wait_for_credit();
        }
        self.writer.note_progress();
        Poll::Ready(Ok(()))
    }

    fn poll_end(&mut self, waker: &Waker) -> Poll<Result<()>> {
        let confirmed = ready!(self.poll_confirmed(0, waker));
        let refusal = self.refusal.take();
        self.failure.check(refusal.and(confirmed));
        Poll::Ready(self.failure.take())
    }

    /// Waits until no actor has more than `limit` packets to confirm.
    fn poll_confirmed(&mut self, limit: usize, waker: &Waker) -> Poll<Result<()>> {
        let sender = &*self.writer.buffered_sender;
        let (buffer_set, state) = (&sender.buffer_set, sender.group_state());
        let unconfirmed = buffer_set.unconfirmed.get().expect("the call has set it");
        while let Some(actor) = unconfirmed.actor_over(limit) {
            buffer_set.is_streaming.store(true, Relaxed);
            let Poll::Ready(arrived) = pending_asks::poll_responses(state, self.id, waker) else {
                return self.writer.wait_for(Subject::Response { from: state.responder(actor).pe });
            };
            self.writer.note_progress();
            for responses in arrived? {
                if self.failure.check(responses.body).is_some() {
                    unconfirmed.confirm(responses.actor);
                }
            }
        }
        buffer_set.is_streaming.store(false, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl Drop for UpdateCall<'_> {
    fn drop(&mut self) {
        pending_asks::close_ask(
            self.writer.buffered_sender.group_state(),
            self.id,
            std::iter::empty(),
        );
    }
}

/// The updates of one packet that have not been taken yet.
#[derive(Clone)]
pub struct Updates<'a> {
    pub(super) unread: &'a [u8],
    pub(super) layout: Layout,
    pub(super) left: u32,
}

/// One encoded update.
#[derive(Clone, Copy)]
pub struct Update<'a>(Format, &'a [u8]);

impl Updates<'_> {
    /// Whether all have been taken.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.left == 0
    }
}

impl<'a> Iterator for Updates<'a> {
    type Item = Update<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Update<'a>> {
        self.left = self.left.checked_sub(1)?;
        let (format, bytes) = self.layout.take(&mut self.unread);
        Some(Update(format, bytes))
    }
}

impl Update<'_> {
    /// The word of its head, as a hint. It is right if the update travels by position.
    #[inline(always)]
    pub fn word(self) -> u32 {
        self.1.first_chunk().map_or(0, |word| u32::from_le_bytes(*word))
    }

    /// Its encoded length.
    #[inline(always)]
    pub fn encoded_len(self) -> usize {
        self.1.len()
    }

    /// Gives its head and its value. Its key goes in `key`, and reuses the memory of the one there.
    #[inline(always)]
    pub fn decode<K: Value, V: Value>(self, key: &mut Option<K>) -> Result<(Head, V)> {
        codec::decode_keyed(self.0, self.1, key)
    }
}
