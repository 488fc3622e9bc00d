//! A team's collective calls in flight, and the messages that have come for them.

pub(crate) mod multicasts;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use lamellae::{Lease, MulticastRing};

use super::barrier::direct::{self, Blocks};
use super::barrier::{CallContext, Inline, SignatureBarrier};
use super::service::{CALL_FAILED, TeamCalls};
use super::signature::{CallId, CallNumber, Collective, Signature};
use crate::base::codec;
use crate::base::lock::Lock;
use crate::base::wakers::{WakeOnDrop, register_waker};
use crate::engine::frame::{Header, Record};
use crate::engine::group::Group;
use crate::engine::received::{self, RecvBuf};
use crate::engine::{Engine, departure, link};
use crate::{Error, ErrorKind, Result};

#[derive(Default)]
pub(crate) struct CallTable(Lock<Calls>);

struct Calls {
    /// The number of this PE's next call.
    next: CallNumber,
    /// Every call before this one has ended here.
    oldest: CallNumber,
    /// A ring buffer of the calls from `oldest` on, indexed by number. Its length is a power of two.
    slots: Vec<Slot>,
    /// The first failed call and its error. All later calls fail too.
    broken: Option<(CallNumber, Error)>,
    ring: Option<MulticastRing>,
    /// The number of `oldest` in the multicast ring, which never wraps.
    oldest_multicast: u64,
}

impl Default for Calls {
    fn default() -> Self {
        // Start just before the wrap-around, so that tests exercise it.
        let first = CallNumber(u32::MAX - 2);
        Self {
            next: first,
            oldest: first,
            slots: vec![Slot::default()],
            broken: None,
            ring: None,
            oldest_multicast: 0,
        }
    }
}

#[derive(Default)]
pub(crate) struct Slot {
    /// The first signature seen for this call, and the world rank of its caller.
    first_seen: Option<(Signature, usize)>,
    barrier: SignatureBarrier,
    messages: VecDeque<CollectiveMsg>,
    waker: Option<Waker>,
    ended: bool,
}

struct CollectiveMsg {
    source: usize,
    step: u32,
    bytes: RecvBuf,
}

impl Calls {
    #[inline]
    fn index_of(&self, number: CallNumber) -> usize {
        number.0 as usize & (self.slots.len() - 1)
    }

    #[inline]
    fn at(&mut self, number: CallNumber) -> &mut Slot {
        let index = self.index_of(number);
        &mut self.slots[index]
    }

    /// The slot of a call, unless it has ended here.
    #[inline]
    fn slot(&mut self, number: CallNumber) -> Option<&mut Slot> {
        while number.after(self.oldest)? >= self.slots.len() {
            self.grow();
        }
        Some(self.at(number)).filter(|slot| !slot.ended)
    }

    /// As `poll`, for the call's barrier.
    #[inline]
    fn poll_barrier<T>(
        &mut self,
        context: CallContext<'_>,
        waker: Option<&Waker>,
        complete: impl FnOnce(&mut SignatureBarrier) -> T,
    ) -> Poll<Result<T>> {
        let ready =
            |Slot { barrier, .. }: &mut Slot| barrier.is_complete().then(|| complete(barrier));
        self.poll(context, waker, ready, |slot| slot.barrier.departed_partner(context))
    }

    #[cold]
    fn grow(&mut self) {
        let len = self.slots.len();
        self.slots.rotate_left(self.oldest.0 as usize % len);
        self.slots.resize_with(2 * len, Slot::default);
        self.slots.rotate_right(self.oldest.0 as usize % (2 * len));
    }

    #[inline]
    fn failure_of(&self, number: CallNumber) -> Option<&Error> {
        self.broken.as_ref().and_then(|(first, error)| number.after(*first).map(|_| error))
    }

    /// Fails every call from `number` on. Returns false if call `number` had already failed.
    fn fail_from(&mut self, number: CallNumber, error: &Error, woken: &mut WakeOnDrop) -> bool {
        let is_new = self.failure_of(number).is_none();
        if is_new {
            self.broken = Some((number, error.clone()));
            self.wake_all(woken);
        }
        is_new
    }

    /// Waits until `ready` returns a value, the call fails, or the PE that `awaited` names has left.
    /// Without a waker, it registers nothing and does not check for that departure.
    #[inline]
    fn poll<T>(
        &mut self,
        context: CallContext<'_>,
        waker: Option<&Waker>,
        ready: impl FnOnce(&mut Slot) -> Option<T>,
        awaited: impl FnOnce(&Slot) -> Option<usize>,
    ) -> Poll<Result<T>> {
        if let Some(error) = self.failure_of(context.call_id.number()) {
            return Poll::Ready(Err(error.clone()));
        }
        let slot = self.at(context.call_id.number());
        if let Some(value) = ready(slot) {
            return Poll::Ready(Ok(value));
        }
        let Some(waker) = waker else { return Poll::Pending };
        register_waker(&mut slot.waker, waker);
        let departure = awaited(slot).and_then(|pe| context.engine.departure(pe));
        departure.map_or(Poll::Pending, |departure| {
            Poll::Ready(Err(context.team.failed_member().unwrap_or(departure).clone()))
        })
    }

    #[inline]
    fn end(&mut self, engine: &Engine, number: CallNumber, inline: &mut Vec<u8>) {
        self.at(number).barrier.reset(engine, inline);
        self.at(number).ended = true;
        while let slot @ Slot { ended: true, .. } = self.at(self.oldest) {
            (slot.first_seen, slot.waker, slot.ended) = (None, None, false);
            if !slot.messages.is_empty() {
                slot.messages.clear();
            }
            (self.oldest, self.oldest_multicast) = (self.oldest.next(), self.oldest_multicast + 1);
        }
        if let Some(ring) = &mut self.ring {
            ring.release_before(self.oldest_multicast);
            ring.prepare_send(self.oldest_multicast);
        }
    }

    fn wake_all(&mut self, woken: &mut WakeOnDrop) {
        for slot in &mut self.slots {
            woken.add(slot.waker.take());
        }
    }
}

impl Slot {
    /// Checks `pe`'s call against the first one seen.
    #[inline]
    fn check(&mut self, signature: Signature, pe: usize, my_pe: usize) -> Result<()> {
        match self.first_seen {
            None => self.first_seen = Some((signature, pe)),
            Some((first, _)) if first == signature => {}
            Some(first) => return self.check_differing(first, (signature, pe), my_pe),
        }
        Ok(())
    }

    /// A refusal matches any call, since its argument error ends that call on every member.
    #[cold]
    fn check_differing(
        &mut self,
        first: (Signature, usize),
        second: (Signature, usize),
        my_pe: usize,
    ) -> Result<()> {
        let refusal = Signature::of(Collective::Refusal);
        if first.0 == refusal {
            self.first_seen = Some(second);
        } else if second.0 != refusal {
            return Err(mismatch(first, second, my_pe));
        }
        Ok(())
    }
}

#[cold]
fn mismatch(
    (first, first_pe): (Signature, usize),
    (second, second_pe): (Signature, usize),
    my_pe: usize,
) -> Error {
    let message = format!(
        "collective calls differ: PE {first_pe} called {first}, but PE {second_pe} called {second}"
    );
    Error::on_pe(
        ErrorKind::Mismatch,
        if second_pe == my_pe { first_pe } else { second_pe },
        message,
    )
}

impl CallTable {
    #[inline]
    pub(super) fn of(team: &Group) -> &Self {
        &team.slot::<TeamCalls>().table
    }

    pub(crate) fn wake_all(&self) {
        let mut woken = WakeOnDrop::default();
        self.0.lock().wake_all(&mut woken);
    }

    /// Fails the calls in flight, and all later ones.
    pub(super) fn fail_open_calls(&self, error: &Error) {
        let mut woken = WakeOnDrop::default();
        let calls = &mut *self.0.lock();
        calls.fail_from(calls.oldest, error, &mut woken);
    }

    /// Waits until `ready` returns a value. Whatever makes it ready must then wake `waker`, directly
    /// or through `wake_all`.
    pub(super) fn poll_until<T>(
        &self,
        context: CallContext<'_>,
        waker: &Waker,
        ready: impl FnOnce() -> Option<T>,
    ) -> Poll<Result<T>> {
        self.0.lock().poll(context, Some(waker), |_| ready(), |_| None)
    }

    /// Waits for the call's barrier, moves its data into `inline`, and returns any argument error.
    #[inline]
    pub(super) fn poll_barrier(
        &self,
        context: CallContext<'_>,
        waker: Option<&Waker>,
        inline: &mut Vec<u8>,
    ) -> Poll<Result<Option<Error>>> {
        self.0.lock().poll_barrier(context, waker, |barrier| {
            if !barrier.inline.is_empty() {
                std::mem::swap(&mut barrier.inline, inline);
            }
            barrier.argument_error.take()
        })
    }

    /// Waits for the barrier of a call that has nothing more, and ends the call. Unless that gives an
    /// argument error, `finish` gets the direct blocks, under the lock.
    #[inline]
    pub(super) fn poll_direct(
        &self,
        context: CallContext<'_>,
        waker: Option<&Waker>,
        finish: &mut dyn FnMut(&mut Blocks),
    ) -> Poll<Result<Option<Error>>> {
        let calls = &mut *self.0.lock();
        let poll = calls.poll_barrier(context, waker, |barrier| {
            if barrier.argument_error.is_none() {
                finish(&mut barrier.blocks);
            }
            barrier.argument_error.take()
        });
        if matches!(poll, Poll::Ready(Ok(_))) {
            calls.end(context.engine, context.call_id.number(), &mut Vec::new());
        }
        poll
    }

    /// Whether the call's barrier can move on without this core. The members that share it have then sent
    /// their steps and wait too, so yielding to them would gain nothing.
    pub(super) fn is_barrier_near(&self, context: CallContext<'_>) -> bool {
        let may_need_core = |pe| context.engine.transport.shares_core(pe) != Some(false);
        let calls = &mut *self.0.lock();
        calls
            .at(context.call_id.number())
            .barrier
            .find_awaited(context.team, may_need_core)
            .is_none()
    }

    pub(super) fn take_blocks(&self, number: CallNumber) -> Blocks {
        std::mem::take(&mut self.0.lock().at(number).barrier.blocks)
    }

    pub(super) fn begin_second_barrier(&self, context: CallContext<'_>) {
        self.0.lock().at(context.call_id.number()).barrier.begin_second(context);
    }

    /// Takes the oldest message for `step` from `source`, or from any PE, and returns it with its
    /// sender.
    pub(super) fn poll_message(
        &self,
        context: CallContext<'_>,
        (source, step): (Option<usize>, u32),
        waker: Option<&Waker>,
    ) -> Poll<Result<(usize, RecvBuf)>> {
        let is_wanted = |message: &CollectiveMsg| {
            message.step == step && source.is_none_or(|source| source == message.source)
        };
        let take = |Slot { messages, .. }: &mut Slot| {
            messages.remove(messages.iter().position(is_wanted)?)
        };
        self.0
            .lock()
            .poll(context, waker, take, |_| source)
            .map_ok(|message| (message.source, message.bytes))
    }

    pub(super) fn has_begun(&self, number: CallNumber) -> bool {
        number.after(self.0.lock().next).is_none()
    }

    #[inline]
    pub(super) fn end_call(&self, engine: &Engine, number: CallNumber, inline: &mut Vec<u8>) {
        self.0.lock().end(engine, number, inline);
    }
}

/// The oldest call that has not ended here and the first PE seen in it, if any member has begun it.
pub(crate) fn oldest_open_call(team: &Group) -> Option<(CallNumber, Signature, usize)> {
    let calls = &mut *CallTable::of(team).0.lock();
    let oldest = calls.oldest;
    calls.at(oldest).first_seen.map(|(signature, pe)| (oldest, signature, pe))
}

/// Numbers a new call, and sends the first round of its barrier if it has one. Also returns whether that was multicast.
pub(super) fn begin_call(
    team: &Arc<Group>,
    table: &CallTable,
    engine: &Engine,
    signature: Signature,
    opening: Option<(Option<Error>, &Inline<'_>)>,
) -> Result<(CallNumber, bool)> {
    let mut calls = table.0.lock();
    let number = calls.next;
    let call_id = CallId::new(number, signature);
    let error = match calls.failure_of(number).or(team.failed_member()) {
        Some(error) => error.clone(),
        None => {
            let slot = calls.slot(number).expect("the call is new");
            match slot.check(signature, engine.my_pe, engine.my_pe) {
                Err(error) => error,
                Ok(()) => {
                    let (slot, multicasts) = multicasts::slot_and_multicasts(&mut calls, number);
                    let context = CallContext { engine, team, call_id };
                    let is_multicast = opening.is_some_and(|(argument_error, inline)| {
                        slot.barrier.begin(context, argument_error, inline, multicasts)
                    });
                    calls.next = number.next();
                    return Ok((number, is_multicast));
                }
            }
        }
    };
    drop(calls);
    fail_calls_from(team, engine, number, &error);
    Err(error)
}

#[inline]
pub(super) fn accept_barrier_step(
    team: &Arc<Group>,
    engine: &Engine,
    source: usize,
    header: Header,
    body: &[u8],
) {
    let (call_id, bytes) = CallId::split(body);
    accept_for(team, engine, source, call_id, |slot| {
        slot.barrier.receive_step(CallContext { engine, team, call_id }, header, bytes)
    });
}

#[inline]
pub(super) fn accept_direct_step(
    team: &Arc<Group>,
    engine: &Engine,
    source: usize,
    body: &[u8],
    staged: Option<Lease>,
) {
    let (call_id, bytes) = CallId::split(body);
    let keep = |block: &mut RecvBuf| received::keep_in(block, engine, bytes, staged);
    accept_for(team, engine, source, call_id, |slot| {
        direct::receive_step(&mut slot.barrier, team, team.rank_of(source), keep)
    });
}

pub(super) fn accept_message(
    team: &Arc<Group>,
    engine: &Engine,
    source: usize,
    header: Header,
    body: &[u8],
    staged: Option<Lease>,
) {
    let (call_id, bytes) = CallId::split(body);
    let bytes = match (header.tag.operand() == 1, staged) {
        (false, staged) => received::keep(engine, bytes, staged),
        (has_trailer, staged) => {
            let bytes = staged.as_deref().unwrap_or(bytes);
            received::copy_record(engine, Record { bytes, has_trailer }, source)
        }
    };
    let mut message = Some(CollectiveMsg { source, step: header.count, bytes });
    accept_for(team, engine, source, call_id, |slot| {
        slot.messages.extend(message.take());
        true
    });
}

/// Checks `source`'s signature against the first one seen, and then runs `store` on the call's slot.
/// If `store` returns true, the call's task is woken after the lock is released.
#[inline]
fn accept_for(
    team: &Arc<Group>,
    engine: &Engine,
    source: usize,
    call_id: CallId,
    store: impl FnOnce(&mut Slot) -> bool,
) {
    let mut calls = CallTable::of(team).0.lock();
    if calls.failure_of(call_id.number()).is_some() {
        return;
    }
    let Some(slot) = calls.slot(call_id.number()) else { return };
    if let Err(error) = slot.check(call_id.signature(), source, engine.my_pe) {
        drop(calls);
        return fail_calls_from(team, engine, call_id.number(), &error);
    }
    let waker = if store(slot) { slot.waker.take() } else { None };
    drop(calls);
    if let Some(waker) = waker {
        waker.wake();
    }
}

pub(crate) fn fail_all_calls(team: &Arc<Group>, engine: &Engine, error: &Error) {
    let oldest = CallTable::of(team).0.lock().oldest;
    fail_calls_from(team, engine, oldest, error);
}

/// Fails call `number` and all later ones, here and on the other members.
#[cold]
pub(crate) fn fail_calls_from(
    team: &Arc<Group>,
    engine: &Engine,
    number: CallNumber,
    error: &Error,
) {
    let mut woken = WakeOnDrop::default();
    if !CallTable::of(team).0.lock().fail_from(number, error, &mut woken) {
        return;
    }
    let (team, error) = (team.clone(), error.clone());
    let tell_others = move |engine: &Engine| announce_failure(&team, engine, number, &error);
    // Delay during a panic: if it ends this PE, the others should report the panic instead.
    if std::thread::panicking() {
        departure::after_grace(engine, tell_others)
    } else {
        tell_others(engine)
    }
}

/// Passes on the failure of the team's calls before this PE leaves because of it. Its departure could
/// otherwise overtake the first announcement, and be reported as the cause.
pub(crate) fn repeat_failure(team: &Group, engine: &Engine) {
    let broken = CallTable::of(team).0.lock().broken.clone();
    // Every member hears of a death by itself.
    if let Some((number, error)) = broken.filter(|(_, error)| error.kind() != ErrorKind::PeerFailed)
    {
        announce_failure(team, engine, number, &error);
    }
}

fn announce_failure(team: &Group, engine: &Engine, number: CallNumber, error: &Error) {
    let (header, reason) =
        (Header::alone(CALL_FAILED, team.id, number.0), codec::encode_own(error));
    for pe in team.pes().filter(|&pe| pe != engine.my_pe) {
        link::transmit(engine, pe, &[header.as_bytes(), &reason]);
    }
}

#[cold]
pub(super) fn accept_failure(team: &Group, number: u32, reason: &[u8]) {
    let error = codec::decode::<Error>(reason).unwrap_or_else(|error| error);
    if error.kind() == ErrorKind::PeerFailed {
        team.note_failed_member(&error);
    }
    let mut woken = WakeOnDrop::default();
    CallTable::of(team).0.lock().fail_from(CallNumber(number), &error, &mut woken);
}
