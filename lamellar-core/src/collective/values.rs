//! The collectives on serde values, which may differ in size and hold handles. Each value that is
//! sent is limited by `LAMELLAR_MAX_MESSAGE`.

use super::reduction::Doubling;
use super::{Call, Collective, Signature};
use crate::codec::Whole;
use crate::{Error, ErrorKind, ReduceOp, Result, Team, Value};

impl Team {
    /// Gives every member `root`'s value. The others' `value` is not used, and may be `None`.
    /// Collective.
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
            let (parent, children) = call.tree(root);
            let value = match parent {
                Some(parent) => call.receive_value(parent).await?,
                None => value.expect("the root has a value"),
            };
            children.into_iter().try_for_each(|child| call.send_value(child, &value))?;
            call.end(value)
        }
    }

    /// Gives `root` every member's value, in rank order, and the others `None`. Collective.
    pub fn gather_value<V: Value>(
        &self,
        root: usize,
        mine: V,
    ) -> impl Future<Output = Result<Option<Vec<V>>>> + Send {
        let signature = Signature::of(Collective::GatherValue).with_type::<V>().with_root(root);
        let opening = self.open(signature, self.check_root(root));
        async move {
            let call = opening.agree().await?;
            if root != self.my_pe() {
                call.send_value(root, &mine)?;
                return call.end(None);
            }
            let all = call.collect(mine).await?;
            call.end(Some(all))
        }
    }

    /// Gives every member every member's value, in rank order. Collective.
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
                call.deal(values)?
            } else {
                call.receive_value(root).await?
            };
            call.end(mine)
        }
    }

    /// Sends each member its own of `outgoing`, and returns what each sent, in rank order.
    /// Collective.
    pub fn all_to_all_value<V: Value>(
        &self,
        outgoing: Vec<V>,
    ) -> impl Future<Output = Result<Vec<V>>> + Send {
        let signature = Signature::of(Collective::AllToAllValue).with_type::<V>();
        let opening = self.open(signature, self.check_blocks("outgoing", outgoing.len(), 1));
        async move {
            let call = opening.agree().await?;
            let incoming = call.collect(call.deal(outgoing)?).await?;
            call.end(incoming)
        }
    }

    /// Gives every member the combination of all members' values, in rank order. Collective.
    pub fn all_reduce_value<V: Value>(
        &self,
        mine: V,
        op: impl ReduceOp<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        let opening = self
            .open(Signature::of(Collective::AllReduceValue).with_type::<V>().with_op(&op), Ok(()));
        async move {
            let call = opening.agree().await?;
            let all = call.all_reduce_value(mine, &op).await?;
            call.end(all)
        }
    }
}

impl Call<'_> {
    /// Sends each other member its value, and returns this one's.
    fn deal<V: Value>(&self, mut values: Vec<V>) -> Result<V> {
        self.others().into_iter().try_for_each(|rank| self.send_value(rank, &values[rank]))?;
        Ok(values.swap_remove(self.team.my_pe()))
    }

    /// Receives a value from each other member.
    async fn collect<V: Value>(&self, mine: V) -> Result<Vec<V>> {
        let me = self.team.my_pe();
        let mut all = Vec::with_capacity(self.team.num_pes());
        for rank in (0..me).chain(me + 1..self.team.num_pes()) {
            all.push(self.receive_value(rank).await?);
        }
        all.insert(me, mine);
        Ok(all)
    }

    pub(crate) async fn all_gather_value<V: Value>(&self, mine: V) -> Result<Vec<V>> {
        fn join<V>(mut lower: Vec<V>, higher: Vec<V>) -> Vec<V> {
            lower.extend(higher);
            lower
        }
        let all = self.all_reduce_value(vec![Whole(mine)], &join).await?;
        Ok(all.into_iter().map(|Whole(value)| value).collect())
    }

    pub(super) async fn all_reduce_value<V: Value>(
        &self,
        mut value: V,
        op: &impl ReduceOp<V>,
    ) -> Result<V> {
        let me = self.team.my_pe();
        let (for_next, partners) = match Doubling::of(self.team) {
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
