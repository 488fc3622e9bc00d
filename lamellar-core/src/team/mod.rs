//! Teams: the groups of PEs in which messages and collectives are addressed.

pub(crate) mod first_error;
pub(crate) mod reply;
mod task;
mod task_output;

use std::fmt;
use std::sync::Arc;

pub use first_error::FirstError;
pub use reply::Reply;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
pub use task::Task;

use crate::engine::group::{Group, GroupRef};
use crate::engine::objects::{ObjectRef, WORLD, handles};
use crate::engine::{Engine, run_queue};
use crate::{Error, ErrorKind, Result};

/// A group of PEs, ranked from 0. A [`World`](crate::World) derefs to the team of all PEs.
///
/// A team can be a field of a message to one of its members, and ends after its last handle on any
/// PE.
///
/// # Collectives
///
/// Every member must make the same collective calls in the same order. A call takes its place in
/// that order when it is made, not when it is first polled, so several can be in flight at once. No
/// member completes one before all have made it.
///
/// Bad arguments on any member fail that call on all, and change nothing. If calls differ, one is
/// dropped unfinished or a member fails, that call and the team's later ones fail.
///
/// ```
/// # use lamellar_core as lamellar;
/// use lamellar::{World, op};
///
/// let world = World::builder().build()?;
/// world.block_on(async {
///     let row = world.split(world.my_pe() / 4, 0).await?;
///     let mut sums = [1.0, 2.0];
///     row.all_reduce(&mut sums, op::Sum).await?;
///     assert_eq!(sums[0], row.num_pes() as f64);
///     Ok::<(), lamellar::Error>(())
/// })?;
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone)]
pub struct Team(GroupRef);

impl Team {
    #[inline]
    pub(crate) fn new(group_ref: GroupRef) -> Self {
        Self(group_ref)
    }

    /// The team that `object_ref` refers to, if its object is one.
    pub(crate) fn from_ref(object_ref: ObjectRef) -> Option<Self> {
        GroupRef::new(object_ref).map(Self)
    }

    /// This PE's rank in the team.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.group().my_rank
    }

    /// The number of PEs in the team.
    #[inline]
    pub fn num_pes(&self) -> usize {
        self.0.size()
    }

    /// The world rank of the member with `rank`.
    ///
    /// # Errors
    /// There is no such member, or this is a forked child of a PE.
    #[inline]
    pub fn to_world(&self, rank: usize) -> Result<usize> {
        let pe = if self.id() == WORLD { rank } else { self.group().find_pe(rank) };
        // `usable_pes` is 0 in a forked child, so this comparison also rejects that case.
        if pe >= self.engine().usable_pes() {
            return Err(self.rank_error(rank));
        }
        Ok(pe)
    }

    #[cold]
    fn rank_error(&self, rank: usize) -> Error {
        self.engine().check_process().err().unwrap_or_else(|| self.no_such_rank(rank))
    }

    /// The rank in this team of the PE with world rank `pe`, if it is a member.
    pub fn rank_of(&self, pe: usize) -> Option<usize> {
        self.group().find_rank(pe)
    }

    pub(crate) fn rank_of_member(&self, pe: usize) -> Result<usize> {
        self.rank_of(pe).ok_or_else(|| {
            Error::on_pe(ErrorKind::InvalidPe, pe, format!("PE {pe} is outside the team"))
        })
    }

    #[inline]
    pub(crate) fn group_ref(&self) -> &GroupRef {
        &self.0
    }

    pub(crate) fn object_ref(&self) -> &ObjectRef {
        self.0.object_ref()
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id()
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        self.0.engine()
    }

    #[inline]
    pub(crate) fn group(&self) -> &Arc<Group> {
        self.0.group()
    }

    #[inline]
    pub(crate) fn rank_after(&self, distance: usize) -> usize {
        self.group().rank_after(distance)
    }

    #[inline]
    pub(crate) fn rank_before(&self, distance: usize) -> usize {
        self.group().rank_before(distance)
    }

    #[cold]
    pub(crate) fn no_such_rank(&self, rank: usize) -> Error {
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

impl Serialize for Team {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        handles::serialize(self.object_ref(), serializer)
    }
}

impl<'de> Deserialize<'de> for Team {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        handles::deserialize(deserializer, "Team", Self::from_ref)
    }
}

/// Asks an idle thread of this PE, if it has one, to run queued work. Without this, a thread that
/// produces work for its own PE runs it too, when it next waits.
pub fn share_work(team: &Team) {
    let engine = team.engine();
    if run_queue::permits(engine) > 1 && !engine.is_forked() && run_queue::queued_work(engine) > 0 {
        engine.driver.share_work();
    }
}
