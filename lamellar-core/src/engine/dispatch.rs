//! Running the handlers of a batch.
//!
//! A run of one type is dispatched once, to a loop compiled for that type. Each handler's future is
//! polled once in a slot that is reused, and becomes a task only if it is pending.

use std::any::Any;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::Pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use super::credit::{Lane, REQUEST_WEIGHT};
use super::frame::{self, Header, Kind, PREFIX, RequestId, Tag};
use super::outbox::Route;
use super::work::{Batch, Role};
use crate::error::catch;
use crate::registry::{Handler, handlers};
use crate::{ActiveMessage, AmContext, Error, Result, Team, Value, codec};

/// Where one handler's futures are first polled, once it has run on this seat.
pub type Slot = Option<Box<dyn Any + Send>>;

/// About what a pending handler takes besides its future: a task, and a place in some queue.
const TASK_BYTES: usize = 192;

/// What a sent `M` is charged beyond its bytes: the memory that it takes if its handler awaits.
#[inline]
pub(crate) fn weight_of<M: ActiveMessage>() -> u64 {
    fn output_size<M, F>(_: fn(M, AmContext) -> F) -> usize {
        size_of::<F>()
    }
    (TASK_BYTES + output_size(handle::<M>)) as u64
}

/// Owns the context, so that it can become a task, and hands it back for the next message.
#[inline]
async fn handle<M: ActiveMessage>(message: M, cx: AmContext) -> (M::Output, AmContext) {
    (message.exec(&cx).await, cx)
}

/// Runs the messages of `batch`; if it is `shared`, those that no other thread takes first.
pub(super) fn run_batch(world: &Team, batch: &Batch, shared: bool, slots: &mut Vec<Slot>) {
    let handlers = handlers();
    slots.resize_with(handlers.len(), || None);
    for (header, body) in
        frame::runs(&batch.bytes).filter(|(header, _)| header.tag.kind().runs_handlers())
    {
        let handler = handlers[header.tag.handler()];
        let origin = Origin { team: world, source: batch.source, kind: header.tag.kind(), handler };
        let mut run = Run::new(origin, header, &batch.bytes, body, shared.then_some(&batch.taken));
        (handler.run)(&mut run, &mut slots[header.tag.handler()]);
        run.finish();
    }
    if shared {
        batch.taken.fetch_max(batch.bytes.len(), Relaxed);
    }
}

/// Where a message came from.
#[derive(Clone, Copy)]
struct Origin<T> {
    team: T,
    /// A world rank.
    source: usize,
    kind: Kind,
    handler: &'static Handler,
}

/// Messages of one type from one PE.
pub struct Run<'a> {
    origin: Origin<&'a Team>,
    header: Header,
    /// The records that this thread has not looked at.
    rest: &'a [u8],
    /// The run's end, as an offset in its batch.
    end: usize,
    /// The batch's `taken`, if other threads may be in it.
    shared: Option<&'a AtomicUsize>,
    /// The records that this thread has run, and their bytes, less those that became tasks.
    count: u32,
    bytes: usize,
    /// The requests that became tasks. They stay unfinished, but need no credit.
    pending_requests: u32,
}

impl<'a> Run<'a> {
    fn new(
        origin: Origin<&'a Team>,
        header: Header,
        batch: &'a [u8],
        body: Range<usize>,
        shared: Option<&'a AtomicUsize>,
    ) -> Self {
        Self {
            origin,
            header,
            end: body.end,
            rest: &batch[body],
            shared,
            count: 0,
            bytes: 0,
            pending_requests: 0,
        }
    }

    /// Takes the next record.
    #[inline]
    fn next(&mut self) -> Option<&'a [u8]> {
        if self.origin.kind == Kind::Send && self.origin.team.engine().is_overflowing() {
            self.hold_back_rest();
        }
        loop {
            let (record, after) = frame::split_record(self.rest)?;
            if self.take_until(after) {
                self.count += 1;
                self.bytes += PREFIX + record.len();
                return Some(record);
            }
        }
    }

    /// Takes the next record, up to `after`, or else skips what other threads have taken.
    #[inline]
    fn take_until(&mut self, after: &'a [u8]) -> bool {
        let at = self.end - self.rest.len();
        match self.shared.map(|taken| taken.fetch_max(self.end - after.len(), Relaxed)) {
            Some(taken) if taken > at => {
                self.rest = self.rest.get(taken - at..).unwrap_or_default();
                false
            }
            _ => {
                self.rest = after;
                true
            }
        }
    }

    #[cold]
    fn hold_back_rest(&mut self) {
        let rest = std::mem::take(&mut self.rest);
        let taken = self.shared.map_or(0, |taken| taken.fetch_max(self.end, Relaxed));
        let rest = &rest[taken.saturating_sub(self.end - rest.len()).min(rest.len())..];
        if !rest.is_empty() {
            let engine = self.origin.team.engine();
            let header =
                Header::new(self.header.tag, self.header.object, self.header.count, rest.len());
            let bytes = engine.pool.join(&[header.as_bytes(), rest]);
            engine.hold_back(Batch::new(self.origin.source, bytes, header.count));
        }
    }

    #[inline]
    fn context(&self) -> AmContext {
        AmContext {
            team: self.origin.team.clone(),
            source: self.origin.team.state().rank_of(self.origin.source),
        }
    }

    /// Passes the accounting for `record`, whose handler is pending, to its task.
    #[cold]
    fn detach(&mut self, record: &[u8]) -> Unfinished {
        let bytes = PREFIX + record.len();
        let Origin { team, source, kind, handler } = self.origin;
        let origin = Origin { team: team.clone(), source, kind, handler };
        if kind == Kind::Request {
            self.pending_requests += 1;
            return Unfinished { origin, cost: 0 };
        }
        self.count -= 1;
        self.bytes -= bytes;
        Unfinished { origin, cost: bytes as u64 + (handler.weight)() }
    }

    fn finish(self) {
        let weight = if self.origin.kind == Kind::Request {
            REQUEST_WEIGHT
        } else {
            (self.origin.handler.weight)()
        };
        self.origin.finish(
            self.count - self.pending_requests,
            self.bytes as u64 + u64::from(self.count) * weight,
        );
    }
}

impl Origin<&Team> {
    /// Sends the output to whoever asked for it.
    #[inline]
    fn answer<T: Value>(self, request: Option<RequestId>, output: &T) -> Result<()> {
        match request {
            Some(id) => self.reply(Kind::Reply, id, output),
            None => Ok(()),
        }
    }

    #[inline]
    fn reply<T: Value>(self, kind: Kind, id: RequestId, value: &T) -> Result<()> {
        let engine = self.team.engine();
        let route = Route {
            pe: self.source,
            team: self.team.state(),
            tag: Tag::new(kind, 0),
            weight: REQUEST_WEIGHT,
        };
        match engine.append(route, Some(id), value) {
            // A caller that has gone needs no answer.
            Err(error) if engine.departure(self.source).is_none() => Err(error),
            _ => Ok(()),
        }
    }

    /// Reports a failure to the caller, or with no caller to the next `quiesce`.
    #[cold]
    fn fail(self, request: Option<RequestId>, outcome: std::thread::Result<Error>) {
        let error = outcome.unwrap_or_else(|panic| {
            let what = format_args!("the handler of `{}`", (self.handler.name)());
            Error::panicked(what, self.team.engine().my_pe, panic)
        });
        match request {
            Some(id) => self.reply(Kind::Failure, id, &error).expect("an error can be encoded"),
            None => self.team.state().ledger.note_failure(error),
        }
    }

    #[inline]
    fn finish(self, count: u32, cost: u64) {
        self.team.engine().release(self.source, Lane::of(self.kind), cost);
        self.team.state().count_finished(count);
    }
}

/// A message whose handler became a task.
struct Unfinished {
    origin: Origin<Team>,
    cost: u64,
}

impl Unfinished {
    fn origin(&self) -> Origin<&Team> {
        let Origin { ref team, source, kind, handler } = self.origin;
        Origin { team, source, kind, handler }
    }
}

pub(crate) fn run_messages<M: ActiveMessage>(run: &mut Run<'_>, slot: &mut Slot) {
    run_with(run, slot, handle::<M>);
}

#[inline]
fn run_with<M, F>(run: &mut Run<'_>, slot: &mut Slot, handle: impl Fn(M, AmContext) -> F)
where
    M: ActiveMessage,
    F: Future<Output = (M::Output, AmContext)> + Send + 'static,
{
    let slot = slot.get_or_insert_with(|| Box::new(Box::pin(None::<F>)));
    let slot: &mut Pin<Box<Option<F>>> = slot.downcast_mut().expect("a slot serves one handler");
    let origin = run.origin;
    let mut spare_context = None;
    while let Some(record) = run.next() {
        let (request, bytes) = match origin.kind {
            Kind::Request => {
                let (id, bytes) = RequestId::split(record);
                (Some(id), bytes)
            }
            _ => (None, record),
        };
        let outcome = catch(|| {
            let message = codec::decode(bytes)?;
            slot.set(Some(handle(message, spare_context.take().unwrap_or_else(|| run.context()))));
            // A task polls the future again, and that is when it learns its real waker.
            match poll_slot(slot, &mut Context::from_waker(Waker::noop())) {
                Poll::Ready((output, context)) => {
                    spare_context = Some(context);
                    origin.answer(request, &output)
                }
                Poll::Pending => {
                    make_task(std::mem::replace(slot, Box::pin(None)), run.detach(record), request);
                    Ok(())
                }
            }
        });
        if let Some(failure) = outcome.map(Result::err).transpose() {
            origin.fail(request, failure);
        }
    }
}

#[inline]
fn poll_slot<F: Future>(slot: &mut Pin<Box<Option<F>>>, cx: &mut Context<'_>) -> Poll<F::Output> {
    slot.as_mut().as_pin_mut().expect("the slot holds a future").poll(cx)
}

#[cold]
fn make_task<T, F>(mut slot: Pin<Box<Option<F>>>, message: Unfinished, request: Option<RequestId>)
where
    T: Value,
    F: Future<Output = (T, AmContext)> + Send + 'static,
{
    let engine = message.origin.team.engine().clone();
    let task = poll_fn(move |cx| {
        let origin = message.origin();
        match catch(|| poll_slot(&mut slot, cx).map(|(output, _)| origin.answer(request, &output)))
        {
            Ok(Poll::Pending) => return Poll::Pending,
            Ok(Poll::Ready(Ok(()))) => {}
            Ok(Poll::Ready(Err(error))) => origin.fail(request, Ok(error)),
            Err(panic) => origin.fail(request, Err(panic)),
        }
        origin.finish(1, message.cost);
        Poll::Ready(())
    });
    engine.spawn(Role::Handler, task).detach();
}
