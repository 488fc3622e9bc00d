//! The future of a spawned message's output.

use std::fmt;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};

use super::Team;
use crate::base::records::{Site, Subject};
use crate::engine::frame::RequestId;
use crate::engine::group::Group;
use crate::engine::outbox::Admission;
use crate::engine::requests::{self, OutputType};
use crate::engine::waits::Wait;
use crate::engine::{Engine, Peer, driver_thread, returned_errors};
use crate::{Error, Result};

/// The output of a message that is already on its way. It runs on any executor.
///
/// Dropping it discards the output. If the message could not be sent, or its handler panics or
/// returns an `Err`, the team's next [`quiesce`](crate::Team::quiesce) then fails.
// The fields keep their order, so that every move copies them in the same pairs. Then no load spans two earlier
// stores and defeats store forwarding.
#[repr(C)]
pub struct Reply<T> {
    /// `Some` while the reply to a single request is outstanding. Every field is word-sized, so that
    /// moving a new `Reply` never loads from a narrower store, which would stall.
    engine: ManuallyDrop<Option<Arc<Engine>>>,
    /// The PE, above the request's number.
    request: u64,
    wait: Wait,
    source: ManuallyDrop<Source<T>>,
}

enum Source<T> {
    Request(OutputType<T>),
    /// `None` once it has completed. Boxed twice, so that it takes one word.
    Other(Option<Box<Box<dyn OtherReply<T>>>>),
}

/// A reply that is not backed by a single request: a failed send, or a `spawn_all`.
trait OtherReply<T>: Send + Sync {
    fn poll(&mut self, waker: &Waker) -> Poll<Result<T>>;
}

impl<T: 'static> Reply<T> {
    /// Opens a request to `pe`, which `send` sends.
    #[inline]
    #[track_caller]
    pub(crate) fn of_request(
        team: &Team,
        (pe, peer): (usize, &Peer),
        output: OutputType<T>,
        send: impl FnOnce(RequestId) -> Result<Admission>,
    ) -> Self {
        let engine = team.engine();
        let id = requests::open_request(peer);
        if let Err(error) = send(id) {
            requests::cancel_request(peer, id);
            return Self::failed(team, error);
        }
        Self {
            engine: ManuallyDrop::new(Some(driver_thread::clone_handle(engine))),
            request: (pe as u64) << u32::BITS | u64::from(id.0),
            wait: Wait::new(),
            source: ManuallyDrop::new(Source::Request(output)),
        }
    }

    /// Makes stall reports name `site` as the place of the call.
    #[inline]
    pub(crate) fn at(mut self, site: Site) -> Self {
        self.wait = Wait::at(site);
        self
    }

    /// A reply that fails with `error`. Inlined, so that this rare case does not force the caller to
    /// build every `Reply` in memory.
    #[inline(always)]
    pub(crate) fn failed(team: &Team, error: Error) -> Self {
        #[cold]
        fn boxed<T>(team: &Team, error: Error) -> Box<dyn OtherReply<T>> {
            let (engine, team) = (team.engine().clone(), team.group().clone());
            Box::new(Unsent { engine, team, error: Some(error) })
        }
        Self::of(boxed(team, error))
    }

    #[inline(always)]
    fn of(other: Box<dyn OtherReply<T>>) -> Self {
        Self {
            engine: ManuallyDrop::new(None),
            request: 0,
            wait: Wait::new(),
            source: ManuallyDrop::new(Source::Other(Some(Box::new(other)))),
        }
    }
}

impl<T: 'static> Reply<Vec<T>> {
    pub(crate) fn all(replies: Vec<Reply<T>>) -> Self {
        Self::of(Box::new(All { replies, answered: 0 }))
    }
}

/// The reply to a message that could not be sent.
struct Unsent {
    engine: Arc<Engine>,
    team: Arc<Group>,
    error: Option<Error>,
}

impl<T> OtherReply<T> for Unsent {
    fn poll(&mut self, _: &Waker) -> Poll<Result<T>> {
        Poll::Ready(Err(self.error.take().expect("a completed reply is not kept")))
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            returned_errors::note_unawaited(&self.engine, &self.team, error);
        }
    }
}

/// The replies of `spawn_all`. None is taken until all have arrived, so that each still reports its
/// own failure if the combined future is dropped.
struct All<T> {
    replies: Vec<Reply<T>>,
    answered: usize,
}

impl<T> OtherReply<Vec<T>> for All<T> {
    fn poll(&mut self, waker: &Waker) -> Poll<Result<Vec<T>>> {
        while let Some(reply) = self.replies.get(self.answered) {
            ready!(reply.poll_answered(waker));
            self.answered += 1;
        }
        let (mut outputs, mut errors) = (Vec::with_capacity(self.answered), Vec::new());
        for mut reply in self.replies.drain(..) {
            match Pin::new(&mut reply).poll(&mut Context::from_waker(waker)) {
                Poll::Ready(Ok(output)) => outputs.push(output),
                Poll::Ready(Err(error)) => errors.push(error),
                Poll::Pending => unreachable!("every reply has come"),
            }
        }
        let first = errors.first().map(|first| first.clone().first_of(errors.len() - 1, "PEs"));
        Poll::Ready(first.map_or(Ok(outputs), Err))
    }
}

impl<T> Reply<T> {
    #[inline(always)]
    fn pe(&self) -> usize {
        (self.request >> u32::BITS) as usize
    }

    #[inline(always)]
    fn id(&self) -> RequestId {
        RequestId(self.request as u32)
    }

    fn poll_answered(&self, waker: &Waker) -> Poll<()> {
        let Some(engine) = &*self.engine else { return Poll::Ready(()) };
        let answered = requests::poll_answered(engine, self.pe(), self.id(), waker);
        self.record_wait(engine, answered.is_pending());
        answered
    }

    #[inline(always)]
    fn record_wait(&self, engine: &Engine, is_pending: bool) {
        if is_pending {
            self.wait.on(engine, Subject::Reply { from: self.pe() });
        } else {
            self.wait.end(engine);
        }
    }

    /// Drops the two owning fields, so that dropping a completed reply needs no call.
    #[inline(never)]
    fn abandon(&mut self) {
        match (self.engine.take(), &mut *self.source) {
            (Some(engine), &mut Source::Request(OutputType { abandon, .. })) => {
                self.wait.end(&engine);
                abandon(&engine, self.pe(), self.id());
            }
            (_, source) => *source = Source::Other(None),
        }
    }

    #[inline(never)]
    fn poll_other(&mut self, waker: &Waker) -> Poll<Result<T>> {
        let Source::Other(Some(other)) = &mut *self.source else {
            panic!("a `Reply` was polled after it had completed")
        };
        let output = ready!(other.poll(waker));
        *self.source = Source::Other(None);
        Poll::Ready(output)
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let (Some(engine), Source::Request(output)) = (&*self.engine, &*self.source) else {
            return self.poll_other(cx.waker());
        };
        let output = (output.poll)(engine, self.pe(), self.id(), cx.waker());
        self.record_wait(engine, output.is_pending());
        if let Some(engine) = self.engine.take_if(|_| output.is_ready()) {
            driver_thread::drop_handle(engine);
        }
        output
    }
}

impl<T> Drop for Reply<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.engine.is_some() || matches!(*self.source, Source::Other(Some(_))) {
            self.abandon();
        }
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
