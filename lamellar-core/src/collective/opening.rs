//! How a collective call begins, and the quick ways in which one ends with its barrier.

use std::future::poll_fn;
use std::task::{Poll, ready};

use super::barrier::direct::{self, Blocks, Sends};
use super::barrier::{CallContext, Inline};
use super::call::Call;
use super::call_table;
use super::signature::{Collective, Signature};
use crate::engine::objects::lifecycle;
use crate::{Result, Team};

/// A call whose first barrier round has been sent.
pub(crate) struct Opening<'a>(Result<Call<'a>>);

impl Team {
    /// Waits until every member has called `barrier`. Collective.
    ///
    /// It only synchronises: to wait for messages too, use [`quiesce`](Self::quiesce).
    ///
    /// # Errors
    /// A member has failed, or made a different collective call.
    #[inline]
    #[track_caller]
    pub fn barrier(&self) -> impl Future<Output = Result<()>> + Send {
        let inline =
            if direct::suits(self, 0) { Inline::Direct(Sends::NOTHING) } else { Inline::None };
        self.open_with(Signature::of(Collective::Barrier), Ok(()), inline).finish_with(|_| ())
    }

    /// Begins a call. `checked` is the result of checking this member's arguments.
    #[inline]
    #[track_caller]
    pub(crate) fn open(&self, signature: Signature, checked: Result<()>) -> Opening<'_> {
        self.open_with(signature, checked, Inline::None)
    }

    /// Begins a call in which the members agree on an object's id.
    #[track_caller]
    pub(crate) fn open_constructor(&self, signature: Signature) -> Opening<'_> {
        let id =
            (self.my_pe() == 0).then(|| lifecycle::fresh_object_id(self.engine()).to_ne_bytes());
        self.open_with(
            signature,
            Ok(()),
            id.as_ref().map_or(Inline::None, |id| Inline::Broadcast(id)),
        )
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn open_with(
        &self,
        signature: Signature,
        checked: Result<()>,
        inline: Inline<'_>,
    ) -> Opening<'_> {
        Opening(Call::begin_with(self, signature, Some((checked.err(), &inline))))
    }
}

impl<'a> Opening<'a> {
    /// Fails the team's collectives if an earlier call is still open here, which means it was leaked.
    pub(crate) fn fail_earlier_calls(&self) {
        let Ok(call) = &self.0 else { return };
        let CallContext { engine, team, call_id } = call.context();
        if let Some((number, signature, _)) = call_table::oldest_open_call(team)
            && number != call_id.number()
        {
            call_table::fail_calls_from(
                call.team.group(),
                engine,
                number,
                &call.unfinished("left", signature),
            );
        }
    }

    /// Waits until every member has made this call with valid arguments.
    pub(crate) async fn agree(self) -> Result<Call<'a>> {
        let mut call = self.0?;
        match poll_fn(|cx| call.poll_barrier(cx.waker())).await? {
            None => Ok(call),
            Some(argument_error) => call.end(()).and(Err(argument_error)),
        }
    }

    /// As `agree` if the call `has_inline` data. Otherwise its first messages may leave at once, since
    /// receiving and [`Call::finish`] wait for the barrier.
    async fn start(self, has_inline: bool) -> Result<Call<'a>> {
        match self.0 {
            Ok(call) if !has_inline && call.may_send_early() => Ok(call),
            _ => self.agree().await,
        }
    }

    /// [Starts](Self::start) the call, runs `algorithm` and ends the call. The future is boxed, so that
    /// its caller's stays small for the calls that do not come here.
    pub(super) fn run(
        self,
        has_inline: bool,
        algorithm: impl AsyncFnOnce(&Call<'_>) -> Result<()>,
    ) -> impl Future<Output = Result<()>> {
        Box::pin(async move {
            let call = self.start(has_inline).await?;
            algorithm(&call).await?;
            call.finish().await
        })
    }

    /// Completes a call whose barrier carries all its data directly. `finish` gets that under the call
    /// table's lock, and so must run no user code. Afterwards `self` must only be dropped.
    #[inline]
    pub(super) fn finish_direct(
        &mut self,
        mut finish: impl FnMut(&mut Blocks) + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        poll_fn(move |cx| {
            self.0.as_mut().map_err(|error| error.clone())?.poll_direct(cx.waker(), &mut finish)
        })
    }

    /// Completes a call that needs only its barrier and inline data. `finish` computes the output.
    #[inline]
    pub(crate) fn finish_with<T>(
        self,
        mut finish: impl FnMut(&Call<'a>) -> T + Send,
    ) -> impl Future<Output = Result<T>> + Send {
        let mut open = Some(self.0);
        poll_fn(move |cx| {
            let call = open.as_mut().expect("a collective was polled after it had completed");
            let call = call.as_mut().map_err(|error| error.clone())?;
            let output =
                ready!(call.poll_barrier(cx.waker()))?.map_or_else(|| Ok(finish(call)), Err);
            call.close();
            call.prepare_next();
            std::mem::forget(open.take());
            Poll::Ready(output)
        })
    }
}
