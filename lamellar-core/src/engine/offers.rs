//! [Attachments](super::attachments) that the receiver pulls from the sender's memory, in one copy.
//!
//! The sender offers the vector's address, sends the record at once, and keeps the vector until it has an
//! answer. A receiver that cannot pull declines. It then gets the vector in chunks, and meanwhile
//! [holds](super::held_events) what has followed the offer.
//!
//! From small pages a pull takes longer than both copies of the chunks, since the kernel pins each page.
//! So only vectors [on huge pages](huge_pages::is_in_advised_heap) are offered, and only while that
//! [proves quicker](super::pull_costs).

use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use lamellae::copy::is_slow_distance;

use super::attachments::{self, Outgoing};
use super::frame::{ATTACHMENT_ANSWER, ATTACHMENT_OFFER, Header};
use super::pull_costs::{Class, PullCosts};
use super::{Engine, link};
use crate::base::codec::vector;
use crate::base::lock::Lock;
use crate::base::time::now;
use crate::base::{IdMap, huge_pages};

/// For a shorter vector, the system call and the answer cost more than the copy that they save.
const SHORTEST: usize = 128 << 10;

/// Chunks cost about this many times the sender's copy: that, the receiver's, and the next use of the memory.
const CHUNK_COST_RATIO: u32 = 3;

/// The bytes on which that next use is timed after a pull.
const SAMPLE: usize = 16 << 10;
const CACHE_LINE: usize = 64;

#[derive(Default)]
pub(super) struct Table {
    /// By receiver and key. One that is never answered is leaked, since its receiver may still be reading it.
    unanswered: Lock<IdMap<(usize, u64), ManuallyDrop<Outgoing>>>,
    costs: PullCosts,
}

/// An offer's body. Its header has the vector's key as `object`, and its kind as `count`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Offer {
    address: usize,
    len: usize,
}

/// An answer's body is the nanoseconds that the pull took, or this.
const DECLINED: u64 = u64::MAX;

fn class_of(len: usize) -> Class {
    Class { len, is_folded: false, is_exchange: false }
}

/// Offers `outgoing` to another PE, or else sends it in chunks.
pub(super) fn offer_or_send(engine: &Engine, pe: usize, mut outgoing: Outgoing) {
    let bytes = outgoing.vector.bytes();
    let offer = Offer { address: bytes.as_ptr().expose_provenance(), len: bytes.len() };
    // That this PE may read `pe` suggests the reverse.
    let may_offer = offer.len >= SHORTEST
        && engine.rdma
        && engine.transport.readable_process(pe).is_some()
        && huge_pages::is_in_advised_heap(bytes, engine.limits.in_flight_budget());
    if !may_offer {
        return link::transmit_vector(engine, pe, outgoing);
    }
    let choice = engine.offers.costs.choose(class_of(offer.len));
    if !choice.is_pull {
        outgoing.trial_time = choice.is_trial.then_some(Duration::ZERO);
        return link::transmit_vector(engine, pe, outgoing);
    }
    let header = Header::alone(ATTACHMENT_OFFER, outgoing.key, vector::kind_of(&*outgoing.vector));
    engine.offers.unanswered.lock().insert((pe, outgoing.key), ManuallyDrop::new(outgoing));
    link::transmit(engine, pe, &[header.as_bytes(), bytes_of(&offer)]);
}

/// Ends a trial in which this PE took `time` to send `len` bytes in chunks.
pub(super) fn record_chunks(engine: &Engine, len: usize, time: Duration) {
    engine.offers.costs.note(class_of(len), false, time * CHUNK_COST_RATIO);
}

/// Answers an offer. If it declines, it returns how many bytes must come in chunks.
pub(super) fn accept_offer(
    engine: &Engine,
    source: usize,
    header: Header,
    body: &[u8],
) -> Option<usize> {
    let (offer, start): (Offer, _) = (bytemuck::pod_read_unaligned(body), now());
    let mut vector = attachments::allocate(engine, header.count, offer.len);
    if is_slow_distance(offer.address, vector.bytes().as_ptr().addr()) {
        // Allocated before the first is freed, so that it lies elsewhere.
        vector = attachments::allocate(engine, header.count, offer.len);
    }
    let process = engine.transport.readable_process(source).filter(|_| engine.rdma);
    let is_pulled = process
        .is_some_and(|process| vector.append_from_process(process, offer.address, offer.len));
    let answer = if is_pulled { (now() - start).as_nanos() as u64 } else { DECLINED };
    attachments::store(engine, source, header.object, vector);
    let header = Header::alone(ATTACHMENT_ANSWER, header.object, 0);
    link::transmit(engine, source, &[header.as_bytes(), bytes_of(&answer)]);
    (!is_pulled).then_some(offer.len)
}

pub(super) fn accept_answer(engine: &Engine, source: usize, key: u64, body: &[u8]) {
    let offered = engine.offers.unanswered.lock().remove(&(source, key));
    let mut outgoing = ManuallyDrop::into_inner(offered.expect("each offer is answered once"));
    let answer = bytemuck::pod_read_unaligned(body);
    if answer == DECLINED {
        return link::transmit_vector(engine, source, outgoing);
    }
    // Every pull is noted, and not only a trial's, since one on the wrong cores takes twice as long as chunks.
    let time = Duration::from_nanos(answer) + time_to_overwrite(outgoing.vector.bytes_mut());
    engine.offers.costs.note(class_of(outgoing.len()), true, time);
}

/// Estimates what the next use of pulled memory will take. Its stores must take each line back from the
/// receiver, which between cores that share no cache takes three times as long as the pull.
fn time_to_overwrite(bytes: &mut [u8]) -> Duration {
    let (samples, start) = ((bytes.len() / SAMPLE) as u32, now());
    // `fill` would not wait for the lines, as ordinary stores do.
    for byte in black_box(&mut bytes[..SAMPLE]).iter_mut().step_by(CACHE_LINE) {
        *byte = 0;
    }
    fence(SeqCst);
    (now() - start) * samples
}

/// Whether a PE that has not departed may still need this one's memory.
pub(crate) fn has_unanswered(engine: &Engine) -> bool {
    engine.offers.unanswered.lock().keys().any(|&(pe, _)| engine.departure(pe).is_none())
}
