//! Sending active messages.

use std::any::type_name;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::dispatch::weight_of;
use super::output::ReplyType;
use super::service::{FORWARD, REQUEST, SEND};
use crate::base::codec::vector::Visitor;
use crate::base::records::Subject;
use crate::engine::credit::{self, REQUEST_WEIGHT};
use crate::engine::frame::{CreditClass, Tag};
use crate::engine::outbox::{self, Admission, Route};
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
    pub fn spawn<M: ActiveMessage + Registered>(
        &self,
        pe: usize,
        mut message: M,
    ) -> Reply<M::Output> {
        self.request(pe, M::handler().id(), M::reply_type(), &mut message, M::visit_vectors)
    }

    /// Runs `message` on every PE of the team, this one included. The outputs are in PE order; if
    /// any handler fails, so does the reply.
    #[track_caller]
    pub fn spawn_all<M: ActiveMessage + Registered>(&self, message: M) -> Reply<Vec<M::Output>> {
        self.request_all(M::handler().id(), M::reply_type, message)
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
        Sending::new(self, pe, message, || M::handler().id(), M::visit_vectors)
    }

    #[track_caller]
    pub(super) fn request_all<M: ActiveMessage>(
        &self,
        handler: u32,
        reply_type: fn() -> ReplyType<M::Output>,
        mut message: M,
    ) -> Reply<Vec<M::Output>> {
        // Not a closure, which would hide the caller's location from stall reports.
        let mut replies = Vec::with_capacity(self.num_pes());
        for pe in 0..self.num_pes() {
            replies.push(self.request(pe, handler, reply_type(), &mut message, |_, _| {}));
        }
        Reply::all(replies)
    }

    #[inline]
    #[track_caller]
    pub(super) fn request<M: ActiveMessage>(
        &self,
        rank: usize,
        handler: u32,
        reply_type: ReplyType<M::Output>,
        message: &mut M,
        visit: impl Fn(&mut M, Visitor<'_>),
    ) -> Reply<M::Output> {
        let pe = match self.to_world(rank) {
            Ok(pe) => pe,
            Err(error) => return Reply::failed(self, error),
        };
        let (engine, tag) = (self.engine(), Tag::new(REQUEST, handler));
        let route = Route::new(self.group_ref(), pe, tag, REQUEST_WEIGHT, Some(type_name::<M>));
        Reply::of_request(self, (pe, route.peer), reply_type.0, |id| {
            outbox::append_owned(engine, route, Some(id), message, visit)
        })
    }
}

/// The future of a `send`. A `poll_fn` would not be inlined into the sender's loop.
pub(super) struct Sending<'a, M, H, V> {
    team: &'a Team,
    rank: usize,
    message: M,
    /// Gives the handler's number.
    handler: H,
    /// Shows the vectors that may be taken out of the message.
    visit: V,
    wait: Wait,
}

// The message is never pinned.
impl<M, H, V> Unpin for Sending<'_, M, H, V> {}

impl<'a, M, H, V: Fn(&mut M, Visitor<'_>)> Sending<'a, M, H, V> {
    #[inline]
    #[track_caller]
    pub(super) fn new(team: &'a Team, rank: usize, message: M, handler: H, visit: V) -> Self {
        Self { team, rank, message, handler, visit, wait: Wait::new() }
    }
}

impl<M: ActiveMessage, H: Fn() -> u32, V: Fn(&mut M, Visitor<'_>)> Future for Sending<'_, M, H, V> {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (team, engine) = (self.team, self.team.engine());
        let pe = team.to_world(self.rank)?;
        if outbox::try_append(engine, self.route(pe), &self.message) {
            return Poll::Ready(Ok(()));
        }
        self.poll_append(pe, cx)
    }
}

impl<'a, M: ActiveMessage, H: Fn() -> u32, V: Fn(&mut M, Visitor<'_>)> Sending<'a, M, H, V> {
    #[inline(always)]
    fn route(&self, pe: usize) -> Route<'a> {
        let kind = if Role::current() == Role::Handler { FORWARD } else { SEND };
        let (group, tag) = (self.team.group_ref(), Tag::new(kind, (self.handler)()));
        Route::new(group, pe, tag, weight_of::<M>(), Some(type_name::<M>))
    }

    #[inline(never)]
    fn poll_append(&mut self, pe: usize, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (engine, route) = (self.team.engine(), self.route(pe));
        let Self { message, visit, .. } = &mut *self;
        match outbox::append_owned(engine, route, None, message, &*visit)? {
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

impl<M, H, V> Drop for Sending<'_, M, H, V> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.wait.is_entered() {
            self.wait.end(self.team.engine());
        }
    }
}
