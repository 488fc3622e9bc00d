//! The future of a spawned message's output.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;

use crate::engine::frame::RequestId;
use crate::engine::{Engine, Held};

use crate::{Error, Result, Value};

/// The output of a message that is already on its way. It runs on any executor.
///
/// Dropping it discards the output. A panic in the handler then fails the team's next
/// [`quiesce`](crate::Team::quiesce).
pub struct Reply<T>(State<T>);

enum State<T> {
    Awaited {
        engine: Arc<Engine>,
        pe: usize,
        id: RequestId,
        decode: fn(&Engine, Held) -> Result<T>,
    },
    /// The lock is never taken. It only makes the future `Sync`.
    Gathering(Mutex<Pin<Box<dyn Future<Output = Result<T>> + Send>>>),
    Failed(Error),
    Done,
}

impl<T: Value> Reply<T> {
    #[inline]
    pub(super) fn awaited(engine: Arc<Engine>, pe: usize, id: RequestId) -> Self {
        Self(State::Awaited { engine, pe, id, decode: Engine::decode })
    }

    #[cold]
    pub(super) fn failed(error: Error) -> Self {
        Self(State::Failed(error))
    }
}

impl<T: Value> Reply<Vec<T>> {
    pub(super) fn all(replies: Vec<Reply<T>>) -> Self {
        Self(State::Gathering(Mutex::new(Box::pin(async {
            // All are awaited, so that a second failure does not turn up again in `quiesce`.
            let mut outputs = Vec::with_capacity(replies.len());
            for reply in replies {
                outputs.push(reply.await);
            }
            outputs.into_iter().collect()
        }))))
    }
}

impl<T> Future for Reply<T> {
    type Output = Result<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        let output = match &mut self.0 {
            State::Awaited { engine, pe, id, decode } => {
                ready!(engine.poll_request(*pe, *id, cx.waker()))
                    .and_then(|output| decode(engine, output))
            }
            State::Gathering(outputs) => ready!(outputs.get_mut().as_mut().poll(cx)),
            State::Failed(error) => Err(error.clone()),
            State::Done => panic!("a `Reply` was polled after it had completed"),
        };
        self.0 = State::Done;
        Poll::Ready(output)
    }
}

impl<T> Drop for Reply<T> {
    #[inline]
    fn drop(&mut self) {
        if let State::Awaited { engine, pe, id, .. } = &self.0 {
            engine.abandon_request(*pe, *id);
        }
    }
}

impl<T> fmt::Debug for Reply<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").finish_non_exhaustive()
    }
}
