//! Receiving from the transport and dispatching frames. No user code runs here.

use std::sync::Arc;

use lamellae::{Event, Lease};

use super::credit::{self, REQUEST_WEIGHT};
use super::frame::{
    self, ATTACHMENT_ANSWER, ATTACHMENT_CHUNK, ATTACHMENT_OFFER, CREDIT_RETURN, CreditClass,
    DESTROY, DIRECT_REPLY, ENGINE, FAILURE, HEADER, Header, ORPHAN_SCAN, PAUSE, PIECE, QUEUED,
    RELEASE, REPLY, ROUTED_BATCH,
};
use super::group::{Group, GroupRef};
use super::held_events::{HeldEvent, HeldEvents};
use super::objects::{WORLD, lifecycle, orphan_scan};
use super::router::relaying;
use super::run_queue::{self, Batch};
use super::service::Frame;
use super::work_counts::CountPath;
use super::{Engine, attachments, departure, offers, requests};
use crate::base::IdMap;

/// The long batches that are being reassembled from their pieces, by source.
type Assemblies = IdMap<usize, Vec<u8>>;

/// What has arrived, but cannot be delivered yet.
#[derive(Default)]
pub(super) struct Receiving {
    assemblies: Assemblies,
    held: HeldEvents,
}

/// Polls the transport unless another thread is doing so, and returns whether anything arrived.
/// Batches that contain queued frames go to the run queue, or to `first` as in [`accept`].
#[inline]
pub(super) fn receive(engine: &Engine, mut first: Option<&mut Option<Batch>>) -> bool {
    let Some(mut receiving) = engine.receiving.try_lock() else { return false };
    let mut received = false;
    engine.transport.poll(&mut |event| {
        received = true;
        let is_plain = |head| receiving.held.is_empty() && !has_own_path(first_header(head));
        match event {
            Event::Batch { source, bytes } if is_plain(bytes) => {
                accept(engine, source, bytes, first.as_deref_mut());
            }
            Event::Staged { source, head, body } if is_plain(head) => {
                accept_staged(engine, source, head, body);
            }
            Event::Batch { source, bytes } => receiving.accept(engine, source, bytes, None),
            Event::Staged { source, head, body } => {
                receiving.accept(engine, source, head, Some(body))
            }
            Event::Departed { pe, how } => {
                receiving.assemblies.remove(&pe);
                receiving.held.discard(pe);
                departure::accept_departure(engine, pe, &how);
            }
            _ => {}
        }
    });
    received
}

#[inline(always)]
fn first_header(batch: &[u8]) -> Header {
    frame::read(&batch[..HEADER])
}

/// Whether only [`Receiving::accept`] handles this frame, which then has a batch to itself.
#[inline(always)]
fn has_own_path(header: Header) -> bool {
    matches!(header.tag.kind(), PIECE | ATTACHMENT_CHUNK | ATTACHMENT_OFFER | ATTACHMENT_ANSWER)
}

impl Receiving {
    /// Accepts any batch, or the head of a frame whose data is `staged`. An attachment's frames are never held,
    /// since the held ones wait for them.
    #[inline(never)]
    fn accept(&mut self, engine: &Engine, source: usize, head: &[u8], staged: Option<Lease>) {
        let (header, body) = (first_header(head), &head[HEADER..]);
        match header.tag.kind() {
            ATTACHMENT_CHUNK => attachments::accept_chunk(engine, source, header, body, staged),
            ATTACHMENT_ANSWER => offers::accept_answer(engine, source, header.object, body),
            ATTACHMENT_OFFER => {
                if let Some(len) = offers::accept_offer(engine, source, header, body) {
                    self.held.await_vector(source, header.object, len);
                }
            }
            _ if self.held.holds(source) => self.held.push(engine, source, head, staged),
            _ => self.accept_in_order(engine, source, head, staged),
        }
        if self.held.holds(source) {
            for HeldEvent(head, staged) in self.held.take_ready(engine, source) {
                self.accept_in_order(engine, source, &head, staged);
                engine.pool.give(head);
            }
        }
    }

    fn accept_in_order(
        &mut self,
        engine: &Engine,
        source: usize,
        head: &[u8],
        staged: Option<Lease>,
    ) {
        let header = first_header(head);
        if header.tag.kind() == PIECE {
            let piece = staged.as_deref().unwrap_or(&head[HEADER..]);
            assemble(engine, source, &mut self.assemblies, header, piece);
        } else if let Some(data) = staged {
            accept_staged(engine, source, head, data);
        } else {
            accept(engine, source, head, None);
        }
    }
}

fn assemble(
    engine: &Engine,
    source: usize,
    assemblies: &mut Assemblies,
    header: Header,
    piece: &[u8],
) {
    let len = header.object as usize;
    // Reserve at most `max_message`. Beyond that, the buffer grows only as bytes arrive.
    let whole = assemblies
        .entry(source)
        .or_insert_with(|| engine.pool.take(len.min(engine.limits.max_message)));
    whole.extend_from_slice(piece);
    if whole.len() == len
        && let Some(whole) = assemblies.remove(&source)
    {
        accept_owned(engine, source, whole);
    }
}

/// Copies a batch that has queued frames, so that a blocked handler holds no transport buffer. If it
/// finds the run queue and `first` empty, it goes there instead, to be run at once.
#[inline]
pub(super) fn accept(
    engine: &Engine,
    source: usize,
    bytes: &[u8],
    first: Option<&mut Option<Batch>>,
) {
    let mut groups = Vec::new();
    if let Some(messages @ 1..) = dispatch_frames(engine, source, bytes, &mut groups) {
        let copy = engine.pool.join(&[bytes]);
        // Each arm builds the batch where it stays, since moving a new one would stall.
        match first {
            Some(first @ None) if run_queue::queued_work(engine) == 0 => {
                *first = Some(Batch::new(source, copy, messages, groups));
            }
            _ => run_queue::enqueue_batch(engine, Batch::new(source, copy, messages, groups)),
        }
    }
}

pub(super) fn accept_owned(engine: &Engine, source: usize, bytes: Vec<u8>) {
    let mut groups = Vec::new();
    match dispatch_frames(engine, source, &bytes, &mut groups) {
        Some(messages @ 1..) => {
            run_queue::enqueue_batch(engine, Batch::new(source, bytes, messages, groups))
        }
        _ => engine.pool.give(bytes),
    }
}

/// Delivers every frame that is not queued. Returns the number of records in the queued frames, and
/// adds their groups to `groups`. Returns `None` if a group cannot be adopted, as after shutdown.
fn dispatch_frames(
    engine: &Engine,
    source: usize,
    batch: &[u8],
    groups: &mut Vec<GroupRef>,
) -> Option<u32> {
    let mut queued = 0;
    for (header, body) in frame::frames(batch) {
        let (id, kind, body) = (header.object, header.tag.kind(), &batch[body]);
        if kind.has(QUEUED) {
            count_queued(engine, source, header, groups)?;
            queued += header.count;
        } else {
            with_group(engine, id, |group| deliver(engine, Frame { source, header, body, group }));
        }
    }
    Some(queued)
}

#[inline(always)]
fn accept_staged(engine: &Engine, source: usize, head: &[u8], data: Lease) {
    let (header, body) = (first_header(head), &head[HEADER..]);
    let service = engine.services.by_id(header.tag.kind().service());
    with_group(engine, header.object, |group| {
        service.on_staged_frame(engine, Frame { source, header, body, group }, data);
    });
}

/// Gives `then` the members of the object `id`, unless that has been destroyed here.
#[inline(always)]
fn with_group(engine: &Engine, id: u64, then: impl FnOnce(Option<&Arc<Group>>)) {
    let object;
    then(if id == WORLD {
        Some(&engine.world)
    } else {
        object = engine.objects.find(id);
        object.as_ref().map(|object| &object.members)
    });
}

#[inline]
fn count_queued(
    engine: &Engine,
    source: usize,
    header: Header,
    groups: &mut Vec<GroupRef>,
) -> Option<()> {
    if header.object == WORLD {
        engine.world.count_arrived(source, CountPath::Batched, header.count);
        return Some(());
    }
    let adopted = GroupRef::adopt(engine, header.object, source)?;
    adopted.group().count_arrived(source, CountPath::Batched, header.count);
    if !groups.iter().any(|known| known.id() == adopted.id()) {
        groups.push(adopted);
    }
    Some(())
}

#[inline(always)]
fn deliver(engine: &Engine, frame: Frame<'_>) {
    let kind = frame.header.tag.kind();
    if kind.service() != ENGINE {
        return engine.services.by_id(kind.service()).on_frame(engine, frame);
    }
    deliver_own(engine, frame);
}

fn deliver_own(engine: &Engine, frame: Frame<'_>) {
    let Frame { source, header, body, group } = frame;
    match header.tag.kind() {
        REPLY | FAILURE => {
            requests::accept_replies(engine, source, group.unwrap_or(&engine.world), header, body);
            finish_requests(engine, frame);
        }
        DIRECT_REPLY => requests::accept_replies(engine, source, &engine.world, header, body),
        CREDIT_RETURN => credit::accept_credit_return(engine, source, body),
        PAUSE => credit::accept_pause(engine, source, header.count == 1),
        RELEASE => lifecycle::accept_release(engine, source, header.object, body),
        DESTROY => lifecycle::accept_destruction(engine, source, header.object),
        ORPHAN_SCAN => orphan_scan::accept_scan_step(engine, source, header.object, body),
        ROUTED_BATCH => relaying::accept(engine, body),
        _ => unreachable!("a piece or an attachment's frame has a batch to itself"),
    }
}

/// Updates the work counts and credit for a frame of requests or replies handled on arrival.
#[inline]
pub(crate) fn finish_requests(engine: &Engine, Frame { source, header, body, group }: Frame<'_>) {
    group.unwrap_or(&engine.world).count_consumed(source, CountPath::Batched, header.count);
    let cost = body.len() as u64 + u64::from(header.count) * REQUEST_WEIGHT;
    credit::release(engine, source, CreditClass::Free, cost);
}
