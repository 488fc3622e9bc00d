//! A team's collective calls in flight, and the parcels that have come for them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Poll, Waker};

use crate::lock::Lock;

use super::Signature;
use super::agreement::{Agreement, Cargo, Party};
use super::signature::{CallNumber, Label};
use crate::engine::frame::{Header, Kind, Record};
use crate::engine::{Engine, Held};
use crate::team::TeamState;
use crate::wakers::{WakeOnDrop, remember};
use crate::{Error, ErrorKind, Result, codec};

#[derive(Default)]
pub(crate) struct Mailbox(Lock<Calls>);

struct Calls {
    /// The number of this PE's next call.
    next: CallNumber,
    /// Every call before this one has ended here.
    oldest: CallNumber,
    /// A ring of the calls from `oldest` on, by number. Its length is a power of two.
    slots: Vec<Slot>,
    /// The first call that fails, and why. All later ones do too.
    broken: Option<(CallNumber, Error)>,
    /// The first member to fail. Others may only have followed it.
    failed_member: Option<Error>,
}

impl Default for Calls {
    fn default() -> Self {
        // Close to wrapping, so that every test does.
        let first = CallNumber(u32::MAX - 2);
        Self {
            next: first,
            oldest: first,
            slots: vec![Slot::default()],
            broken: None,
            failed_member: None,
        }
    }
}

#[derive(Default)]
struct Slot {
    /// The first signature seen for this call, and the world rank of its caller.
    first_seen: Option<(Signature, usize)>,
    agreement: Agreement,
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
    #[inline]
    fn at(&mut self, number: CallNumber) -> &mut Slot {
        let index = number.0 as usize & (self.slots.len() - 1);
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
        match self.first_seen {
            None => self.first_seen = Some((signature, pe)),
            Some((first, _)) if first == signature => {}
            Some(first) => return Err(mismatch(first, (signature, pe), my_pe)),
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

    /// Waits until `ready` gives a value. Whatever makes it ready must then call `wake_all`.
    pub(super) fn poll_until<T>(
        &self,
        party: Party<'_>,
        waker: &Waker,
        ready: impl FnOnce() -> Option<T>,
    ) -> Poll<Result<T>> {
        self.poll_call(party, Some(waker), |_| ready(), |_| None)
    }

    /// Waits for the call's barrier, and gives any objection. The cargo goes to `cargo`.
    #[inline]
    pub(super) fn poll_agreement(
        &self,
        party: Party<'_>,
        waker: Option<&Waker>,
        cargo: &mut Vec<u8>,
    ) -> Poll<Result<Option<Error>>> {
        let reached = |Slot { agreement, .. }: &mut Slot| {
            agreement.is_reached().then(|| {
                if !agreement.cargo.is_empty() {
                    std::mem::swap(&mut agreement.cargo, cargo);
                }
                agreement.objection.take()
            })
        };
        self.poll_call(party, waker, reached, |slot| slot.agreement.deserter(party))
    }

    pub(super) fn agree_again(&self, party: Party<'_>) {
        self.0.lock().at(party.label.number()).agreement.begin_again(party);
    }

    /// Takes the oldest parcel for `step` from `source`, or from any PE, and says which that was.
    pub(super) fn poll_parcel(
        &self,
        party: Party<'_>,
        (source, step): (Option<usize>, u32),
        waker: &Waker,
    ) -> Poll<Result<(usize, Held)>> {
        let is_wanted = |parcel: &Parcel| {
            parcel.step == step && source.is_none_or(|source| source == parcel.source)
        };
        let take =
            |Slot { parcels, .. }: &mut Slot| parcels.remove(parcels.iter().position(is_wanted)?);
        self.poll_call(party, Some(waker), take, |_| source)
            .map_ok(|parcel| (parcel.source, parcel.bytes))
    }

    pub(super) fn has_begun(&self, number: CallNumber) -> bool {
        number.after(self.0.lock().next).is_none()
    }

    pub(crate) fn failed_member(&self) -> Option<Error> {
        self.0.lock().failed_member.clone()
    }

    /// Waits until `ready` gives a value, the call fails, or the PE that `awaited` names has gone.
    /// Without a waker it only looks.
    #[inline]
    fn poll_call<T>(
        &self,
        party: Party<'_>,
        waker: Option<&Waker>,
        ready: impl FnOnce(&mut Slot) -> Option<T>,
        awaited: impl FnOnce(&Slot) -> Option<usize>,
    ) -> Poll<Result<T>> {
        let calls = &mut *self.0.lock();
        if let Some(error) = calls.failure_of(party.label.number()) {
            return Poll::Ready(Err(error.clone()));
        }
        let slot = calls.at(party.label.number());
        if let Some(value) = ready(slot) {
            return Poll::Ready(Ok(value));
        }
        let Some(waker) = waker else { return Poll::Pending };
        remember(&mut slot.waker, waker);
        let departure = awaited(slot).and_then(|pe| party.engine.departure(pe));
        departure.map_or(Poll::Pending, |departure| {
            Poll::Ready(Err(calls.failed_member.as_ref().unwrap_or(departure).clone()))
        })
    }

    #[inline]
    pub(super) fn end_call(&self, number: CallNumber, cargo: &mut Vec<u8>) {
        let calls = &mut *self.0.lock();
        calls.at(number).agreement.reset(cargo);
        calls.at(number).ended = true;
        while let slot @ Slot { ended: true, .. } = calls.at(calls.oldest) {
            (slot.first_seen, slot.waker, slot.ended) = (None, None, false);
            if !slot.parcels.is_empty() {
                slot.parcels.clear();
            }
            calls.oldest = calls.oldest.next();
        }
    }
}

impl TeamState {
    /// The oldest call that has not ended here, if any member has begun it, and which one did.
    pub(super) fn oldest_open_call(&self) -> Option<(CallNumber, Signature, usize)> {
        let calls = &mut *self.mailbox.0.lock();
        let oldest = calls.oldest;
        calls.at(oldest).first_seen.map(|(signature, pe)| (oldest, signature, pe))
    }

    /// Gives a call its number, and sends the first signals of its agreement if it has one.
    #[inline]
    pub(super) fn begin_call(
        self: &Arc<Self>,
        engine: &Engine,
        signature: Signature,
        opening: Option<(Option<Error>, Cargo<'_>)>,
    ) -> Result<Label> {
        let mut calls = self.mailbox.0.lock();
        let number = calls.next;
        let label = Label::new(number, signature);
        let error = match calls.failure_of(number).or(calls.failed_member.as_ref()) {
            Some(error) => error.clone(),
            None => {
                let slot = calls.slot(number).expect("the call is new");
                match slot.check(signature, engine.my_pe, engine.my_pe) {
                    Err(error) => error,
                    Ok(()) => {
                        if let Some((objection, cargo)) = opening {
                            slot.agreement.begin(
                                Party { engine, team: self, label },
                                objection,
                                cargo,
                            );
                        }
                        calls.next = number.next();
                        return Ok(label);
                    }
                }
            }
        };
        drop(calls);
        self.break_from(engine, number, &error);
        Err(error)
    }

    #[inline]
    pub(crate) fn accept_signal(
        self: &Arc<Self>,
        engine: &Engine,
        source: usize,
        header: Header,
        body: &[u8],
    ) {
        let (label, bytes) = Label::split(body);
        self.accept_for(engine, source, label, |slot| {
            slot.agreement.hear(Party { engine, team: self, label }, header, bytes)
        });
    }

    pub(crate) fn accept_parcel(
        self: &Arc<Self>,
        engine: &Engine,
        source: usize,
        header: Header,
        body: &[u8],
    ) {
        let (label, bytes) = Label::split(body);
        let bytes =
            engine.hold_record(Record { bytes, has_trailer: header.tag.handler() == 1 }, source);
        let mut parcel = Some(Parcel { source, step: header.count, bytes });
        self.accept_for(engine, source, label, |slot| {
            slot.parcels.extend(parcel.take());
            true
        });
    }

    /// Checks `source`'s call against this PE's, and then lets `store` change its slot and say
    /// whether to wake it.
    #[inline]
    fn accept_for(
        self: &Arc<Self>,
        engine: &Engine,
        source: usize,
        label: Label,
        store: impl FnOnce(&mut Slot) -> bool,
    ) {
        let mut calls = self.mailbox.0.lock();
        if calls.failure_of(label.number()).is_some() {
            return;
        }
        let Some(slot) = calls.slot(label.number()) else { return };
        if let Err(error) = slot.check(label.signature(), source, engine.my_pe) {
            drop(calls);
            return self.break_from(engine, label.number(), &error);
        }
        let waker = if store(slot) { slot.waker.take() } else { None };
        drop(calls);
        waker.into_iter().for_each(Waker::wake);
    }

    pub(crate) fn break_all(self: &Arc<Self>, engine: &Engine, error: &Error) {
        let oldest = self.mailbox.0.lock().oldest;
        self.break_from(engine, oldest, error);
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
