//! Algorithms that move and combine serde values.

use super::Call;
use super::group::Participants;
use super::reduction::Doubling;
use crate::codec::Whole;
use crate::{ReduceOp, Result, Value};

impl Call<'_> {
    pub(crate) async fn all_gather_value<V: Value>(&self, mine: V) -> Result<Vec<V>> {
        fn join<V>(mut lower: Vec<V>, higher: Vec<V>) -> Vec<V> {
            lower.extend(higher);
            lower
        }
        let mut all = self.all_reduce_value(vec![Whole(mine)], &join, true).await?;
        if let Some(hosts) = self.team.state().hierarchy() {
            hosts.sort_by_rank(|a, b| all.swap(a, b));
        }
        Ok(all.into_iter().map(|Whole(value)| value).collect())
    }

    /// Combines in rank order, or host by host if it `may_reorder`.
    pub(super) async fn all_reduce_value<V: Value>(
        &self,
        mine: V,
        op: &impl ReduceOp<V>,
        may_reorder: bool,
    ) -> Result<V> {
        match self.hierarchy_to_combine(0, may_reorder) {
            None => self.everyone().all_reduce_value(mine, op).await,
            Some(hierarchy) => hierarchy.all_reduce_value(mine, op).await,
        }
    }
}

impl Participants<'_> {
    fn send_value(&self, to: usize, value: &impl Value) -> Result<()> {
        self.call.send_value(self.rank(to), value)
    }

    fn receive_value<V: Value>(&self, from: usize) -> impl Future<Output = Result<V>> {
        self.call.receive_value(self.rank(from))
    }

    /// Only the root's `value` is used.
    pub(super) async fn broadcast_value<V: Value>(
        &self,
        root: usize,
        value: Option<V>,
    ) -> Result<V> {
        let (parent, children) = self.tree(root);
        let value = match parent {
            Some(parent) => self.receive_value(parent).await?,
            None => value.expect("the root has a value"),
        };
        children.into_iter().try_for_each(|child| self.send_value(child, &value))?;
        Ok(value)
    }

    pub(super) async fn gather_value<V: Value>(
        &self,
        root: usize,
        mine: V,
    ) -> Result<Option<Vec<V>>> {
        if root == self.me {
            self.collect(mine).await.map(Some)
        } else {
            self.send_value(root, &mine).map(|()| None)
        }
    }

    /// Sends each other member its value, and returns this one's.
    pub(super) fn deal<V: Value>(&self, mut values: Vec<V>) -> Result<V> {
        self.others().into_iter().try_for_each(|place| self.send_value(place, &values[place]))?;
        Ok(values.swap_remove(self.me))
    }

    /// Receives a value from each other member.
    pub(super) async fn collect<V: Value>(&self, mine: V) -> Result<Vec<V>> {
        let me = self.me;
        let mut all = Vec::with_capacity(self.size);
        for place in (0..me).chain(me + 1..self.size) {
            all.push(self.receive_value(place).await?);
        }
        all.insert(me, mine);
        Ok(all)
    }

    pub(super) async fn all_reduce_value<V: Value>(
        &self,
        mut value: V,
        op: &impl ReduceOp<V>,
    ) -> Result<V> {
        let me = self.me;
        let (for_next, partners) = match Doubling::of(self) {
            Doubling::Plays { for_next, partners } => (for_next, partners),
            Doubling::SitsOut { proxy } => {
                self.send_value(proxy, &value)?;
                return self.receive_value(proxy).await;
            }
        };
        if for_next {
            value = op.combine(value, self.receive_value(me + 1).await?);
        }
        for partner in partners {
            self.send_value(partner, &value)?;
            let theirs = self.receive_value(partner).await?;
            let (lower, higher) = if partner < me { (theirs, value) } else { (value, theirs) };
            value = op.combine(lower, higher);
        }
        if for_next {
            self.send_value(me + 1, &value)?;
        }
        Ok(value)
    }

    /// Hillis and Steele's doubling. With an `identity`, the results then move up by one member.
    pub(super) async fn scan_value<V: Value>(
        &self,
        mut value: V,
        identity: Option<V>,
        op: &impl ReduceOp<V>,
    ) -> Result<V> {
        for bit in 0..self.size.next_power_of_two().ilog2() {
            self.pass_up(1 << bit, &value)?;
            if let Some(lower) = self.me.checked_sub(1 << bit) {
                value = op.combine(self.receive_value(lower).await?, value);
            }
        }
        let Some(identity) = identity else { return Ok(value) };
        self.pass_up(1, &value)?;
        if self.me == 0 { Ok(identity) } else { self.receive_value(self.me - 1).await }
    }

    fn pass_up(&self, distance: usize, value: &impl Value) -> Result<()> {
        let to = self.me + distance;
        if to < self.size { self.send_value(to, value) } else { Ok(()) }
    }
}
