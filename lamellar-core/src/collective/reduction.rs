//! Algorithms that combine bytes, always in a group's order and in a pattern that depends only on
//! the sizes. Where several members compute one result, they run the same code on the same
//! operands.

use super::Call;
use super::barrier::Inline;
use super::combine::Combine;
use super::group::Participants;
use crate::transfer::{BulkReceiver, Folding, both, pieces};
use crate::{Result, Team};

/// Up to this many bytes from the whole team, every member gets all and combines them itself.
const GATHERED: usize = 4 << 10;

/// Above both of these, each member combines only its own block of the slice.
const LONG: usize = 32 << 10;
pub(super) const LONG_BLOCK: usize = 2 << 10;

/// The most scratch memory that a member combines in at once.
pub(super) const SCRATCH: usize = 256 << 10;

/// The inline data of a reduction of `data`.
#[inline]
pub(super) fn inline<'a>(team: &Team, data: &'a [u8]) -> Inline<'a> {
    if is_gathered(team, data) { Inline::Block(data) } else { Inline::None }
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
    pub(super) fn of(group: &Participants<'_>) -> Self {
        let (me, rounds) = (group.me, group.size.ilog2());
        let pairs = group.size - (1 << rounds);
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
    #[inline]
    pub(super) async fn all_reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        if !is_gathered(self.team, data) {
            // Boxed, so that the future of a short reduction is small.
            return Box::pin(self.all_reduce_after_barrier(data, op)).await;
        }
        data.copy_from_slice(self.block_of(0, data.len()));
        (1..self.team.num_pes()).for_each(|rank| op.append(data, self.block_of(rank, data.len())));
        Ok(())
    }

    async fn all_reduce_after_barrier(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        match self.hierarchy_to_combine(0, op.commutes()) {
            None => self.everyone().all_reduce(data, op).await,
            Some(hierarchy) => Box::pin(hierarchy.all_reduce(data, op)).await,
        }
    }

    pub(super) async fn reduce(
        &self,
        root: usize,
        data: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        if is_gathered(self.team, data) {
            return if root == self.team.my_pe() {
                self.all_reduce(data, op).await
            } else {
                Ok(())
            };
        }
        match self.hierarchy_to_combine(root, op.commutes()) {
            None => self.everyone().reduce(root, data, op).await,
            Some(hierarchy) => Box::pin(hierarchy.reduce(data, op)).await,
        }
    }

    pub(super) async fn reduce_scatter(
        &self,
        all: &[u8],
        mine: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let everyone = self.everyone();
        let own = everyone.me * mine.len()..(everyone.me + 1) * mine.len();
        if !everyone.is_long(all) {
            let mut copy = all.to_vec();
            self.all_reduce(&mut copy, op).await?;
            mine.copy_from_slice(&copy[own]);
            return Ok(());
        }
        if let Some(hierarchy) = self.hierarchy_to_combine(0, op.commutes()) {
            return Box::pin(hierarchy.reduce_scatter(all, mine, op)).await;
        }
        mine.copy_from_slice(&all[own]);
        everyone.fold_blocks(everyone.to_each(all), mine, op).await
    }
}

impl Participants<'_> {
    fn is_long(&self, data: &[u8]) -> bool {
        data.len() > LONG.max(self.size * LONG_BLOCK)
    }

    pub(super) async fn all_reduce(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        if self.is_long(data) {
            self.reduce_by_blocks(None, data, op).await
        } else {
            self.double(data, op).await
        }
    }

    async fn double(&self, data: &mut [u8], op: &dyn Combine) -> Result<()> {
        let (me, engine) = (self.me, self.engine());
        let (for_next, partners) = match Doubling::of(self) {
            Doubling::Plays { for_next, partners } => (for_next, partners),
            Doubling::SitsOut { proxy } => {
                self.send(proxy, data);
                data.copy_from_slice(&self.receive(proxy).await?);
                return Ok(());
            }
        };
        if for_next {
            op.append(data, &self.receive(me + 1).await?);
        }
        for partner in partners {
            self.send(partner, data);
            let mut higher = self.receive(partner).await?;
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
            self.send(me + 1, data);
        }
        Ok(())
    }

    /// Lends the others their blocks, and folds theirs into `mine`, from the inside out.
    pub(super) async fn fold_blocks(
        &self,
        sends: Vec<(usize, &[u8])>,
        mine: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let (me, item_size) = (self.me, op.item_size());
        let folding = async {
            let prepend = Folding { item_size, fold: &|into, lower| op.prepend(into, lower) };
            let append = Folding { item_size, fold: &|into, higher| op.append(into, higher) };
            let mut receiver = BulkReceiver::new(self.call);
            for rank in (0..me).rev().chain(me + 1..self.size) {
                self.fetch(
                    &mut receiver,
                    rank,
                    mine,
                    Some(if rank < me { prepend } else { append }),
                )
                .await?;
            }
            receiver.finish().await
        };
        both(self.send_slices(sends), folding).await
    }

    /// Each member reduces one block, and gives it to `root` or to all. Only their `data` changes.
    async fn reduce_by_blocks(
        &self,
        root: Option<usize>,
        data: &mut [u8],
        op: &dyn Combine,
    ) -> Result<()> {
        let (size, item_size) = (self.size, op.item_size());
        let items = data.len() / item_size;
        let (mine, others) = self.cut(data, |rank| (items + rank) / size * item_size);
        let sends = others.iter().map(|(rank, block)| (*rank, &**block)).collect();
        match root {
            Some(root) if root != self.me => {
                let mut scratch = self.engine().pool.join(&[mine]);
                self.fold_blocks(sends, &mut scratch, op).await?;
                self.send_slices(vec![(root, &scratch)]).await?;
                self.engine().pool.give(scratch);
                Ok(())
            }
            _ => {
                self.fold_blocks(sends, mine, op).await?;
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
            for range in pieces(0..data.len(), self.size * SCRATCH, op.item_size()) {
                self.reduce_by_blocks(Some(root), &mut data[range], op).await?;
            }
            Ok(())
        } else if root == self.me {
            self.all_reduce(data, op).await
        } else {
            self.all_reduce(&mut data.to_vec(), op).await
        }
    }
}
