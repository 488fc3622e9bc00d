//! Running the handlers of a batch.
//!
//! All messages in a frame have one type, so the frame is dispatched once, to a loop compiled for
//! that type. Each handler's future is polled once in a reused slot, and becomes a task only if it is
//! pending.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use super::output::HandlerOutput;
use super::registry::{self, HandlerVTable};
use super::service::{REQUEST, SEND};
use super::slot::{ContextRef, Slot, handle};
use crate::base::codec::{self, vector};
use crate::base::error::catch;
use crate::base::records::{RunningJob, Subject};
use crate::engine::credit::{self, REQUEST_WEIGHT};
use crate::engine::frame::{FAILURE, Header, Kind, PREFIX, REPLY, Record, RequestId, Tag};
use crate::engine::group::GroupRef;
use crate::engine::objects::ObjectRef;
use crate::engine::objects::handles::Scope;
use crate::engine::objects::trailer::{self, Trailer};
use crate::engine::outbox::{self, Route};
use crate::engine::records::Records;
use crate::engine::returned_errors::{self, Responder};
use crate::engine::run_queue::{self, Batch, QueuedFrame, Scratch};
use crate::engine::waits::Waiting;
use crate::engine::{Engine, unobserved};
use crate::{ActiveMessage, AmContext, Error, Result, Team, Value};

/// The approximate memory that a pending handler needs besides its future: a task and a queue entry.
const TASK_BYTES: usize = 192;

/// What a sent `M` is charged beyond its bytes: the memory that it takes if its handler awaits.
#[inline]
pub(super) fn weight_of<M: ActiveMessage>() -> u64 {
    fn output_size<M, F>(_: fn(M, ContextRef) -> F) -> usize {
        size_of::<F>()
    }
    (TASK_BYTES + output_size(handle::<M>)) as u64
}

/// Runs the messages of one frame, which all have one type.
pub(super) fn run_frame(frame: QueuedFrame<'_>, slot: &mut Scratch) {
    let QueuedFrame { source, header, group: team, records, is_last, permit } = frame;
    let handler = registry::handler(team.group(), header.tag.operand());
    let origin = Origin { team, source, kind: header.tag.kind(), handler };
    let run = Run {
        origin,
        header,
        records,
        is_last,
        pending: Cell::default(),
        last_refs: Cell::default(),
        attached: Cell::default(),
    };
    permit.run(team.engine(), || RunningJob::Handler(handler.name), || (handler.run)(&run, slot));
}

/// Where a message came from.
#[derive(Clone, Copy)]
struct Origin<T> {
    team: T,
    /// A world rank.
    source: usize,
    kind: Kind,
    handler: &'static HandlerVTable,
}

/// One frame being run: messages of one type from one PE.
pub struct Run<'a> {
    origin: Origin<&'a GroupRef>,
    header: Header,
    records: Records<'a>,
    /// Whether this is the last frame of its batch.
    is_last: bool,
    /// The records whose handlers became tasks, and their bytes.
    pending: Cell<(u32, usize)>,
    /// The references of the last record that had any. Keeping them until the next record has been
    /// decoded saves a `RELEASE` frame per message.
    last_refs: Cell<Vec<ObjectRef>>,
    /// The bytes that were attached to the records that this thread has run.
    attached: Cell<usize>,
}

impl Run<'_> {
    #[inline]
    fn context(&self) -> AmContext {
        let Origin { team, source, .. } = self.origin;
        AmContext { team: Team::new(team.clone()), source: team.group().rank_of(source) }
    }

    #[inline]
    fn decode<M: Value>(&self, record: Record<'_>) -> Result<M> {
        if record.has_trailer {
            self.decode_with_trailer(record.bytes)
        } else {
            codec::decode(record.bytes)
        }
    }

    #[inline(never)]
    fn decode_with_trailer<M: Value>(&self, record: &[u8]) -> Result<M> {
        let (bytes, trailer) =
            Trailer::adopt(record, self.origin.team.engine(), self.origin.source);
        let scope = Scope::decoding(trailer.refs);
        let attached = trailer.attachments.as_ref().map_or(0, |it| it.listing.bytes);
        self.attached.update(|total| total + attached);
        let mut message = codec::decode_as(trailer.format, bytes);
        self.last_refs.set(scope.finish());
        if let (Some(attachments), Ok(message)) = (trailer.attachments, &mut message) {
            attachments.put_back(|visitor| (self.origin.handler.visit_vectors)(message, visitor));
        }
        message
    }

    /// Defers `records` until this PE's overflow ends.
    #[cold]
    fn hold_back(&self, records: &[u8]) {
        if !records.is_empty() {
            let engine = self.origin.team.engine();
            let header =
                Header::new(self.header.tag, self.header.object, self.header.count, records.len());
            let bytes = engine.pool.join(&[header.as_bytes(), records]);
            credit::hold_back(
                engine,
                Batch::new(self.origin.source, bytes, header.count, vec![self.origin.team.clone()]),
            );
        }
    }

    /// Passes the accounting for `record`, whose handler is pending, to its task.
    #[cold]
    fn detach(&self, record: Record<'_>) -> Unfinished {
        let bytes = PREFIX + record.bytes.len() + trailer::attached_bytes(record);
        self.pending.update(|(count, total)| (count + 1, total + bytes));
        let Origin { team, source, kind, handler } = self.origin;
        let cost = if kind == REQUEST { 0 } else { bytes as u64 + (handler.weight)() };
        Unfinished { origin: Origin { team: team.clone(), source, kind, handler }, cost }
    }

    /// Accounts for the `count` records, of `bytes` in all, that this thread has run. A request
    /// releases its credit now even if its handler is pending. Other messages keep theirs until the
    /// handler ends.
    fn finish(&self, count: u32, bytes: usize) {
        // Flush first, so that the bookkeeping does not delay replies.
        if self.is_last {
            self.origin.team.engine().flush_if_idle();
        }
        self.last_refs.take();
        let ((pending, pending_bytes), bytes) = (self.pending.get(), bytes + self.attached.get());
        let cost = match self.origin.kind {
            REQUEST => bytes as u64 + u64::from(count) * REQUEST_WEIGHT,
            _ => {
                (bytes - pending_bytes) as u64
                    + u64::from(count - pending) * (self.origin.handler.weight)()
            }
        };
        self.origin.finish(count - pending, cost);
    }
}

/// What a reply needs, which a loop over many requests looks up only once.
#[derive(Clone, Copy)]
struct Caller<'a> {
    engine: &'a Engine,
    route: Route<'a>,
}

impl<'a> Origin<&'a GroupRef> {
    /// Sends a handler's output to its caller. With no caller, an `Err` goes to the next `quiesce`.
    #[inline(always)]
    fn deliver_output<T: Value>(
        &self,
        caller: Caller<'_>,
        request: Option<RequestId>,
        output: &mut T,
    ) -> Result<()> {
        let Some(id) = request else {
            let engine = self.team.engine();
            let from = Responder { code: RunningJob::Handler(self.handler.name), pe: engine.my_pe };
            returned_errors::report_if_err(engine, self.team.group(), from, output);
            return Ok(());
        };
        self.reply(caller, REPLY, id, output)
    }

    #[inline(always)]
    fn caller(self) -> Caller<'a> {
        let (tag, name) = (Tag::default(), || "(replies)");
        let route = Route::new(self.team, self.source, tag, REQUEST_WEIGHT, Some(name));
        Caller { engine: self.team.engine(), route }
    }

    #[inline]
    fn reply<T: Value>(
        self,
        Caller { engine, route }: Caller<'_>,
        kind: Kind,
        id: RequestId,
        value: &mut T,
    ) -> Result<()> {
        let route = Route { tag: Tag::new(kind, codec::is_result::<T>().into()), ..route };
        match outbox::append_owned(engine, route, Some(id), value, vector::visit) {
            // A departed caller needs no reply.
            Err(error) if engine.departure(self.source).is_none() => Err(error),
            _ => Ok(()),
        }
    }

    /// Reports a failure to the caller, or with no caller to the next `quiesce`.
    #[cold]
    fn fail(self, request: Option<RequestId>, outcome: std::thread::Result<Error>) {
        let error = outcome.unwrap_or_else(|panic| {
            Error::panicked(RunningJob::Handler(self.handler.name), self.team.engine().my_pe, panic)
        });
        match request {
            Some(id) => self
                .reply(self.caller(), FAILURE, id, &mut { error })
                .expect("an error can be encoded"),
            None => unobserved::note_failed_message(
                self.team.engine(),
                self.team.group(),
                self.source,
                error,
            ),
        }
    }

    #[inline]
    fn finish(self, count: u32, cost: u64) {
        credit::release(self.team.engine(), self.source, self.kind.class(), cost);
        self.team.group().count_finished(count);
    }
}

/// A message whose handler became a task.
struct Unfinished {
    origin: Origin<GroupRef>,
    cost: u64,
}

impl Unfinished {
    fn origin(&self) -> Origin<&GroupRef> {
        let Origin { ref team, source, kind, handler } = self.origin;
        Origin { team, source, kind, handler }
    }
}

pub(super) fn run_messages<M, Way>(run: &Run<'_>, slot: &mut Scratch)
where
    M: ActiveMessage<Output: HandlerOutput<Way>>,
{
    run_with(run, slot, handle::<M>);
}

#[inline(always)]
fn run_with<M, F, Way>(run: &Run<'_>, slot: &mut Scratch, handle: impl Fn(M, ContextRef) -> F)
where
    M: ActiveMessage<Output: HandlerOutput<Way>>,
    F: Future<Output = M::Output> + Send + 'static,
{
    // Different teams reuse the same ids for registered handlers, so the slot may hold another type.
    slot.take_if(|slot| !slot.is::<Pin<Box<Slot<F>>>>());
    let slot = slot.get_or_insert_with(|| Box::new(Slot::<F>::new(None)));
    let slot: &mut Pin<Box<Slot<F>>> = slot.downcast_mut().expect("the slot has this type");
    // The loop's state is kept in locals, and so in registers.
    let (origin, mut records, caller) = (run.origin, run.records, run.origin.caller());
    let (mut count, mut bytes) = (0, 0);
    let mut place = slot.as_mut();
    place.as_mut().reset(Some(run.context()));
    loop {
        if origin.kind == SEND && credit::is_overflowing(caller.engine) {
            break run.hold_back(records.take_rest());
        }
        let Some(record) = records.next() else { break };
        count += 1;
        bytes += PREFIX + record.bytes.len();
        let (request, encoded) = match origin.kind {
            REQUEST => {
                let (id, encoded) = RequestId::split(record);
                (Some(id), encoded)
            }
            _ => (None, record),
        };
        let outcome = catch(|| {
            let message = run.decode(encoded)?;
            // SAFETY: the slot has a context throughout the loop, and `handle` keeps it in its future.
            #[allow(unsafe_code)]
            unsafe {
                place.as_mut().start(|context| handle(message, context));
            }
            // If the future is pending, its task polls it again with a real waker.
            let polled = place.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            let Poll::Ready(output) = polled else { return Ok(Poll::Pending) };
            run.origin.deliver_output(caller, request, &mut output.into_sent()).map(Poll::Ready)
        });
        match outcome {
            Ok(Ok(Poll::Ready(()))) => {}
            Ok(Ok(Poll::Pending)) => {
                let pending = std::mem::replace(slot, Slot::new(Some(run.context())));
                make_task(pending, run.detach(record), request);
                place = slot.as_mut();
            }
            Ok(Err(error)) => run.origin.fail(request, Ok(error)),
            Err(panic) => run.origin.fail(request, Err(panic)),
        }
    }
    run.finish(count, bytes);
    place.reset(None);
}

#[cold]
fn make_task<T, F, Way>(
    mut slot: Pin<Box<Slot<F>>>,
    message: Unfinished,
    request: Option<RequestId>,
) where
    T: HandlerOutput<Way>,
    F: Future<Output = T> + Send + 'static,
{
    let engine = message.origin.team.engine().clone();
    let (handler, source) = (message.origin.handler.name, message.origin.source);
    let waiting = Waiting::new(engine.clone());
    waiting.on(Subject::Handler { handler, source });
    let task = poll_fn(move |cx| {
        let _until_dropped = &waiting;
        let origin = message.origin();
        let deliver =
            |output: T| origin.deliver_output(origin.caller(), request, &mut output.into_sent());
        match catch(|| slot.as_mut().poll(cx).map(deliver)) {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(Ok(()))) => {}
            Ok(Poll::Ready(Err(error))) => origin.fail(request, Ok(error)),
            Err(panic) => origin.fail(request, Err(panic)),
        }
        origin.finish(1, message.cost);
        Poll::Ready(())
    });
    run_queue::spawn_detached(&engine, RunningJob::Handler(handler), Box::pin(task));
}
