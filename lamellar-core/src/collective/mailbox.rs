//! A team's collective calls in flight, and the parcels that have come for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::lock::Lock;
use bytemuck::{Pod, Zeroable};

use super::Signature;
use crate::engine::frame::{Header, Kind, Record};
use crate::engine::{Engine, Held};
use crate::team::TeamState;
use crate::wakers::{WakeOnDrop, remember};
use crate::{Error, ErrorKind, Result, codec};

/// A call's place in its team's order. It wraps, so numbers compare by their distance.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct CallNumber(u32);

impl CallNumber {
    /// How far this comes after `other`, unless it comes before.
    fn after(self, other: Self) -> Option<usize> {
        usize::try_from(self.0.wrapping_sub(other.0).cast_signed()).ok()
    }

    fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

impl Default for CallNumber {
    /// Close to wrapping, so that every test does.
    fn default() -> Self {
        Self(u32::MAX - 2)
    }
}

/// What leads a parcel's bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Label {
    pub(super) number: CallNumber,
    pub(super) signature: Signature,
}

#[derive(Default)]
pub(crate) struct Mailbox(Lock<Calls>);

#[derive(Default)]
struct Calls {
    /// The number of this PE's next call.
    next: CallNumber,
    /// The number of `slots[0]`. All before it have ended here.
    oldest: CallNumber,
    slots: VecDeque<Slot>,
    /// An ended call's list, kept for its capacity.
    spare: VecDeque<Parcel>,
    /// The first call that fails, and why. All later ones do too.
    broken: Option<(CallNumber, Error)>,
    /// The first member to fail. Others may only have followed it.
    failed_member: Option<Error>,
}

#[derive(Default)]
struct Slot {
    /// The first signature seen for this call, and the world rank of its caller.
    first_seen: Option<(Signature, usize)>,
    parcels: VecDeque<Parcel>,
    waker: Option<Waker>,
    ended: bool,
}

struct Parcel {
    source: usize,
    step: u32,
    bytes: Held,
}

impl Calls {
    /// The slot of a call, unless it has ended here.
    fn slot(&mut self, number: CallNumber) -> Option<&mut Slot> {
        let index = number.after(self.oldest)?;
        while self.slots.len() <= index {
            self.slots
                .push_back(Slot { parcels: std::mem::take(&mut self.spare), ..Slot::default() });
        }
        Some(&mut self.slots[index]).filter(|slot| !slot.ended)
    }

    fn failure_of(&self, number: CallNumber) -> Option<&Error> {
        self.broken.as_ref().and_then(|(first, error)| number.after(*first).map(|_| error))
    }

    /// Fails every call from `number` on. Returns whether that is news.
    fn fail_from(&mut self, number: CallNumber, error: &Error, woken: &mut WakeOnDrop) -> bool {
        let is_news = self.failure_of(number).is_none();
        if is_news {
            self.broken = Some((number, error.clone()));
            self.wake_all(woken);
        }
        is_news
    }

    fn wake_all(&mut self, woken: &mut WakeOnDrop) {
        self.slots.iter_mut().for_each(|slot| woken.add(slot.waker.take()));
    }
}

impl Slot {
    /// Checks `pe`'s call against the first one seen.
    #[inline]
    fn check(&mut self, signature: Signature, pe: usize, my_pe: usize) -> Result<()> {
        match *self.first_seen.get_or_insert((signature, pe)) {
            (first, _) if first == signature => Ok(()),
            (first, other) => Err(mismatch((first, other), (signature, pe), my_pe)),
        }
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

impl Mailbox {
    pub(crate) fn wake_all(&self) {
        let mut woken = WakeOnDrop::default();
        self.0.lock().wake_all(&mut woken);
    }

    /// Fails calls made from now on.
    pub(crate) fn note_failed_member(&self, error: &Error) {
        self.0.lock().failed_member.get_or_insert_with(|| error.clone());
    }

    /// Fails the calls in flight too, if a member has failed.
    pub(crate) fn fail_open_calls(&self) {
        let mut woken = WakeOnDrop::default();
        let calls = &mut *self.0.lock();
        if let Some(error) = calls.failed_member.clone() {
            calls.fail_from(calls.oldest, &error, &mut woken);
        }
    }

    /// Waits until `ready` gives a value, or the call fails. Whatever makes it ready must then call
    /// `wake_all`.
    pub(super) fn poll_until<T>(
        &self,
        number: CallNumber,
        waker: &Waker,
        ready: impl FnOnce() -> Option<T>,
    ) -> Poll<Result<T>> {
        self.poll_call(number, waker, |_, _| ready().map(Ok))
    }

    /// Takes the oldest parcel for `step` from `source`, or from any PE, and says which that was.
    #[inline]
    pub(super) fn poll_parcel(
        &self,
        engine: &Engine,
        number: CallNumber,
        (source, step): (Option<usize>, u32),
        waker: &Waker,
    ) -> Poll<Result<(usize, Held)>> {
        self.poll_call(number, waker, |parcels, failed_member| {
            let is_wanted = |parcel: &Parcel| {
                parcel.step == step && source.is_none_or(|source| source == parcel.source)
            };
            match parcels.iter().position(is_wanted) {
                Some(index) => {
                    parcels.remove(index).map(|parcel| Ok((parcel.source, parcel.bytes)))
                }
                None => engine
                    .departure(source?)
                    .map(|departure| Err(failed_member.unwrap_or(departure).clone())),
            }
        })
    }

    pub(crate) fn failed_member(&self) -> Option<Error> {
        self.0.lock().failed_member.clone()
    }

    /// The oldest call before `number` that has not ended here.
    pub(super) fn open_call_before(&self, number: CallNumber) -> Option<(CallNumber, Signature)> {
        let calls = self.0.lock();
        Some((calls.oldest, calls.slots.front()?.first_seen?.0)).filter(|_| calls.oldest != number)
    }

    #[inline]
    fn poll_call<T>(
        &self,
        number: CallNumber,
        waker: &Waker,
        ready: impl FnOnce(&mut VecDeque<Parcel>, Option<&Error>) -> Option<Result<T>>,
    ) -> Poll<Result<T>> {
        let calls = &mut *self.0.lock();
        if let Some(error) = calls.failure_of(number) {
            return Poll::Ready(Err(error.clone()));
        }
        let slot = &mut calls.slots[number.after(calls.oldest).expect("the call is open")];
        ready(&mut slot.parcels, calls.failed_member.as_ref()).map_or_else(
            || {
                remember(&mut slot.waker, waker);
                Poll::Pending
            },
            Poll::Ready,
        )
    }

    #[inline]
    pub(super) fn end_call(&self, number: CallNumber) {
        let calls = &mut *self.0.lock();
        calls.slot(number).expect("a call ends once").ended = true;
        while let Some(slot) = calls.slots.pop_front_if(|slot| slot.ended) {
            calls.oldest = calls.oldest.next();
            calls.spare = slot.parcels;
            calls.spare.clear();
        }
    }
}

impl TeamState {
    /// Gives a call its number.
    #[inline]
    pub(super) fn begin_call(
        self: &Arc<Self>,
        engine: &Engine,
        signature: Signature,
    ) -> Result<CallNumber> {
        let mut calls = self.mailbox.0.lock();
        let number = calls.next;
        if let Some(error) = calls.failure_of(number) {
            return Err(error.clone());
        }
        let admitted = match calls.failed_member.clone() {
            Some(error) => Err(error),
            None => calls.slot(number).expect("the call is new").check(
                signature,
                engine.my_pe,
                engine.my_pe,
            ),
        };
        if let Err(error) = admitted {
            drop(calls);
            self.break_from(engine, number, &error);
            return Err(error);
        }
        calls.next = number.next();
        Ok(number)
    }

    pub(crate) fn accept_parcel(
        self: &Arc<Self>,
        engine: &Engine,
        source: usize,
        header: Header,
        body: &[u8],
    ) {
        let (label, bytes) = body.split_at(size_of::<Label>());
        let Label { number, signature } = bytemuck::pod_read_unaligned(label);
        let bytes =
            engine.hold_record(Record { bytes, has_handles: header.tag.handler() == 1 }, source);
        let mut woken = WakeOnDrop::default();
        let mut calls = self.mailbox.0.lock();
        if calls.failure_of(number).is_some() {
            return;
        }
        let Some(slot) = calls.slot(number) else { return };
        if let Err(error) = slot.check(signature, source, engine.my_pe) {
            drop(calls);
            return self.break_from(engine, number, &error);
        }
        slot.parcels.push_back(Parcel { source, step: header.count, bytes });
        woken.add(slot.waker.take());
    }

    /// Fails call `number` and all later ones, here and on the other members.
    #[cold]
    pub(super) fn break_from(self: &Arc<Self>, engine: &Engine, number: CallNumber, error: &Error) {
        let mut woken = WakeOnDrop::default();
        if !self.mailbox.0.lock().fail_from(number, error, &mut woken) {
            return;
        }
        let (team, reason) =
            (self.clone(), codec::to_bytes(error).expect("an error can be encoded"));
        let tell_others = move |engine: &Engine| {
            let header = Header::alone(Kind::Broken, team.id, number.0);
            let others = team.pes().filter(|&pe| pe != engine.my_pe);
            others.for_each(|pe| engine.transmit(pe, &[header.as_bytes(), &reason]));
        };
        // If the panic ends this PE, the others should hear of that instead.
        if std::thread::panicking() { engine.after_grace(tell_others) } else { tell_others(engine) }
    }

    #[cold]
    pub(crate) fn accept_breakage(&self, number: u32, reason: &[u8]) {
        let error = codec::decode::<Error>(reason).unwrap_or_else(|error| error);
        if error.kind() == ErrorKind::PeerFailed {
            self.mailbox.note_failed_member(&error);
        }
        let mut woken = WakeOnDrop::default();
        self.mailbox.0.lock().fail_from(CallNumber(number), &error, &mut woken);
    }
}
