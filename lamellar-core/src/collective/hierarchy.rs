//! Collectives in which only one member of each host, its leader, uses the network.
//!
//! Each runs the flat algorithms in stages, within the hosts and among the leaders.

use super::call::Call;
use super::combine::Combine;
use super::participants::{Members, Participants};
use super::reduction::{self, LONG_BLOCK, SCRATCH};
use super::{movement, value_algorithms};
use crate::base::items::{Staging, loaded};
use crate::engine::hosts::Hosts;
use crate::transfer::pipeline::pieces;
use crate::{ReduceOp, Result, Value};

/// One member's view of the two levels. The root leads its own host; calls without a root use rank 0.
pub(super) struct Hierarchy<'a> {
    hosts: &'a Hosts,
    host: Participants<'a>,
    /// The leader's index in `host`.
    leader_rank: usize,
    /// The leaders, indexed by host number. `None` unless this PE is one.
    leaders: Option<Participants<'a>>,
    root_host: usize,
}

/// The hierarchy for `call`, or `None` if two levels would gain nothing.
pub(super) fn of<'a>(call: &'a Call<'a>, root: usize) -> Option<Hierarchy<'a>> {
    call.team.group().hierarchy().map(|hosts| Hierarchy::new(call, hosts, root))
}

/// As [`of`], for a reduction. Unless it `may_reorder`, only consecutive ranks count as one host, so
/// that operands are combined in rank order.
pub(super) fn for_reduction<'a>(
    call: &'a Call<'a>,
    root: usize,
    may_reorder: bool,
) -> Option<Hierarchy<'a>> {
    let hosts = call.team.group().hierarchy()?;
    let hosts = if may_reorder { hosts } else { hosts.runs() };
    hosts.is_hierarchical().then(|| Hierarchy::new(call, hosts, root))
}

impl<'a> Hierarchy<'a> {
    fn new(call: &'a Call<'a>, hosts: &'a Hosts, root: usize) -> Self {
        let me = call.team.my_pe();
        let (my_host, members) = (hosts.host_of(me), Members::Leaders { hosts, root });
        let (ranks, leader_rank) = (hosts.members(my_host), members.rank(my_host));
        Self {
            hosts,
            host: Participants::new(
                call,
                Members::Listed(ranks),
                ranks.len(),
                hosts.index_on_host(me),
            ),
            leader_rank: hosts.index_on_host(leader_rank),
            leaders: (leader_rank == me)
                .then(|| Participants::new(call, members, hosts.count(), my_host)),
            root_host: hosts.host_of(root),
        }
    }

    fn team_size(&self) -> usize {
        self.host.call.team.num_pes()
    }

    /// The bytes that are reduced at a time by the algorithms that need a copy.
    fn stripe_len(&self) -> usize {
        (4 * SCRATCH).max(2 * LONG_BLOCK * self.team_size())
    }

    pub(super) async fn broadcast(&self, data: &mut [u8]) -> Result<()> {
        if let Some(leaders) = &self.leaders {
            movement::broadcast_among(leaders, self.root_host, data).await?;
        }
        movement::broadcast_among(&self.host, self.leader_rank, data).await
    }

    pub(super) async fn all_gather(
        &self,
        mine: &[u8],
        all: &mut [u8],
        staging: Option<&dyn Staging>,
    ) -> Result<()> {
        let len = mine.len();
        loaded(staging, mine).await;
        match &self.leaders {
            None => {
                movement::gather_among(&self.host, Some(self.leader_rank), mine, &mut []).await?
            }
            Some(leaders) => {
                let (ours, theirs) =
                    leaders.split_blocks(all, |host| self.hosts.members(host).len() * len);
                movement::gather_among(&self.host, Some(self.leader_rank), mine, ours).await?;
                leaders.exchange(leaders.to_all(ours), theirs, None).await?;
                self.hosts.sort_by_rank(|a, b| {
                    let blocks = all.get_disjoint_mut([a, b].map(|at| at * len..(at + 1) * len));
                    let [a, b] = blocks.expect("the blocks differ");
                    a.swap_with_slice(b);
                });
            }
        }
        if let (Some(staging), Some(_)) = (staging, &self.leaders) {
            staging.note_received(all);
        }
        let host = self.host.staged(staging.filter(|_| self.leaders.is_none()));
        movement::broadcast_among(&host, self.leader_rank, all).await
    }

    pub(super) async fn all_reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        reduction::reduce_among(&self.host, self.leader_rank, data, op).await?;
        if let Some(leaders) = &self.leaders {
            reduction::all_reduce_among(leaders, data, op).await?;
        }
        movement::broadcast_among(&self.host, self.leader_rank, data).await
    }

    pub(super) async fn reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        let mut copy = Vec::new();
        for range in pieces(0..data.len(), self.stripe_len(), op.item_size()) {
            let mut stripe = &mut data[range];
            // Only the root's data may change.
            if self.leaders.as_ref().is_some_and(|leaders| leaders.me != self.root_host) {
                stripe.clone_into(&mut copy);
                stripe = &mut copy;
            }
            reduction::reduce_among(&self.host, self.leader_rank, stripe, op).await?;
            if let Some(leaders) = &self.leaders {
                reduction::reduce_among(leaders, self.root_host, stripe, op).await?;
            }
        }
        Ok(())
    }

    /// Works in stripes. A stripe holds the same range of every member's block, ordered by host.
    pub(super) async fn reduce_scatter(
        &self,
        all: &[u8],
        mine: &mut [u8],
        op: &dyn Combine,
        staging: Option<&dyn Staging>,
    ) -> Result<()> {
        let (len, mut stripe) = (mine.len(), Vec::new());
        for range in pieces(0..len, self.stripe_len() / self.team_size(), op.item_size()) {
            stripe.clear();
            for rank in self.hosts.ranks() {
                let part = &all[rank * len..][range.clone()];
                loaded(staging, part).await;
                stripe.extend_from_slice(part);
            }
            reduction::reduce_among(&self.host, self.leader_rank, &mut stripe, op).await?;
            let mut ours: &mut [u8] = &mut [];
            if let Some(leaders) = &self.leaders {
                let theirs;
                (ours, theirs) = leaders
                    .split_blocks(&mut stripe, |host| self.hosts.members(host).len() * range.len());
                let sends = theirs.iter().map(|(host, blocks)| (*host, &**blocks)).collect();
                reduction::fold_blocks(leaders, sends, ours, op).await?;
            }
            movement::scatter_among(
                &self.host.staged(staging),
                self.leader_rank,
                ours,
                &mut mine[range],
            )
            .await?;
        }
        Ok(())
    }

    pub(super) async fn broadcast_value<V: Value>(&self, mut value: Option<V>) -> Result<V> {
        if let Some(leaders) = &self.leaders {
            value = Some(value_algorithms::broadcast_value(leaders, self.root_host, value).await?);
        }
        value_algorithms::broadcast_value(&self.host, self.leader_rank, value).await
    }

    pub(super) async fn all_reduce_value<V: Value>(
        &self,
        mine: V,
        op: &impl ReduceOp<V>,
    ) -> Result<V> {
        let values = value_algorithms::gather_value(&self.host, self.leader_rank, mine).await?;
        let ours = values.into_iter().flatten().reduce(|lower, higher| op.combine(lower, higher));
        let all = match self.leaders.as_ref().zip(ours) {
            Some((leaders, ours)) => {
                Some(value_algorithms::all_reduce_value_among(leaders, ours, op).await?)
            }
            None => None,
        };
        value_algorithms::broadcast_value(&self.host, self.leader_rank, all).await
    }
}
