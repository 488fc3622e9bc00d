//! One PE's part in one collective call.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use super::barrier::direct::Blocks;
use super::barrier::{CallContext, Inline};
use super::call_table::{self, CallTable};
use super::participants::{Members, Participants};
use super::service::COLLECTIVE_MSG;
use super::signature::{CallId, Collective, Signature};
use crate::base::codec;
use crate::base::records::{Moment, Subject};
use crate::engine::frame::{Header, Tag};
use crate::engine::objects::{Handle, lifecycle};
use crate::engine::received::{self, RecvBuf};
use crate::engine::waits::Wait;
use crate::engine::{encoding, link};
use crate::transfer::{Channel, Step};
use crate::{Error, ErrorKind, Result, Team, Value};

/// A numbered call. Its messages reach only the call of the same number on another member.
///
/// If it is dropped without [`end`](Self::end), it and the team's later calls fail on every member.
pub(crate) struct Call<'a> {
    pub(crate) team: &'a Team,
    table: &'a CallTable,
    /// The inline data that arrived with the barrier.
    pub(super) inline: Vec<u8>,
    call_id: CallId,
    wait: Wait,
    /// The start time, if the call is timed.
    since: Option<Moment>,
    /// What is known of the opening barrier. Atomic only so that the parts of a future can share it.
    check: AtomicU8,
}

/// The opening barrier has shown that the calls match, or the call has none.
const AGREED: u8 = 0;
/// The call may send, but must not change its caller's buffers or complete.
const UNCHECKED: u8 = 1;
/// This member's own arguments are wrong, and its barrier is not complete.
const INVALID: u8 = 2;
/// The barrier has brought an argument error, which ends the call alike on every member.
const REFUSED: u8 = 3;
/// The call has ended in its table.
const ENDED: u8 = 4;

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
        self.open(Signature::of(Collective::Barrier), Ok(())).finish_with(|_| ())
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
        Opening(Call::begin_with(self, signature, Some((checked.err(), inline))))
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
    pub(super) async fn start(self, has_inline: bool) -> Result<Call<'a>> {
        match self.0 {
            Ok(call) if !has_inline && call.check.load(Relaxed) == UNCHECKED => Ok(call),
            _ => self.agree().await,
        }
    }

    /// Completes a call whose barrier carries all its data directly. `finish` gets that under the call
    /// table's lock, and so must run no user code. Once this is ready, `self` must not be used again.
    fn poll_direct(
        &mut self,
        waker: &Waker,
        finish: &mut dyn FnMut(&mut Blocks),
    ) -> Poll<Result<()>> {
        let call = self.0.as_mut().map_err(|error| error.clone())?;
        let context = call.context();
        let poll = |waker| call.table.poll_direct(context, waker, finish);
        let argument_error = ready!(call.after_poll(context.engine.poll_busily(
            waker,
            &|| call.table.is_barrier_near(context),
            poll
        )))?;
        *call.check.get_mut() = ENDED;
        call.wait.end(context.engine);
        call.stop_timing();
        Poll::Ready(argument_error.map_or(Ok(()), Err))
    }

    #[inline]
    pub(super) fn finish_direct(
        &mut self,
        mut finish: impl FnMut(&mut Blocks) + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        poll_fn(move |cx| self.poll_direct(cx.waker(), &mut finish))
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
            std::mem::forget(open.take());
            Poll::Ready(output)
        })
    }
}

impl<'a> Call<'a> {
    /// Begins a call that has no barrier.
    #[track_caller]
    pub(crate) fn begin(team: &'a Team, signature: Signature) -> Result<Self> {
        Self::begin_with(team, signature, None)
    }

    #[inline(always)]
    #[track_caller]
    fn begin_with(
        team: &'a Team,
        signature: Signature,
        opening: Option<(Option<Error>, Inline<'_>)>,
    ) -> Result<Self> {
        team.engine().check_process()?;
        let table = CallTable::of(team.group());
        let check = AtomicU8::new(match opening {
            None => AGREED,
            Some((None, _)) => UNCHECKED,
            Some((Some(_), _)) => INVALID,
        });
        let number =
            call_table::begin_call(team.group(), table, team.engine(), signature, opening)?;
        let call_id = CallId::new(number, signature);
        let subject = || Subject::Collective { team: team.id(), call_id: bytemuck::cast(call_id) };
        let since = team.engine().timer.get().map(|timer| timer.begin_wait(subject()));
        Ok(Self { team, table, inline: Vec::new(), call_id, wait: Wait::new(), since, check })
    }

    #[inline]
    fn subject(&self) -> Subject {
        Subject::Collective { team: self.team.id(), call_id: bytemuck::cast(self.call_id) }
    }

    #[inline]
    pub(crate) fn stop_timing(&mut self) {
        if let Some(since) = self.since.take()
            && let Some(timer) = self.team.engine().timer.get()
        {
            timer.end_wait(self.subject(), self.wait.site(), since);
        }
    }

    #[inline]
    pub(crate) fn end<T>(mut self, output: T) -> Result<T> {
        self.close();
        std::mem::forget(self);
        Ok(output)
    }

    /// Ends a call that was [started](Opening::start), once its barrier is complete.
    pub(super) async fn finish(self) -> Result<()> {
        self.agreed().await?;
        self.end(())
    }

    /// Waits until the call may change its caller's buffers.
    pub(super) fn agreed(&self) -> impl Future<Output = Result<()>> + Send {
        poll_fn(|cx| self.poll_agreed(cx.waker()))
    }

    #[inline]
    fn poll_agreed(&self, waker: &Waker) -> Poll<Result<()>> {
        if self.check.load(Relaxed) == AGREED {
            return Poll::Ready(Ok(()));
        }
        let argument_error = ready!(self.poll_barrier_into(waker, &mut Vec::new()))?;
        Poll::Ready(argument_error.map_or(Ok(()), Err))
    }

    /// Releases everything that the call owns, so that forgetting it leaks nothing.
    #[inline]
    fn close(&mut self) {
        self.table.end_call(self.team.engine(), self.call_id.number(), &mut self.inline);
        self.inline = Vec::new();
        self.wait.end(self.team.engine());
        self.stop_timing();
    }

    /// Installs this PE's part of a new distributed object. The handle must not be sent to another PE
    /// before the call has [synchronised](Self::synchronise).
    pub(crate) fn install<P: Send + Sync + 'static>(&self, part: P) -> Arc<Handle<P>> {
        let (id, part) = (bytemuck::pod_read_unaligned(&self.inline), Arc::new(part));
        let object_ref = lifecycle::install(
            self.team.engine(),
            id,
            self.team.group().clone(),
            Some(part.clone()),
        );
        Handle::new(part, object_ref)
    }

    /// The whole team as participants, indexed by rank.
    pub(super) fn everyone(&self) -> Participants<'_> {
        Participants::new(self, Members::All, self.team.num_pes(), self.team.my_pe())
    }

    /// Sends one of the runtime's own values, which is exempt from `LAMELLAR_MAX_MESSAGE`.
    pub(crate) fn send_own(&self, to: usize, value: &impl Value) {
        self.send(to, Step::Data, &codec::encode_own(value));
    }

    pub(crate) async fn receive_own<V: Value>(&self, from: usize) -> Result<V> {
        self.receive(from, Step::Data).await.map(|bytes| codec::decode_own(&bytes))
    }

    /// Fails this call and all later ones with `error`, on every member.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        call_table::fail_calls_from(
            self.team.group(),
            self.team.engine(),
            self.call_id.number(),
            &error,
        );
        error
    }

    #[cold]
    fn abandon(&mut self) {
        if *self.check.get_mut() != REFUSED {
            // If a member has failed, report that instead of blaming this PE for dropping the call.
            let cause = self.team.group().failed_member().cloned();
            self.fail(
                cause.unwrap_or_else(|| self.unfinished("dropped", self.call_id.signature())),
            );
        }
        self.close();
    }

    #[cold]
    fn unfinished(&self, verb: &str, signature: Signature) -> Error {
        let pe = self.team.engine().my_pe;
        let message = format!(
            "PE {pe} {verb} {signature} unfinished, so the team's collectives are out of step"
        );
        Error::on_pe(ErrorKind::Mismatch, pe, message)
    }

    #[inline]
    fn context(&self) -> CallContext<'a> {
        CallContext { engine: self.team.engine(), team: self.team.group(), call_id: self.call_id }
    }

    fn poll_barrier(&mut self, waker: &Waker) -> Poll<Result<Option<Error>>> {
        let mut inline = std::mem::take(&mut self.inline);
        let poll = self.poll_barrier_into(waker, &mut inline);
        self.inline = inline;
        poll
    }

    #[inline]
    fn poll_barrier_into(
        &self,
        waker: &Waker,
        inline: &mut Vec<u8>,
    ) -> Poll<Result<Option<Error>>> {
        let context = self.context();
        let poll = |waker| self.table.poll_barrier(context, waker, inline);
        let argument_error = ready!(self.after_poll(context.engine.poll_busily(
            waker,
            &|| self.table.is_barrier_near(context),
            poll
        )))?;
        self.check.store(if argument_error.is_some() { REFUSED } else { AGREED }, Relaxed);
        Poll::Ready(Ok(argument_error))
    }

    /// Runs a second barrier within this call. It may be used only once per call.
    pub(crate) async fn synchronise(&mut self) -> Result<()> {
        self.table.begin_second_barrier(self.context());
        poll_fn(|cx| self.poll_barrier(cx.waker())).await.map(drop)
    }

    /// The inline block of `rank`, where each block has `len` bytes.
    #[inline]
    pub(super) fn block_of(&self, rank: usize, len: usize) -> &[u8] {
        &self.inline[self.team.rank_before(rank) * len..][..len]
    }

    /// Sends the same message to each of `pes`, which are world ranks.
    pub(super) fn transmit(&self, pes: &[usize], step: Step, has_trailer: bool, bytes: &[u8]) {
        let header = Header::new(
            Tag::new(COLLECTIVE_MSG, has_trailer.into()),
            self.team.id(),
            step as u32,
            usize::MAX,
        );
        let head = self.call_id.after(header);
        link::transmit_data(self.team.engine(), pes, bytemuck::bytes_of(&head), bytes);
    }

    pub(crate) fn send_value(&self, to: usize, value: &impl Value) -> Result<()> {
        let pe = self.team.group().pe_of(to);
        let (bytes, has_trailer) = encoding::encode_for(self.team.engine(), pe, value)
            .map_err(|error| self.fail(error))?;
        self.transmit(&[pe], Step::Data, has_trailer, &bytes);
        Ok(())
    }

    pub(crate) async fn receive_value<V: Value>(&self, from: usize) -> Result<V> {
        let bytes = self.receive(from, Step::Data).await?;
        received::decode(self.team.engine(), bytes).map_err(|error| self.fail(error))
    }

    /// Waits until `ready` returns a value. `ready` is called again when its waker is woken or a PE
    /// leaves.
    pub(crate) async fn until<T>(&self, ready: impl Fn(&Waker) -> Option<T>) -> Result<T> {
        let context = self.context();
        poll_fn(move |cx| {
            self.after_poll(self.table.poll_until(context, cx.waker(), || ready(cx.waker())))
        })
        .await
    }

    #[inline]
    fn after_poll<T>(&self, poll: Poll<Result<T>>) -> Poll<Result<T>> {
        if poll.is_pending() {
            self.wait.on(self.team.engine(), self.subject());
            self.team.engine().about_to_wait();
        }
        poll.map_err(|error| self.fail(error))
    }
}

impl Channel for Call<'_> {
    fn team(&self) -> &Team {
        self.team
    }

    fn send(&self, to: usize, step: Step, bytes: &[u8]) {
        self.transmit(&[self.team.group().pe_of(to)], step, false, bytes);
    }

    fn poll_receive(
        &self,
        from: Option<usize>,
        step: Step,
        waker: &Waker,
    ) -> Poll<Result<(usize, RecvBuf)>> {
        let context @ CallContext { team, .. } = self.context();
        let address = (from.map(|rank| team.pe_of(rank)), step as u32);

        ready!(self.poll_agreed(waker))?;
        let mut poll = |waker| self.table.poll_message(context, address, waker);
        // A sender does not spin for requests, since its call may have data to take meanwhile.
        let message = match step {
            Step::Request => poll(Some(waker)),
            _ => context.engine.poll_busily(
                waker,
                &|| address.0.is_some_and(|pe| context.engine.is_running(pe)),
                &mut poll,
            ),
        };
        self.after_poll(message).map_ok(|(pe, bytes)| (team.rank_of(pe), bytes))
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if *self.check.get_mut() != ENDED {
            self.abandon();
        }
    }
}
