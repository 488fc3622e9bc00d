//! Handing batches to the transport, and keeping those that it has no room for.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use lamellae::MAX_HEAD;

use super::frame::{Header, PIECE};
use super::{Engine, attachments, inbox};
use crate::base::codec::{self, Value};

/// Chunks are multiples of this, and so hold whole items of any vector.
const CHUNK_UNIT: usize = 64;

/// What the transport has not yet accepted for one peer, oldest first.
#[derive(Default)]
pub(super) struct Backlog {
    entries: VecDeque<Entry>,
    /// How many bytes of the oldest have been sent.
    sent: usize,
}

enum Entry {
    Batch(Vec<u8>),
    Vector(attachments::Outgoing),
}

/// Sends `parts` as one batch of any length, after those sent before. It never waits.
#[inline]
pub(crate) fn transmit(engine: &Engine, pe: usize, parts: &[&[u8]]) {
    if engine.is_forked() {
        return;
    }
    if pe == engine.my_pe {
        if let [batch] = parts {
            return inbox::accept(engine, pe, batch, None);
        }
    } else if try_transmit(engine, pe, parts) {
        return;
    }
    transmit_owned(engine, pe, engine.pool.join(parts));
}

/// Hints that a short batch for `pe` is about to follow. It pays only within about a cache miss's time.
#[inline]
pub(crate) fn prepare(engine: &Engine, pe: usize) {
    if pe != engine.my_pe {
        engine.transport.prepare_send(pe);
    }
}

/// Asks that what has been transmitted so far arrive before the world's next collective completes. A step that
/// is multicast in shared memory would overtake it.
#[inline]
pub(crate) fn request_order(engine: &Engine) {
    engine.is_order_requested.store(true, Release);
}

/// Whether [`request_order`] has been called since the last call of this.
#[inline]
pub(crate) fn take_order_request(engine: &Engine) -> bool {
    engine.is_order_requested.load(Relaxed) && engine.is_order_requested.swap(false, Acquire)
}

/// Sends one frame to each of `pes`: `head`, which starts with its [`Header`], and then `data`. Where
/// the transport can, it stages `data`, which saves each receiver a copy.
#[inline]
pub(crate) fn transmit_data(engine: &Engine, pes: &[usize], head: &[u8], data: &[u8]) {
    if head.len() + data.len() > MAX_HEAD {
        return transmit_long_data(engine, pes, head, data);
    }
    for &pe in pes {
        transmit(engine, pe, &[head, data]);
    }
}

fn transmit_long_data(engine: &Engine, mut pes: &[usize], head: &[u8], data: &[u8]) {
    while let [first, ..] = *pes {
        let may_stage = |&&pe: &&usize| pe != engine.my_pe && !engine.backlogged.contains(pe);
        let staged = match pes.iter().take_while(may_stage).count() {
            0 => 0,
            _ if engine.is_forked() => return,
            count => engine.transport.try_stage(&pes[..count], head, data),
        };
        if staged == 0 {
            transmit(engine, first, &[head, data]);
        }
        pes = &pes[staged.max(1)..];
    }
}

/// Encodes and sends a control message of a rarely used protocol.
#[cold]
pub(crate) fn transmit_value(engine: &Engine, pe: usize, header: Header, step: &impl Value) {
    let bytes = codec::encode_own(step);
    transmit(engine, pe, &[header.as_bytes(), &bytes]);
}

/// Hands `parts` straight to the transport, unless they need splitting or the peer has a backlog.
/// Returns whether the transport took them.
#[inline]
fn try_transmit(engine: &Engine, pe: usize, parts: &[&[u8]]) -> bool {
    parts.iter().map(|part| part.len()).sum::<usize>() <= engine.limits.max_batch
        && !engine.backlogged.contains(pe)
        && engine.transport.try_send(pe, parts)
}

pub(super) fn transmit_owned(engine: &Engine, pe: usize, batch: Vec<u8>) {
    if engine.is_forked() {
        return;
    }
    if pe == engine.my_pe {
        return inbox::accept_owned(engine, pe, batch);
    }
    push(engine, pe, Entry::Batch(batch));
}

/// Sends an attachment to another PE, after all that was sent before.
pub(super) fn transmit_vector(engine: &Engine, pe: usize, vector: attachments::Outgoing) {
    push(engine, pe, Entry::Vector(vector));
}

fn push(engine: &Engine, pe: usize, entry: Entry) {
    let backlog = &mut *engine.peers[pe].backlog.lock();
    backlog.entries.push_back(entry);
    engine.backlogged.insert(pe);
    drain(engine, pe, backlog);
}

/// Tries the waiting entries again. Returns whether anything was taken.
#[inline]
pub(super) fn retry_backlogs(engine: &Engine) -> bool {
    let mut moved = false;
    engine
        .backlogged
        .for_each(|pe| moved |= drain(engine, pe, &mut engine.peers[pe].backlog.lock()));
    moved
}

pub(super) fn has_backlog(engine: &Engine) -> bool {
    !engine.backlogged.is_empty()
}

fn drain(engine: &Engine, pe: usize, backlog: &mut Backlog) -> bool {
    let mut moved = false;
    while let Some(entry) = backlog.entries.front_mut() {
        let (sent, len) = match entry {
            Entry::Batch(batch) => (try_send_piece(engine, pe, batch, backlog.sent), batch.len()),
            Entry::Vector(vector) => {
                (vector.try_send_chunk(engine, pe, backlog.sent), vector.len())
            }
        };
        let Some(sent) = sent else { return moved };
        moved = true;
        backlog.sent += sent;
        if backlog.sent == len {
            backlog.sent = 0;
            if let Some(Entry::Batch(batch)) = backlog.entries.pop_front() {
                engine.pool.give(batch);
            }
        }
    }
    engine.backlogged.remove(pe);
    moved
}

/// Sends `batch`, or its piece at `from`. Returns how many of its bytes were taken.
fn try_send_piece(engine: &Engine, pe: usize, batch: &[u8], from: usize) -> Option<usize> {
    if batch.len() <= engine.limits.max_batch {
        return engine.transport.try_send(pe, &[batch]).then_some(batch.len());
    }
    let header = Header::alone(PIECE, batch.len() as u64, 0);
    try_send_chunk(engine, pe, header.as_bytes(), &batch[from..])
}

/// Sends `head` and as much of `rest` as suits the transport. Returns how much that was, if it had room.
pub(super) fn try_send_chunk(
    engine: &Engine,
    pe: usize,
    head: &[u8],
    rest: &[u8],
) -> Option<usize> {
    let (transport, longest) = (&engine.transport, engine.limits.max_batch - head.len());
    let len = transport.staged_len(pe).map_or(longest, |len| len.min(longest));
    let chunk = &rest[..rest.len().min(len / CHUNK_UNIT * CHUNK_UNIT)];
    let is_sent =
        transport.try_stage(&[pe], head, chunk) == 1 || transport.try_send(pe, &[head, chunk]);
    is_sent.then_some(chunk.len())
}
