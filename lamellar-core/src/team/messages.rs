//! Sending active messages.

use std::future::poll_fn;
use std::task::{Context, Poll};

use super::{Reply, Team};
use crate::engine::frame::{Kind, Tag};
use crate::engine::{Admission, Engine, Lane, REQUEST_WEIGHT, Role, Route, weight_of};
use crate::stall::{Subject, Waiting};
use crate::{ActiveMessage, Registered, Result};

impl Team {
    /// Runs `message` on `pe`, and returns a future of its output.
    ///
    /// The message starts now, and never waits for room. Dropping the [`Reply`] only discards the
    /// output.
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
    /// has run, and reports a panic in its handler.
    ///
    /// This waits while `pe` has too much unfinished, except in a handler, where it never waits. If
    /// the future is dropped before it is ready, nothing is sent.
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
        let waiting = Waiting::new(&**self.engine());
        poll_fn(move |cx| self.poll_send(pe, M::handler().id(), &message, &waiting, cx))
    }

    #[inline]
    pub(super) fn poll_send<M: ActiveMessage>(
        &self,
        rank: usize,
        handler: u32,
        message: &M,
        waiting: &Waiting<&Engine>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<()>> {
        let pe = self.to_world(rank)?;
        let kind = if Role::current() == Role::Handler { Kind::Forward } else { Kind::Send };
        let route =
            Route { pe, team: self, tag: Tag::new(kind, handler), weight: weight_of::<M>() };
        match self.engine().append(route, None, message)? {
            Admission::Taken => return Poll::Ready(Ok(())),
            Admission::NoRoom
                if self.engine().poll_room(pe, Lane::Credited, cx.waker()).is_pending() =>
            {
                waiting.on(Subject::Room { on: pe });
            }
            Admission::NoRoom | Admission::YieldFirst => cx.waker().wake_by_ref(),
        }
        Poll::Pending
    }

    #[track_caller]
    pub(super) fn request_all<M: ActiveMessage>(
        &self,
        handler: u32,
        message: &M,
    ) -> Reply<Vec<M::Output>> {
        Reply::all((0..self.num_pes()).map(|pe| self.request(pe, handler, message)).collect())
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
            Err(error) => return Reply::failed(error),
        };
        let route =
            Route { pe, team: self, tag: Tag::new(Kind::Request, handler), weight: REQUEST_WEIGHT };
        Reply::of_request(self.engine(), pe, |id| self.engine().append(route, Some(id), message))
    }
}
