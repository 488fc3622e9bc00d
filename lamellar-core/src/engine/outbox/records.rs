//! Encodes values as records, and adds them to an outbox.

use std::cell::Cell;

use super::{
    Admission, Admitted, Route, add_record, admit_send, end_full_frame, extend_batch, seal,
};
use crate::Result;
use crate::base::codec::vector::Visitor;
use crate::base::codec::{self, PLAIN_BYTES, Value};
use crate::base::records::TypeName;
use crate::engine::attachments::{self, Attachments};
use crate::engine::frame::{self, FAILURE, HEADER, PREFIX, RequestId, THROTTLED, Tag};
use crate::engine::group::GroupRef;
use crate::engine::{Engine, credit, encoding};

thread_local! {
    /// Where this thread encodes a record before it locks an outbox.
    static ENCODE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// A longer encode buffer goes back to the pool.
const LONGEST_KEPT_BUFFER: usize = 64 << 10;

/// The record of a small value that has no handles, and its length.
#[inline(always)]
fn encode_plain<T: Value>(
    engine: &Engine,
    request: Option<RequestId>,
    value: &T,
    record: &mut [u8; PLAIN_BYTES],
) -> Option<usize> {
    let id = request.map(|id| id.0.to_ne_bytes());
    let value_at = PREFIX + id.map_or(0, |id| id.len());
    let len = codec::encode_plain(value, &engine.shapes, record, value_at)?;
    record[..PREFIX].copy_from_slice(&frame::prefix(len - PREFIX, false));
    if let Some(id) = id {
        record[PREFIX..value_at].copy_from_slice(&id);
    }
    (len <= engine.limits.max_message).then_some(len)
}

/// The common case of `append`, which is short enough for a caller's loop: a small value for the open frame.
/// If it returns false, nothing has changed.
#[inline(always)]
pub(crate) fn try_append<T: Value>(engine: &Engine, route: Route<'_>, value: &T) -> bool {
    let (mut record, object, full) = ([0; PLAIN_BYTES], route.object, engine.limits.batch);
    let Some(len) = encode_plain(engine, None, value, &mut record) else { return false };
    route.peer.outbox.lock().try_continue_frame(route.tag, object, &record[..len], full)
}

/// Adds `value`, after `request` if there is one, to the batch for `route.pe`. If that fails,
/// the batch is left as it was.
#[inline(always)]
fn append<T: Value>(
    engine: &Engine,
    route: Route<'_>,
    request: Option<RequestId>,
    value: &T,
) -> Result<Admission> {
    let mut record = [0; PLAIN_BYTES];
    if let Some(len) = encode_plain(engine, request, value, &mut record) {
        let (outbox, full) = (&mut *route.peer.outbox.lock(), engine.limits.batch);
        return add_record(
            engine,
            route,
            outbox,
            full,
            Admitted::NotYet,
            #[inline(always)]
            |outbox| outbox.buffer.extend_from_slice(&record[..len]),
        );
    }
    append_encoded(
        engine,
        route.group,
        (route.pe, route.tag),
        (route.weight, route.name),
        request,
        value,
    )
}

/// As `append`, for a value that is no longer needed. The long vectors that `visit` shows are taken out
/// of it, unless it is refused, and travel as [attachments].
#[inline(always)]
pub(crate) fn append_owned<T: Value>(
    engine: &Engine,
    route: Route<'_>,
    request: Option<RequestId>,
    value: &mut T,
    visit: impl Fn(&mut T, Visitor<'_>),
) -> Result<Admission> {
    if const { std::mem::needs_drop::<T>() }
        && attachments::has_long(|visitor| visit(value, visitor))
    {
        return append_attaching(engine, route, request, value, &visit);
    }
    append(engine, route, request, value)
}

#[inline(never)]
fn append_attaching<T: Value>(
    engine: &Engine,
    route: Route<'_>,
    request: Option<RequestId>,
    value: &mut T,
    visit: &dyn Fn(&mut T, Visitor<'_>),
) -> Result<Admission> {
    let mut encoded = match begin_record(engine, route.pe, route.tag, request)? {
        Ok(encoded) => encoded,
        Err(refusal) => return Ok(refusal),
    };
    let attachments = Attachments::take(engine, |visitor| visit(value, visitor));
    let longest = engine.limits.max_message.saturating_sub(attachments.listing.bytes);
    let trailer = encoding::encode_within(engine, longest, &mut encoded, route.pe, value)?;
    trailer.append_after(Some(attachments.listing), route.pe, &mut encoded);
    add_with_attachments(engine, route, encoded, attachments)
}

fn add_with_attachments(
    engine: &Engine,
    route: Route<'_>,
    encoded: Vec<u8>,
    attachments: Attachments,
) -> Result<Admission> {
    let (bytes, peer) = (attachments.listing.bytes, route.peer);
    let mut outbox = peer.outbox.lock();
    // Earlier records need not wait behind the vectors.
    seal(engine, route.pe, &mut outbox);
    credit::charge(engine, route.pe, route.tag, bytes as u64);
    if let Some(name) = route.name {
        outbox.traffic_stats.count(name(), 0, bytes);
    }
    outbox.attaching += 1;
    drop(outbox);
    attachments.send(engine, route.pe, route.tag.kind());
    let added = add_encoded(engine, route, encoded, true);
    let mut outbox = peer.outbox.lock();
    end_full_frame(engine, route.pe, &mut outbox, 0);
    outbox.attaching -= 1;
    added
}

/// A buffer in which to encode a record, or why the record must wait. Credit is checked first, so that a
/// refused value is not encoded twice.
#[inline]
fn begin_record(
    engine: &Engine,
    pe: usize,
    tag: Tag,
    request: Option<RequestId>,
) -> Result<Result<Vec<u8>, Admission>> {
    if let Some(departure) = engine.departure(pe) {
        return Err(departure.clone());
    }
    if tag.kind().has(THROTTLED)
        && let Err(refusal) = admit_send(engine, pe)
    {
        return Ok(Err(refusal));
    }
    let mut encoded = ENCODE_BUFFER.try_with(Cell::take).unwrap_or_default();
    encoded.clear();
    encoded.extend_from_slice(&[0; HEADER + PREFIX]);
    if let Some(id) = request {
        encoded.extend_from_slice(&id.0.to_ne_bytes());
    }
    Ok(Ok(encoded))
}

/// Encodes with no lock held, since a `Serialize` impl may be slow or may itself send. Like
/// `open_frame`, this takes the route's fields separately so that they stay in registers.
fn append_encoded<T: Value>(
    engine: &Engine,
    group: &GroupRef,
    (pe, tag): (usize, Tag),
    (weight, name): (u64, Option<TypeName>),
    request: Option<RequestId>,
    value: &T,
) -> Result<Admission> {
    let mut encoded = match begin_record(engine, pe, tag, request)? {
        Ok(encoded) => encoded,
        Err(refusal) => return Ok(refusal),
    };
    // Failures are exempt from the size limit, since the caller must learn that its handler failed.
    let is_failure = tag == Tag::new(FAILURE, 0);
    let longest = if is_failure { usize::MAX } else { engine.limits.max_message };
    let has_trailer = encoding::encode_within(engine, longest, &mut encoded, pe, value)?
        .append_if_needed(pe, &mut encoded);
    add_encoded(engine, Route::new(group, pe, tag, weight, name), encoded, has_trailer)
}

/// `encoded` starts with room for a header, so that a long record can be a batch with no copy.
fn add_encoded(
    engine: &Engine,
    route: Route<'_>,
    mut encoded: Vec<u8>,
    has_trailer: bool,
) -> Result<Admission> {
    let (prefix, record) = encoded[HEADER..].split_at_mut(PREFIX);
    prefix.copy_from_slice(&frame::prefix(record.len(), has_trailer));
    let fills_batch = encoded.len() >= engine.limits.batch;
    let mut outbox = route.peer.outbox.lock();
    if fills_batch {
        seal(engine, route.pe, &mut outbox);
    }
    let added =
        add_record(engine, route, &mut outbox, engine.limits.batch, Admitted::Already, |outbox| {
            if fills_batch && outbox.buffer.len() == HEADER {
                std::mem::swap(&mut outbox.buffer, &mut encoded);
            } else {
                extend_batch(engine, outbox, &[&encoded[HEADER..]]);
            }
        });
    drop(outbox);
    if encoded.capacity() > LONGEST_KEPT_BUFFER {
        engine.pool.give(encoded);
    } else {
        let _thread_has_ended = ENCODE_BUFFER.try_with(|spare| spare.set(encoded));
    }
    added
}

/// Adds an internal request, whose body is already encoded.
pub(crate) fn append_bytes(
    engine: &Engine,
    route: Route<'_>,
    id: RequestId,
    [first, second]: [&[u8]; 2],
) -> Result<Admission> {
    let id = id.0.to_ne_bytes();
    let prefix = frame::prefix(id.len() + first.len() + second.len(), false);
    add_record(
        engine,
        route,
        &mut route.peer.outbox.lock(),
        engine.limits.batch,
        Admitted::NotYet,
        |outbox| {
            extend_batch(engine, outbox, &[&prefix, &id, first, second]);
        },
    )
}
