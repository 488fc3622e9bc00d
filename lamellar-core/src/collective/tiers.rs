//! Collectives in which only one member of each host, its delegate, uses the network.
//!
//! Each is the ordinary algorithms, run in turn within the hosts and among the delegates.

use super::Call;
use super::combine::Combine;
use super::group::{Group, Members};
use super::reduction::{LONG_BLOCK, SCRATCH};
use crate::team::Hosts;
use crate::transfer::pieces;
use crate::{ReduceOp, Result, Value};

/// One member's view of a call with a root. Where there is none, rank 0 serves.
pub(super) struct Tiers<'a> {
    hosts: &'a Hosts,
    host: Group<'a>,
    /// The place in `host` of its delegate.
    delegate: usize,
    /// Their places are their hosts' numbers. Only a delegate has this.
    delegates: Option<Group<'a>>,
    root_host: usize,
}

impl Call<'_> {
    /// `None` if the team gains nothing from tiers.
    pub(super) fn tiers(&self, root: usize) -> Option<Tiers<'_>> {
        self.team.state().tiers().map(|hosts| Tiers::new(self, hosts, root))
    }

    /// Tiers that keep rank order, unless they `may_reorder`.
    pub(super) fn tiers_to_combine(&self, root: usize, may_reorder: bool) -> Option<Tiers<'_>> {
        let hosts = self.team.state().tiers()?;
        let hosts = if may_reorder { hosts } else { hosts.runs() };
        hosts.has_tiers().then(|| Tiers::new(self, hosts, root))
    }
}

impl<'a> Tiers<'a> {
    fn new(call: &'a Call<'a>, hosts: &'a Hosts, root: usize) -> Self {
        let me = call.team.my_pe();
        let (my_host, members) = (hosts.host_of(me), Members::Delegates { hosts, root });
        let (ranks, delegate) = (hosts.members(my_host), members.rank(my_host));
        Self {
            hosts,
            host: Group {
                call,
                members: Members::Listed(ranks),
                size: ranks.len(),
                me: hosts.place_of(me),
            },
            delegate: hosts.place_of(delegate),
            delegates: (delegate == me).then_some(Group {
                call,
                members,
                size: hosts.count(),
                me: my_host,
            }),
            root_host: hosts.host_of(root),
        }
    }

    fn team_size(&self) -> usize {
        self.host.call.team.num_pes()
    }

    /// How much is combined at a time where that takes a copy.
    fn stripe_len(&self) -> usize {
        (4 * SCRATCH).max(2 * LONG_BLOCK * self.team_size())
    }

    pub(super) async fn broadcast(&self, data: &mut [u8]) -> Result<()> {
        if let Some(delegates) = &self.delegates {
            delegates.broadcast(self.root_host, data).await?;
        }
        self.host.broadcast(self.delegate, data).await
    }

    pub(super) async fn all_gather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let len = mine.len();
        match &self.delegates {
            None => self.host.gather(Some(self.delegate), mine, &mut []).await?,
            Some(delegates) => {
                let (ours, theirs) =
                    delegates.cut(all, |host| self.hosts.members(host).len() * len);
                self.host.gather(Some(self.delegate), mine, ours).await?;
                delegates.exchange(delegates.to_all(ours), theirs, None).await?;
                self.hosts.sort_by_rank(|a, b| {
                    let blocks = all.get_disjoint_mut([a, b].map(|at| at * len..(at + 1) * len));
                    let [a, b] = blocks.expect("the blocks differ");
                    a.swap_with_slice(b);
                });
            }
        }
        self.host.broadcast(self.delegate, all).await
    }

    pub(super) async fn all_reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        self.host.reduce(self.delegate, data, op).await?;
        if let Some(delegates) = &self.delegates {
            delegates.all_reduce(data, op).await?;
        }
        self.host.broadcast(self.delegate, data).await
    }

    pub(super) async fn reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        let mut copy = Vec::new();
        for range in pieces(0..data.len(), self.stripe_len(), op.item_size()) {
            let mut stripe = &mut data[range];
            // Only the root's data may change.
            if self.delegates.as_ref().is_some_and(|delegates| delegates.me != self.root_host) {
                stripe.clone_into(&mut copy);
                stripe = &mut copy;
            }
            self.host.reduce(self.delegate, stripe, op).await?;
            if let Some(delegates) = &self.delegates {
                delegates.reduce(self.root_host, stripe, op).await?;
            }
        }
        Ok(())
    }

    /// A stripe is the same part of every member's block, host by host.
    pub(super) async fn reduce_scatter(
        &self,
        all: &[u8],
        mine: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let (len, mut stripe) = (mine.len(), Vec::new());
        for range in pieces(0..len, self.stripe_len() / self.team_size(), op.item_size()) {
            stripe.clear();
            for rank in self.hosts.ranks() {
                stripe.extend_from_slice(&all[rank * len..][range.clone()]);
            }
            self.host.reduce(self.delegate, &mut stripe, op).await?;
            let mut ours: &mut [u8] = &mut [];
            if let Some(delegates) = &self.delegates {
                let theirs;
                (ours, theirs) =
                    delegates.cut(&mut stripe, |host| self.hosts.members(host).len() * range.len());
                let loans = theirs.iter().map(|(host, blocks)| (*host, &**blocks)).collect();
                delegates.fold_blocks(loans, ours, op).await?;
            }
            self.host.scatter(self.delegate, ours, &mut mine[range]).await?;
        }
        Ok(())
    }

    pub(super) async fn broadcast_value<V: Value>(&self, mut value: Option<V>) -> Result<V> {
        if let Some(delegates) = &self.delegates {
            value = Some(delegates.broadcast_value(self.root_host, value).await?);
        }
        self.host.broadcast_value(self.delegate, value).await
    }

    pub(super) async fn all_reduce_value<V: Value>(
        &self,
        mine: V,
        op: &impl ReduceOp<V>,
    ) -> Result<V> {
        let values = self.host.gather_value(self.delegate, mine).await?;
        let ours = values.into_iter().flatten().reduce(|lower, higher| op.combine(lower, higher));
        let all = match self.delegates.as_ref().zip(ours) {
            Some((delegates, ours)) => Some(delegates.all_reduce_value(ours, op).await?),
            None => None,
        };
        self.host.broadcast_value(self.delegate, all).await
    }
}
