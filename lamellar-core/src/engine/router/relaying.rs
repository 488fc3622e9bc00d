//! Sending a batch through a relay, so that it arrives exactly once even if the relay dies.
//!
//! The source numbers the batches that it routes to each target, and keeps a copy of each until the
//! target acknowledges it. When the relay departs, the source sends those copies directly. Both streams
//! are in order, and the second starts no later than the first has ended. So the target takes the number
//! that it expects, and any other is a duplicate.
//!
//! Credits and work counts stay between source and target, as for a direct batch. So the credit windows
//! bound what a relay holds, and it never waits for credit.
//!
//! Each batch's header also has the acknowledgement and the credit totals for the opposite direction. If
//! none goes that way, a tick sends a *receipt*, which is a header with no batch. A lost one does no
//! harm, as these totals only grow and a new receipt follows the relay's departure.
//!
//! Two hops pay only if routed batches travel together. So unless routing is forced, a PE uses them only
//! while it has batches for very many others. Those, the replies to them and all receipts are
//! *deferrable*: at each hop they wait for others, up to a tick.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytemuck::{Pod, Zeroable, bytes_of};

use super::{Routing, has_many_destinations, living_relay_to, relay_to};
use crate::engine::frame::{self, CreditClass, FAILURE, Header, QUEUED, REPLY, ROUTED_BATCH};
use crate::engine::{Engine, credit, inbox, link, outbox};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct RelayHeader {
    source: u32,
    target: u32,
    /// 1 or 0.
    is_deferrable: u64,
    /// From 1, or `RECEIPT`.
    number: u64,
    /// The number of the last routed batch that the source has had from the target.
    acknowledged: u64,
    released: credit::EndToEndTotals,
}

const RECEIPT: u64 = 0;

/// The batches to one target that it has not acknowledged. They are under the lock of its outbox.
#[derive(Default)]
pub(in crate::engine) struct Unacknowledged {
    /// The number of the routed batch before the oldest.
    before: u64,
    batches: VecDeque<Vec<u8>>,
}

impl Unacknowledged {
    fn release_up_to(&mut self, engine: &Engine, number: u64) {
        while self.before < number
            && let Some(batch) = self.batches.pop_front()
        {
            self.before += 1;
            engine.router.retained_bytes.fetch_sub(batch.capacity(), Relaxed);
            engine.pool.give(batch);
        }
    }
}

fn relay_header_for(
    engine: &Engine,
    target: usize,
    number: u64,
    is_deferrable: bool,
) -> RelayHeader {
    // Cleared before the totals are read, so that a later change to them is not missed.
    engine.router.receipts_due.remove(target);
    RelayHeader {
        source: engine.my_pe as u32,
        target: target as u32,
        is_deferrable: is_deferrable.into(),
        number,
        acknowledged: engine.peers[target].last_routed.load(SeqCst),
        released: credit::released_end_to_end(engine, target),
    }
}

fn send_directly(engine: &Engine, target: usize, number: u64, batch: &[u8]) {
    let (header, relay_header) =
        (Header::alone(ROUTED_BATCH, 0, 0), relay_header_for(engine, target, number, false));
    link::transmit(engine, target, &[header.as_bytes(), bytes_of(&relay_header), batch]);
}

/// Sends `batch` through a relay if that suits it, and returns whether it did.
#[inline(never)]
pub(in crate::engine) fn try_send(
    engine: &Engine,
    target: usize,
    batch: &[u8],
    unacknowledged: &mut Unacknowledged,
) -> bool {
    let Some(relay) = living_relay_to(engine, target) else { return false };
    let kinds = || frame::frames(batch).map(|(header, _)| header.tag.kind());
    let is_reply = |kind| matches!(kind, REPLY | FAILURE);
    // Only replies inherit that, or two PEs could keep each other waiting for ever after.
    let is_deferrable = has_many_destinations(engine)
        || engine.router.is_receipt_due(target)
            && engine.peers[target].is_deferrable.load(Relaxed)
            && kinds().all(is_reply);
    let retained_bytes = &engine.router.retained_bytes;
    // Other frames may rely on the order of the direct link.
    let is_unordered = || kinds().all(|kind| kind.has(QUEUED) || is_reply(kind));
    let is_suited = (is_deferrable || engine.router.routing == Routing::TwoHop)
        && 2 * batch.len() <= engine.limits.batch_len(CreditClass::FirstHop)
        && retained_bytes.load(Relaxed) < engine.limits.retained_budget()
        && is_unordered();
    if !is_suited {
        return false;
    }
    let copy = engine.pool.join(&[batch]);
    retained_bytes.fetch_add(copy.capacity(), Relaxed);
    unacknowledged.batches.push_back(copy);
    let number = unacknowledged.before + unacknowledged.batches.len() as u64;
    let relay_header = relay_header_for(engine, target, number, is_deferrable);
    outbox::append_routed(engine, relay, [bytes_of(&relay_header), batch], is_deferrable);
    true
}

/// Passes on or opens the routed batch that `body` starts with. The caller holds `receiving`.
pub(in crate::engine) fn accept(engine: &Engine, body: &[u8]) {
    let (relay_header, batch) = body.split_at(size_of::<RelayHeader>());
    let RelayHeader { source, target, is_deferrable, number, acknowledged, released } =
        bytemuck::pod_read_unaligned(relay_header);
    let (source, target) = (source as usize, target as usize);
    if target != engine.my_pe {
        outbox::append_routed(engine, target, [body, &[]], is_deferrable == 1);
        return engine.router.note_relayed();
    }
    // Services rely on nothing coming from a PE after its departure.
    if engine.departure(source).is_some() {
        return;
    }
    let peer = &engine.peers[source];
    peer.outbox.lock().unacknowledged.release_up_to(engine, acknowledged);
    credit::accept_released(engine, source, &released);
    if number == peer.last_routed.load(Relaxed) + 1 {
        peer.last_routed.store(number, SeqCst);
        peer.is_deferrable.store(is_deferrable == 1, Relaxed);
        ask_for_receipt(engine, source);
        inbox::accept(engine, source, batch, None);
    }
}

fn ask_for_receipt(engine: &Engine, pe: usize) {
    engine.router.receipts_due.insert(pe);
    engine.driver.tick_soon();
}

pub(in crate::engine) fn send_receipts(engine: &Engine) {
    engine.router.receipts_due.for_each(|pe| {
        // Held for the same reason as in `try_send`: see `on_departure`.
        let _outbox = engine.peers[pe].outbox.lock();
        match living_relay_to(engine, pe) {
            Some(relay) => {
                let receipt = relay_header_for(engine, pe, RECEIPT, true);
                outbox::append_routed(engine, relay, [bytes_of(&receipt), &[]], true);
            }
            None => send_directly(engine, pe, RECEIPT, &[]),
        }
    });
}

/// Sends again whatever `departed` may have lost as a relay, and forgets what was kept for it as a
/// target. A relay is chosen under the lock of the target's outbox, so each routed batch is either seen
/// here, or sent by a thread that knows of the departure.
pub(in crate::engine) fn on_departure(engine: &Engine, departed: usize) {
    if !engine.router.is_on {
        return;
    }
    for (pe, peer) in engine.peers.iter() {
        if pe != departed && relay_to(engine, pe) != Some(departed) {
            continue;
        }
        let unacknowledged = &mut peer.outbox.lock().unacknowledged;
        if engine.departure(pe).is_none() {
            for (number, batch) in (unacknowledged.before + 1..).zip(&unacknowledged.batches) {
                send_directly(engine, pe, number, batch);
            }
            if peer.last_routed.load(SeqCst) > 0 {
                ask_for_receipt(engine, pe);
            }
        }
        unacknowledged.release_up_to(engine, u64::MAX);
    }
}
