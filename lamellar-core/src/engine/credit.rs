//! Credit-based flow control, which bounds memory use.
//!
//! Each record is charged its bytes plus a fixed weight, and the receiver returns credit for what it
//! has processed. An ordinary `send` (one outside a handler) waits while a full window is outstanding
//! to its peer. Requests, replies and sends from handlers never wait, so they cannot deadlock.
//!
//! While more than a window of such unthrottled traffic is outstanding to any peer, this PE
//! *overflows*: it accepts no ordinary `send` and starts no handler for one, which slows whoever
//! causes the traffic. If the sends of its handlers still pile up, the cause lies further up a chain
//! of handlers. The PE then *pauses* the job, which makes every PE overflow until it recovers.

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::task::{Poll, Waker};

use lamellae::sort_by_number;

use super::frame::{CREDIT_RETURN, CreditClass, Header, Kind, ONE_WAY, PAUSE, Tag};
use super::group::Group;
use super::run_queue::{self, Batch};
use super::{Engine, link};
use crate::base::counter::{self, Counter};
use crate::base::lock::Lock;
use crate::base::wakers::WaitList;

/// The weight of a request or reply. Its credit is released even if its handler is still pending.
pub(crate) const REQUEST_WEIGHT: u64 = 64;

const WINDOWS_BEFORE_PAUSE: u64 = 3;

const CLASSES: usize = CreditClass::ALL.len();

/// The first classes, `Free` and `Credited`, are those of the traffic that can travel in routed batches.
const END_TO_END_CLASSES: usize = 2;

pub(super) type EndToEndTotals = [u64; END_TO_END_CLASSES];

/// Running totals for one peer, by credit class.
#[derive(Default)]
pub(super) struct Account {
    charged: [Counter; CLASSES],
    /// What the peer's credit returns have covered.
    settled: [Counter; CLASSES],
    /// How much of the peer's traffic this PE has processed.
    released: [Counter; CLASSES],
    /// The total cost of one-way messages sent, and how much of it a world `quiesce` has confirmed.
    one_way: Counter,
    one_way_confirmed: Counter,
}

impl Account {
    #[inline]
    fn outstanding(&self, class: CreditClass) -> u64 {
        let settled = self.settled[class as usize].load(SeqCst);
        self.charged[class as usize].load(SeqCst).wrapping_sub(settled)
    }
}

#[derive(Default)]
pub(super) struct Flow {
    /// Written only under the lock of `held_back`.
    overflowing: AtomicBool,
    held_back: Lock<HeldBack>,
    /// Held to add to any account's totals of the `Eager` class. It is usually quicker than an atomic update.
    eager: Lock<()>,
}

#[derive(Default)]
struct HeldBack {
    senders: WaitList,
    batches: Vec<Batch>,
    /// Whether this PE has paused the others.
    has_paused: bool,
    paused_by: BTreeSet<usize>,
}

/// The credit for `pe`, whether or not this PE overflows.
pub(crate) fn credit_left(engine: &Engine, pe: usize, class: CreditClass) -> u64 {
    engine.limits.window(class).saturating_sub(engine.peers[pe].account.outstanding(class))
}

/// The credit available to ordinary sends to `pe`. It is 0 during an overflow.
pub(crate) fn available(engine: &Engine, pe: usize, class: CreditClass) -> u64 {
    if is_overflowing(engine) { 0 } else { credit_left(engine, pe, class) }
}

#[inline]
pub(crate) fn is_overflowing(engine: &Engine) -> bool {
    engine.flow.overflowing.load(Relaxed)
}

/// Ready once an ordinary send to `pe` has credit, or `pe` has departed.
#[cold]
pub(crate) fn poll_credit(
    engine: &Engine,
    pe: usize,
    class: CreditClass,
    waker: &Waker,
) -> Poll<()> {
    poll_until_credit(engine, pe, waker, || available(engine, pe, class))
}

/// Like `poll_credit`, for traffic that must continue during an overflow.
pub(crate) fn poll_window(
    engine: &Engine,
    pe: usize,
    class: CreditClass,
    waker: &Waker,
) -> Poll<()> {
    poll_until_credit(engine, pe, waker, || credit_left(engine, pe, class))
}

fn poll_until_credit(
    engine: &Engine,
    pe: usize,
    waker: &Waker,
    credit: impl FnOnce() -> u64,
) -> Poll<()> {
    if engine.is_forked() {
        return Poll::Ready(());
    }
    let mut held_back = engine.flow.held_back.lock();
    if credit() > 0 || engine.departure(pe).is_some() {
        return Poll::Ready(());
    }
    held_back.senders.add(waker);
    drop(held_back);
    engine.about_to_wait();
    Poll::Pending
}

pub(super) fn discard_held_back(engine: &Engine) {
    let _batches = std::mem::take(&mut engine.flow.held_back.lock().batches);
}

/// For each PE, a total that grows with every message to it that gets no reply.
pub(crate) fn one_way_totals(engine: &Engine) -> Vec<(usize, u64)> {
    engine.peers.iter().map(|(pe, peer)| (pe, peer.account.one_way.load(SeqCst))).collect()
}

/// Notes that the messages of these `totals` have been handled.
pub(crate) fn confirm_one_way(engine: &Engine, totals: Vec<(usize, u64)>) {
    for (pe, total) in totals {
        engine.peers[pe].account.one_way_confirmed.store(total, SeqCst);
    }
}

/// The PEs that may not have handled every one-way message from this one.
pub(crate) fn unconfirmed_pes(engine: &Engine) -> Vec<usize> {
    let is_unconfirmed = |&pe: &usize| {
        let account = &engine.peers[pe].account;
        account.one_way.load(SeqCst) != account.one_way_confirmed.load(SeqCst)
            && (pe != engine.my_pe || engine.world.unfinished() > 0)
    };
    let mut pes: Vec<_> = engine.peers.iter().map(|(pe, _)| pe).filter(is_unconfirmed).collect();
    sort_by_number(&mut pes, |&pe| pe as u64);
    pes
}

/// Defers a batch of ordinary sends until the overflow ends. They keep their credit meanwhile.
pub(crate) fn hold_back(engine: &Engine, batch: Batch) {
    engine.flow.held_back.lock().batches.push(batch);
    if !is_overflowing(engine) {
        review_flow(engine);
    }
}

/// Whether `pe` has room for an eager message.
#[inline]
pub(crate) fn has_eager_credit(engine: &Engine, pe: usize) -> bool {
    // Below 0 if the credit for a message has come back before its charge.
    let outstanding = engine.peers[pe].account.outstanding(CreditClass::Eager).cast_signed();
    outstanding < engine.limits.window.cast_signed()
}

/// Charges for an eager message. This may follow the send, which it would otherwise delay.
#[inline]
pub(crate) fn charge_eager(engine: &Engine, pe: usize, cost: u64) {
    let account = &engine.peers[pe].account;
    let _locked = engine.flow.eager.lock();
    account.charged[CreditClass::Eager as usize].add_under_lock(cost);
}

/// As [`release`], for an eager message.
#[inline]
pub(crate) fn release_eager(engine: &Engine, source: usize, cost: u64) {
    let (account, class) = (&engine.peers[source].account, CreditClass::Eager);
    let locked = engine.flow.eager.lock();
    let before = account.released[class as usize].add_under_lock(cost);
    drop(locked);
    if crosses_threshold(engine, class, before, cost) {
        send_credit_return(engine, source, class);
    }
}

/// All that has been charged for eager messages to the members of `group`.
pub(crate) fn eager_total(engine: &Engine, group: &Group) -> u64 {
    group.total(&engine.peers, |peer| peer.account.charged[CreditClass::Eager as usize].total())
}

/// The caller holds the lock of `pe`'s outbox.
#[inline]
pub(super) fn charge(engine: &Engine, pe: usize, tag: Tag, cost: u64) {
    let class = tag.kind().class();
    if tag.kind().has(ONE_WAY) {
        engine.peers[pe].account.one_way.add_under_lock(cost);
    }
    let before = engine.peers[pe].account.charged[class as usize].add_under_lock(cost);
    if !matches!(class, CreditClass::Credited) && crosses_threshold(engine, class, before, cost) {
        check_for_overflow(engine, pe, tag.kind());
    }
}

/// Records that `cost` of the traffic from `source` has been processed, and returns credit when the
/// total crosses a threshold.
#[inline]
pub(crate) fn release(engine: &Engine, source: usize, class: CreditClass, cost: u64) {
    let before = engine.peers[source].account.released[class as usize].fetch_add(cost, SeqCst);
    if crosses_threshold(engine, class, before, cost) {
        send_credit_return(engine, source, class);
    }
}

/// Thresholds are at most a quarter of a window apart, so most of a window is always usable.
#[inline]
fn crosses_threshold(engine: &Engine, class: CreditClass, total: u64, cost: u64) -> bool {
    let total = total - counter::START;
    (total ^ (total + cost)) >> (engine.limits.window(class) / 4).ilog2() != 0
}

#[cold]
fn send_credit_return(engine: &Engine, source: usize, class: CreditClass) {
    if (class as usize) < END_TO_END_CLASSES && engine.router.is_receipt_due(source) {
        return;
    }
    let released = engine.peers[source].account.released.each_ref().map(|total| total.load(SeqCst));
    link::transmit(
        engine,
        source,
        &[Header::alone(CREDIT_RETURN, 0, 0).as_bytes(), bytemuck::bytes_of(&released)],
    );
}

pub(super) fn accept_credit_return(engine: &Engine, pe: usize, body: &[u8]) {
    accept_released(engine, pe, &bytemuck::pod_read_unaligned::<[u64; CLASSES]>(body));
}

pub(super) fn released_end_to_end(engine: &Engine, source: usize) -> EndToEndTotals {
    std::array::from_fn(|class| engine.peers[source].account.released[class].load(SeqCst))
}

/// Takes what `pe` has released in the first so many classes.
pub(super) fn accept_released(engine: &Engine, pe: usize, released: &[u64]) {
    for (settled, &released) in engine.peers[pe].account.settled.iter().zip(released) {
        // Credit returns from two threads may overtake each other.
        AtomicU64::fetch_max(settled, released, SeqCst);
    }
    review_flow(engine);
}

fn exceeds(engine: &Engine, pe: usize, windows: u64) -> bool {
    let exceeds = |class, windows| {
        engine.peers[pe].account.outstanding(class) > windows * engine.limits.window(class)
    };
    // On a routed hop, ordinary senders and their send buffers can use up to two windows themselves.
    let is_over = exceeds(CreditClass::Free, windows)
        || exceeds(CreditClass::FirstHop, windows + 2)
        || exceeds(CreditClass::LastHop, windows + 2);
    is_over && engine.departure(pe).is_none()
}

#[cold]
fn check_for_overflow(engine: &Engine, pe: usize, kind: Kind) {
    let mut held_back = engine.flow.held_back.lock();
    if exceeds(engine, pe, 1) {
        engine.flow.overflowing.store(true, Relaxed);
    }
    if kind.has(ONE_WAY) && exceeds(engine, pe, WINDOWS_BEFORE_PAUSE) {
        set_paused(engine, &mut held_back, true);
    }
}

fn set_paused(engine: &Engine, held_back: &mut HeldBack, paused: bool) {
    if std::mem::replace(&mut held_back.has_paused, paused) != paused {
        let header = Header::alone(PAUSE, 0, paused.into());
        for pe in (0..engine.peers.len()).filter(|&pe| pe != engine.my_pe) {
            link::transmit(engine, pe, &[header.as_bytes()]);
        }
    }
}

pub(super) fn accept_pause(engine: &Engine, pe: usize, paused: bool) {
    let mut held_back = engine.flow.held_back.lock();
    if paused {
        held_back.paused_by.insert(pe);
        engine.flow.overflowing.store(true, Relaxed);
    } else {
        held_back.paused_by.remove(&pe);
        drop(held_back);
        review_flow(engine);
    }
}

/// Ends the overflow and requeues the deferred batches if it can, and wakes the waiting senders.
pub(super) fn review_flow(engine: &Engine) {
    let mut held_back = engine.flow.held_back.lock();
    if is_overflowing(engine) && !engine.peers.iter().any(|(pe, _)| exceeds(engine, pe, 1)) {
        set_paused(engine, &mut held_back, false);
        held_back.paused_by.retain(|&pe| engine.departure(pe).is_none());
        engine.flow.overflowing.store(!held_back.paused_by.is_empty(), Relaxed);
    }
    let batches =
        if is_overflowing(engine) { Vec::new() } else { std::mem::take(&mut held_back.batches) };
    // Senders are woken even during an overflow, since their peer may have departed. The wake-up
    // happens when `_woken` is dropped, after the lock is released.
    let _woken = held_back.senders.take();
    drop(held_back);
    for batch in batches {
        run_queue::enqueue_batch(engine, batch);
    }
}
