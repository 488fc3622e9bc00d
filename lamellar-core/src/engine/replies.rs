//! The requests to one peer that await an answer.

use std::ops::DerefMut;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Engine;

use super::frame::{self, Header, Kind, Record, RequestId};
use super::held::Held;
use crate::team::TeamState;
use crate::wakers::{WakeOnDrop, remember};
use crate::{Error, Result, Value, codec};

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
    Answered(Held),
    /// The handler failed. The team hears of it if nobody else does.
    Failed(Error, Arc<TeamState>),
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

impl Engine {
    #[inline]
    pub(crate) fn open_request(&self, pe: usize) -> RequestId {
        let requests = &mut *self.peers[pe].requests.lock();
        RequestId(requests.vacant.pop().unwrap_or_else(|| requests.grow()))
    }

    /// Closes a request that was never sent.
    #[cold]
    pub(crate) fn cancel_request(&self, pe: usize, id: RequestId) {
        self.peers[pe].requests.lock().vacate(id);
    }

    /// Once this is ready, the request is closed.
    pub(crate) fn poll_request<T: Value>(
        &self,
        pe: usize,
        id: RequestId,
        waker: &Waker,
    ) -> Poll<Result<T>> {
        let mut requests = self.peers[pe].requests.lock();
        let entry = &mut requests.entries[id.0 as usize];
        let State::Short(len) = entry.state else {
            return self.poll_outcome(requests, pe, id, waker).map(|output| self.decode(output?));
        };
        let output = entry.short;
        requests.vacate(id);
        drop(requests);
        Poll::Ready(self.decode_bytes(&output[..len.into()]))
    }

    /// For a request whose output has not come, or is not short.
    #[inline(never)]
    fn poll_outcome(
        &self,
        mut requests: impl DerefMut<Target = Requests>,
        pe: usize,
        id: RequestId,
        waker: &Waker,
    ) -> Poll<Result<Held>> {
        let (entry, departure) = (&mut requests.entries[id.0 as usize], self.departure(pe));
        if matches!(entry.state, State::Awaited) && departure.is_none() {
            remember(&mut entry.waker, waker);
            drop(requests);
            self.about_to_wait();
            return Poll::Pending;
        }
        drop(requests);
        Poll::Ready(match self.close_request(pe, id).map(|outcome| *outcome) {
            Some(Outcome::Answered(output)) => Ok(output),
            Some(Outcome::Failed(error, _)) => Err(error),
            None => Err(departure.expect("only a departure ends a wait unanswered").clone()),
        })
    }

    /// Frees the request's number, now or when its answer comes.
    fn close_request(&self, pe: usize, id: RequestId) -> Option<Box<Outcome>> {
        let mut requests = self.peers[pe].requests.lock();
        let entry = &mut requests.entries[id.0 as usize];
        let (_waker, outcome) = (entry.waker.take(), entry.outcome.take());
        match entry.state {
            State::Awaited => entry.state = State::Abandoned,
            _ => requests.vacate(id),
        }
        drop(requests);
        outcome
    }

    pub(crate) fn abandon_request(&self, pe: usize, id: RequestId) {
        self.close_request(pe, id).into_iter().for_each(|outcome| self.discard(*outcome));
    }

    fn discard(&self, outcome: Outcome) {
        match outcome {
            Outcome::Answered(output) => self.recycle(output),
            Outcome::Failed(error, team) => self.note_failure(&team, error),
        }
    }

    pub(super) fn accept_replies(
        &self,
        source: usize,
        team: &Arc<TeamState>,
        header: Header,
        body: &[u8],
    ) {
        let failed = header.tag.kind() == Kind::Failure;
        let outcome = |record: Record<'_>| match failed {
            true => Outcome::Failed(
                codec::decode(record.bytes).unwrap_or_else(|error| error),
                team.clone(),
            ),
            false => Outcome::Answered(self.hold_record(record, source)),
        };
        let (mut woken, mut unwanted) = (WakeOnDrop::default(), Vec::new());
        let mut requests = self.peers[source].requests.lock();
        let mut rest = body;
        while let Some((record, after)) = frame::split_record(rest) {
            rest = after;
            let (id, record) = RequestId::split(record);
            let is_short = !failed && !record.has_handles && record.bytes.len() <= SHORT;
            let entry = &mut requests.entries[id.0 as usize];
            if matches!(entry.state, State::Abandoned) {
                requests.vacate(id);
                unwanted.extend((!is_short).then(|| outcome(record)));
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
        unwanted.into_iter().for_each(|outcome| self.discard(outcome));
    }

    /// Wakes everything that awaits `pe`, whose departure has been recorded.
    pub(super) fn wake_requests(&self, pe: usize) {
        let mut woken = WakeOnDrop::default();
        self.peers[pe]
            .requests
            .lock()
            .entries
            .iter_mut()
            .for_each(|entry| woken.add(entry.waker.take()));
    }
}
