//! Sending active messages.

use std::any::type_name;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::dispatch::weight_of;
use super::service::{FORWARD, REQUEST, SEND};
use crate::base::records::Subject;
use crate::engine::credit::{self, REQUEST_WEIGHT};
use crate::engine::frame::{CreditClass, Tag};
use crate::engine::outbox::{self, Admission, Route};
use crate::engine::requests::OutputType;
use crate::engine::run_queue::Role;
use crate::engine::waits::Wait;
use crate::team::Team;
use crate::team::reply::Reply;
use crate::{ActiveMessage, Registered, Result};

impl Team {
    /// Runs `message` on `pe`, and returns a future of its output.
    ///
    /// The message is queued at once, and never waits for flow control. Dropping the [`Reply`]
    /// discards the output, and a failure then goes to the next [`quiesce`](Self::quiesce).
    #[inline]
    #[track_caller]
    pub fn spawn<M: ActiveMessage + Registered>(&self, pe: usize, message: M) -> Reply<M::Output> {
        self.request(pe, M::handler().id(), &message)
    }

    /// Runs `message` on every PE of the team, this one included. The outputs are in PE order; if
    /// any handler fails, so does the reply.
    #[track_caller]
    pub fn spawn_all<M: ActiveMessage + Registered>(&self, message: M) -> Reply<Vec<M::Output>> {
        self.request_all(M::handler().id(), &message)
    }

    /// Runs `message` on `pe`, and discards its output. [`quiesce`](Self::quiesce) tells when it
    /// has run, and fails if the handler panicked or returned an `Err`.
    ///
    /// This waits while `pe` has too many unfinished messages from this PE, except in a handler,
    /// where it never waits. If the future is dropped before it is ready, nothing is sent.
    ///
    /// # Errors
    /// `pe` is not in the team or has failed, or the message is too large or cannot be encoded.
    #[inline]
    #[track_caller]
    pub fn send<M: ActiveMessage + Registered>(
        &self,
        pe: usize,
        message: M,
    ) -> impl Future<Output = Result<()>> + Send {
        Sending::new(self, pe, message, || M::handler().id())
    }

    #[track_caller]
    pub(super) fn request_all<M: ActiveMessage>(
        &self,
        handler: u32,
        message: &M,
    ) -> Reply<Vec<M::Output>> {
        // Not a closure, which would hide the caller's location from stall reports.
        let mut replies = Vec::with_capacity(self.num_pes());
        for pe in 0..self.num_pes() {
            replies.push(self.request(pe, handler, message));
        }
        Reply::all(replies)
    }

    #[inline]
    #[track_caller]
    pub(super) fn request<M: ActiveMessage>(
        &self,
        rank: usize,
        handler: u32,
        message: &M,
    ) -> Reply<M::Output> {
        let pe = match self.to_world(rank) {
            Ok(pe) => pe,
            Err(error) => return Reply::failed(self, error),
        };
        let route = Route {
            pe,
            group: self.group_ref(),
            tag: Tag::new(REQUEST, handler),
            weight: REQUEST_WEIGHT,
            name: Some(type_name::<M>),
        };
        Reply::of_request(self, pe, OutputType::of::<M>(), |id| {
            outbox::append(self.engine(), route, Some(id), message)
        })
    }
}

/// The future of a `send`. A `poll_fn` would not be inlined into the sender's loop.
pub(super) struct Sending<'a, M, H> {
    team: &'a Team,
    rank: usize,
    message: M,
    /// Gives the handler's number.
    handler: H,
    wait: Wait,
}

impl<'a, M, H> Sending<'a, M, H> {
    #[inline]
    #[track_caller]
    pub(super) fn new(team: &'a Team, rank: usize, message: M, handler: H) -> Self {
        Self { team, rank, message, handler, wait: Wait::new() }
    }
}

impl<M: ActiveMessage, H: Fn() -> u32> Future for Sending<'_, M, H> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (team, engine, pe) = (self.team, self.team.engine(), self.team.to_world(self.rank)?);
        let kind = if Role::current() == Role::Handler { FORWARD } else { SEND };
        let tag = Tag::new(kind, (self.handler)());
        let (group, weight) = (team.group_ref(), weight_of::<M>());
        let route = Route { pe, group, tag, weight, name: Some(type_name::<M>) };
        match outbox::append(engine, route, None, &self.message)? {
            Admission::Taken => return Poll::Ready(Ok(())),
            Admission::NoCredit
                if credit::poll_credit(engine, pe, CreditClass::Credited, cx.waker())
                    .is_pending() =>
            {
                self.wait.on(engine, Subject::Credit { on: pe });
            }
            Admission::NoCredit | Admission::YieldFirst => cx.waker().wake_by_ref(),
        }
        Poll::Pending
    }
}

impl<M, H> Drop for Sending<'_, M, H> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.wait.is_entered() {
            self.wait.end(self.team.engine());
        }
    }
}
