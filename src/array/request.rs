//! The one message of an array, and how its owner serves it.

use std::ops::Range;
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

#[derive(Serialize, Deserialize)]
pub(super) enum Work {
    /// On the request's places. It says whether the results are wanted.
    Each(Action, bool),
    /// These are on the elements from the request's start: so many, or as many as it has data for.
    Get(usize),
    Put,
    Reduce(Arithmetic, usize),
}

#[am]
pub(super) struct Request {
    pub(super) part: Darc<Part>,
    pub(super) work: Work,
    /// The element that places count from.
    pub(super) start: usize,
    pub(super) places: Vec<u32>,
    pub(super) data: Vec<u8>,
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

/// A request that has been made.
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

impl Request {
    pub(super) fn on_range(
        part: &Darc<Part>,
        places: &Range<usize>,
        work: Work,
        data: Vec<u8>,
    ) -> Self {
        Self { part: part.clone(), work, start: places.start, places: Vec::new(), data }
    }

    /// Sends it, or serves it now if it is for this PE. A closure always runs in a handler, which
    /// turns its panic into an error.
    pub(super) fn make_of(self, pe: usize) -> Answer {
        let team = Darc::team(&self.part).clone();
        let is_direct =
            pe == team.my_pe() && !matches!(self.work, Work::Each(Action::Custom(_), _));
        match is_direct.then(|| self.serve(Duration::ZERO)).flatten() {
            Some(results) => Answer::Ready(results),
            None => Answer::Awaited(team.spawn(pe, self)),
        }
    }

    /// `None` if the lock could not be had within `limit`.
    fn serve(&self, limit: Duration) -> Option<Vec<u8>> {
        let Part { bytes, item_size: size, .. } = &*self.part;
        let (read, write, at) =
            (|| bytes.try_read_for(limit), || bytes.try_write_for(limit), self.start * size);
        let sweep = |fetches| Sweep { places: &self.places, arguments: &self.data, fetches };
        Some(match self.work {
            Work::Each(Action::Load, _) => kernel::load(&read()?[at..], *size, &self.places),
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
                write()?[at..][..self.data.len()].copy_from_slice(&self.data);
                Vec::new()
            }
            Work::Reduce(kernel, len) => kernel.run(Job::Reduce(&read()?[at..][..len * size])),
        })
    }
}
