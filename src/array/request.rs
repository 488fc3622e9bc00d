//! The one message of an array, and how its owner serves it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::kernel::{self, Arithmetic, Job, Sweep};
use super::part::Part;
use crate::{ActiveMessage, AmContext, Darc, Reply, Result, am};

/// Longer than a request holds the lock. Past it, the program has borrowed the part.
const PATIENCE: Duration = Duration::from_millis(1);

/// A registered closure, in its loop.
pub struct Custom(pub(super) Box<CustomLoop>);

type CustomLoop = dyn Fn(Sweep<'_>, &mut [u8]) -> Vec<u8> + Send + Sync;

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
    /// Whether the order in which it meets an element makes no difference.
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
    /// On the request's places. It says whether the results are wanted.
    Each(Action, bool),
    /// These are on the elements from the request's start: so many, or as many as it has data for.
    Get(usize),
    Put,
    Reduce(Arithmetic, usize),
}

/// Work for one owner.
#[derive(Clone, Copy)]
pub(super) struct RequestRef<'a> {
    pub(super) work: &'a Work,
    /// The element that places count from.
    pub(super) start: usize,
    pub(super) places: &'a [u32],
    pub(super) data: &'a [u8],
}

/// An order that travels.
#[am]
struct Request {
    part: Darc<Part>,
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
        if let Some(results) = self.serve(PATIENCE) {
            return results;
        }
        // The wait would hold up other handlers.
        let served = cx.team().spawn_blocking(move || self.serve(Duration::MAX)).await;
        served.unwrap_or_else(|error| panic!("{error}")).expect("the wait has no limit")
    }
}

/// An order that has been given.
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
    /// Sends it, or serves it now if it is for this PE. A closure always runs in a handler, which
    /// turns its panic into an error.
    pub(super) fn give(self, part: &Darc<Part>, pe: usize) -> Answer {
        let (team, Self { work, start, places, data }) = (Darc::team(part), self);
        let is_direct = pe == team.my_pe() && !matches!(work, Work::Each(Action::Custom(_), _));
        if let Some(results) = is_direct.then(|| self.serve(part, Duration::ZERO)).flatten() {
            return Answer::Ready(results);
        }
        // In short pieces, for which `memcpy` avoids an instruction that is at times slow on Zen 3.
        let places = places.chunks(256).collect::<Vec<_>>().concat();
        Answer::Awaited(team.spawn(
            pe,
            Request { part: part.clone(), work: work.clone(), start, places, data: data.to_vec() },
        ))
    }

    /// `None` if the lock could not be had within `limit`.
    fn serve(self, part: &Part, limit: Duration) -> Option<Vec<u8>> {
        let Part { bytes, item_size: size, .. } = part;
        let (read, write, at) =
            (|| bytes.try_read_for(limit), || bytes.try_write_for(limit), self.start * size);
        let sweep = |fetches| Sweep { places: self.places, arguments: self.data, fetches };
        Some(match *self.work {
            Work::Each(Action::Load, _) => kernel::load(&read()?[at..], *size, self.places),
            Work::Each(Action::Store, fetches) => {
                sweep(fetches).exchange(&mut write()?[at..], *size, false)
            }
            Work::Each(Action::CompareExchange, fetches) => {
                sweep(fetches).exchange(&mut write()?[at..], *size, true)
            }
            Work::Each(Action::Arithmetic(kernel), fetches) => {
                kernel.run(Job::Update(sweep(fetches), &mut write()?[at..]))
            }
            Work::Each(Action::Custom(ref custom), fetches) => {
                custom.0(sweep(fetches), &mut write()?[at..])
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
