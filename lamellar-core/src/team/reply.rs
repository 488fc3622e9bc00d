//! The future of a spawned message's output.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::engine::frame::RequestId;
use crate::engine::{Admission, Engine};
use crate::stall::{Site, Subject, Wait, at_caller};
use crate::{Error, Result, Value};

/// The output of a message that is already on its way. It runs on any executor.
///
/// Dropping it discards the output. A panic in the handler then fails the team's next
/// [`quiesce`](crate::Team::quiesce).
// `Option` keeps its tag in `poll`. With that last, every move copies the rest in the same pairs, and
// no load stalls on two stores.
#[repr(C)]
pub struct Reply<T> {
    /// The engine, while this is one request's reply and is still awaited. Every field is a word,
    /// so that moving a new reply stalls on no narrower store.
    engine: Option<Arc<Engine>>,
    pe: usize,
    id: usize,
    wait: Wait,
    /// Any other reply. The lock is never taken, and only makes it `Sync`.
    other: Option<Other<T>>,
    poll: fn(&Engine, usize, RequestId, &Waker) -> Poll<Result<T>>,
}

type Other<T> = Box<Mutex<Pin<Box<dyn Future<Output = Result<T>> + Send>>>>;

impl<T: Value> Reply<T> {
    /// Opens a request to `pe`, which `send` sends.
    #[inline]
    #[track_caller]
    pub(crate) fn of_request(
        engine: &Arc<Engine>,
        pe: usize,
        send: impl FnOnce(RequestId) -> Result<Admission>,
    ) -> Self {
        let id = engine.open_request(pe);
        if let Err(error) = send(id) {
            engine.cancel_request(pe, id);
            return Self::failed(error);
        }
        Self {
            engine: Some(engine.clone()),
            pe,
            id: id.0 as usize,
            wait: Wait::new(),
            poll: Engine::poll_request,
            other: None,
        }
    }

    /// Makes stall reports name `site` as the place of the call.
    #[inline]
    pub(crate) fn at(mut self, site: Site) -> Self {
        self.wait = Wait::at(site);
        self
    }

    /// Inlined, so that no reply is laid out in memory only because it might have been this one.
    #[inline(always)]
    pub(super) fn failed(error: Error) -> Self {
        #[cold]
        fn boxed<T>(error: Error) -> Other<T> {
            Box::new(Mutex::new(Box::pin(async { Err(error) })))
        }
        Self::of(boxed(error))
    }

    #[inline(always)]
    fn of(other: Other<T>) -> Self {
        Self {
            engine: None,
            pe: 0,
            id: 0,
            wait: Wait::new(),
            poll: |_, _, _, _| Poll::Pending,
            other: Some(other),
        }
    }
}

impl<T: Value> Reply<Vec<T>> {
    #[track_caller]
    pub(super) fn all(replies: Vec<Reply<T>>) -> Self {
        let outputs = at_caller(async {
            // All are awaited, so that a second failure does not turn up again in `quiesce`.
            let mut outputs = Vec::with_capacity(replies.len());
            for reply in replies {
                outputs.push(reply.await);
            }
            outputs.into_iter().collect()
        });
        Self::of(Box::new(Mutex::new(Box::pin(outputs))))
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let Some(engine) = &self.engine else {
            let other = self.other.as_mut().expect("a `Reply` was polled after it had completed");
            return other.get_mut().as_mut().poll(cx);
        };
        let output = (self.poll)(engine, self.pe, RequestId(self.id as u32), cx.waker());
        if output.is_pending() {
            self.wait.on(engine, Subject::Reply { from: self.pe });
        } else {
            self.wait.end(engine);
            self.engine = None;
        }
        output
    }
}

impl<T> Drop for Reply<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(engine) = &self.engine {
            self.wait.end(engine);
            engine.abandon_request(self.pe, RequestId(self.id as u32));
        }
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
