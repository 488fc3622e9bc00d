//! The collectives on serde values, which may differ in size and hold handles. Each value that is
//! sent is limited by `LAMELLAR_MAX_MESSAGE`.

use super::combine::commutes;
use super::group::Group;
use super::reduction::Doubling;
use super::{Call, Collective, Signature};
use crate::codec::Whole;
use crate::{Error, ErrorKind, ReduceOp, Result, Team, Value};

impl Team {
    /// Gives every member `root`'s value. The others' `value` is not used, and may be `None`.
    /// Collective.
    #[track_caller]
    pub fn broadcast_value<V: Value>(
        &self,
        root: usize,
        value: Option<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        let checked = self.check_root(root).and_then(|()| match value {
            None if root == self.my_pe() => {
                let pe = self.engine().my_pe;
                Err(Error::on_pe(
                    ErrorKind::Mismatch,
                    pe,
                    format!("the root, PE {pe}, has no value to broadcast"),
                ))
            }
            _ => Ok(()),
        });
        let opening = self.open(
            Signature::of(Collective::BroadcastValue).with_type::<V>().with_root(root),
            checked,
        );
        async move {
            let call = opening.agree().await?;
            let value = match call.tiers(root) {
                None => call.everyone().broadcast_value(root, value).await?,
                Some(tiers) => tiers.broadcast_value(value).await?,
            };
            call.end(value)
        }
    }

    /// Gives `root` every member's value, in rank order, and the others `None`. Collective.
    #[track_caller]
    pub fn gather_value<V: Value>(
        &self,
        root: usize,
        mine: V,
    ) -> impl Future<Output = Result<Option<Vec<V>>>> + Send {
        let signature = Signature::of(Collective::GatherValue).with_type::<V>().with_root(root);
        let opening = self.open(signature, self.check_root(root));
        async move {
            let call = opening.agree().await?;
            let all = call.everyone().gather_value(root, mine).await?;
            call.end(all)
        }
    }

    /// Gives every member every member's value, in rank order. Collective.
    #[track_caller]
    pub fn all_gather_value<V: Value>(
        &self,
        mine: V,
    ) -> impl Future<Output = Result<Vec<V>>> + Send {
        let opening = self.open(Signature::of(Collective::AllGatherValue).with_type::<V>(), Ok(()));
        async move {
            let call = opening.agree().await?;
            let all = call.all_gather_value(mine).await?;
            call.end(all)
        }
    }

    /// Gives each member its own of `root`'s `values`. The others' `values` is not used, and may be
    /// empty. Collective.
    #[track_caller]
    pub fn scatter_value<V: Value>(
        &self,
        root: usize,
        values: Vec<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        let signature = Signature::of(Collective::ScatterValue).with_type::<V>().with_root(root);
        let opening = self.open(signature, self.check_root_blocks(root, "values", values.len(), 1));
        async move {
            let call = opening.agree().await?;
            let mine = if root == self.my_pe() {
                call.everyone().deal(values)?
            } else {
                call.receive_value(root).await?
            };
            call.end(mine)
        }
    }

    /// Sends each member its own of `outgoing`, and returns what each sent, in rank order.
    /// Collective.
    #[track_caller]
    pub fn all_to_all_value<V: Value>(
        &self,
        outgoing: Vec<V>,
    ) -> impl Future<Output = Result<Vec<V>>> + Send {
        let signature = Signature::of(Collective::AllToAllValue).with_type::<V>();
        let opening = self.open(signature, self.check_blocks("outgoing", outgoing.len(), 1));
        async move {
            let call = opening.agree().await?;
            let incoming = call.everyone().collect(call.everyone().deal(outgoing)?).await?;
            call.end(incoming)
        }
    }

    /// Gives every member the combination of all members' values, in rank order. Collective.
    #[track_caller]
    pub fn all_reduce_value<V: Value>(
        &self,
        mine: V,
        op: impl ReduceOp<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        let opening = self
            .open(Signature::of(Collective::AllReduceValue).with_type::<V>().with_op(&op), Ok(()));
        async move {
            let call = opening.agree().await?;
            let all = call.all_reduce_value(mine, &op, commutes(&op)).await?;
            call.end(all)
        }
    }
}

impl Call<'_> {
    pub(crate) async fn all_gather_value<V: Value>(&self, mine: V) -> Result<Vec<V>> {
        fn join<V>(mut lower: Vec<V>, higher: Vec<V>) -> Vec<V> {
            lower.extend(higher);
            lower
        }
        let mut all = self.all_reduce_value(vec![Whole(mine)], &join, true).await?;
        if let Some(hosts) = self.team.state().tiers() {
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
        match self.tiers_to_combine(0, may_reorder) {
            None => self.everyone().all_reduce_value(mine, op).await,
            Some(tiers) => tiers.all_reduce_value(mine, op).await,
        }
    }
}

impl Group<'_> {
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
    fn deal<V: Value>(&self, mut values: Vec<V>) -> Result<V> {
        self.others().into_iter().try_for_each(|place| self.send_value(place, &values[place]))?;
        Ok(values.swap_remove(self.me))
    }

    /// Receives a value from each other member.
    async fn collect<V: Value>(&self, mine: V) -> Result<Vec<V>> {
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
}
