//! The collectives on slices: their checks and signatures.
//!
//! Where a call's barrier can carry all its data [directly](direct), nothing follows it. The other
//! algorithms are boxed, so that the future of such a short call is small.

use bytemuck::{cast_slice, cast_slice_mut};

use super::barrier::Inline;
use super::barrier::direct::{self, Sends};
use super::combine::{Combine, Typed};
use super::signature::{Collective, Signature};
use super::{movement, reduction, scan};
use crate::{Error, ErrorKind, ReduceOp, Remote, Result, Team};

impl Team {
    /// Copies `root`'s `data` to every member's. Collective.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives), as for every call below.
    #[track_caller]
    pub fn broadcast<T: Remote>(
        &self,
        root: usize,
        data: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        let signature = Signature::of(Collective::Broadcast).with_items(data).with_root(root);
        let (data, is_root) = (cast_slice_mut::<T, u8>(data), root == self.my_pe());
        let is_direct = movement::is_direct_broadcast(self, data.len());
        let inline = match (is_direct, is_root) {
            (true, true) => Inline::Direct(Sends::Same(data)),
            _ => movement::inline_broadcast(data.len(), is_root, data),
        };
        let mut opening = self.open_with(signature, self.check_root(root), inline);
        async move {
            if is_direct {
                let into = if is_root { &mut [] } else { data };
                return opening
                    .finish_direct(|blocks| into.copy_from_slice(blocks.from(root)))
                    .await;
            }
            opening
                .run(data.len() <= movement::BROADCAST, async |call| {
                    movement::broadcast(call, root, data).await
                })
                .await
        }
    }

    /// Puts every member's `mine`, in rank order, in `root`'s `all`. The other members' `all` is
    /// not used, and may be empty. Collective.
    #[track_caller]
    pub fn gather<T: Remote>(
        &self,
        root: usize,
        mine: &[T],
        all: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        let checked = self.check_root_blocks(root, "all", all.len(), mine.len());
        self.gather_to(
            Some(root),
            Signature::of(Collective::Gather).with_root(root),
            checked,
            mine,
            all,
        )
    }

    /// Puts every member's `mine`, in rank order, in every member's `all`. Collective.
    #[track_caller]
    pub fn all_gather<T: Remote>(
        &self,
        mine: &[T],
        all: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        let checked = self.check_blocks("all", all.len(), mine.len());
        self.gather_to(None, Signature::of(Collective::AllGather), checked, mine, all)
    }

    #[track_caller]
    fn gather_to<T: Remote>(
        &self,
        root: Option<usize>,
        signature: Signature,
        checked: Result<()>,
        mine: &[T],
        all: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        let signature = signature.with_items(mine);
        let (mine, all) = (cast_slice::<T, u8>(mine), cast_slice_mut::<T, u8>(all));
        let is_direct = direct::suits(self, mine.len());
        let inline = match (is_direct, root) {
            (true, None) => Inline::Direct(Sends::Same(mine)),
            (true, Some(root)) => Inline::Direct(Sends::Only(mine, root)),
            (false, _) => movement::block(self, mine),
        };
        let mut opening = self.open_with(signature, checked, inline);
        async move {
            if is_direct {
                let place = opening.finish_direct(|blocks| {
                    if root.is_none_or(|root| root == self.my_pe()) {
                        movement::place_blocks(self, blocks, mine, all);
                    }
                });
                return place.await;
            }
            opening
                .run(movement::is_gathered(self, mine), async |call| {
                    movement::gather(call, root, mine, all).await
                })
                .await
        }
    }

    /// Cuts `root`'s `all` into equal blocks, and puts each member's in its `mine`. The other
    /// members' `all` is not used, and may be empty. Collective.
    #[track_caller]
    pub fn scatter<T: Remote>(
        &self,
        root: usize,
        all: &[T],
        mine: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        let signature = Signature::of(Collective::Scatter).with_items(mine).with_root(root);
        let checked = self.check_root_blocks(root, "all", all.len(), mine.len());
        let (all, mine) = (cast_slice::<T, u8>(all), cast_slice_mut::<T, u8>(mine));
        let (len, is_root) = (mine.len(), root == self.my_pe());
        let is_direct = direct::suits(self, len);
        let inline = match (is_direct, is_root) {
            (true, true) => Inline::Direct(Sends::Blocks(all, len)),
            _ => movement::inline_broadcast(all.len(), is_root, all),
        };
        let mut opening = self.open_with(signature, checked, inline);
        async move {
            if is_direct {
                let place = opening.finish_direct(|blocks| {
                    mine.copy_from_slice(if is_root {
                        &all[root * len..][..len]
                    } else {
                        blocks.from(root)
                    });
                });
                return place.await;
            }
            opening
                .run(movement::is_gathered(self, mine), async |call| {
                    movement::scatter(call, root, all, mine).await
                })
                .await
        }
    }

    /// Cuts `outgoing` into equal blocks and sends each member its own. Block `i` of `incoming` is
    /// what rank `i` sent. Collective.
    #[track_caller]
    pub fn all_to_all<T: Remote>(
        &self,
        outgoing: &[T],
        incoming: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        let block = outgoing.len().div_ceil(self.num_pes());
        let checked = self
            .check_blocks("outgoing", outgoing.len(), block)
            .and_then(|()| self.check_blocks("incoming", incoming.len(), block));
        let signature = Signature::of(Collective::AllToAll).with_items(outgoing);
        let (outgoing, incoming) =
            (cast_slice::<T, u8>(outgoing), cast_slice_mut::<T, u8>(incoming));
        let len = block * size_of::<T>();
        let is_direct = direct::suits(self, len);
        let inline =
            if is_direct { Inline::Direct(Sends::Blocks(outgoing, len)) } else { Inline::None };
        let mut opening = self.open_with(signature, checked, inline);
        async move {
            if is_direct {
                let place = opening.finish_direct(|blocks| {
                    movement::place_blocks(
                        self,
                        blocks,
                        &outgoing[self.my_pe() * len..][..len],
                        incoming,
                    );
                });
                return place.await;
            }
            opening
                .run(false, async |call| {
                    movement::all_to_all(&call.everyone(), outgoing, incoming).await
                })
                .await
        }
    }

    /// Cuts `outgoing` into blocks of the lengths `counts`, and sends each member its own. Gives
    /// what came, in rank order, and the length of each member's block of that. Collective.
    ///
    /// ```
    /// # use lamellar_core as lamellar;
    /// # let world = lamellar::World::builder().build()?;
    /// # world.block_on(async {
    /// let counts = vec![2; world.num_pes()];
    /// let outgoing = vec![world.my_pe(); 2 * world.num_pes()];
    /// let (incoming, counts) = world.all_to_all_varying(&outgoing, &counts).await?;
    /// assert_eq!(incoming[..counts[0]], [0, 0]);
    /// # Ok::<(), lamellar::Error>(())
    /// # })?;
    /// # world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    #[track_caller]
    pub fn all_to_all_varying<T: Remote>(
        &self,
        outgoing: &[T],
        counts: &[usize],
    ) -> impl Future<Output = Result<(Vec<T>, Vec<usize>)>> + Send {
        let checked = self.check_counts(outgoing.len(), counts);
        let opening =
            self.open(Signature::of(Collective::AllToAllVarying).with_type::<T>(), checked);
        async move {
            let call = opening.agree().await?;
            let mut received = vec![0usize; counts.len()];
            movement::all_to_all(
                &call.everyone(),
                cast_slice(counts),
                cast_slice_mut(&mut received),
            )
            .await?;
            let len = received.iter().copied().fold(0, usize::saturating_add);
            let mut incoming = bytemuck::try_zeroed_vec::<T>(len).map_err(|()| {
                let pe = self.engine().my_pe;
                let message = format!("PE {pe} has no memory to receive {len} items");
                call.fail(Error::on_pe(ErrorKind::OutOfMemory, pe, message))
            })?;
            let bytes = |counts: &[usize]| {
                Vec::from_iter(counts.iter().map(|count| count * size_of::<T>()))
            };
            if size_of::<T>() > 0 {
                let (sent, room) = (cast_slice(outgoing), cast_slice_mut(&mut incoming));
                movement::all_to_all_varying(
                    &call.everyone(),
                    sent,
                    &bytes(counts),
                    room,
                    &bytes(&received),
                )
                .await?;
            }
            call.end((incoming, received))
        }
    }

    fn check_counts(&self, len: usize, counts: &[usize]) -> Result<()> {
        self.check_blocks("counts", counts.len(), 1)?;
        let (pe, total) =
            (self.engine().my_pe, counts.iter().map(|&count| count as u128).sum::<u128>());
        if total == len as u128 {
            return Ok(());
        }
        let message =
            format!("`outgoing` has {len} items on PE {pe}, but `counts` add up to {total}");
        Err(Error::on_pe(ErrorKind::Mismatch, pe, message))
    }

    /// Combines the members' `data` item by item, into `root`'s. The others' stay as they are.
    /// Collective.
    #[track_caller]
    pub fn reduce<T: Remote>(
        &self,
        root: usize,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        let signature =
            Signature::of(Collective::Reduce).with_items(data).with_op(&op).with_root(root);
        self.reduce_to(
            Some(root),
            signature,
            self.check_root(root),
            cast_slice_mut(data),
            Typed::new(op),
        )
    }

    /// Combines the members' `data` item by item, into every member's. Collective.
    ///
    /// A floating-point result has the same bits on every member, and in every run with the same
    /// length and the same ranks on each host.
    #[track_caller]
    pub fn all_reduce<T: Remote>(
        &self,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        let signature = Signature::of(Collective::AllReduce).with_items(data).with_op(&op);
        self.reduce_to(None, signature, Ok(()), cast_slice_mut(data), Typed::new(op))
    }

    #[inline]
    #[track_caller]
    fn reduce_to(
        &self,
        root: Option<usize>,
        signature: Signature,
        checked: Result<()>,
        data: &mut [u8],
        op: impl Combine + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        let is_direct = reduction::is_direct(self, data);
        let inline = match (is_direct, root) {
            (true, None) => Inline::Direct(Sends::Same(data)),
            (true, Some(root)) => Inline::Direct(Sends::Only(data, root)),
            (false, _) => reduction::inline(self, data),
        };
        let mut opening = self.open_with(signature, checked, inline);
        async move {
            if is_direct {
                // A closure is user code, so its blocks are taken out from under the lock.
                let (receives, mut taken) = (root.is_none_or(|root| root == self.my_pe()), None);
                let finish = opening.finish_direct(|blocks| match (receives, op.commutes()) {
                    (false, _) => {}
                    (true, true) => reduction::fold_direct(self, blocks, data, &op),
                    (true, false) => taken = Some(std::mem::take(blocks)),
                });
                finish.await?;
                if let Some(blocks) = taken {
                    reduction::fold_direct(self, &blocks, data, &op);
                }
                return Ok(());
            }
            opening
                .run(reduction::is_gathered(self, data), async |call| match root {
                    None => reduction::all_reduce(call, data, &op).await,
                    Some(root) => reduction::reduce(call, root, data, &op).await,
                })
                .await
        }
    }

    /// Combines the members' `all` item by item, cuts the result into equal blocks, and puts each
    /// member's in its `mine`. Collective.
    #[track_caller]
    pub fn reduce_scatter<T: Remote>(
        &self,
        all: &[T],
        mine: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        let signature = Signature::of(Collective::ReduceScatter).with_items(all).with_op(&op);
        let checked = self.check_blocks("all", all.len(), mine.len());
        let opening = self.open_with(signature, checked, reduction::inline(self, cast_slice(all)));
        async move {
            let call = opening.agree().await?;
            reduction::reduce_scatter(
                &call,
                cast_slice(all),
                cast_slice_mut(mine),
                &Typed::new(op),
            )
            .await?;
            call.end(())
        }
    }

    /// Replaces each item of `data` with its combination over the ranks up to and including this
    /// one. Collective.
    #[track_caller]
    pub fn scan<T: Remote>(
        &self,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.scan_from(Collective::Scan, None, data, op)
    }

    /// Replaces each item of `data` with its combination over the ranks before this one, or on rank
    /// 0 with `identity`. Collective.
    #[track_caller]
    pub fn exclusive_scan<T: Remote>(
        &self,
        data: &mut [T],
        identity: T,
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.scan_from(Collective::ExclusiveScan, Some(identity), data, op)
    }

    #[track_caller]
    fn scan_from<T: Remote>(
        &self,
        collective: Collective,
        identity: Option<T>,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        let opening = self.open(Signature::of(collective).with_items(data).with_op(&op), Ok(()));
        async move {
            let call = opening.agree().await?;
            scan::scan(&call.everyone(), cast_slice_mut(data), identity.is_none(), &Typed::new(op))
                .await?;
            if let (Some(identity), 0) = (identity, self.my_pe()) {
                data.fill(identity);
            }
            call.end(())
        }
    }

    #[inline]
    pub(super) fn check_root(&self, root: usize) -> Result<()> {
        self.to_world(root).map(drop)
    }

    /// Checks that the argument `name`, of `len` items, has a `block` for each member.
    #[inline]
    pub(super) fn check_blocks(&self, name: &str, len: usize, block: usize) -> Result<()> {
        if self.num_pes().checked_mul(block) == Some(len) {
            Ok(())
        } else {
            Err(self.wrong_length(name, len, block))
        }
    }

    #[cold]
    fn wrong_length(&self, name: &str, len: usize, block: usize) -> Error {
        let (pe, size) = (self.engine().my_pe, self.num_pes());
        let needed = size as u128 * block as u128;

        let message = format!(
            "`{name}` has {len} items on PE {pe}, but needs {needed}: {block} for each of {size} PEs"
        );
        Error::on_pe(ErrorKind::Mismatch, pe, message)
    }

    pub(super) fn check_root_blocks(
        &self,
        root: usize,
        name: &str,
        len: usize,
        block: usize,
    ) -> Result<()> {
        if root == self.my_pe() {
            self.check_blocks(name, len, block)
        } else {
            self.check_root(root)
        }
    }
}
