//! [Attachments](super::attachments) that the receiver pulls from the sender's memory, in one copy.
//!
//! The sender offers the vector's address, sends the record at once, and keeps the vector until it has an
//! answer. A receiver that cannot pull declines. It then gets the vector in chunks, and meanwhile
//! [holds](super::held_events) what has followed the offer.
//!
//! From small pages a pull takes longer than both copies of the chunks, since the kernel pins each page.
//! So only vectors [on huge pages](huge_pages::advise_heap) are offered, and only while that
//! [proves quicker](super::pull_costs).

use std::hint::black_box;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use lamellae::copy::is_slow_distance;

use super::attachments::{self, Outgoing};
use super::frame::{ATTACHMENT_ANSWER, ATTACHMENT_OFFER, Header};
use super::pull_costs::{Class, PullCosts};
use super::{Engine, link};
use crate::base::codec::vector::{self, Vector};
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
    /// By receiver and key. It is locked before a backlog, and `costs` after one.
    unanswered: Lock<IdMap<(usize, u64), Outgoing>>,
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
        && !engine.peers[pe].has_declined_offer.load(Relaxed)
        && engine.transport.readable_process(pe).is_some()
        && is_on_huge_pages(engine, offer);
    if !may_offer {
        return link::transmit_vector(engine, pe, outgoing);
    }
    let choice = engine.offers.costs.choose(class_of(offer.len));
    if !choice.is_pull {
        outgoing.trial_time = choice.is_trial.then_some(Duration::ZERO);
        return link::transmit_vector(engine, pe, outgoing);
    }
    let header = Header::alone(ATTACHMENT_OFFER, outgoing.key, vector::kind_of(&*outgoing.vector));
    engine.offers.unanswered.lock().insert((pe, outgoing.key), outgoing);
    link::transmit(engine, pe, &[header.as_bytes(), bytes_of(&offer)]);
}

/// The first call on a thread also has that thread's later vectors put there.
fn is_on_huge_pages(engine: &Engine, Offer { address, len }: Offer) -> bool {
    let heap = huge_pages::advise_heap(engine.limits.in_flight_budget());
    heap.start <= address && address + len <= heap.end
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
    let answer = match pull(engine, source, header.count, offer) {
        Some(vector) => {
            attachments::store(engine, source, header.object, vector);
            (now() - start).as_nanos() as u64
        }
        None => DECLINED,
    };
    let header = Header::alone(ATTACHMENT_ANSWER, header.object, 0);
    link::transmit(engine, source, &[header.as_bytes(), bytes_of(&answer)]);
    (answer == DECLINED).then_some(offer.len)
}

fn pull(engine: &Engine, source: usize, kind: u32, offer: Offer) -> Option<Box<dyn Vector>> {
    let process = engine.transport.readable_process(source).filter(|_| engine.rdma)?;
    let mut vector = attachments::allocate(engine, kind, offer.len);
    if is_slow_distance(offer.address, vector.bytes().as_ptr().addr()) {
        // Allocated before the first is freed, so that it lies elsewhere.
        vector = attachments::allocate(engine, kind, offer.len);
    }
    let is_copied = vector.append_from_process(process, offer.address, offer.len);
    // The sender frees the vector once either PE has departed, so the copy counts only if neither had by its end.
    fence(SeqCst);
    let was_kept = !engine.is_closed() && engine.transport.readable_process(source).is_some();
    (is_copied && was_kept).then_some(vector)
}

pub(super) fn accept_answer(engine: &Engine, source: usize, key: u64, body: &[u8]) {
    let mut unanswered = engine.offers.unanswered.lock();
    let mut outgoing = unanswered.remove(&(source, key)).expect("each offer is answered once");
    let answer = bytemuck::pod_read_unaligned(body);
    if answer == DECLINED {
        engine.peers[source].has_declined_offer.store(true, Relaxed);
        // Under the lock, so that `has_unsent` finds the vector in one place or the other.
        return link::transmit_vector(engine, source, outgoing);
    }
    drop(unanswered);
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

/// Frees what was offered to `pe`, which has departed.
pub(super) fn on_departure(engine: &Engine, pe: usize) {
    fence(SeqCst);
    engine.offers.unanswered.lock().retain(|&(receiver, _), _| receiver != pe);
}

/// Whether a live PE has yet to answer an offer, or a link has a backlog.
pub(crate) fn has_unsent(engine: &Engine) -> bool {
    let unanswered = engine.offers.unanswered.lock();
    unanswered.keys().any(|&(pe, _)| engine.departure(pe).is_none()) || link::has_backlog(engine)
}
