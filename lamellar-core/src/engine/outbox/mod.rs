//! The batch being filled for each destination.

mod records;

use std::sync::atomic::Ordering::Relaxed;

use lamellae::newer_std::cold_path;

pub(crate) use self::records::{append_bytes, append_owned, try_append};
use super::frame::{CreditClass, HEADER, Header, KEEPS_GROUP, ROUTED_BATCH, THROTTLED, Tag};
use super::group::GroupRef;
use super::objects::WORLD;
use super::router::relaying::{self, Unacknowledged};
use super::traffic_stats::{RELAYED, TrafficStats};
use super::work_counts::CountPath;
use super::{Engine, Peer, credit, link, router};
use crate::Result;
use crate::base::records::TypeName;

/// A record's destination, frame tag and accounting.
#[derive(Clone, Copy)]
pub(crate) struct Route<'a> {
    /// A world rank.
    pub(crate) pe: usize,
    /// The state for `pe`, which a caller finds once for all that it does to it.
    pub(crate) peer: &'a Peer,
    pub(crate) group: &'a GroupRef,
    /// The id of `group`, which a loop need then not load for each record.
    pub(crate) object: u64,
    pub(crate) tag: Tag,
    /// What each record is charged beyond its bytes.
    pub(crate) weight: u64,
    /// The name under which statistics count the records, or `None` if the caller counts them.
    pub(crate) name: Option<TypeName>,
}

impl<'a> Route<'a> {
    #[inline(always)]
    pub(crate) fn new(
        group: &'a GroupRef,
        pe: usize,
        tag: Tag,
        weight: u64,
        name: Option<TypeName>,
    ) -> Self {
        Self { pe, peer: group.peer(pe), group, object: group.id(), tag, weight, name }
    }
}

/// Whether a record was accepted. Only throttled records are ever refused.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(usize)] // Word-sized, so that `Result<Admission>` is returned in registers.
pub(crate) enum Admission {
    Taken,
    /// The sender must wait for credit.
    NoCredit,
    /// The sender has filled a whole batch, and should yield so that its thread can receive.
    YieldFirst,
}

#[derive(Default)]
pub(super) struct Outbox {
    buffer: Vec<u8>,
    frame: OpenFrame,
    /// The flushes in a row that have found nothing.
    idle_flushes: u8,
    /// The records being added whose attachments have left already, and which must follow them directly.
    attaching: u32,
    /// How many deferrable routed batches or packets the buffer starts with, and where they end. While it has
    /// nothing else, it may wait for more of them.
    deferrable: (u32, usize),
    pub(super) unacknowledged: Unacknowledged,
    pub(super) traffic_stats: TrafficStats,
}

impl Outbox {
    /// Adds `record` if that neither opens nor ends a frame, and the buffer has room. Every load comes before the
    /// record's store, which [some processors](crate::base::vectorise::GROUP) would not let it pass.
    #[inline(always)]
    fn try_continue_frame(&mut self, tag: Tag, object: u64, record: &[u8], full: usize) -> bool {
        let Self { buffer, frame, .. } = self;
        let count = frame.count + 1;
        let fits = frame.tag == tag
            && frame.object == object
            && count != frame.max_count
            && buffer.len() + record.len() < full
            && record.len() <= buffer.capacity() - buffer.len();
        if fits {
            frame.count = count;
            buffer.extend_from_slice(record);
        }
        fits
    }

    /// Takes note of what has just been appended from `start` on.
    fn note_deferrable(&mut self, is_deferrable: bool, start: usize) {
        if is_deferrable && self.deferrable.1 == start {
            self.deferrable = (self.deferrable.0 + 1, self.buffer.len());
        }
    }
}

/// The last frame in the buffer, which can still take records. The default value means no frame.
#[derive(Default)]
struct OpenFrame {
    tag: Tag,
    object: u64,
    /// `None` for the world.
    group: Option<GroupRef>,
    name: Option<TypeName>,
    header_at: usize,
    count: u32,
    /// The record count at which the frame's credit is used up.
    max_count: u32,
    weight: u64,
}

/// An outbox stays listed for so many idle flushes, or until a tick. Listing it takes an atomic update, which would
/// delay every round trip.
const IDLE_FLUSHES: u8 = 4;

/// An outbox grows from this, so one that gets little takes little.
const FIRST_BUFFER: usize = 256;

/// Whether a record has passed the credit check, after which it cannot be refused.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Admitted {
    NotYet,
    Already,
}

#[inline(always)]
fn extend_batch(engine: &Engine, outbox: &mut Outbox, parts: &[&[u8]]) {
    let len = parts.iter().map(|part| part.len()).sum();
    if outbox.buffer.capacity() - outbox.buffer.len() < len {
        // If there is no memory, appending aborts like any other allocation.
        let _ = engine.pool.grow(&mut outbox.buffer, len);
    }
    for part in parts {
        outbox.buffer.extend_from_slice(part);
    }
}

/// Adds a packet of actor updates. It needs no length prefix, since the packet header has the length.
/// Statistics record it as `count` messages named `name`.
pub(crate) fn append_packet(
    engine: &Engine,
    route: Route<'_>,
    (name, count): (&'static str, u32),
    parts: [&[u8]; 2],
    is_deferrable: bool,
) -> Result<Admission> {
    let (len, batch) =
        (parts[0].len() + parts[1].len(), engine.limits.batch_len(route.tag.kind().class()));
    let outbox = &mut *route.peer.outbox.lock();
    if outbox.buffer.len() + len > batch {
        seal(engine, route.pe, outbox);
    }
    // Send the batch now if another packet of this size would not fit.
    add_record(engine, route, outbox, batch.saturating_sub(len), Admitted::Already, |outbox| {
        let start =
            if outbox.frame.count == 0 { outbox.frame.header_at } else { outbox.buffer.len() };
        extend_batch(engine, outbox, &parts);
        outbox.note_deferrable(is_deferrable, start);
        outbox.traffic_stats.count(name, count, len);
    })
}

/// Adds a routed batch as a frame of its own, which is neither charged nor counted as work.
pub(super) fn append_routed(
    engine: &Engine,
    pe: usize,
    [first, second]: [&[u8]; 2],
    is_deferrable: bool,
) {
    let (len, outbox) = (first.len() + second.len(), &mut *engine.peers[pe].outbox.lock());
    if engine.departure(pe).is_some() {
        return;
    }
    close_frame(engine, pe, outbox);
    if outbox.buffer.len() + HEADER + len > engine.limits.batch_len(CreditClass::FirstHop) {
        seal(engine, pe, outbox);
    }
    list_as_unflushed(engine, pe);
    let header = Header::new(Tag::new(ROUTED_BATCH, 0), WORLD, 0, len);
    let start = outbox.buffer.len();
    extend_batch(engine, outbox, &[header.as_bytes(), first, second]);
    outbox.note_deferrable(is_deferrable, start);
    outbox.traffic_stats.count(RELAYED, 0, len);
}

/// Appends one record with `write`, and sends the batch if it has reached `full` bytes.
#[inline(always)]
fn add_record(
    engine: &Engine,
    route: Route<'_>,
    outbox: &mut Outbox,
    full: usize,
    admitted: Admitted,
    write: impl FnOnce(&mut Outbox),
) -> Result<Admission> {
    if outbox.frame.tag != route.tag || outbox.frame.object != route.object {
        cold_path();
        // A departure closes the open frame, so checking once per frame is enough.
        if let Some(departure) = engine.departure(route.pe) {
            return Err(departure.clone());
        }
        match open_frame(
            engine,
            outbox,
            route.pe,
            route.group,
            route.tag,
            (route.weight, route.name),
            admitted,
        ) {
            Admission::Taken => {}
            refused => return Ok(refused),
        }
    }
    write(outbox);
    outbox.frame.count += 1;
    if outbox.buffer.len() >= full || outbox.frame.count == outbox.frame.max_count {
        end_full_frame(engine, route.pe, outbox, full);
    }
    Ok(Admission::Taken)
}

/// The credit that an ordinary `send` to `pe` has, or why it must wait.
#[inline]
fn admit_send(engine: &Engine, pe: usize) -> Result<u64, Admission> {
    let yield_due = &engine.peers[pe].yield_due;
    if yield_due.load(Relaxed) {
        yield_due.store(false, Relaxed);
        if engine.driver.is_current() {
            return Err(Admission::YieldFirst);
        }
    }
    match credit::available(engine, pe, CreditClass::Credited) {
        0 => Err(Admission::NoCredit),
        room => Ok(room),
    }
}

/// Takes the route's fields separately, so that callers need not build a `Route` in memory.
fn open_frame(
    engine: &Engine,
    outbox: &mut Outbox,
    pe: usize,
    group: &GroupRef,
    tag: Tag,
    (weight, name): (u64, Option<TypeName>),
    admitted: Admitted,
) -> Admission {
    close_frame(engine, pe, outbox);
    let mut max_count = u32::MAX;
    if tag.kind().has(THROTTLED) {
        let room = match admitted {
            Admitted::NotYet => admit_send(engine, pe),
            Admitted::Already => Ok(credit::available(engine, pe, CreditClass::Credited).max(1)),
        };
        match room {
            Ok(room) => max_count = room.div_ceil(weight).try_into().unwrap_or(max_count),
            Err(refusal) => return refusal,
        }
    }
    if outbox.buffer.capacity() == 0 {
        outbox.buffer = engine.pool.take(FIRST_BUFFER);
    }
    list_as_unflushed(engine, pe);

    let header_at = outbox.buffer.len();
    outbox.buffer.extend_from_slice(&[0; HEADER]);
    outbox.frame = OpenFrame {
        tag,
        object: group.id(),
        group: (group.id() != WORLD).then(|| group.clone()),
        name,
        header_at,
        count: 0,
        max_count,
        weight,
    };
    Admission::Taken
}

#[inline(always)]
fn list_as_unflushed(engine: &Engine, pe: usize) {
    if !engine.unflushed.contains(pe) {
        engine.unflushed.insert(pe);
        engine.driver.tick_soon();
    }
}

/// Writes the open frame's header, and counts its records as sent.
#[inline(always)]
fn close_frame(engine: &Engine, pe: usize, outbox: &mut Outbox) {
    if outbox.frame.tag != Tag::default() {
        close_open_frame(engine, pe, outbox);
    }
}

fn close_open_frame(engine: &Engine, pe: usize, outbox: &mut Outbox) {
    let open = std::mem::take(&mut outbox.frame);
    let (header, body) = outbox.buffer[open.header_at..].split_at_mut(HEADER);
    header.copy_from_slice(Header::new(open.tag, open.object, open.count, body.len()).as_bytes());
    let group = open.group.as_ref().map_or(&engine.world, GroupRef::group);
    group.count_sent(pe, CountPath::Batched, open.count);
    if let Some(group) = &open.group
        && open.tag.kind().has(KEEPS_GROUP)
    {
        group.object_ref().acquire_for(pe);
    }
    credit::charge(engine, pe, open.tag, body.len() as u64 + u64::from(open.count) * open.weight);
    if let Some(name) = open.name {
        outbox.traffic_stats.count(name(), open.count, body.len());
    }
}

#[inline(never)]
fn end_full_frame(engine: &Engine, pe: usize, outbox: &mut Outbox, full: usize) {
    if outbox.buffer.len() >= full {
        seal(engine, pe, outbox);
        engine.peers[pe].yield_due.store(true, Relaxed);
    } else {
        close_frame(engine, pe, outbox);
    }
}

/// Sends the batch, and leaves the outbox empty.
fn seal(engine: &Engine, pe: usize, outbox: &mut Outbox) {
    if outbox.buffer.is_empty() {
        return;
    }
    // An earlier hint would be undone by a nearby reader that polls, before the batch is written.
    link::prepare(engine, pe);
    close_frame(engine, pe, outbox);
    if outbox.buffer.len() > engine.limits.max_batch {
        link::transmit_owned(engine, pe, std::mem::take(&mut outbox.buffer));
    } else {
        let is_routed = engine.router.is_on()
            && outbox.attaching == 0
            && relaying::try_send(engine, pe, &outbox.buffer, &mut outbox.unacknowledged);
        if !is_routed {
            link::transmit(engine, pe, &[&outbox.buffer]);
        }
        outbox.buffer.clear();
    }
    outbox.deferrable = (0, 0);
    outbox.traffic_stats.count_batch();
}

/// Like `Engine::flush`, but called on a tick, for senders that have not waited recently.
pub(super) fn flush_overdue(engine: &Engine) {
    engine.flush_list.tick();
    relaying::send_receipts(engine);
    for_each_unflushed(engine, |pe| try_flush(engine, pe, true));
}

/// Visits the outboxes that have a relay first, since flushing them adds to the others.
#[inline(always)]
pub(super) fn for_each_unflushed(engine: &Engine, flush: impl Fn(usize)) {
    if engine.router.is_on() {
        engine.unflushed.for_each(|pe| {
            if router::relay_to(engine, pe).is_some() {
                flush(pe);
            }
        });
    }
    engine.unflushed.for_each(flush);
}

pub(super) fn try_flush(engine: &Engine, pe: usize, overdue: bool) {
    // A batch that another thread is adding to stays listed, for the next flush or tick.
    if let Some(mut outbox) = engine.peers[pe].outbox.try_lock() {
        if let (count @ 1.., end) = outbox.deferrable
            && end == outbox.buffer.len()
            && !overdue
            && router::should_coalesce(engine, count)
        {
            return;
        }
        outbox.idle_flushes = if outbox.buffer.is_empty() { outbox.idle_flushes + 1 } else { 0 };
        seal(engine, pe, &mut outbox);
        engine.peers[pe].yield_due.store(overdue, Relaxed);
        if overdue || outbox.idle_flushes == IDLE_FLUSHES {
            outbox.idle_flushes = 0;
            engine.unflushed.remove(pe);
        }
    }
}

/// Sends every batch. Afterwards, whatever was appended before has been counted as sent.
pub(crate) fn flush_all(engine: &Engine) {
    engine.flush_list.flush_all();
    for_each_unflushed(engine, |pe| seal(engine, pe, &mut engine.peers[pe].outbox.lock()));
}
