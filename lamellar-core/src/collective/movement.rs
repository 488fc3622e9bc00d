//! Algorithms that move bytes without combining them.

use super::barrier::Inline;
use super::barrier::direct::{self, Blocks};
use super::call::Call;
use super::hierarchy;
use super::participants::Participants;
use crate::base::copy_bytes;
use crate::base::items::Staging;
use crate::transfer::pipeline::pieces;
use crate::{Result, Team};

/// The longest broadcast that is sent inline with the barrier, where it may reach a PE several times.
pub(super) const BROADCAST: usize = 1 << 10;

/// Up to this total, a gather or scatter sends everything to every member, for logarithmic depth.
const GATHERED: usize = 32 << 10;

/// An all-to-all among more than `DIRECT_TEAM` members uses Bruck's algorithm up to this block
/// length.
const BRUCK_BLOCK: usize = 256;
pub(super) const DIRECT_TEAM: usize = 8;

const SEGMENTS_AHEAD: usize = 3;

/// The latency of one pipeline step, as the bytes that could be moved in that time.
const STEP_COST: usize = 32 << 10;

/// The inline data of a broadcast or scatter of `len` bytes. Only the root's `bytes` are used.
pub(super) fn inline_broadcast(len: usize, is_root: bool, bytes: &[u8]) -> Inline<'_> {
    if is_root && len <= BROADCAST { Inline::Broadcast(bytes) } else { Inline::None }
}

/// The inline data of a gather.
pub(super) fn block<'a>(team: &Team, mine: &'a [u8]) -> Inline<'a> {
    if is_gathered(team, mine) { Inline::Block(mine) } else { Inline::None }
}

pub(super) fn is_gathered(team: &Team, mine: &[u8]) -> bool {
    mine.len() * team.num_pes() <= GATHERED
}

/// Whether the root sends `len` bytes to each member directly, on the barrier. Across hosts its link
/// carries each copy, so a tree is soon quicker.
#[inline]
pub(super) fn is_direct_broadcast(team: &Team, len: usize) -> bool {
    direct::suits(team, len)
        && (len * (team.num_pes() - 1) <= STEP_COST || team.group().hosts().count() == 1)
}

/// Puts the direct `blocks` in `all`, in rank order, with `own` as this member's.
#[inline]
pub(super) fn place_blocks(team: &Team, blocks: &Blocks, own: &[u8], all: &mut [u8]) {
    for rank in 0..team.num_pes() {
        let block = if rank == team.my_pe() { own } else { blocks.from(rank) };
        copy_bytes(&mut all[rank * own.len()..][..own.len()], block);
    }
}

/// The segment length that minimises the time to pipeline `len` bytes through `size` members.
pub(super) fn segment_len(len: usize, size: usize) -> usize {
    let segments = (size.saturating_sub(2) * (len / STEP_COST)).isqrt();
    len.div_ceil(segments.max(1))
}

/// Whether a pipeline through every member beats a tree.
pub(super) fn suits_a_pipeline(len: usize, size: usize) -> bool {
    len >= size * STEP_COST
}

pub(super) async fn broadcast(call: &Call<'_>, root: usize, data: &mut [u8]) -> Result<()> {
    if data.len() <= BROADCAST {
        data.copy_from_slice(&call.inline);
        return Ok(());
    }
    match hierarchy::of(call, root) {
        None => broadcast_among(&call.everyone(), root, data).await,
        Some(hierarchy) => Box::pin(hierarchy.broadcast(data)).await,
    }
}

/// Gathers to `root`, or to all. Only those that receive use `all`.
pub(super) async fn gather(
    call: &Call<'_>,
    root: Option<usize>,
    mine: &[u8],
    all: &mut [u8],
    staging: Option<&dyn Staging>,
) -> Result<()> {
    if is_gathered(call.team, mine) {
        if root.is_none_or(|root| root == call.team.my_pe()) {
            let len = mine.len();
            for rank in 0..call.team.num_pes() {
                copy_bytes(&mut all[rank * len..][..len], call.block_of(rank, len));
            }
        }
        return Ok(());
    }
    match hierarchy::of(call, 0).filter(|_| root.is_none()) {
        None => gather_among(&call.everyone().staged(staging), root, mine, all).await,
        Some(hierarchy) => Box::pin(hierarchy.all_gather(mine, all, staging)).await,
    }
}

/// Only the root uses `all`.
pub(super) async fn scatter(
    call: &Call<'_>,
    root: usize,
    all: &[u8],
    mine: &mut [u8],
    staging: Option<&dyn Staging>,
) -> Result<()> {
    let (me, len) = (call.team.my_pe(), mine.len());
    let total = len * call.team.num_pes();
    if total > GATHERED {
        return scatter_among(&call.everyone().staged(staging), root, all, mine).await;
    }
    let mut copy = if me == root { all.to_vec() } else { vec![0; total] };
    broadcast(call, root, &mut copy).await?;
    copy_bytes(mine, &copy[me * len..][..len]);
    Ok(())
}

pub(super) async fn broadcast_among(
    peers: &Participants<'_>,
    root: usize,
    data: &mut [u8],
) -> Result<()> {
    if let Some(segment_len) = peers.shared_segment_len() {
        return flat_broadcast(peers, root, data, segment_len).await;
    }
    // A lone receiver forwards nothing.
    if peers.size > 2 && suits_a_pipeline(data.len(), peers.size) {
        return pipeline(&peers.in_step(), root, data).await;
    }
    let (parent, children) = peers.tree(root);
    if let Some(parent) = parent {
        peers.exchange(Vec::new(), vec![(parent, data)], None).await?;
    }
    peers.send_slices(children.into_iter().map(|child| (child, &*data)).collect()).await
}

/// The root sends each segment to all at once, so that they can share one copy of it. It stays at most
/// `SEGMENTS_AHEAD` ahead of the slowest.
async fn flat_broadcast(
    peers: &Participants<'_>,
    root: usize,
    data: &mut [u8],
    segment_len: usize,
) -> Result<()> {
    let segments = data.chunks_mut(segment_len);
    let count = segments.len();
    for (index, segment) in segments.enumerate() {
        if peers.me == root {
            for other in (0..peers.size).filter(|&other| other != root && index >= SEGMENTS_AHEAD) {
                peers.receive(other).await?;
            }
            peers.send_slices(peers.to_all(segment)).await?;
        } else {
            peers.exchange(Vec::new(), vec![(root, segment)], None).await?;
            if index + SEGMENTS_AHEAD < count {
                peers.send(root, &[]);
            }
        }
    }
    Ok(())
}

/// A pipelined chain broadcast: each member forwards one segment while it receives the next.
async fn pipeline(peers: &Participants<'_>, root: usize, data: &mut [u8]) -> Result<()> {
    let len = data.len();
    let previous = Some(peers.before(1)).filter(|_| peers.me != root);
    let next = Some(peers.after(1)).filter(|&next| next != root);
    let mut received = 0..0;
    for range in pieces(0..len, segment_len(len, peers.size), 1).chain(std::iter::once(len..len)) {
        let (before, after) = data.split_at_mut(range.start);
        let outgoing =
            next.filter(|_| !received.is_empty()).map(|next| (next, &before[received.clone()]));
        let fetch = previous
            .filter(|_| !range.is_empty())
            .map(|previous| (previous, &mut after[..range.len()]));
        peers.exchange(Vec::from_iter(outgoing), Vec::from_iter(fetch), None).await?;
        received = range;
    }
    Ok(())
}

/// Gathers to `root`, or to all. Only those that receive use `all`.
pub(super) async fn gather_among(
    peers: &Participants<'_>,
    root: Option<usize>,
    mine: &[u8],
    all: &mut [u8],
) -> Result<()> {
    if let Some(root) = root.filter(|&root| root != peers.me) {
        return peers.send_slices(vec![(root, mine)]).await;
    }
    let (own, others) = peers.split_blocks(all, |_| mine.len());
    match root {
        Some(_) => peers.exchange(Vec::new(), others, Some((own, mine))).await,
        None => peers.all_gather(mine, others, Some(own)).await,
    }
}

/// Only the root uses `all`.
pub(super) async fn scatter_among(
    peers: &Participants<'_>,
    root: usize,
    all: &[u8],
    mine: &mut [u8],
) -> Result<()> {
    if peers.me != root {
        return peers.exchange(Vec::new(), vec![(root, mine)], None).await;
    }
    let own = &all[root * mine.len()..][..mine.len()];
    peers.exchange(peers.to_each(all), Vec::new(), Some((mine, own))).await
}

pub(super) async fn all_to_all(
    peers: &Participants<'_>,
    outgoing: &[u8],
    incoming: &mut [u8],
) -> Result<()> {
    let (me, size) = (peers.me, peers.size);
    let len = outgoing.len() / size;
    if len == 0 {
        return Ok(());
    }
    if len <= BRUCK_BLOCK && size > DIRECT_TEAM {
        return bruck_all_to_all(peers, outgoing, incoming, len).await;
    }
    let (own, fetches) = peers.split_blocks(incoming, |_| len);
    peers
        .exchange(peers.to_each(outgoing), fetches, Some((own, &outgoing[me * len..][..len])))
        .await
}

/// An all-to-all whose blocks have the lengths `sent` and `received`.
pub(super) async fn all_to_all_varying(
    peers: &Participants<'_>,
    mut outgoing: &[u8],
    sent: &[usize],
    incoming: &mut [u8],
    received: &[usize],
) -> Result<()> {
    let next_block = |&len| outgoing.split_off(..len).expect("the blocks fit");
    let blocks: Vec<_> = sent.iter().map(next_block).collect();
    let sends = peers.others().into_iter().rev().map(|peer| (peer, blocks[peer]));
    let sends = sends.filter(|(_, block)| !block.is_empty()).collect();
    let (own, mut fetches) = peers.split_blocks(incoming, |peer| received[peer]);
    fetches.retain(|(_, block)| !block.is_empty());
    peers.exchange(sends, fetches, Some((own, blocks[peers.me]))).await
}

/// Bruck's all-to-all: round `k` forwards the blocks whose distance has bit `k` set.
async fn bruck_all_to_all(
    peers: &Participants<'_>,
    outgoing: &[u8],
    incoming: &mut [u8],
    len: usize,
) -> Result<()> {
    let mut by_distance = outgoing.to_vec();
    by_distance.rotate_left(peers.me * len);
    for bit in 0..peers.size.next_power_of_two().ilog2() {
        let hop = 1 << bit;
        let moving = (0..peers.size).filter(|distance| distance & hop != 0);
        let ranges: Vec<_> = moving.map(|distance| distance * len..(distance + 1) * len).collect();
        let leaving =
            ranges.iter().map(|range| &by_distance[range.clone()]).collect::<Vec<_>>().concat();
        peers.send(peers.after(hop), &leaving);
        let arrived = peers.receive(peers.before(hop)).await?;
        for (range, block) in ranges.into_iter().zip(arrived.chunks(len)) {
            by_distance[range].copy_from_slice(block);
        }
    }
    for (distance, block) in by_distance.chunks(len).enumerate() {
        incoming[peers.before(distance) * len..][..len].copy_from_slice(block);
    }
    Ok(())
}
