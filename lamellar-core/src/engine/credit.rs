//! Credits, which bound memory.
//!
//! Each record is charged for its bytes and a weight, and its receiver sends credit returns for what it
//! is done with. An ordinary `send` waits while a window's worth to its peer is outstanding. Other
//! traffic never waits, so it cannot deadlock. While more than a window of that is outstanding to
//! any peer, this PE *overflows*: it takes no ordinary `send` and starts no handler for one, which
//! holds back whoever is causing the traffic. If what its handlers send piles up even so, the cause
//! lies further up a chain of handlers, and it *pauses* the job: every PE then overflows with it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use crate::lock::Lock;
use crate::wakers::WaitList;

use super::frame::{Header, Kind, Tag};
use super::work::Batch;
use super::{Counter, Engine};

/// The weight of a request or reply, which is done with as soon as it is taken up.
pub(crate) const REQUEST_WEIGHT: u64 = 64;

const WINDOWS_BEFORE_PAUSE: u64 = 3;

#[derive(Clone, Copy)]
pub(crate) enum CreditClass {
    Credited,
    Free,
    /// Tagged transfers that carry their data unasked, until they are matched.
    Eager,
    /// Actors' packets on their way to a relay, and from there. Few peers get any, so these have a
    /// wider window.
    FirstHop,
    LastHop,
}

const CLASSES: usize = 5;

impl CreditClass {
    /// The credit class of a run.
    #[inline]
    pub(crate) fn of(tag: Tag) -> Self {
        match tag.kind() {
            Kind::Send => Self::Credited,
            Kind::Packets => {
                [Self::Credited, Self::Free, Self::Eager, Self::FirstHop, Self::LastHop]
                    [tag.handler()]
            }
            _ => Self::Free,
        }
    }
}

/// Running totals for one peer, by credit class.
#[derive(Default)]
pub(super) struct Account {
    charged: [Counter; CLASSES],
    /// What the peer's credit returns have covered.
    settled: [Counter; CLASSES],
    /// How much of the peer's traffic this PE is done with.
    released: [Counter; CLASSES],
    /// The cost of what was sent with no reply to tell that it has run, and how much of that a
    /// `quiesce` of the world has covered.
    pub(super) one_way: Counter,
    pub(super) one_way_confirmed: Counter,
    /// Frames of tagged transfers, which only the last `quiesce` waits for.
    pub(super) p2p_sent: Counter,
    pub(super) p2p_arrived: Counter,
}

impl Account {
    fn outstanding(&self, class: CreditClass) -> u64 {
        let settled = self.settled[class as usize].load(SeqCst);
        self.charged[class as usize].load(SeqCst) - settled
    }
}

#[derive(Default)]
pub(super) struct Flow {
    /// Written only under the lock of `held_back`.
    overflowing: AtomicBool,
    held_back: Lock<HeldBack>,
}

#[derive(Default)]
struct HeldBack {
    senders: WaitList,
    batches: Vec<Batch>,
    /// Whether this PE has paused the others.
    has_paused: bool,
    paused_by: BTreeSet<usize>,
}

impl Engine {
    /// The credit for one peer.
    #[inline]
    pub(crate) fn window(&self, class: CreditClass) -> u64 {
        match class {
            CreditClass::FirstHop | CreditClass::LastHop => self.limits.routed_window,
            _ => self.limits.window,
        }
    }

    fn credit_left(&self, pe: usize, class: CreditClass) -> u64 {
        self.window(class).saturating_sub(self.peers[pe].account.outstanding(class))
    }

    /// The credit left for what ordinary code sends to `pe`.
    pub(crate) fn room(&self, pe: usize, class: CreditClass) -> u64 {
        if self.is_overflowing() { 0 } else { self.credit_left(pe, class) }
    }

    #[inline]
    pub(crate) fn is_overflowing(&self) -> bool {
        self.flow.overflowing.load(Relaxed)
    }

    /// Waits until ordinary code may send to `pe`, or that has gone.
    #[cold]
    pub(crate) fn poll_room(&self, pe: usize, class: CreditClass, waker: &Waker) -> Poll<()> {
        self.poll_credit(pe, waker, || self.room(pe, class))
    }

    /// As `poll_room`, for traffic that must go on in an overflow.
    pub(crate) fn poll_window(&self, pe: usize, class: CreditClass, waker: &Waker) -> Poll<()> {
        self.poll_credit(pe, waker, || self.credit_left(pe, class))
    }

    fn poll_credit(&self, pe: usize, waker: &Waker, credit: impl FnOnce() -> u64) -> Poll<()> {
        if self.is_forked() {
            return Poll::Ready(());
        }
        let mut held_back = self.flow.held_back.lock();
        if credit() > 0 || self.departure(pe).is_some() {
            return Poll::Ready(());
        }
        held_back.senders.add(waker);
        drop(held_back);
        self.about_to_wait();
        Poll::Pending
    }

    pub(super) fn discard_held_back(&self) {
        let _batches = std::mem::take(&mut self.flow.held_back.lock().batches);
    }

    /// Keeps messages that hold credit until the overflow ends.
    pub(super) fn hold_back(&self, batch: Batch) {
        self.flow.held_back.lock().batches.push(batch);
        if !self.is_overflowing() {
            self.review_flow();
        }
    }

    /// Charges for a letter of `cost` to `pe`, if the window allows.
    pub(crate) fn try_charge_eager(&self, pe: usize, cost: u64) -> bool {
        let has_room = self.peers[pe].account.outstanding(CreditClass::Eager) < self.limits.window;
        if has_room {
            self.peers[pe].account.charged[CreditClass::Eager as usize].fetch_add(cost, SeqCst);
        }
        has_room
    }

    /// The caller holds the lock of `pe`'s outbox.
    #[inline]
    pub(super) fn charge(&self, pe: usize, tag: Tag, cost: u64) {
        let class = CreditClass::of(tag);
        if matches!(tag.kind(), Kind::Send | Kind::Forward | Kind::Packets) {
            self.peers[pe].account.one_way.add_alone(cost);
        }
        let before = self.peers[pe].account.charged[class as usize].add_alone(cost);
        if !matches!(class, CreditClass::Credited) && self.passes_a_mark(class, before, cost) {
            self.check_for_overflow(pe, tag.kind());
        }
    }

    /// Notes that some of `source`'s traffic is done with, and tells it now and then.
    #[inline]
    pub(crate) fn release(&self, source: usize, class: CreditClass, cost: u64) {
        let before = self.peers[source].account.released[class as usize].fetch_add(cost, SeqCst);
        if self.passes_a_mark(class, before, cost) {
            self.send_credit_return(source);
        }
    }

    /// Marks lie at most a quarter of a window apart, so most of a window is always usable.
    #[inline]
    fn passes_a_mark(&self, class: CreditClass, total: u64, cost: u64) -> bool {
        (total ^ (total + cost)) >> (self.window(class) / 4).ilog2() != 0
    }

    #[cold]
    fn send_credit_return(&self, source: usize) {
        let released =
            self.peers[source].account.released.each_ref().map(|total| total.load(SeqCst));
        self.transmit(
            source,
            &[Header::alone(Kind::CreditReturn, 0, 0).as_bytes(), bytemuck::bytes_of(&released)],
        );
    }

    pub(super) fn accept_credit_return(&self, pe: usize, body: &[u8]) {
        let released: [u64; CLASSES] = bytemuck::pod_read_unaligned(body);
        for (settled, released) in self.peers[pe].account.settled.iter().zip(released) {
            // Credit returns from two threads may overtake each other.
            AtomicU64::fetch_max(settled, released, SeqCst);
        }
        self.review_flow();
    }

    fn exceeds(&self, pe: usize, windows: u64) -> bool {
        let exceeds = |class, windows| {
            self.peers[pe].account.outstanding(class) > windows * self.window(class)
        };
        // On a hop, ordinary senders and their send buffers account for up to two windows.
        let is_over = exceeds(CreditClass::Free, windows)
            || exceeds(CreditClass::FirstHop, windows + 2)
            || exceeds(CreditClass::LastHop, windows + 2);
        is_over && self.departure(pe).is_none()
    }

    #[cold]
    fn check_for_overflow(&self, pe: usize, kind: Kind) {
        let mut held_back = self.flow.held_back.lock();
        if self.exceeds(pe, 1) {
            self.flow.overflowing.store(true, Relaxed);
        }
        if matches!(kind, Kind::Forward | Kind::Packets) && self.exceeds(pe, WINDOWS_BEFORE_PAUSE) {
            self.set_paused(&mut held_back, true);
        }
    }

    fn set_paused(&self, held_back: &mut HeldBack, paused: bool) {
        if std::mem::replace(&mut held_back.has_paused, paused) != paused {
            let header = Header::alone(Kind::Pause, 0, paused.into());
            (0..self.peers.len())
                .filter(|&pe| pe != self.my_pe)
                .for_each(|pe| self.transmit(pe, &[header.as_bytes()]));
        }
    }

    pub(super) fn accept_pause(&self, pe: usize, paused: bool) {
        let mut held_back = self.flow.held_back.lock();
        if paused {
            held_back.paused_by.insert(pe);
            self.flow.overflowing.store(true, Relaxed);
        } else {
            held_back.paused_by.remove(&pe);
            drop(held_back);
            self.review_flow();
        }
    }

    /// Ends the overflow if it is over, and then lets go of whatever was held back.
    pub(super) fn review_flow(&self) {
        let mut held_back = self.flow.held_back.lock();
        if self.is_overflowing() && !(0..self.peers.len()).any(|pe| self.exceeds(pe, 1)) {
            self.set_paused(&mut held_back, false);
            held_back.paused_by.retain(|&pe| self.departure(pe).is_none());
            self.flow.overflowing.store(!held_back.paused_by.is_empty(), Relaxed);
        }
        let batches =
            if self.is_overflowing() { Vec::new() } else { std::mem::take(&mut held_back.batches) };
        // Woken even in an overflow, since the peer that one waits for may have gone.
        let _woken = held_back.senders.take();
        drop(held_back);
        batches.into_iter().for_each(|batch| self.enqueue_batch(batch));
    }
}
