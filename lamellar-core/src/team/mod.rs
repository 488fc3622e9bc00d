//! Teams, through which everything is addressed.

mod ledger;
mod messages;
mod reply;
mod state;
mod task;

use std::fmt;
use std::sync::Arc;

pub use reply::Reply;
pub(crate) use state::TeamState;
pub use task::Task;

use crate::engine::Engine;
use crate::{Error, ErrorKind, Result};

/// Some PEs, ranked from 0. A [`World`](crate::World) derefs to the team of all of them.
#[derive(Clone)]
pub struct Team(Arc<Handle>);

struct Handle {
    engine: Arc<Engine>,
    state: Arc<TeamState>,
    // Copies from `state`, which spare each message a dependent load.
    id: u64,
    size: usize,
}

impl Team {
    pub(crate) fn new(engine: Arc<Engine>, state: Arc<TeamState>) -> Self {
        Self(Arc::new(Handle { engine, id: state.id, size: state.size, state }))
    }

    /// This PE's rank in the team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.state().my_rank
    }

    /// The number of PEs in the team.
    #[inline]
    pub fn num_pes(&self) -> usize {
        self.0.size
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    #[inline]
    pub(crate) fn state(&self) -> &Arc<TeamState> {
        &self.0.state
    }

    /// The rank `distance` places after this PE's, going round. `distance` is at most the size.
    #[inline]
    pub(crate) fn rank_after(&self, distance: usize) -> usize {
        let rank = self.my_pe() + distance;
        rank.checked_sub(self.num_pes()).unwrap_or(rank)
    }

    #[inline]
    pub(crate) fn rank_before(&self, distance: usize) -> usize {
        self.rank_after(self.num_pes() - distance)
    }

    /// The world rank of a rank that a user gave.
    #[inline]
    pub(crate) fn locate(&self, rank: usize) -> Result<usize> {
        if rank >= self.num_pes() {
            return Err(self.no_such_rank(rank));
        }
        Ok(self.state().pe_of(rank))
    }

    #[cold]
    fn no_such_rank(&self, rank: usize) -> Error {
        let last = self.num_pes() - 1;
        Error::new(
            ErrorKind::InvalidPe,
            format!("there is no PE {rank}: the team's ranks are 0 to {last}"),
        )
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team")
            .field("my_pe", &self.my_pe())
            .field("num_pes", &self.num_pes())
            .finish()
    }
}
