//! Credits, which bound memory.
//!
//! Each record is charged for its bytes and a weight, and its receiver sends receipts for what it
//! is done with. An ordinary `send` waits while a window's worth to its peer is outstanding. Other
//! traffic never waits, so it cannot deadlock. While more than a window of that is outstanding to
//! any peer, this PE *overflows*: it takes no ordinary `send` and starts no handler for one, which
//! holds back whoever is causing the traffic. If what its handlers send piles up even so, the cause
//! lies further up a chain of handlers, and it *pauses* the job: every PE then overflows with it.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::Waker;

use crate::lock::Lock;
use crate::wakers::WaitList;

use super::frame::{Header, Kind};
use super::work::Batch;
use super::{Counter, Engine};

/// The weight of a request or reply, which is done with as soon as it is taken up.
pub(crate) const REQUEST_WEIGHT: u64 = 64;

const WINDOWS_BEFORE_PAUSE: u64 = 3;

#[derive(Clone, Copy)]
pub(crate) enum Lane {
    Credited,
    Free,
    /// Tagged transfers that carry their data unasked, until they are matched.
    Letters,
}

const LANES: usize = 3;

impl Lane {
    #[inline]
    pub(super) fn of(kind: Kind) -> Self {
        if kind == Kind::Send { Self::Credited } else { Self::Free }
    }
}

/// Running totals for one peer, by lane.
#[derive(Default)]
pub(super) struct Account {
    charged: [Counter; LANES],
    /// What the peer's receipts have covered.
    settled: [Counter; LANES],
    /// How much of the peer's traffic this PE is done with.
    released: [Counter; LANES],
}

impl Account {
    fn outstanding(&self, lane: Lane) -> u64 {
        let settled = self.settled[lane as usize].load(SeqCst);
        self.charged[lane as usize].load(SeqCst) - settled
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
    /// The credit left for ordinary sends to `pe`.
    pub(super) fn room(&self, pe: usize) -> u64 {
        if self.is_overflowing() {
            return 0;
        }
        self.limits.window.saturating_sub(self.peers[pe].account.outstanding(Lane::Credited))
    }

    #[inline]
    pub(super) fn is_overflowing(&self) -> bool {
        self.flow.overflowing.load(Relaxed)
    }

    /// Wakes `waker` when a send to `pe` is worth another try.
    #[cold]
    pub(crate) fn wait_for_room(&self, pe: usize, waker: &Waker) {
        let mut held_back = self.flow.held_back.lock();
        if self.room(pe) > 0 || self.departure(pe).is_some() {
            drop(held_back);
            return waker.wake_by_ref();
        }
        held_back.senders.add(waker);
        drop(held_back);
        self.about_to_wait();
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
    pub(crate) fn try_charge_letter(&self, pe: usize, cost: u64) -> bool {
        let has_room = self.peers[pe].account.outstanding(Lane::Letters) < self.limits.window;
        if has_room {
            self.peers[pe].account.charged[Lane::Letters as usize].fetch_add(cost, SeqCst);
        }
        has_room
    }

    /// The caller holds the lock of `pe`'s outbox.
    #[inline]
    pub(super) fn charge(&self, pe: usize, kind: Kind, cost: u64) {
        let before = self.peers[pe].account.charged[Lane::of(kind) as usize].add_alone(cost);
        if kind != Kind::Send && self.passes_a_mark(before, cost) {
            self.check_for_overflow(pe, kind);
        }
    }

    /// Notes that some of `source`'s traffic is done with, and tells it now and then.
    #[inline]
    pub(crate) fn release(&self, source: usize, lane: Lane, cost: u64) {
        let before = self.peers[source].account.released[lane as usize].fetch_add(cost, SeqCst);
        if self.passes_a_mark(before, cost) {
            self.send_receipt(source);
        }
    }

    /// Marks lie at most a quarter of a window apart, so most of a window is always usable.
    #[inline]
    fn passes_a_mark(&self, total: u64, cost: u64) -> bool {
        (total ^ (total + cost)) >> (self.limits.window / 4).ilog2() != 0
    }

    #[cold]
    fn send_receipt(&self, source: usize) {
        let released =
            self.peers[source].account.released.each_ref().map(|total| total.load(SeqCst));
        self.transmit(
            source,
            &[Header::alone(Kind::Receipt, 0, 0).as_bytes(), bytemuck::bytes_of(&released)],
        );
    }

    pub(super) fn accept_receipt(&self, pe: usize, body: &[u8]) {
        let released: [u64; LANES] = bytemuck::pod_read_unaligned(body);
        for (settled, released) in self.peers[pe].account.settled.iter().zip(released) {
            // Receipts from two threads may overtake each other.
            AtomicU64::fetch_max(settled, released, SeqCst);
        }
        self.review_flow();
    }

    fn exceeds(&self, pe: usize, windows: u64) -> bool {
        let outstanding = self.peers[pe].account.outstanding(Lane::Free);
        outstanding > windows * self.limits.window && self.departure(pe).is_none()
    }

    #[cold]
    fn check_for_overflow(&self, pe: usize, kind: Kind) {
        let mut held_back = self.flow.held_back.lock();
        if self.exceeds(pe, 1) {
            self.flow.overflowing.store(true, Relaxed);
        }
        if kind == Kind::Forward && self.exceeds(pe, WINDOWS_BEFORE_PAUSE) {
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
