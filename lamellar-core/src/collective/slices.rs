//! The collectives on slices of a Rust type.

use super::combine::Typed;
use super::items;
use crate::{ReduceOp, Remote, Result, Team};

impl Team {
    /// Copies `root`'s `data` to every member's. Collective.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives), as for every call below.
    #[inline]
    #[track_caller]
    pub fn broadcast<T: Remote>(
        &self,
        root: usize,
        data: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        items::broadcast(self, root, data)
    }

    /// Puts every member's `mine`, in rank order, in `root`'s `all`. The other members' `all` is
    /// not used, and may be empty. Collective.
    #[inline]
    #[track_caller]
    pub fn gather<T: Remote>(
        &self,
        root: usize,
        mine: &[T],
        all: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        items::gather(self, root, mine, all)
    }

    /// Puts every member's `mine`, in rank order, in every member's `all`. Collective.
    #[inline]
    #[track_caller]
    pub fn all_gather<T: Remote>(
        &self,
        mine: &[T],
        all: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        items::all_gather(self, mine, all)
    }

    /// Cuts `root`'s `all` into equal blocks, and puts each member's in its `mine`. The other
    /// members' `all` is not used, and may be empty. Collective.
    #[inline]
    #[track_caller]
    pub fn scatter<T: Remote>(
        &self,
        root: usize,
        all: &[T],
        mine: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        items::scatter(self, root, all, mine)
    }

    /// Cuts `outgoing` into equal blocks and sends each member its own. Block `i` of `incoming` is
    /// what rank `i` sent. Collective.
    #[inline]
    #[track_caller]
    pub fn all_to_all<T: Remote>(
        &self,
        outgoing: &[T],
        incoming: &mut [T],
    ) -> impl Future<Output = Result<()>> + Send {
        items::all_to_all(self, outgoing, incoming)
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
    #[inline]
    #[track_caller]
    pub fn all_to_all_varying<T: Remote>(
        &self,
        outgoing: &[T],
        counts: &[usize],
    ) -> impl Future<Output = Result<(Vec<T>, Vec<usize>)>> + Send {
        items::all_to_all_varying(self, outgoing, counts, Vec::new())
    }

    /// Combines the members' `data` item by item, into `root`'s. The others' stay as they are.
    /// Collective.
    #[inline]
    #[track_caller]
    pub fn reduce<T: Remote>(
        &self,
        root: usize,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        items::reduce(self, root, data, Typed::new(op))
    }

    /// Combines the members' `data` item by item, into every member's. Collective.
    ///
    /// A floating-point result has the same bits on every member, and in every run with the same
    /// length and the same ranks on each host.
    #[inline]
    #[track_caller]
    pub fn all_reduce<T: Remote>(
        &self,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        items::all_reduce(self, data, Typed::new(op))
    }

    /// Combines the members' `all` item by item, cuts the result into equal blocks, and puts each
    /// member's in its `mine`. Collective.
    #[inline]
    #[track_caller]
    pub fn reduce_scatter<T: Remote>(
        &self,
        all: &[T],
        mine: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        items::reduce_scatter(self, all, mine, Typed::new(op))
    }

    /// Replaces each item of `data` with its combination over the ranks up to and including this
    /// one. Collective.
    #[inline]
    #[track_caller]
    pub fn scan<T: Remote>(
        &self,
        data: &mut [T],
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        items::scan(self, data, Typed::new(op))
    }

    /// Replaces each item of `data` with its combination over the ranks before this one, or on rank
    /// 0 with `identity`. Collective.
    #[inline]
    #[track_caller]
    pub fn exclusive_scan<T: Remote>(
        &self,
        data: &mut [T],
        identity: T,
        op: impl ReduceOp<T>,
    ) -> impl Future<Output = Result<()>> + Send {
        items::exclusive_scan(self, data, move |data| data.fill(identity), Typed::new(op))
    }
}
