//! Algorithms that combine bytes, always in rank order and in a pattern that depends only on the
//! sizes. Where several members compute one result, they run the same code on the same operands.

use super::Call;
use super::agreement::Cargo;
use super::movement::{segment_len, suits_a_pipeline};
use crate::transfer::{Fetcher, Folding, Line, Step, both, pieces};
use crate::vectorise::vectorised;
use crate::{ReduceOp, Remote, Result, Team};

/// Up to this many bytes from the whole team, every member gets all and combines them itself.
const GATHERED: usize = 4 << 10;

/// Above both of these, each member combines only its own block of the slice.
const LONG: usize = 32 << 10;
const LONG_BLOCK: usize = 2 << 10;

/// The most scratch memory that a member combines in at once.
const SCRATCH: usize = 256 << 10;

/// An operation, with its type erased.
pub(super) trait Combine: Sync {
    fn item_size(&self) -> usize;

    /// Sets each item of `into` to the combination of `lower`'s with it.
    fn prepend(&self, into: &mut [u8], lower: &[u8]);

    /// Sets each item of `into` to the combination of it with `higher`'s.
    fn append(&self, into: &mut [u8], higher: &[u8]);
}

pub(super) struct Typed<T, O>(O, std::marker::PhantomData<T>);

impl<T: Remote, O: ReduceOp<T>> Typed<T, O> {
    pub(super) fn new(op: O) -> Self {
        Self(op, std::marker::PhantomData)
    }

    /// Neither slice need be aligned.
    #[inline(always)]
    fn zip(into: &mut [u8], other: &[u8], combine: impl Fn(T, T) -> T) {
        let size = size_of::<T>().max(1);
        for (into, other) in into.chunks_exact_mut(size).zip(other.chunks_exact(size)) {
            let item =
                combine(bytemuck::pod_read_unaligned(into), bytemuck::pod_read_unaligned(other));
            into.copy_from_slice(bytemuck::bytes_of(&item));
        }
    }
}

impl<T: Remote, O: ReduceOp<T>> Combine for Typed<T, O> {
    fn item_size(&self) -> usize {
        size_of::<T>()
    }

    fn prepend(&self, into: &mut [u8], lower: &[u8]) {
        vectorised(
            #[inline(always)]
            || Self::zip(into, lower, |mine, lower| self.0.combine(lower, mine)),
        );
    }

    fn append(&self, into: &mut [u8], higher: &[u8]) {
        vectorised(
            #[inline(always)]
            || Self::zip(into, higher, |mine, higher| self.0.combine(mine, higher)),
        );
    }
}

/// The cargo of a reduction of `data`.
#[inline]
pub(super) fn cargo<'a>(team: &Team, data: &'a [u8]) -> Cargo<'a> {
    if is_gathered(team, data) { Cargo::Block(data) } else { Cargo::None }
}

#[inline]
fn is_gathered(team: &Team, data: &[u8]) -> bool {
    data.len() * team.num_pes() <= GATHERED
}

/// A member's place in recursive doubling.
///
/// That needs a power of two, so each of the first few odd ranks hands its value to the rank before
/// it, sits out, and gets the result back.
pub(super) enum Doubling {
    SitsOut { proxy: usize },
    Plays { for_next: bool, partners: Vec<usize> },
}

impl Doubling {
    pub(super) fn of(team: &Team) -> Self {
        let (me, rounds) = (team.my_pe(), team.num_pes().ilog2());
        let pairs = team.num_pes() - (1 << rounds);
        let is_paired = me < 2 * pairs;
        if is_paired && me % 2 == 1 {
            return Self::SitsOut { proxy: me - 1 };
        }
        let place = if is_paired { me / 2 } else { me - pairs };
        let partners =
            (0..rounds).map(|bit| place ^ 1 << bit).map(|other| other + other.min(pairs));
        Self::Plays { for_next: is_paired, partners: partners.collect() }
    }
}

impl Call<'_> {
    fn is_long(&self, data: &[u8]) -> bool {
        data.len() > LONG.max(self.team.num_pes() * LONG_BLOCK)
    }

    #[inline]
    pub(super) async fn all_reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        if is_gathered(self.team, data) {
            data.copy_from_slice(self.block_of(0, data.len()));
            (1..self.team.num_pes())
                .for_each(|rank| op.append(data, self.block_of(rank, data.len())));
            Ok(())
        } else if self.is_long(data) {
            // Boxed, so that the future of a short reduction is small.
            Box::pin(self.reduce_by_blocks(None, data, op)).await
        } else {
            Box::pin(self.double(data, op)).await
        }
    }

    async fn double(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        let (me, engine) = (self.team.my_pe(), self.team.engine());
        let (for_next, partners) = match Doubling::of(self.team) {
            Doubling::Plays { for_next, partners } => (for_next, partners),
            Doubling::SitsOut { proxy } => {
                self.send(proxy, Step::Data, &[data]);
                data.copy_from_slice(&self.receive(proxy, Step::Data).await?);
                return Ok(());
            }
        };
        if for_next {
            op.append(data, &self.receive(me + 1, Step::Data).await?);
        }
        for partner in partners {
            self.send(partner, Step::Data, &[data]);
            let mut higher = self.receive(partner, Step::Data).await?;
            // `prepend` is other code, which could pick another of two NaNs.
            if partner < me {
                let lower = std::mem::replace(&mut higher, engine.hold(data));
                data.copy_from_slice(&lower);
                engine.recycle(lower);
            }
            op.append(data, &higher);
            engine.recycle(higher);
        }
        if for_next {
            self.send(me + 1, Step::Data, &[data]);
        }
        Ok(())
    }

    /// Lends the others their blocks, and folds theirs into `mine`, from the inside out.
    async fn fold_blocks(
        &self,
        loans: Vec<(usize, &[u8])>,
        mine: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let (me, item_size) = (self.team.my_pe(), op.item_size());
        let folding = async {
            let prepend = Folding { item_size, fold: &|into, lower| op.prepend(into, lower) };
            let append = Folding { item_size, fold: &|into, higher| op.append(into, higher) };
            let mut fetcher = Fetcher::new(self);
            for rank in (0..me).rev().chain(me + 1..self.team.num_pes()) {
                self.fetch(
                    &mut fetcher,
                    rank,
                    mine,
                    Some(if rank < me { prepend } else { append }),
                )
                .await?;
            }
            fetcher.finish().await
        };
        both(self.lend(loans), folding).await
    }

    /// Each member reduces one block, and gives it to `root` or to all. Only their `data` changes.
    async fn reduce_by_blocks(
        &self,
        root: Option<usize>,
        data: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let (size, item_size) = (self.team.num_pes(), op.item_size());
        let items = data.len() / item_size;
        let (mine, others) = self.cut(data, |rank| (items + rank) / size * item_size);
        let loans = others.iter().map(|(rank, block)| (*rank, &**block)).collect();
        match root {
            Some(root) if root != self.team.my_pe() => {
                let mut scratch = self.team.engine().pool.join(&[mine]);
                self.fold_blocks(loans, &mut scratch, op).await?;
                self.lend(vec![(root, &scratch)]).await?;
                self.team.engine().pool.give(scratch);
                Ok(())
            }
            _ => {
                self.fold_blocks(loans, mine, op).await?;
                self.exchange(
                    if root.is_none() { self.to_all(mine) } else { Vec::new() },
                    others,
                    None,
                )
                .await
            }
        }
    }

    pub(super) async fn reduce(
        &self,
        root: usize,
        data: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        if self.is_long(data) {
            for range in pieces(0..data.len(), self.team.num_pes() * SCRATCH, op.item_size()) {
                self.reduce_by_blocks(Some(root), &mut data[range], op).await?;
            }
            Ok(())
        } else if root == self.team.my_pe() {
            self.all_reduce(data, op).await
        } else {
            self.all_reduce(&mut data.to_vec(), op).await
        }
    }

    pub(super) async fn reduce_scatter(
        &self,
        all: &[u8],
        mine: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let own = self.team.my_pe() * mine.len()..(self.team.my_pe() + 1) * mine.len();
        if self.is_long(all) {
            mine.copy_from_slice(&all[own]);
            return self.fold_blocks(self.to_each(all), mine, op).await;
        }
        let mut copy = all.to_vec();
        self.all_reduce(&mut copy, op).await?;
        mine.copy_from_slice(&copy[own]);
        Ok(())
    }

    /// An exclusive scan leaves rank 0's `data` as it is.
    pub(super) async fn scan(
        &self,
        data: &mut [u8],
        is_inclusive: bool,
        op: &dyn Combine,
    ) -> Result<()> {
        let size = self.team.num_pes();
        if !suits_a_pipeline(data.len(), size) {
            return self.scan_by_doubling(data, is_inclusive, op).await;
        }
        for range in
            pieces(0..data.len(), segment_len(data.len(), size).min(SCRATCH), op.item_size())
        {
            self.scan_down_a_chain(&mut data[range], is_inclusive, op).await?;
        }
        Ok(())
    }

    /// Hillis and Steele's scan: in each round, what a member has covered doubles.
    async fn scan_by_doubling(
        &self,
        data: &mut [u8],
        is_inclusive: bool,
        op: &dyn Combine,
    ) -> Result<()> {
        let (me, size) = (self.team.my_pe(), self.team.num_pes());
        let mut covered = data.to_vec();
        for bit in 0..size.next_power_of_two().ilog2() {
            let distance = 1 << bit;
            if me + distance < size {
                self.send(me + distance, Step::Data, &[&covered]);
            }
            let Some(from) = me.checked_sub(distance) else { continue };
            let lower = self.receive(from, Step::Data).await?;
            op.prepend(&mut covered, &lower);
            if is_inclusive || distance > 1 {
                op.prepend(data, &lower)
            } else {
                data.copy_from_slice(&lower)
            }
        }
        Ok(())
    }

    async fn scan_down_a_chain(
        &self,
        data: &mut [u8],
        is_inclusive: bool,
        op: &dyn Combine,
    ) -> Result<()> {
        let (me, pool) = (self.team.my_pe(), &self.team.engine().pool);
        let mut covered = pool.join(&[data]);
        if me > 0 {
            self.exchange(Vec::new(), vec![(me - 1, data)], None).await?;
            op.prepend(&mut covered, data);
        }
        if me + 1 < self.team.num_pes() {
            self.lend(vec![(me + 1, &covered)]).await?;
        }
        if is_inclusive {
            data.copy_from_slice(&covered);
        }
        pool.give(covered);
        Ok(())
    }
}
