//! The requests to one peer that await an answer.

use std::sync::Arc;
use std::task::{Poll, Waker};

use super::Engine;
use super::credit::{Lane, REQUEST_WEIGHT};
use super::frame::{self, Header, Kind, Record, RequestId};
use super::held::Held;
use crate::objects::handles::Trailer;
use crate::team::TeamState;
use crate::wakers::{WakeOnDrop, remember};
use crate::{Error, Result, codec};

/// A table indexed by request number. A number is reused only once it has been answered and its
/// `Reply` has gone, so none ever wraps.
#[derive(Default)]
pub(super) struct Requests {
    entries: Vec<Entry>,
    vacant: Vec<u32>,
}

enum Entry {
    Vacant,
    Awaited(Option<Waker>),
    /// The `Reply` was dropped first.
    Abandoned,
    /// The output is decoded by whoever awaits it, since decoding is user code.
    Answered(Held),
    /// The handler failed. The team hears of it if nobody else does.
    Failed(Error, Arc<TeamState>),
}

/// Above this size, a table that has emptied gives its memory back.
const KEPT_ENTRIES: usize = 1 << 16;

impl Requests {
    #[inline]
    fn vacate(&mut self, id: RequestId) -> Entry {
        let entry = std::mem::replace(&mut self.entries[id.0 as usize], Entry::Vacant);
        self.vacant.push(id.0);
        if self.vacant.len() > KEPT_ENTRIES && self.vacant.len() == self.entries.len() {
            *self = Self::default();
        }
        entry
    }
}

impl Engine {
    #[inline]
    pub(crate) fn open_request(&self, pe: usize) -> RequestId {
        let requests = &mut *self.peers[pe].requests.lock();
        let id = requests.vacant.pop().unwrap_or_else(|| {
            requests.entries.push(Entry::Vacant);
            u32::try_from(requests.entries.len() - 1).expect("fewer than 2^32 requests are open")
        });
        requests.entries[id as usize] = Entry::Awaited(None);
        RequestId(id)
    }

    /// Closes a request that was never sent.
    #[cold]
    pub(crate) fn cancel_request(&self, pe: usize, id: RequestId) {
        self.peers[pe].requests.lock().vacate(id);
    }

    /// Once this is ready, the request is closed.
    #[inline]
    pub(crate) fn poll_request(
        &self,
        pe: usize,
        id: RequestId,
        waker: &Waker,
    ) -> Poll<Result<Held>> {
        let mut requests = self.peers[pe].requests.lock();
        if let Entry::Awaited(slot) = &mut requests.entries[id.0 as usize]
            && self.departure(pe).is_none()
        {
            remember(slot, waker);
            drop(requests);
            self.about_to_wait();
            return Poll::Pending;
        }
        Poll::Ready(match requests.vacate(id) {
            Entry::Answered(output) => Ok(output),
            Entry::Failed(error, _) => Err(error),
            _ => Err(self.departure(pe).expect("only a departure ends a wait unanswered").clone()),
        })
    }

    pub(crate) fn abandon_request(&self, pe: usize, id: RequestId) {
        let mut requests = self.peers[pe].requests.lock();
        let entry = match &mut requests.entries[id.0 as usize] {
            entry @ Entry::Awaited(_) => std::mem::replace(entry, Entry::Abandoned),
            _ => requests.vacate(id),
        };
        drop(requests);
        match entry {
            Entry::Answered(output) => self.recycle(output),
            Entry::Failed(error, team) => self.note_failure(&team, error),
            _ => {}
        }
    }

    pub(super) fn accept_replies(
        &self,
        source: usize,
        team: &Arc<TeamState>,
        header: Header,
        body: &[u8],
    ) {
        let failure =
            |record: Record<'_>| codec::decode::<Error>(record.bytes).unwrap_or_else(|error| error);
        let failed = header.tag.kind() == Kind::Failure;
        let mut woken = WakeOnDrop::default();
        let mut requests = self.peers[source].requests.lock();
        let (mut rest, mut unwanted) = (body, Vec::new());
        while let Some((record, after)) = frame::split_record(rest) {
            rest = after;
            let (id, record) = RequestId::split(record);
            match requests.entries.get_mut(id.0 as usize) {
                Some(Entry::Awaited(waker)) => {
                    woken.add(waker.take());
                    requests.entries[id.0 as usize] = match failed {
                        false => Entry::Answered(self.hold_record(record, source)),
                        true => Entry::Failed(failure(record), team.clone()),
                    };
                }
                Some(Entry::Abandoned) => {
                    requests.vacate(id);
                    if failed {
                        self.note_failure(team, failure(record));
                    } else if record.has_handles {
                        unwanted.push(Trailer::adopt(record.bytes, self, source).1);
                    }
                }
                // The request failed when this PE shut down.
                _ => {}
            }
        }
        drop(requests);
        // What their end sets off must be counted before these replies are.
        drop(unwanted);
        team.count_consumed(source, header.count);
        self.release(
            source,
            Lane::Free,
            body.len() as u64 + u64::from(header.count) * REQUEST_WEIGHT,
        );
    }

    /// Wakes everything that awaits `pe`, whose departure has been recorded.
    pub(super) fn wake_requests(&self, pe: usize) {
        let mut woken = WakeOnDrop::default();
        for entry in &mut self.peers[pe].requests.lock().entries {
            if let Entry::Awaited(waker) = entry {
                woken.add(waker.take());
            }
        }
    }
}
