//! Sending to the actors of a group.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::task::{Poll, ready};

use futures_core::Stream;

use super::Actor;
use super::asking::Asking;
use super::buffered_sender::{BufferedSender, Writer};
use super::group_state::{ActorGroupState, GroupHandle};
use crate::base::codec;
use crate::engine::returned_errors;
use crate::team::first_error::FirstError;
use crate::{Result, SendIterator, Value};

/// One thread's or task's way to the actors of a group, from [`sender`](super::ActorGroup::sender).
///
/// Its messages to one actor are handled in the order in which they were sent. They need no flush:
/// they leave within milliseconds, even if the sender is then idle or dropped. It waits while the
/// receiver has too much unhandled, except in a handler, where it never waits.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// use lamellar::{Actor, ActorContext, ActorGroup};
///
/// struct Total(u64);
///
/// impl Actor for Total {
///     type Message = u64;
///     type Reply = u64;
///
///     fn handle(&mut self, more: u64, _: &mut ActorContext<'_, Self>) -> u64 {
///         self.0 += more;
///         self.0
///     }
/// }
///
/// let (mut sender, me) = (ActorGroup::new(&world, Total(0)).await?.sender(), world.my_pe());
/// sender.send(me, 10).await?;
/// assert_eq!(sender.ask_all([(me, 1), (me, 2)]).await?, [11, 13]);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
///
/// # Errors
///
/// A call fails if there is no such actor ([`InvalidPe`](crate::ErrorKind::InvalidPe)), a message is
/// too large or cannot be encoded, or any member of the team has failed. The messages before the one
/// that fails have been sent, and those after it are not.
pub struct Sender<A> {
    buffered_sender: BufferedSender,
    group: GroupHandle,
    actor: PhantomData<fn(A)>,
}

impl<A: Actor> Sender<A> {
    pub(super) fn new(group: &GroupHandle) -> Self {
        Self {
            buffered_sender: BufferedSender::new(group),
            group: group.clone(),
            actor: PhantomData,
        }
    }

    /// Sends `message` to the actor with index `to`. If the future is dropped before it is ready,
    /// nothing is sent.
    #[inline]
    #[track_caller]
    pub fn send(
        &mut self,
        to: usize,
        message: A::Message,
    ) -> impl Future<Output = Result<()>> + Send {
        let writer = Writer::new(&mut self.buffered_sender);
        poll_fn(move |cx| match writer.buffered_sender.poll_ready_for(to, cx.waker())? {
            Poll::Ready(()) => Poll::Ready(writer.buffered_sender.push(to, &message)),
            Poll::Pending => writer.wait_for_credit(),
        })
    }

    /// Sends each message to the actor with its index.
    #[inline]
    #[track_caller]
    pub fn send_all(
        &mut self,
        messages: impl IntoIterator<Item = (usize, A::Message), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        let mut rest = Some(messages.into_iter());
        let writer = Writer::new(&mut self.buffered_sender);
        poll_fn(move |cx| {
            // As a local, the iterator stays in registers.
            let mut messages = rest.take().expect("`send_all` was polled after it had completed");
            while writer.buffered_sender.poll_ready(cx.waker())?.is_ready() {
                writer.note_progress();
                if !writer.buffered_sender.push_some(&mut messages)? {
                    return Poll::Ready(Ok(()));
                }
            }
            rest = Some(messages);
            writer.wait_for_credit()
        })
    }

    /// Sends `message` to the actor with index `to`, and gives its reply.
    #[track_caller]
    pub fn ask(
        &mut self,
        to: usize,
        message: A::Message,
    ) -> impl Future<Output = Result<A::Reply>> + Send {
        let mut asking =
            Asking::<A, _>::new(&mut self.buffered_sender, std::iter::once((to, message)));
        poll_fn(move |cx| {
            asking.poll_response(cx.waker()).map(|reply| reply.expect("one was asked"))
        })
    }

    /// Asks each actor its message, and gives the replies in the same order.
    ///
    /// If a handler panics, the other messages are still handled, and the first error is returned.
    #[track_caller]
    pub fn ask_all(
        &mut self,
        messages: impl IntoIterator<Item = (usize, A::Message), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<Vec<A::Reply>>> + Send {
        let messages = messages.into_iter();
        let mut replies = Replies::new(&self.group.part);
        // An endless iterator hints at more than any memory, so a refusal is no error.
        let _ = replies.values.try_reserve(messages.size_hint().0);
        let mut asking = Asking::<A, _>::new(&mut self.buffered_sender, messages);
        poll_fn(move |cx| {
            while let Some(reply) = ready!(asking.poll_response(cx.waker())) {
                replies.push(asking.latest_actor, reply);
            }
            Poll::Ready(replies.take())
        })
    }

    /// As [`ask_all`](Self::ask_all), but yields each reply in its turn. It asks only a bounded
    /// number of messages ahead, so its memory does not grow with their number.
    ///
    /// A handler's panic is the item for that message. Any other error is the last item.
    #[track_caller]
    pub fn ask_stream(
        &mut self,
        messages: impl IntoIterator<Item = (usize, A::Message), IntoIter: SendIterator>,
    ) -> impl Stream<Item = Result<A::Reply>> + Send + Unpin {
        Asking::<A, _>::new(&mut self.buffered_sender, messages.into_iter())
    }
}

/// What `ask_all` has had so far. If it is dropped, the failures among them go to `quiesce`.
struct Replies<'a, R: Value> {
    group_state: &'a ActorGroupState,
    values: Vec<R>,
    /// Where the `Err`s are in `values`, and the actor that returned each.
    returned_errors: Vec<(usize, usize)>,
    failure: FirstError<'a>,
}

impl<'a, R: Value> Replies<'a, R> {
    fn new(group_state: &'a ActorGroupState) -> Self {
        let failure = FirstError::new(&group_state.team);
        Self { group_state, values: Vec::new(), returned_errors: Vec::new(), failure }
    }

    #[inline(always)]
    fn push(&mut self, actor: usize, reply: Result<R>) {
        if let Some(reply) = self.failure.check(reply) {
            if codec::is_err(&reply) {
                self.returned_errors.push((self.values.len(), actor));
            }
            self.values.push(reply);
        }
    }

    fn take(&mut self) -> Result<Vec<R>> {
        self.returned_errors.clear();
        self.failure.take().map(|()| std::mem::take(&mut self.values))
    }
}

impl<R: Value> Drop for Replies<'_, R> {
    fn drop(&mut self) {
        let group_state = self.group_state;
        for &(index, actor) in &self.returned_errors {
            returned_errors::report_if_err(
                group_state.engine(),
                group_state.team.group(),
                group_state.responder(actor),
                &self.values[index],
            );
        }
    }
}

impl<A> fmt::Debug for Sender<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender")
            .field("actor", &self.buffered_sender.group_state().actor_name)
            .finish_non_exhaustive()
    }
}
