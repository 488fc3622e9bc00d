//! The one message of an array, and how its owner serves it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kernel::{self, Arithmetic, Job, Updates};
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
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Work {
    /// An action at each of the request's places, and whether the results are wanted.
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

impl RequestRef<'_> {
    /// Sends the request, or serves it at once if `pe` is this PE and the lock is free. A user's
    /// closure always runs in a handler, which turns its panic into an error.
    pub(super) fn give(self, part: &Darc<Part>, pe: usize) -> Answer {
        let (team, Self { work, start, places, data }) = (Darc::team(part), self);
        let is_direct = pe == team.my_pe() && !matches!(work, Work::Each(Action::Custom(_), _));
        if let Some(results) = is_direct.then(|| self.serve(part, Duration::ZERO)).flatten() {
            return Answer::Ready(results);
        }
        // Copy in short pieces, for which `memcpy` avoids an instruction that is at times slow on Zen
        // 3.
        let places = places.chunks(256).collect::<Vec<_>>().concat();
        Answer::Awaited(team.spawn(
            pe,
            Request { part: part.clone(), work: work.clone(), start, places, data: data.to_vec() },
        ))
    }

    /// Runs the request on `part`. Returns `None` if the lock was not acquired within `limit`.
    fn serve(self, part: &Part, limit: Duration) -> Option<Vec<u8>> {
        let Part { bytes, item_size: size, .. } = part;
        let (read, write, at) =
            (|| bytes.try_read_for(limit), || bytes.try_write_for(limit), self.start * size);
        let updates = |fetches| Updates { places: self.places, arguments: self.data, fetches };
        Some(match *self.work {
            Work::Each(Action::Load, _) => kernel::load(&read()?[at..], *size, self.places),
            Work::Each(Action::Store, fetches) => {
                updates(fetches).exchange(&mut write()?[at..], *size, false)
            }
            Work::Each(Action::CompareExchange, fetches) => {
                updates(fetches).exchange(&mut write()?[at..], *size, true)
            }
            Work::Each(Action::Arithmetic(kernel), fetches) => {
                kernel.run(Job::Update(updates(fetches), &mut write()?[at..]))
            }
            Work::Each(Action::Custom(ref custom), fetches) => {
                custom.0(updates(fetches), &mut write()?[at..])
            }
            Work::Get(len) => read()?[at..][..len * size].to_vec(),
            Work::Put => {
                write()?[at..][..self.data.len()].copy_from_slice(self.data);
                Vec::new()
            }
            Work::Reduce(kernel, len) => kernel.run(Job::Reduce(&read()?[at..][..len * size])),
        })
    }
}
