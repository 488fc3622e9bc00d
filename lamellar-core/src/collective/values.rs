//! The collectives on serde values, which may differ in size and hold handles. Each value that is
//! sent is limited by `LAMELLAR_MAX_MESSAGE`.

use std::any::TypeId;

use super::combine::commutes;
use super::signature::{Collective, Signature};
use super::{hierarchy, value_algorithms};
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
            let value = match hierarchy::of(&call, root) {
                None => value_algorithms::broadcast_value(&call.everyone(), root, value).await?,
                Some(hierarchy) => hierarchy.broadcast_value(value).await?,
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
            let all = value_algorithms::gather_value(&call.everyone(), root, mine).await?;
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
            let all = value_algorithms::all_gather_value(&call, mine).await?;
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
                value_algorithms::send_to_each(&call.everyone(), values)?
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
            let incoming = value_algorithms::receive_from_each(
                &call.everyone(),
                value_algorithms::send_to_each(&call.everyone(), outgoing)?,
            )
            .await?;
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
            // Built-in operations give the same result in any order, except on floats.
            let is_float = [TypeId::of::<f32>(), TypeId::of::<f64>()].contains(&TypeId::of::<V>());
            let all =
                value_algorithms::all_reduce_value(&call, mine, &op, commutes(&op) && !is_float)
                    .await?;
            call.end(all)
        }
    }

    /// Gives each member the combination of the values of the ranks up to and including its own.
    /// Collective.
    #[track_caller]
    pub fn scan_value<V: Value>(
        &self,
        mine: V,
        op: impl ReduceOp<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        self.scan_value_from(Collective::ScanValue, None, mine, op)
    }

    /// Gives each member the combination of the values of the ranks before its own, and rank 0
    /// `identity`. Collective.
    ///
    /// ```
    /// # use lamellar_core as lamellar;
    /// # let world = lamellar::World::builder().build()?;
    /// # world.block_on(async {
    /// let mine = vec![0.5; 10];
    /// let offset = world.exclusive_scan_value(mine.len(), 0, lamellar::op::Sum).await?;
    /// assert_eq!(offset, 10 * world.my_pe());
    /// # Ok::<(), lamellar::Error>(())
    /// # })?;
    /// # world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    #[track_caller]
    pub fn exclusive_scan_value<V: Value>(
        &self,
        mine: V,
        identity: V,
        op: impl ReduceOp<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        self.scan_value_from(Collective::ExclusiveScanValue, Some(identity), mine, op)
    }

    #[track_caller]
    fn scan_value_from<V: Value>(
        &self,
        collective: Collective,
        identity: Option<V>,
        mine: V,
        op: impl ReduceOp<V>,
    ) -> impl Future<Output = Result<V>> + Send {
        let opening = self.open(Signature::of(collective).with_type::<V>().with_op(&op), Ok(()));
        async move {
            let call = opening.agree().await?;
            let scanned =
                value_algorithms::scan_value(&call.everyone(), mine, identity, &op).await?;
            call.end(scanned)
        }
    }
}
