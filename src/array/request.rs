//! The one message of an array, and how its owner serves it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::arithmetic::{Arithmetic, Job};
use super::kernel::{self, Updates};
use super::part::Part;
use crate::{ActiveMessage, AmContext, Darc, Reply, Result, am};

/// Longer than any request holds the part's lock, so a longer wait means that user code has it.
const LOCK_TIMEOUT: Duration = Duration::from_millis(1);

/// The update loop of a registered closure.
pub struct Custom(pub(super) Box<CustomLoop>);

type CustomLoop = dyn Fn(Updates<'_>, &mut [u8]) -> Vec<u8> + Send + Sync;

/// What is done to each element.
#[derive(Clone, Serialize, Deserialize)]
pub enum Action {
    Load,
    Store,
    CompareExchange,
    Arithmetic(Arithmetic),
    Custom(Darc<Custom>),
}

impl Action {
    /// Whether the order of its applications to one element makes no difference.
    pub(super) fn commutes(&self, fetches: bool) -> bool {
        match self {
            Self::Load => true,
            Self::Arithmetic(arithmetic) => !fetches && arithmetic.is_exact(),
            _ => false,
        }
    }

    /// Applies the action to `items`, which are like those of `part`, and returns any results.
    pub(super) fn update(&self, updates: Updates<'_>, items: &mut [u8], part: &Part) -> Vec<u8> {
        match self {
            Self::Load => unreachable!("a load changes nothing"),
            Self::Store => updates.exchange(items, part.item_size, false),
            Self::CompareExchange => updates.exchange(items, part.item_size, true),
            Self::Arithmetic(arithmetic) => part.compute(*arithmetic, Job::Update(updates, items)),
            Self::Custom(custom) => custom.0(updates, items),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// An action at each of the request's places, which lie in one segment, and whether the results are
    /// wanted.
    Each(Action, bool),
    /// `Get`, `Put` and `Reduce` cover consecutive elements from the request's start. The `usize` is
    /// their number; `Put` takes that from the length of the data.
    Get(usize),
    Put,
    Reduce(Arithmetic, usize),
}

/// A borrowed request for one owner.
#[derive(Clone, Copy)]
pub(super) struct RequestRef<'a> {
    pub(super) work: &'a Work,
    /// The offset in the part that `places` are relative to.
    pub(super) start: usize,
    pub(super) places: &'a [u32],
    pub(super) data: &'a [u8],
}

/// The owned form of a [`RequestRef`], which is sent as a message.
#[am]
struct Request {
    part: Darc<Part>,
    #[serde(with = "lamellar_core::support::packed")]
    work: Work,
    start: usize,
    places: Vec<u32>,
    data: Vec<u8>,
}

impl Request {
    fn serve(&self, limit: Duration) -> Option<Vec<u8>> {
        let Self { part, work, start, places, data } = self;
        RequestRef { work, start: *start, places, data }.serve(part, limit)
    }
}

impl ActiveMessage for Request {
    type Output = Vec<u8>;

    async fn exec(self, cx: &AmContext) -> Vec<u8> {
        if let Some(results) = self.serve(LOCK_TIMEOUT) {
            return results;
        }
        // Wait on a blocking thread, so that other handlers can run.
        let served = cx.team().spawn_blocking(move || self.serve(Duration::MAX)).await;
        served.unwrap_or_else(|error| panic!("{error}")).expect("the wait has no limit")
    }
}

/// The result of a request, which may still be in flight.
pub(super) enum Answer {
    Ready(Vec<u8>),
    Awaited(Reply<Vec<u8>>),
}

impl Answer {
    pub(super) async fn get(self) -> Result<Vec<u8>> {
        match self {
            Self::Ready(results) => Ok(results),
            Self::Awaited(reply) => reply.await,
        }
    }
}

/// Sends a request to `pe`, even if that is this PE.
pub(super) fn send(
    part: &Darc<Part>,
    pe: usize,
    work: Work,
    start: usize,
    places: Vec<u32>,
    data: Vec<u8>,
) -> Answer {
    Answer::Awaited(
        Darc::team(part).spawn(pe, Request { part: part.clone(), work, start, places, data }),
    )
}

impl RequestRef<'_> {
    /// Serves the request at once if it can, and else sends it.
    pub(super) fn give(self, part: &Darc<Part>, pe: usize) -> Answer {
        let Self { work, start, places, data } = self;
        match self.try_serve_here(part, pe) {
            Some(results) => Answer::Ready(results),
            None => send(part, pe, work.clone(), start, places.to_vec(), data.to_vec()),
        }
    }

    /// Serves the request if `pe` is this PE and the locks are free. A user's closure always runs in a
    /// handler, which turns its panic into an error.
    pub(super) fn try_serve_here(self, part: &Darc<Part>, pe: usize) -> Option<Vec<u8>> {
        let is_direct = pe == Darc::team(part).my_pe()
            && !matches!(self.work, Work::Each(Action::Custom(_), _));
        is_direct.then(|| self.serve(part, Duration::ZERO)).flatten()
    }

    /// Runs the request on `part`. Returns `None` if a lock was not acquired within `limit`.
    fn serve(self, part: &Part, limit: Duration) -> Option<Vec<u8>> {
        let (Self { start, places, data, .. }, size) = (self, part.item_size);
        let segment = start..(start | ((1 << part.segments().bits) - 1)) + 1;
        match *self.work {
            Work::Each(Action::Load, _) => {
                part.read(segment, limit, |bytes| kernel::load(bytes, size, places))
            }
            Work::Each(ref action, fetches) => {
                let updates = Updates { places, arguments: data, fetches };
                part.write(segment, limit, |bytes| action.update(updates, bytes, part))
            }
            Work::Get(len) => part.read(start..start + len, limit, <[u8]>::to_vec),
            Work::Put => part.write(start..start + data.len() / size, limit, |bytes| {
                bytes.copy_from_slice(data);
                Vec::new()
            }),
            Work::Reduce(arithmetic, len) => part.read(start..start + len, limit, |bytes| {
                part.compute(arithmetic, Job::Reduce(bytes))
            }),
        }
    }
}
