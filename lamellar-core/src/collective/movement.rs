//! Algorithms that move bytes without combining them.

use super::Call;
use super::agreement::Cargo;
use crate::transfer::{self, EAGER, Fetcher, Folding, Line, Step, both, pieces};
use crate::{Result, Team};

/// The most that rides on the agreement as a rumour, which may reach a member several times.
const RUMOUR: usize = 1 << 10;

/// The most that is sent to every member although only one needs it, for logarithmic depth.
const GATHERED: usize = 32 << 10;

/// Blocks up to this long are relayed in an all-to-all among more than `DIRECT_TEAM` members.
const RELAYED_BLOCK: usize = 256;
const DIRECT_TEAM: usize = 8;

/// The bytes that could be moved in the time of one step of a pipeline.
const STEP_COST: usize = 32 << 10;

/// The cargo of a broadcast or scatter of `len` bytes. `bytes` counts only on the root.
pub(super) fn rumour(len: usize, is_root: bool, bytes: &[u8]) -> Cargo<'_> {
    if is_root && len <= RUMOUR { Cargo::Rumour(bytes) } else { Cargo::None }
}

/// The cargo of a gather.
pub(super) fn block<'a>(team: &Team, mine: &'a [u8]) -> Cargo<'a> {
    if is_gathered(team, mine) { Cargo::Block(mine) } else { Cargo::None }
}

fn is_gathered(team: &Team, mine: &[u8]) -> bool {
    mine.len() * team.num_pes() <= GATHERED
}

/// The segment length at which a pipeline of `len` bytes through `size` members ends soonest.
pub(super) fn segment_len(len: usize, size: usize) -> usize {
    let segments = (size.saturating_sub(2) * (len / STEP_COST)).isqrt();
    len.div_ceil(segments.max(1))
}

/// Whether a pipeline through every member beats a tree.
pub(super) fn suits_a_pipeline(len: usize, size: usize) -> bool {
    len >= size * STEP_COST
}

impl Call<'_> {
    /// The other members, nearest before this one first, so that not all turn to one at once.
    pub(super) fn others(&self) -> Vec<usize> {
        (1..self.team.num_pes()).map(|distance| self.team.rank_before(distance)).collect()
    }

    /// Sends each rank its slice, which it must [fetch](Self::fetch).
    pub(super) async fn lend(&self, mut loans: Vec<(usize, &[u8])>) -> Result<()> {
        loans.retain(|&(to, bytes)| {
            let (is_long, offer) = (bytes.len() > EAGER, transfer::offer(bytes));
            self.send(to, Step::Data, &[if is_long { &offer[..] } else { bytes }]);
            is_long
        });
        transfer::serve(self, loans).await
    }

    pub(super) async fn fetch(
        &self,
        fetcher: &mut Fetcher<'_, Self>,
        from: usize,
        into: &mut [u8],
        folding: Option<Folding<'_>>,
    ) -> Result<()> {
        let parcel = self.receive(from, Step::Data).await?;
        if into.len() > EAGER {
            return fetcher.fetch(from, &parcel, into, folding).await;
        }
        transfer::place(into, &parcel, folding);
        self.team.engine().recycle(parcel);
        Ok(())
    }

    /// Lends and fetches side by side. `own` is a local copy to make meanwhile.
    pub(super) async fn exchange(
        &self,
        loans: Vec<(usize, &[u8])>,
        fetches: Vec<(usize, &mut [u8])>,
        own: Option<(&mut [u8], &[u8])>,
    ) -> Result<()> {
        let fetching = async {
            own.into_iter().for_each(|(into, bytes)| into.copy_from_slice(bytes));
            let mut fetcher = Fetcher::new(self);
            for (from, into) in fetches {
                self.fetch(&mut fetcher, from, into, None).await?;
            }
            fetcher.finish().await
        };
        both(self.lend(loans), fetching).await
    }

    /// The same slice for each other member.
    pub(super) fn to_all<'b>(&self, bytes: &'b [u8]) -> Vec<(usize, &'b [u8])> {
        self.others().into_iter().rev().map(|rank| (rank, bytes)).collect()
    }

    /// Each other member's block of `all`.
    pub(super) fn to_each<'b>(&self, all: &'b [u8]) -> Vec<(usize, &'b [u8])> {
        let len = all.len() / self.team.num_pes();
        self.others().into_iter().rev().map(|rank| (rank, &all[rank * len..][..len])).collect()
    }

    /// Cuts `all` into this member's block and the others', in the order of `others`.
    pub(super) fn cut<'b>(
        &self,
        mut all: &'b mut [u8],
        len_of: impl Fn(usize) -> usize,
    ) -> (&'b mut [u8], Vec<(usize, &'b mut [u8])>) {
        let next_block = |rank| (rank, all.split_off_mut(..len_of(rank)).expect("the blocks fit"));
        let mut blocks: Vec<_> = (0..self.team.num_pes()).map(next_block).collect();
        blocks.rotate_left(self.team.my_pe());
        let (_, mine) = blocks.remove(0);
        blocks.reverse();
        (mine, blocks)
    }

    /// This member's parent and children in a binomial tree, the largest subtree first.
    pub(super) fn tree(&self, root: usize) -> (Option<usize>, Vec<usize>) {
        let size = self.team.num_pes();
        let place = self.team.rank_before(root);
        let span = if place == 0 { size.next_power_of_two() } else { 1 << place.trailing_zeros() };
        let distances =
            (0..span.ilog2()).rev().map(|bit| 1 << bit).filter(|distance| place + distance < size);
        (
            (place > 0).then(|| self.team.rank_before(span)),
            distances.map(|distance| self.team.rank_after(distance)).collect(),
        )
    }

    pub(super) async fn broadcast(&self, root: usize, data: &mut [u8]) -> Result<()> {
        if data.len() <= RUMOUR {
            data.copy_from_slice(&self.cargo);
            return Ok(());
        }
        if suits_a_pipeline(data.len(), self.team.num_pes()) {
            return self.pipeline(root, data).await;
        }
        let (parent, children) = self.tree(root);
        if let Some(parent) = parent {
            self.exchange(Vec::new(), vec![(parent, data)], None).await?;
        }
        self.lend(children.into_iter().map(|child| (child, &*data)).collect()).await
    }

    /// Passes `data` down a chain, each member lending one segment while it fetches the next.
    async fn pipeline(&self, root: usize, data: &mut [u8]) -> Result<()> {
        let (team, len) = (self.team, data.len());
        let previous = Some(team.rank_before(1)).filter(|_| team.my_pe() != root);
        let next = Some(team.rank_after(1)).filter(|&next| next != root);
        let mut held = 0..0;
        for range in
            pieces(0..len, segment_len(len, team.num_pes()), 1).chain(std::iter::once(len..len))
        {
            let (before, after) = data.split_at_mut(range.start);
            let loan = next.filter(|_| !held.is_empty()).map(|next| (next, &before[held.clone()]));
            let fetch = previous
                .filter(|_| !range.is_empty())
                .map(|previous| (previous, &mut after[..range.len()]));
            self.exchange(Vec::from_iter(loan), Vec::from_iter(fetch), None).await?;
            held = range;
        }
        Ok(())
    }

    /// Gathers to `root`, or to all. Only those that receive use `all`.
    pub(super) async fn gather(
        &self,
        root: Option<usize>,
        mine: &[u8],
        all: &mut [u8],
    ) -> Result<()> {
        let receives = root.is_none_or(|root| root == self.team.my_pe());
        if is_gathered(self.team, mine) {
            for rank in (0..self.team.num_pes()).filter(|_| receives) {
                all[rank * mine.len()..][..mine.len()]
                    .copy_from_slice(self.block_of(rank, mine.len()));
            }
            return Ok(());
        }
        let loans = match root {
            Some(root) if !receives => return self.lend(vec![(root, mine)]).await,
            Some(_) => Vec::new(),
            None => self.to_all(mine),
        };
        let (own, fetches) = self.cut(all, |_| mine.len());
        self.exchange(loans, fetches, Some((own, mine))).await
    }

    /// Only the root uses `all`.
    pub(super) async fn scatter(&self, root: usize, all: &[u8], mine: &mut [u8]) -> Result<()> {
        let (me, len) = (self.team.my_pe(), mine.len());
        let total = len * self.team.num_pes();
        if total <= GATHERED {
            let mut copy = if me == root { all.to_vec() } else { vec![0; total] };
            self.broadcast(root, &mut copy).await?;
            mine.copy_from_slice(&copy[me * len..][..len]);
            Ok(())
        } else if me == root {
            self.exchange(self.to_each(all), Vec::new(), Some((mine, &all[me * len..][..len])))
                .await
        } else {
            self.exchange(Vec::new(), vec![(root, mine)], None).await
        }
    }

    pub(super) async fn all_to_all(&self, outgoing: &[u8], incoming: &mut [u8]) -> Result<()> {
        let (me, size) = (self.team.my_pe(), self.team.num_pes());
        let len = outgoing.len() / size;
        if len == 0 {
            return Ok(());
        }
        if len <= RELAYED_BLOCK && size > DIRECT_TEAM {
            return self.relay(outgoing, incoming, len).await;
        }
        let (own, fetches) = self.cut(incoming, |_| len);
        self.exchange(self.to_each(outgoing), fetches, Some((own, &outgoing[me * len..][..len])))
            .await
    }

    /// Bruck's all-to-all: a block that must go a distance travels one bit of it in each round.
    async fn relay(&self, outgoing: &[u8], incoming: &mut [u8], len: usize) -> Result<()> {
        let team = self.team;
        let mut by_distance = outgoing.to_vec();
        by_distance.rotate_left(team.my_pe() * len);
        for bit in 0..team.num_pes().next_power_of_two().ilog2() {
            let hop = 1 << bit;
            let moving = (0..team.num_pes()).filter(|distance| distance & hop != 0);
            let places: Vec<_> =
                moving.map(|distance| distance * len..(distance + 1) * len).collect();
            let leaving =
                places.iter().map(|place| &by_distance[place.clone()]).collect::<Vec<_>>().concat();
            self.send(team.rank_after(hop), Step::Data, &[&leaving]);
            let arrived = self.receive(team.rank_before(hop), Step::Data).await?;
            for (place, block) in places.into_iter().zip(arrived.chunks(len)) {
                by_distance[place].copy_from_slice(block);
            }
        }
        for (distance, block) in by_distance.chunks(len).enumerate() {
            incoming[team.rank_before(distance) * len..][..len].copy_from_slice(block);
        }
        Ok(())
    }
}
