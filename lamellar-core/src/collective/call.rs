//! One PE's part in one collective call.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Poll, Waker, ready};

use super::barrier::direct::Blocks;
use super::barrier::{CallContext, Inline};
use super::call_table::{self, CallTable, multicasts};
use super::participants::{Members, Participants};
use super::service::COLLECTIVE_MSG;
use super::signature::{CallId, Signature};
use crate::base::codec;
use crate::base::records::{Moment, Subject};
use crate::engine::frame::{Header, Tag};
use crate::engine::objects::{Handle, lifecycle};
use crate::engine::received::{self, RecvBuf};
use crate::engine::waits::Wait;
use crate::engine::{Awaited, encoding, link};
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
    /// Whether this member's steps were [multicast](super::barrier::multicast).
    is_multicast: bool,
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

impl<'a> Call<'a> {
    /// Begins a call that has no barrier.
    #[track_caller]
    pub(crate) fn begin(team: &'a Team, signature: Signature) -> Result<Self> {
        Self::begin_with(team, signature, None)
    }

    #[inline(always)]
    #[track_caller]
    pub(super) fn begin_with(
        team: &'a Team,
        signature: Signature,
        opening: Option<(Option<Error>, &Inline<'_>)>,
    ) -> Result<Self> {
        team.engine().check_process()?;
        let table = CallTable::of(team.group());
        let check = AtomicU8::new(match opening {
            None => AGREED,
            Some((None, _)) => UNCHECKED,
            Some((Some(_), _)) => INVALID,
        });
        let (number, is_multicast) =
            call_table::begin_call(team.group(), table, team.engine(), signature, opening)?;
        let call_id = CallId::new(number, signature);
        let subject = || Subject::Collective { team: team.id(), call_id: bytemuck::cast(call_id) };
        let since = team.engine().timer.get().map(|timer| timer.begin_wait(subject()));
        Ok(Self {
            team,
            table,
            inline: Vec::new(),
            call_id,
            wait: Wait::new(),
            since,
            check,
            is_multicast,
        })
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

    /// Whether this member's arguments are valid, so that its data may leave with the barrier.
    pub(super) fn may_send_early(&self) -> bool {
        self.check.load(Relaxed) == UNCHECKED
    }

    /// Ends a call that was [run](super::opening::Opening::run), once its barrier is complete.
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

    /// Short calls often follow each other at once, and each first sends to the next rank.
    #[inline]
    pub(super) fn prepare_next(&self) {
        if !self.is_multicast {
            let team = self.team.group();
            link::prepare(self.team.engine(), team.pe_of(team.rank_after(1)));
        }
    }

    /// Releases everything that the call owns, so that forgetting it leaks nothing.
    #[inline]
    pub(super) fn close(&mut self) {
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
        if self.team.engine().is_forked() {
            return;
        }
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
    pub(super) fn unfinished(&self, verb: &str, signature: Signature) -> Error {
        let pe = self.team.engine().my_pe;
        let message = format!(
            "PE {pe} {verb} {signature} unfinished, so the team's collectives are out of step"
        );
        Error::on_pe(ErrorKind::Mismatch, pe, message)
    }

    #[inline]
    pub(super) fn context(&self) -> CallContext<'a> {
        CallContext { engine: self.team.engine(), team: self.team.group(), call_id: self.call_id }
    }

    pub(super) fn poll_barrier(&mut self, waker: &Waker) -> Poll<Result<Option<Error>>> {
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
        let poll = |waker: Option<&Waker>| self.table.poll_barrier(context, waker, inline);
        let argument_error = ready!(self.wait_for_barrier(waker, poll))?;
        self.check.store(if argument_error.is_some() { REFUSED } else { AGREED }, Relaxed);
        Poll::Ready(Ok(argument_error))
    }

    /// Calls `poll` as in a [busy poll](crate::engine::Engine::poll_busily).
    #[inline(always)]
    fn wait_for_barrier<T>(
        &self,
        waker: &Waker,
        mut poll: impl FnMut(Option<&Waker>) -> Poll<Result<T>>,
    ) -> Poll<Result<T>> {
        let engine = self.team.engine();
        engine.check_process()?;
        self.after_poll(engine.poll_busily(waker, self, |waker| match waker {
            // Multicasts complete the call only in its next poll, as messages would. Otherwise a member that is always
            // the last to call would never let its thread run a handler or a timer.
            Some(waker) if multicasts::receive_last(self.table, self.context())? => {
                waker.wake_by_ref();
                Poll::Pending
            }
            _ => poll(waker),
        }))
    }

    /// Waits for a barrier that carries all the call's data, gives that to `finish`, and ends the call.
    pub(super) fn poll_direct(
        &mut self,
        waker: &Waker,
        finish: &mut dyn FnMut(&mut Blocks),
    ) -> Poll<Result<()>> {
        let context = self.context();
        let poll = |waker: Option<&Waker>| self.table.poll_direct(context, waker, finish);
        let argument_error = ready!(self.wait_for_barrier(waker, poll))?;
        self.prepare_next();
        *self.check.get_mut() = ENDED;
        self.wait.end(context.engine);
        self.stop_timing();
        Poll::Ready(argument_error.map_or(Ok(()), Err))
    }

    /// The blocks that a complete barrier has carried directly.
    pub(super) fn take_blocks(&self) -> Blocks {
        self.table.take_blocks(self.call_id.number())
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

/// The call's barrier.
impl Awaited for Call<'_> {
    fn is_near(&self) -> bool {
        self.table.is_barrier_near(self.context())
    }

    fn has_arrived(&self) -> bool {
        multicasts::receive(self.table, self.context())
            .map_err(|error| self.fail(error))
            .unwrap_or(true)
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

        context.engine.check_process()?;
        ready!(self.poll_agreed(waker))?;
        let mut poll = |waker| self.table.poll_message(context, address, waker);
        // A sender does not spin for requests, since its call may have data to take meanwhile.
        let message = match step {
            Step::Request => poll(Some(waker)),
            _ => context.engine.poll_busily(
                waker,
                &|| address.0.is_some_and(|pe| context.engine.transport.is_running(pe)),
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
