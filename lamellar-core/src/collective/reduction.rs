//! Reduction algorithms on bytes.
//!
//! Operands are combined in the participants' order, in a pattern that depends only on the sizes.
//! Where several members compute the same result, they run the same code on the same operands, so
//! floats get the same bits.

use super::barrier::Inline;
use super::barrier::direct::{self, Blocks, share_of};
use super::call::Call;
use super::combine::Combine;
use super::hierarchy;
use super::movement::DIRECT_TEAM;
use super::participants::Participants;
use crate::base::copy_bytes;
use crate::base::futures::try_join;
use crate::base::items::{Staging, loaded};
use crate::engine::received;
use crate::transfer::pipeline::pieces;
use crate::transfer::{BulkReceiver, Folding};
use crate::{Result, Team};

/// Up to this total over the team, the data is all-gathered inline and each member reduces it
/// locally.
const GATHERED: usize = 4 << 10;

/// The most that a member receives directly. Beyond two members this binds before any transport's limit, so
/// the order of the operands does not depend on the transport.
const DIRECT: usize = 64 << 10;

/// Above `LONG` bytes in all and `LONG_BLOCK` per member, each member reduces only its own block.
/// A few members on one host do so below `LONG` too, since their messages cost little.
const LONG: usize = 32 << 10;
pub(super) const LONG_BLOCK: usize = 2 << 10;

/// The most scratch memory that a member uses at once.
pub(super) const SCRATCH: usize = 256 << 10;

/// The inline data of a reduction of `data`.
#[inline]
pub(super) fn inline<'a>(team: &Team, data: &'a [u8]) -> Inline<'a> {
    if is_gathered(team, data) { Inline::Block(data) } else { Inline::None }
}

#[inline]
pub(super) fn is_gathered(team: &Team, data: &[u8]) -> bool {
    data.len() * team.num_pes() <= GATHERED
}

/// Whether every member's `data` goes to its receivers directly, on the barrier.
#[inline]
pub(super) fn is_direct(team: &Team, data: &[u8]) -> bool {
    direct::suits(team, data.len()) && data.len() * (team.num_pes() - 1) <= DIRECT
}

/// Whether an all-reduce is [by blocks](reduce_by_blocks), and these can go on the barrier. That saves a message
/// to each member.
pub(super) fn has_direct_shares(team: &Team, data: &[u8], item_size: usize) -> bool {
    let size = team.num_pes();
    let is_few_on_one_host = || size <= DIRECT_TEAM && team.group().hosts().count() == 1;
    is_long_for(size, data, is_few_on_one_host)
        && direct::suits(team, share_of(data.len(), item_size, size, size - 1).len())
}

/// Combines the other members' `blocks` with this one's `data`, in rank order.
#[inline]
pub(super) fn fold_direct(team: &Team, blocks: &Blocks, data: &mut [u8], op: &impl Combine) {
    // Every member uses only `append`, since `prepend` compiles separately and could pick another NaN.
    let own = (team.my_pe() > 0).then(|| received::copy(team.engine(), data));
    if own.is_some() {
        copy_bytes(data, blocks.from(0));
    }
    for rank in 1..team.num_pes() {
        op.append(
            data,
            own.as_deref().filter(|_| rank == team.my_pe()).unwrap_or(blocks.from(rank)),
        );
    }
    if let Some(own) = own {
        received::recycle(team.engine(), own);
    }
}

/// A member's role in recursive doubling.
///
/// The algorithm needs a power of two, so each of the first few odd ranks sends its value to the rank
/// before it, skips the rounds, and receives the result.
pub(super) enum Doubling {
    Idle { proxy: usize },
    Active { for_next: bool, partners: Vec<usize> },
}

impl Doubling {
    pub(super) fn of(group: &Participants<'_>) -> Self {
        let (me, rounds) = (group.me, group.size.ilog2());
        let pairs = group.size - (1 << rounds);
        let is_paired = me < 2 * pairs;
        if is_paired && me % 2 == 1 {
            return Self::Idle { proxy: me - 1 };
        }
        let index = if is_paired { me / 2 } else { me - pairs };
        let partners =
            (0..rounds).map(|bit| index ^ 1 << bit).map(|other| other + other.min(pairs));
        Self::Active { for_next: is_paired, partners: partners.collect() }
    }
}

pub(super) async fn all_reduce(call: &Call<'_>, data: &mut [u8], op: &dyn Combine) -> Result<()> {
    if !is_gathered(call.team, data) {
        return match hierarchy::for_reduction(call, 0, op.commutes()) {
            None => all_reduce_among(&call.everyone(), data, op).await,
            Some(hierarchy) => Box::pin(hierarchy.all_reduce(data, op)).await,
        };
    }
    data.copy_from_slice(call.block_of(0, data.len()));
    for rank in 1..call.team.num_pes() {
        op.append(data, call.block_of(rank, data.len()));
    }
    Ok(())
}

pub(super) async fn reduce(
    call: &Call<'_>,
    root: usize,
    data: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    if is_gathered(call.team, data) {
        return if root == call.team.my_pe() { all_reduce(call, data, op).await } else { Ok(()) };
    }
    match hierarchy::for_reduction(call, root, op.commutes()) {
        None => reduce_among(&call.everyone(), root, data, op).await,
        Some(hierarchy) => Box::pin(hierarchy.reduce(data, op)).await,
    }
}

pub(super) async fn reduce_scatter(
    call: &Call<'_>,
    all: &[u8],
    mine: &mut [u8],
    op: &dyn Combine,
    staging: Option<&dyn Staging>,
) -> Result<()> {
    let everyone = call.everyone().staged(staging);
    let own = everyone.me * mine.len()..(everyone.me + 1) * mine.len();
    if !is_long(&everyone, all) {
        let mut copy = all.to_vec();
        all_reduce(call, &mut copy, op).await?;
        copy_bytes(mine, &copy[own]);
        return Ok(());
    }
    if let Some(hierarchy) = hierarchy::for_reduction(call, 0, op.commutes()) {
        return Box::pin(hierarchy.reduce_scatter(all, mine, op, staging)).await;
    }
    loaded(staging, &all[own.clone()]).await;
    copy_bytes(mine, &all[own]);
    fold_blocks(&everyone, everyone.to_each(all), mine, op).await
}

fn is_long(peers: &Participants<'_>, data: &[u8]) -> bool {
    is_long_for(peers.size, data, || peers.are_few_on_one_host())
}

fn is_long_for(size: usize, data: &[u8], is_few_on_one_host: impl Fn() -> bool) -> bool {
    data.len() > size * LONG_BLOCK && (data.len() > LONG || is_few_on_one_host())
}

/// Ends an all-reduce that [`has_direct_shares`], with the operands in the order of [`fold_blocks`].
pub(super) async fn all_reduce_shares(
    call: &Call<'_>,
    data: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    let (peers, mut blocks, len) = (call.everyone(), call.take_blocks(), data.len());
    let (mine, others) =
        peers.split_blocks(data, |rank| share_of(len, op.item_size(), peers.size, rank).len());
    for rank in (0..peers.me).rev() {
        op.prepend(mine, blocks.from(rank));
    }
    for rank in peers.me + 1..peers.size {
        op.append(mine, blocks.from(rank));
    }
    blocks.clear(peers.engine());
    peers.all_gather(mine, others, None).await
}

pub(super) async fn all_reduce_among(
    peers: &Participants<'_>,
    data: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    if is_long(peers, data) {
        reduce_by_blocks(peers, None, data, op).await
    } else {
        recursive_doubling(peers, data, op).await
    }
}

async fn recursive_doubling(
    peers: &Participants<'_>,
    data: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    let (me, engine) = (peers.me, peers.engine());
    let (for_next, partners) = match Doubling::of(peers) {
        Doubling::Active { for_next, partners } => (for_next, partners),
        Doubling::Idle { proxy } => {
            peers.send(proxy, data);
            copy_bytes(data, &peers.receive(proxy).await?);
            return Ok(());
        }
    };
    if for_next {
        op.append(data, &peers.receive(me + 1).await?);
    }
    for partner in partners {
        peers.send(partner, data);
        let mut higher = peers.receive(partner).await?;
        // Both partners use `append`, since `prepend` compiles separately and could pick the other
        // NaN.
        if partner < me {
            let lower = std::mem::replace(&mut higher, received::copy(engine, data));
            copy_bytes(data, &lower);
            received::recycle(engine, lower);
        }
        op.append(data, &higher);
        received::recycle(engine, higher);
    }
    if for_next {
        peers.send(me + 1, data);
    }
    Ok(())
}

/// Sends the others their blocks and reduces theirs into `mine`: first the lower indices, descending,
/// then the higher ones, ascending.
pub(super) async fn fold_blocks(
    peers: &Participants<'_>,
    sends: Vec<(usize, &[u8])>,
    mine: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    let (me, item_size) = (peers.me, op.item_size());
    let folding = async {
        let prepend = Folding {
            item_size,
            is_builtin: op.commutes(),
            fold: &|into, lower| op.prepend(into, lower),
        };
        let append = Folding {
            item_size,
            is_builtin: op.commutes(),
            fold: &|into, higher| op.append(into, higher),
        };
        let mut receiver = BulkReceiver::new(peers.call, true);
        for (earlier, rank) in (0..me).rev().chain(me + 1..peers.size).enumerate() {
            // Only the last fold gives final values.
            receiver.staging = peers.staging.filter(|_| earlier + 2 == peers.size);
            peers
                .fetch(&mut receiver, rank, mine, Some(if rank < me { prepend } else { append }))
                .await?;
        }
        receiver.finish().await
    };
    try_join(peers.send_items(sends, Some(item_size)), folding).await
}

/// Rabenseifner's scheme: a reduce-scatter, then a gather to `root` or to all. Only the receivers'
/// `data` changes.
async fn reduce_by_blocks(
    peers: &Participants<'_>,
    root: Option<usize>,
    data: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    let (size, len) = (peers.size, data.len());
    let len_of = |rank| share_of(len, op.item_size(), size, rank).len();
    // If only the longer blocks waited for their receivers, one member would make most of the copies.
    let in_step = peers.in_step();
    let folders = if peers.is_eager(len_of(size - 1)) { peers } else { &in_step };
    let (mine, others) = peers.split_blocks(data, len_of);
    let sends = others.iter().map(|(rank, block)| (*rank, &**block)).collect();
    match root {
        None => {
            fold_blocks(folders, sends, mine, op).await?;
            peers.all_gather(mine, others, None).await
        }
        Some(root) if root == peers.me => {
            fold_blocks(folders, sends, mine, op).await?;
            peers.exchange(Vec::new(), others, None).await
        }
        Some(root) => {
            let mut scratch = peers.engine().pool.join(&[mine]);
            fold_blocks(folders, sends, &mut scratch, op).await?;
            folders.send_slices(vec![(root, &scratch)]).await?;
            peers.engine().pool.give(scratch);
            Ok(())
        }
    }
}

pub(super) async fn reduce_among(
    peers: &Participants<'_>,
    root: usize,
    data: &mut [u8],
    op: &dyn Combine,
) -> Result<()> {
    if is_long(peers, data) {
        for range in pieces(0..data.len(), peers.size * SCRATCH, op.item_size()) {
            reduce_by_blocks(peers, Some(root), &mut data[range], op).await?;
        }
        Ok(())
    } else if root == peers.me {
        all_reduce_among(peers, data, op).await
    } else {
        all_reduce_among(peers, &mut data.to_vec(), op).await
    }
}
