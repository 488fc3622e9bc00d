//! What a PE knows about one of its teams.

use std::sync::{Arc, OnceLock, Weak};
use std::task::Waker;

use super::Hosts;
use super::work_counts::{CountPath, WorkCounts};
use crate::collective::{ArrivalProbe, CallTable};
use crate::lock::Lock;
use crate::objects::WORLD;
use crate::p2p::MatchQueues;
use crate::registry::{HandlerVTable, handlers};
use crate::wakers::WaitList;

pub(crate) struct Group {
    /// The same on every member.
    pub(crate) id: u64,
    pub(crate) my_rank: usize,
    /// The world rank of each member.
    pes: Box<[u32]>,
    /// The rank of each PE of the world, where it has one.
    ranks: Box<[Option<u32>]>,
    /// The world's are learnt in the init exchange, before any other call or handler.
    hosts: OnceLock<Arc<Hosts>>,
    /// The same if they have tiers, so that a collective finds out with one load.
    hierarchy: OnceLock<Arc<Hosts>>,
    pub(crate) work_counts: WorkCounts,
    /// Counts this team's work too. The world itself has none.
    world: Option<Arc<Group>>,
    pub(crate) call_table: CallTable,
    pub(crate) arrival_probe: ArrivalProbe,
    pub(crate) match_queues: MatchQueues,
    /// The team of survivors that counts this one's work in its place, to shut down.
    pub(crate) successor: Lock<Weak<Group>>,
    /// Those that sleep in a region's `wait_until`.
    sleepers: Lock<WaitList>,
    /// Handlers added by `register`, in the order of the calls.
    pub(crate) registered: Lock<Vec<&'static HandlerVTable>>,
}

impl Group {
    pub(crate) fn world(my_pe: usize, num_pes: usize) -> Self {
        Self::new(WORLD, my_pe, &(0..num_pes).collect::<Vec<_>>(), None)
    }

    /// The team of the world ranks `pes`, which include `my_pe`.
    pub(crate) fn new(id: u64, my_pe: usize, pes: &[usize], world: Option<Arc<Self>>) -> Self {
        let world_size = world.as_ref().map_or(pes.len(), |world| world.size());
        let mut ranks: Box<[_]> = vec![None; world_size].into();
        (0..).zip(pes).for_each(|(rank, &pe)| ranks[pe] = Some(rank));
        Self {
            id,
            my_rank: ranks[my_pe].expect("this PE is a member") as usize,
            pes: pes.iter().map(|&pe| pe as u32).collect(),
            ranks,
            hosts: OnceLock::new(),
            hierarchy: OnceLock::new(),
            work_counts: WorkCounts::new(world_size),
            world,
            call_table: CallTable::default(),
            arrival_probe: ArrivalProbe::default(),
            successor: Lock::default(),
            match_queues: MatchQueues::default(),
            registered: Lock::default(),
            sleepers: Lock::default(),
        }
    }

    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.pes.len()
    }

    /// `ids` has a value for each rank, equal for those of one host.
    pub(crate) fn learn_hosts(&self, ids: impl Iterator<Item = u64>) {
        let hosts = self.hosts.get_or_init(|| Hosts::shared(ids));
        if hosts.is_hierarchical() {
            self.hierarchy.get_or_init(|| hosts.clone());
        }
    }

    pub(crate) fn hosts(&self) -> &Hosts {
        self.hosts.get().expect("a team learns its hosts before it is used")
    }

    /// The hosts, if they [have tiers](Hosts::is_hierarchical).
    #[inline]
    pub(crate) fn hierarchy(&self) -> Option<&Hosts> {
        self.hierarchy.get().map(|hosts| &**hosts)
    }

    /// The world ranks of the members.
    pub(crate) fn pes(&self) -> impl Iterator<Item = usize> {
        self.pes.iter().map(|&pe| pe as usize)
    }

    /// The world rank of the member with `rank`.
    #[inline]
    pub(crate) fn pe_of(&self, rank: usize) -> usize {
        self.pes[rank] as usize
    }

    /// As `pe_of`, but beyond any world if there is no such member.
    #[inline]
    pub(crate) fn find_pe(&self, rank: usize) -> usize {
        self.pes.get(rank).map_or(usize::MAX, |&pe| pe as usize)
    }

    /// The rank of the member with world rank `pe`.
    #[inline]
    pub(crate) fn rank_of(&self, pe: usize) -> usize {
        self.find_rank(pe).expect("the PE is a member")
    }

    #[inline]
    pub(crate) fn find_rank(&self, pe: usize) -> Option<usize> {
        Some((*self.ranks.get(pe)?)? as usize)
    }

    /// The rank `distance` places after this PE's, going round. `distance` is at most the size.
    #[inline]
    pub(crate) fn rank_after(&self, distance: usize) -> usize {
        let rank = self.my_rank + distance;
        rank.checked_sub(self.size()).unwrap_or(rank)
    }

    #[inline]
    pub(crate) fn rank_before(&self, distance: usize) -> usize {
        self.rank_after(self.size() - distance)
    }

    /// The handler numbered `id`: one linked into the program, or one registered with this team.
    #[inline]
    pub(crate) fn handler(&self, id: usize) -> &'static HandlerVTable {
        let linked = handlers();
        linked.get(id).map_or_else(|| self.registered.lock()[id - linked.len()], |it| &it.code)
    }

    /// This team, and then the world if that is another.
    #[inline]
    fn and_world(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(self.world.as_deref())
    }

    #[inline]
    pub(crate) fn count_sent(&self, pe: usize, path: CountPath, count: u32) {
        self.and_world().for_each(|team| team.work_counts.count_sent(pe, path, count));
    }

    /// Counts messages whose handlers are yet to run.
    #[inline]
    pub(crate) fn count_arrived(&self, source: usize, path: CountPath, count: u32) {
        self.and_world().for_each(|team| team.work_counts.count_arrived(source, path, count));
    }

    /// Counts records that needed no handler, and have been dealt with.
    #[inline]
    pub(crate) fn count_consumed(&self, source: usize, path: CountPath, count: u32) {
        self.and_world().for_each(|team| team.work_counts.count_consumed(source, path, count));
    }

    /// Counts messages whose handlers have ended.
    #[inline]
    pub(crate) fn count_finished(&self, count: u32) {
        self.and_world()
            .filter(|team| team.work_counts.count_finished(count))
            .for_each(Self::wake_counters);
    }

    #[cold]
    fn wake_counters(&self) {
        self.call_table.wake_all();
        let successor = self.successor.lock().upgrade();
        successor.into_iter().for_each(|team| team.call_table.wake_all());
    }

    /// Wakes whatever waits for another member, so that it looks again.
    pub(crate) fn wake_all(&self) {
        self.call_table.wake_all();
        self.match_queues.wake_all();
        self.wake_sleepers();
    }

    pub(crate) fn wake_on_write(&self, waker: &Waker) {
        self.sleepers.lock().add(waker);
    }

    pub(crate) fn wake_sleepers(&self) {
        let _woken = self.sleepers.lock().take();
    }
}
