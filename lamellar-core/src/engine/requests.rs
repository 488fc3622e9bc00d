//! Requests that await a reply: each `spawn`, and each access to memory by message.
//!
//! A request's number is its index in its peer's table. It is reused only once the reply has come and
//! the `Reply` has gone, so no number ever wraps.

use std::any::type_name;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::frame::{self, CreditClass, FAILURE, Header, PREFIX, Record, RequestId};
use super::group::Group;
use super::objects::trailer;
use super::received::{self, RecvBuf};
use super::returned_errors::{self, Reporter, Responder};
use super::{Engine, Peer, credit, unobserved};
use crate::base::codec::{self, Format};
use crate::base::completion::Completions;
use crate::base::lock::Guard;
use crate::base::records::{RunningJob, TypeName};
use crate::base::wakers::WakeOnDrop;
use crate::{Error, Result, Value};

pub(super) type Requests = Completions<Request>;

/// The output stays encoded until its `Reply` is polled, since decoding is user code.
#[derive(Default)]
pub(super) struct Request {
    stage: Stage,
    short: [u8; SHORT],
    outcome: Option<Box<Outcome>>,
}

/// What a `Reply` needs to know of its output's type.
pub(crate) struct OutputType<T> {
    pub(crate) poll: fn(&Engine, usize, RequestId, &Waker) -> Poll<Result<T>>,
    pub(crate) abandon: fn(&Engine, usize, RequestId),
}

impl<T: Value> OutputType<T> {
    /// For a request of the runtime's own, whose output is no `Result`.
    #[inline]
    pub(crate) fn own() -> Self {
        let abandon = |engine: &Engine, pe, id| abandon_request(engine, pe, id, None);
        Self { poll: poll_request, abandon }
    }

    #[inline]
    pub(crate) fn of<M>() -> Self {
        let abandon = |engine: &Engine, pe, id| {
            let report = returned_errors::report_encoded_err::<T> as Reporter;
            let unwanted = Unwanted { handler: type_name::<M>, report };
            abandon_request(engine, pe, id, codec::is_result::<T>().then_some(unwanted));
        };
        Self { abandon, ..Self::own() }
    }
}

/// How to report an `Err` in an output whose `Reply` has been dropped.
#[derive(Clone, Copy)]
struct Unwanted {
    handler: TypeName,
    report: Reporter,
}

/// The longest output that is kept in the table itself.
const SHORT: usize = 32;

#[derive(Clone, Copy, Default)]
enum Stage {
    #[default]
    Awaited,
    /// The `Reply` was dropped first.
    Abandoned,
    /// The output is this many bytes of `short`.
    Short(u8),
    /// See `outcome`.
    Other,
}

enum Outcome {
    Answered(RecvBuf),
    /// The handler failed. The team hears of it if nobody else does.
    Failed(Error, Arc<Group>),
    /// The handler returned an `Err`, which is treated alike.
    ReturnedErr(RecvBuf, Arc<Group>),
    /// Stands in an abandoned entry until its `Result` comes.
    Unwanted(Unwanted),
}

/// The entry must hold no waker and no outcome.
#[inline]
fn vacate(requests: &mut Requests, id: RequestId) {
    requests.at(id.0).state.stage = Stage::Awaited;
    requests.close(id.0);
}

#[inline]
pub(crate) fn open_request(peer: &Peer) -> RequestId {
    RequestId(peer.requests.lock().open())
}

/// Closes a request that was never sent.
#[cold]
pub(crate) fn cancel_request(peer: &Peer, id: RequestId) {
    vacate(&mut peer.requests.lock(), id);
}

/// Once this is ready, the request is closed.
#[inline]
fn poll_request<T: Value>(
    engine: &Engine,
    pe: usize,
    id: RequestId,
    waker: &Waker,
) -> Poll<Result<T>> {
    let mut requests = engine.peers[pe].requests.lock();
    match requests.at(id.0).state.stage {
        Stage::Short(len) => Poll::Ready(take_short(engine, requests, id, len)),
        _ => poll_unless_short(engine, requests, pe, id, waker),
    }
}

#[inline(always)]
fn take_short<T: Value>(
    engine: &Engine,
    mut requests: Guard<'_, Requests>,
    id: RequestId,
    len: u8,
) -> Result<T> {
    let output = requests.at(id.0).state.short;
    vacate(&mut requests, id);
    drop(requests);
    received::decode_bytes(engine, Format::Positional, &output[..len.into()])
}

#[inline(never)]
fn poll_unless_short<'a, T: Value>(
    engine: &'a Engine,
    mut requests: Guard<'a, Requests>,
    pe: usize,
    id: RequestId,
    waker: &Waker,
) -> Poll<Result<T>> {
    if matches!(requests.at(id.0).state.stage, Stage::Awaited) {
        drop(requests);
        spin_for_answer(engine, pe, id);
        requests = engine.peers[pe].requests.lock();
    }
    match requests.at(id.0).state.stage {
        Stage::Short(len) => Poll::Ready(take_short(engine, requests, id, len)),
        _ => poll_outcome(engine, requests, pe, id, waker)
            .map(|output| received::decode(engine, output?)),
    }
}

/// Polls the transport briefly if `pe` is running on this host, which is quicker than a wake-up.
#[inline(never)]
fn spin_for_answer(engine: &Engine, pe: usize, id: RequestId) {
    /// The requests of a `join!` go one at a time until the driver sees that it is one, so only a few may.
    const WEIGHT: u32 = 32;
    let is_awaited =
        || matches!(engine.peers[pe].requests.lock().at(id.0).state.stage, Stage::Awaited);
    if engine.transport.is_running(pe) {
        while engine.driver.busy_poll(engine, WEIGHT, &|| engine.transport.is_running(pe))
            && is_awaited()
        {}
    }
}

/// Waits until `poll_request` would be ready, and leaves the request open.
pub(crate) fn poll_answered(engine: &Engine, pe: usize, id: RequestId, waker: &Waker) -> Poll<()> {
    poll_entry(engine, engine.peers[pe].requests.lock(), pe, id, waker)
}

#[inline]
fn poll_entry(
    engine: &Engine,
    mut requests: Guard<'_, Requests>,
    pe: usize,
    id: RequestId,
    waker: &Waker,
) -> Poll<()> {
    let entry = requests.at(id.0);
    if !matches!(entry.state.stage, Stage::Awaited) || engine.departure(pe).is_some() {
        return Poll::Ready(());
    }
    entry.register(waker);
    drop(requests);
    engine.about_to_wait();
    Poll::Pending
}

/// For a request whose output has not come, or is not short.
#[inline(never)]
fn poll_outcome(
    engine: &Engine,
    requests: Guard<'_, Requests>,
    pe: usize,
    id: RequestId,
    waker: &Waker,
) -> Poll<Result<RecvBuf>> {
    ready!(poll_entry(engine, requests, pe, id, waker));
    Poll::Ready(match close_request(engine, pe, id, None).map(|outcome| *outcome) {
        Some(Outcome::Answered(output) | Outcome::ReturnedErr(output, _)) => Ok(output),
        Some(Outcome::Failed(error, _)) => Err(error),
        _ => Err(engine.departure(pe).expect("only a departure ends a wait unanswered").clone()),
    })
}

/// Frees the request's number, now or when its answer comes.
fn close_request(
    engine: &Engine,
    pe: usize,
    id: RequestId,
    unwanted: Option<Unwanted>,
) -> Option<Box<Outcome>> {
    let mut requests = engine.peers[pe].requests.lock();
    let entry = requests.at(id.0);
    let (_waker, outcome) = (entry.take_waker(), entry.state.outcome.take());
    match entry.state.stage {
        Stage::Awaited => {
            entry.state.stage = Stage::Abandoned;
            entry.state.outcome = unwanted.map(|unwanted| Box::new(Outcome::Unwanted(unwanted)));
        }
        _ => vacate(&mut requests, id),
    }
    drop(requests);
    outcome
}

fn abandon_request(engine: &Engine, pe: usize, id: RequestId, unwanted: Option<Unwanted>) {
    if let Some(outcome) = close_request(engine, pe, id, unwanted) {
        discard(engine, pe, *outcome, unwanted);
    }
}

fn discard(engine: &Engine, pe: usize, outcome: Outcome, unwanted: Option<Unwanted>) {
    match (outcome, unwanted) {
        (Outcome::Failed(error, team), _) => unobserved::note_failure(engine, &team, error),
        (Outcome::ReturnedErr(output, team), Some(Unwanted { handler, report })) => {
            let from = Responder { code: RunningJob::Handler(handler), pe };
            returned_errors::report_later(engine, team, move |engine, team| {
                let format = output.format();
                let (bytes, _handles) = output.open();
                report(engine, team, from, format, &bytes);
            });
        }
        (Outcome::Answered(output), _) => received::recycle(engine, output),
        _ => {}
    }
}

/// Stores the replies of one frame, and wakes their tasks.
pub(super) fn accept_replies(
    engine: &Engine,
    source: usize,
    team: &Arc<Group>,
    header: Header,
    body: &[u8],
) {
    let (failed, are_results) = (header.tag.kind() == FAILURE, header.tag.operand() == 1);
    let outcome = |record: Record<'_>| {
        let output = received::copy_record(engine, record, source);
        if failed {
            let error = codec::decode_as(output.format(), &output);
            Outcome::Failed(error.unwrap_or_else(|error| error), team.clone())
        } else if are_results && codec::is_encoded_err(output.format(), &output) {
            Outcome::ReturnedErr(output, team.clone())
        } else {
            Outcome::Answered(output)
        }
    };
    let (mut woken, mut discarded) = (WakeOnDrop::default(), Vec::new());
    let mut requests = engine.peers[source].requests.lock();
    let (mut rest, mut attached) = (body, 0);
    loop {
        if !failed {
            rest = store_short_outputs(&mut requests, rest, are_results, &mut woken);
        }
        let Some((record, after)) = frame::split_record(rest) else { break };
        rest = after;
        let (id, record) = RequestId::split(record);
        attached += trailer::attached_bytes(record) as u64;
        let entry = requests.at(id.0);
        if matches!(entry.state.stage, Stage::Abandoned) {
            let unwanted = match entry.state.outcome.take().as_deref() {
                Some(Outcome::Unwanted(unwanted)) => Some(*unwanted),
                _ => None,
            };
            vacate(&mut requests, id);
            if failed || !is_short(record, are_results) {
                discarded.push((outcome(record), unwanted));
            }
        } else {
            (entry.state.stage, entry.state.outcome) =
                (Stage::Other, Some(Box::new(outcome(record))));
            woken.add(entry.take_waker());
        }
    }
    drop(requests);
    if attached > 0 {
        credit::release(engine, source, CreditClass::Free, attached);
    }
    // Dropping an output may release handles, which must be counted before these replies are.
    for (outcome, unwanted) in discarded {
        discard(engine, source, outcome, unwanted);
    }
}

/// Whether the output in `record` may be kept in the table itself, and dropped unseen.
#[inline(always)]
fn is_short(record: Record<'_>, is_result: bool) -> bool {
    !record.has_trailer
        && record.bytes.len() <= SHORT
        && !(is_result && codec::is_encoded_err(Format::Positional, record.bytes))
}

/// Stores the leading `records` that are short and awaited, and returns the rest. As a function of its own,
/// this loop keeps its state in registers.
#[inline(never)]
fn store_short_outputs<'a>(
    requests: &mut Requests,
    mut records: &'a [u8],
    are_results: bool,
    woken: &mut WakeOnDrop,
) -> &'a [u8] {
    while let Some((record, after)) = frame::split_record(records) {
        let (id, record) = RequestId::split(record);
        let entry = requests.at(id.0);
        if !is_short(record, are_results) || matches!(entry.state.stage, Stage::Abandoned) {
            break;
        }
        // A copy of a fixed length needs no call. It takes in what follows the output.
        match records[PREFIX + size_of::<RequestId>()..].first_chunk() {
            Some(bytes) => entry.state.short = *bytes,
            None => entry.state.short[..record.bytes.len()].copy_from_slice(record.bytes),
        }
        entry.state.stage = Stage::Short(record.bytes.len() as u8);
        woken.add(entry.take_waker());
        records = after;
    }
    records
}

/// Wakes everything that awaits `pe`, whose departure has been recorded.
pub(super) fn wake_requests(engine: &Engine, pe: usize) {
    let mut woken = WakeOnDrop::default();
    engine.peers[pe].requests.lock().wake_all(&mut woken);
}
