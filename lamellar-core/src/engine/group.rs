//! What the engine knows about a team: its members, its work counts, and each service's state.

use std::any::Any;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::task::Waker;

use super::hosts::Hosts;
use super::members::Members;
use super::objects::{ObjectRef, WORLD, lifecycle};
use super::service::{SERVICE_IDS, ServiceState};
use super::work_counts::{CountPath, WorkCounts};
use super::{Engine, Peer, departure};
use crate::Error;
use crate::base::lock::Lock;
use crate::base::sparse_table::SparseTable;
use crate::base::wakers::WaitList;

pub(crate) struct Group {
    /// The same on every member.
    pub(crate) id: u64,
    pub(crate) my_rank: usize,
    members: Members,
    /// For the world, this is set in the init exchange, before any other call or handler runs.
    hosts: OnceLock<Arc<Hosts>>,
    /// A copy of `hosts`, set only if they are hierarchical, so a collective can check with one load.
    hierarchy: OnceLock<Arc<Hosts>>,
    work_counts: WorkCounts,
    /// Woken when the count of unfinished messages on this PE reaches 0.
    idle_waiters: Lock<WaitList>,
    /// The world, which also counts this group's work. `None` in the world itself.
    world: Option<Arc<Group>>,
    /// The error of the first member to fail. Later failures may be consequences of it.
    failed_member: OnceLock<Error>,
    /// Each service's state for this group, by service id.
    slots: [OnceLock<Box<dyn Any + Send + Sync>>; SERVICE_IDS],
}

impl Group {
    pub(super) fn world(my_pe: usize, num_pes: usize) -> Self {
        Self::new(WORLD, my_pe, Members::world(num_pes), None)
    }

    /// `members` include `my_pe`.
    fn new(id: u64, my_pe: usize, members: Members, world: Option<Arc<Self>>) -> Self {
        Self {
            id,
            my_rank: members.rank_of(my_pe).expect("this PE is a member"),
            work_counts: WorkCounts::new(members.len()),
            members,
            hosts: OnceLock::new(),
            hierarchy: OnceLock::new(),
            idle_waiters: Lock::default(),
            world,
            failed_member: OnceLock::new(),
            slots: Default::default(),
        }
    }

    /// A service's state for this group, created on first use.
    #[inline]
    pub(crate) fn slot<S: ServiceState + Default>(&self) -> &S {
        let slot = self.slots[usize::from(S::SERVICE)].get_or_init(|| Box::new(S::default()));
        slot.downcast_ref().expect("a service keeps one type in its slot")
    }

    #[inline]
    pub(crate) fn failed_member(&self) -> Option<&Error> {
        self.failed_member.get()
    }

    pub(crate) fn note_failed_member(&self, error: &Error) {
        self.failed_member.get_or_init(|| error.clone());
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.members.len()
    }

    /// `ids` has a value for each rank, equal for those of one host.
    pub(crate) fn learn_hosts(&self, ids: impl Iterator<Item = u64>) {
        let hosts = self.hosts.get_or_init(|| Hosts::shared(ids));
        if hosts.is_hierarchical() {
            self.hierarchy.get_or_init(|| hosts.clone());
        }
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        self.hosts_if_known().expect("a team learns its hosts before it is used")
    }

    pub(super) fn hosts_if_known(&self) -> Option<&Hosts> {
        self.hosts.get().map(|hosts| &**hosts)
    }

    /// The hosts, if they are [hierarchical](Hosts::is_hierarchical).
    #[inline]
    pub(crate) fn hierarchy(&self) -> Option<&Hosts> {
        self.hierarchy.get().map(|hosts| &**hosts)
    }

    /// The world ranks of the members.
    pub(crate) fn pes(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.size()).map(|rank| self.pe_of(rank))
    }

    /// The world rank of the member with `rank`.
    #[inline]
    pub(crate) fn pe_of(&self, rank: usize) -> usize {
        self.members.pe_of(rank).expect("the team has this rank")
    }

    /// Like `pe_of`, but returns `usize::MAX` if there is no such member.
    #[inline]
    pub(crate) fn find_pe(&self, rank: usize) -> usize {
        self.members.pe_of(rank).unwrap_or(usize::MAX)
    }

    /// The rank of the member with world rank `pe`.
    #[inline]
    pub(crate) fn rank_of(&self, pe: usize) -> usize {
        self.find_rank(pe).expect("the PE is a member")
    }

    #[inline]
    pub(crate) fn find_rank(&self, pe: usize) -> Option<usize> {
        if self.id == WORLD { (pe < self.size()).then_some(pe) } else { self.members.rank_of(pe) }
    }

    /// The sum of `count` over the members' entries in `table`, which is indexed by world rank.
    pub(crate) fn total<T>(
        &self,
        table: &SparseTable<T, impl Deref<Target = [T]>>,
        count: impl Fn(&T) -> u64,
    ) -> u64 {
        let mut total = 0_u64;
        for (pe, entry) in table.iter() {
            if self.find_rank(pe).is_some() {
                total = total.wrapping_add(count(entry));
            }
        }
        total
    }

    /// The rank `distance` places after this PE's, wrapping around. `distance` is at most the size.
    #[inline]
    pub(crate) fn rank_after(&self, distance: usize) -> usize {
        let rank = self.my_rank + distance;
        rank.checked_sub(self.size()).unwrap_or(rank)
    }

    #[inline]
    pub(crate) fn rank_before(&self, distance: usize) -> usize {
        self.rank_after(self.size() - distance)
    }

    /// Applies `count` for the member with world rank `pe`, in this group and in the world.
    #[inline(always)]
    fn count(&self, pe: usize, count: impl Fn(&WorkCounts, usize)) {
        match &self.world {
            None => count(&self.work_counts, pe),
            Some(world) => {
                count(&self.work_counts, self.rank_of(pe));
                count(&world.work_counts, pe);
            }
        }
    }

    #[inline]
    pub(crate) fn count_sent(&self, pe: usize, path: CountPath, count: u32) {
        self.count(pe, |counts, rank| counts.count_sent(rank, path, count));
    }

    /// Counts messages whose handlers are yet to run.
    #[inline]
    pub(crate) fn count_arrived(&self, source: usize, path: CountPath, count: u32) {
        self.count(source, |counts, rank| counts.count_arrived(rank, path, count));
    }

    /// Counts records that needed no handler, and have been dealt with.
    #[inline]
    pub(crate) fn count_consumed(&self, source: usize, path: CountPath, count: u32) {
        self.count(source, |counts, rank| counts.count_consumed(rank, path, count));
    }

    /// Counts messages whose handlers have ended.
    #[inline]
    pub(crate) fn count_finished(&self, count: u32) {
        for group in std::iter::once(self).chain(self.world.as_deref()) {
            if group.work_counts.count_finished(count) {
                group.wake_idle_waiters();
            }
        }
    }

    /// The messages that have arrived here, and whose handlers have not ended.
    pub(crate) fn unfinished(&self) -> u64 {
        self.work_counts.unfinished()
    }

    /// The total sent to those members that are also in `others`.
    pub(crate) fn sent_to(&self, others: &Self) -> u64 {
        self.work_counts.sent(&|rank| others.find_rank(self.pe_of(rank)).is_some())
    }

    /// The total that has arrived from those members that are also in `others`, if all work here is
    /// finished. Otherwise returns `None`, and wakes `waker` when the work finishes.
    pub(crate) fn finished_from(&self, others: &Self, waker: &Waker) -> Option<u64> {
        let finished =
            || self.work_counts.finished(&|rank| others.find_rank(self.pe_of(rank)).is_some());
        finished().or_else(|| {
            self.idle_waiters.lock().add(waker);
            finished()
        })
    }

    #[cold]
    pub(super) fn wake_idle_waiters(&self) {
        let _woken = self.idle_waiters.lock().take();
    }
}

/// A counted handle to a group and its engine. The group lives while any PE has one.
#[derive(Clone)]
pub(crate) struct GroupRef(Arc<Shared>);

struct Shared {
    engine: Arc<Engine>,
    group: Arc<Group>,
    // Copied from `group` and `engine`, to save a dependent load per message.
    peers: Arc<[Peer]>,
    id: u64,
    size: usize,
    object_ref: ObjectRef,
}

impl GroupRef {
    /// The group that `object_ref` refers to, if its object is one.
    pub(crate) fn new(object_ref: ObjectRef) -> Option<Self> {
        let group = object_ref.members.clone();
        let (engine, id, size) = (object_ref.engine(), group.id, group.size());
        let peers = engine.peers.share_dense();
        (object_ref.id == id)
            .then(|| Self(Arc::new(Shared { engine, group, peers, id, size, object_ref })))
    }

    /// Creates a group. `id` must have been allocated by its first member.
    pub(crate) fn install(engine: &Arc<Engine>, id: u64, members: Members) -> Self {
        let group = Arc::new(Group::new(id, engine.my_pe, members, Some(engine.world.clone())));
        let hosts = engine.world.hosts();
        group.learn_hosts(group.pes().map(|pe| hosts.host_of(pe) as u64));
        let installed = Self::new(lifecycle::install(engine, id, group, None));
        let installed = installed.expect("the object is a group");
        // Done after the group is in the object table, so that no failure is missed.
        departure::propagate_first_failure(engine, installed.group());
        installed
    }

    /// Takes over the group reference carried by a frame from `source`. See [`lifecycle::adopt`].
    pub(crate) fn adopt(engine: &Engine, id: u64, source: usize) -> Option<Self> {
        let object_ref = match id {
            WORLD => engine.objects.world_ref(),
            _ => lifecycle::adopt(engine, id, source),
        };
        Self::new(object_ref?)
    }

    #[inline]
    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.size
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    #[inline]
    pub(crate) fn group(&self) -> &Arc<Group> {
        &self.0.group
    }

    /// The engine's state for the PE with world rank `pe`.
    #[inline(always)]
    pub(crate) fn peer(&self, pe: usize) -> &Peer {
        self.0.peers.get(pe).unwrap_or_else(|| self.peer_in_long_table(pe))
    }

    #[cold]
    fn peer_in_long_table(&self, pe: usize) -> &Peer {
        &self.0.engine.peers[pe]
    }

    pub(crate) fn object_ref(&self) -> &ObjectRef {
        &self.0.object_ref
    }
}
