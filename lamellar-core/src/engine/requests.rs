//! The requests to one peer that await an answer.

use std::any::type_name;
use std::ops::DerefMut;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::frame::{self, FAILURE, Header, Record, RequestId};
use super::group::Group;
use super::received::{self, RecvBuf};
use super::returned_errors::{self, Reporter, Responder};
use super::{Engine, unobserved};
use crate::base::codec::{self, Format};
use crate::base::records::{RunningJob, TypeName};
use crate::base::wakers::{WakeOnDrop, remember};
use crate::{Error, Result, Value};

/// A table indexed by request number. A number is reused only once it has been answered and its
/// `Reply` has gone, so none ever wraps.
#[derive(Default)]
pub(super) struct Requests {
    entries: Vec<Entry>,
    vacant: Vec<u32>,
}

/// Its fields change in place, which is quicker than moving an enum in and out. An output is
/// decoded by whoever awaits it, since decoding is user code.
#[derive(Default)]
struct Entry {
    state: State,
    short: [u8; SHORT],
    waker: Option<Waker>,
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

const SHORT: usize = 32;

#[derive(Clone, Copy, Default)]
enum State {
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

/// Above this size, a table that has emptied gives its memory back.
const KEPT_ENTRIES: usize = 1 << 16;

impl Requests {
    /// The entry must hold no waker and no outcome.
    #[inline]
    fn vacate(&mut self, id: RequestId) {
        self.entries[id.0 as usize].state = State::Awaited;
        self.vacant.push(id.0);
        if self.vacant.len() > KEPT_ENTRIES && self.vacant.len() == self.entries.len() {
            self.shrink();
        }
    }

    #[cold]
    fn grow(&mut self) -> u32 {
        self.entries.push(Entry::default());
        u32::try_from(self.entries.len() - 1).expect("fewer than 2^32 requests are open")
    }

    #[cold]
    fn shrink(&mut self) {
        *self = Self::default();
    }
}

#[inline]
pub(crate) fn open_request(engine: &Engine, pe: usize) -> RequestId {
    let requests = &mut *engine.peers[pe].requests.lock();
    RequestId(requests.vacant.pop().unwrap_or_else(|| requests.grow()))
}

/// Closes a request that was never sent.
#[cold]
pub(crate) fn cancel_request(engine: &Engine, pe: usize, id: RequestId) {
    engine.peers[pe].requests.lock().vacate(id);
}

/// Once this is ready, the request is closed.
fn poll_request<T: Value>(
    engine: &Engine,
    pe: usize,
    id: RequestId,
    waker: &Waker,
) -> Poll<Result<T>> {
    let mut requests = engine.peers[pe].requests.lock();
    let entry = &mut requests.entries[id.0 as usize];
    let State::Short(len) = entry.state else {
        return poll_outcome(engine, requests, pe, id, waker)
            .map(|output| received::decode(engine, output?));
    };
    let output = entry.short;
    requests.vacate(id);
    drop(requests);
    Poll::Ready(received::decode_bytes(engine, Format::Positional, &output[..len.into()]))
}

/// Waits until `poll` would be ready, and leaves the request open.
pub(crate) fn poll_answered(engine: &Engine, pe: usize, id: RequestId, waker: &Waker) -> Poll<()> {
    poll_entry(engine, engine.peers[pe].requests.lock(), pe, id, waker)
}

#[inline]
fn poll_entry(
    engine: &Engine,
    mut requests: impl DerefMut<Target = Requests>,
    pe: usize,
    id: RequestId,
    waker: &Waker,
) -> Poll<()> {
    let entry = &mut requests.entries[id.0 as usize];
    if !matches!(entry.state, State::Awaited) || engine.departure(pe).is_some() {
        return Poll::Ready(());
    }
    remember(&mut entry.waker, waker);
    drop(requests);
    engine.about_to_wait();
    Poll::Pending
}

/// For a request whose output has not come, or is not short.
#[inline(never)]
fn poll_outcome(
    engine: &Engine,
    requests: impl DerefMut<Target = Requests>,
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
    let entry = &mut requests.entries[id.0 as usize];
    let (_waker, outcome) = (entry.waker.take(), entry.outcome.take());
    match entry.state {
        State::Awaited => {
            entry.state = State::Abandoned;
            entry.outcome = unwanted.map(|unwanted| Box::new(Outcome::Unwanted(unwanted)));
        }
        _ => requests.vacate(id),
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

pub(super) fn accept_replies(
    engine: &Engine,
    source: usize,
    team: &Arc<Group>,
    header: Header,
    body: &[u8],
) {
    let (failed, are_results) = (header.tag.kind() == FAILURE, header.tag.operand() == 1);
    let is_err = |format, bytes: &[u8]| are_results && codec::is_encoded_err(format, bytes);
    let outcome = |record: Record<'_>| {
        let output = received::copy_record(engine, record, source);
        if failed {
            let error = codec::decode_as(output.format(), &output);
            Outcome::Failed(error.unwrap_or_else(|error| error), team.clone())
        } else if is_err(output.format(), &output) {
            Outcome::ReturnedErr(output, team.clone())
        } else {
            Outcome::Answered(output)
        }
    };
    let (mut woken, mut discarded) = (WakeOnDrop::default(), Vec::new());
    let mut requests = engine.peers[source].requests.lock();
    let mut rest = body;
    while let Some((record, after)) = frame::split_record(rest) {
        rest = after;
        let (id, record) = RequestId::split(record);
        let is_short = !failed
            && !record.has_trailer
            && record.bytes.len() <= SHORT
            && !is_err(Format::Positional, record.bytes);
        let entry = &mut requests.entries[id.0 as usize];
        if matches!(entry.state, State::Abandoned) {
            let unwanted = match entry.outcome.take().as_deref() {
                Some(Outcome::Unwanted(unwanted)) => Some(*unwanted),
                _ => None,
            };
            requests.vacate(id);
            discarded.extend((!is_short).then(|| (outcome(record), unwanted)));
            continue;
        }
        if is_short {
            entry.short[..record.bytes.len()].copy_from_slice(record.bytes);
            entry.state = State::Short(record.bytes.len() as u8);
        } else {
            (entry.state, entry.outcome) = (State::Other, Some(Box::new(outcome(record))));
        }
        woken.add(entry.waker.take());
    }
    drop(requests);
    // What their end sets off must be counted before these replies are.
    for (outcome, unwanted) in discarded {
        discard(engine, source, outcome, unwanted);
    }
}

/// Wakes everything that awaits `pe`, whose departure has been recorded.
pub(super) fn wake_requests(engine: &Engine, pe: usize) {
    let mut woken = WakeOnDrop::default();
    engine.peers[pe]
        .requests
        .lock()
        .entries
        .iter_mut()
        .for_each(|entry| woken.add(entry.waker.take()));
}
