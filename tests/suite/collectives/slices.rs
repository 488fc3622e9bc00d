//! Every algorithm on slices, on both sides of the size at which it takes over.

use std::collections::BTreeSet;

use lamellar::Result;
use lamellar::prelude::*;

use super::serial;
use crate::support::data::{Affine, assert_same, noise};
use crate::support::with_and_without_rdma;

// The runtime's thresholds in bytes, as `docs/collectives.md` lists them.
const INLINE_BROADCAST: usize = 1 << 10;
const GATHERED: usize = 32 << 10;
const RELAYED_BLOCK: usize = 256;
const PIPELINED_PER_PE: usize = 32 << 10;
const GATHERED_REDUCTION: usize = 4 << 10;
const LONG_REDUCTION: usize = 32 << 10;
const LONG_REDUCTION_PER_PE: usize = 2 << 10;
const SCRATCH: usize = 256 << 10;
const CHUNK: usize = 16 << 10;
const DIRECT_REDUCTION: usize = 64 << 10;
const RANGES_IN_FLIGHT: usize = 3 * (512 << 10);
const PULL: usize = 4 << 20;

fn direct_block(world: &World) -> usize {
    match world.backend() {
        "tcp" => 128 << 10,
        "ofi" | "mpi" => 63 << 10,
        _ => 32 << 10,
    }
}

fn eager_limit(team: &Team) -> usize {
    ((1 << 20) / team.num_pes()).clamp(16 << 10, 512 << 10)
}

/// The work grows with the square of a team's size, so a debug build leaves out the large ones.
macro_rules! on_many_team_sizes {
    ($test:ident) => {
        #[cfg(debug_assertions)]
        with_and_without_rdma!(pes = [1, 2, 3, 5], $test);
        #[cfg(not(debug_assertions))]
        with_and_without_rdma!(pes = [1, 2, 3, 5, 6, 7, 12], $test);
    };
}

fn around(bytes: usize) -> [usize; 3] {
    let len = bytes / size_of::<Affine>();
    [len.saturating_sub(1), len, len + 1]
}

/// The shortest lengths, and those around each of `thresholds`.
fn lengths(team: &Team, thresholds: &[usize]) -> BTreeSet<usize> {
    let shortest = [0, 1, team.num_pes() - 1, team.num_pes() + 1];
    thresholds.iter().copied().flat_map(around).chain(shortest).collect()
}

on_many_team_sizes!(broadcast);
async fn broadcast(world: World) -> Result<()> {
    let size = world.num_pes();
    let thresholds =
        [INLINE_BROADCAST, direct_block(&world), eager_limit(&world), size * PIPELINED_PER_PE];
    for len in lengths(&world, &thresholds) {
        for root in 0..size {
            serial::broadcast::<Affine>(&world, root, len).await?;
        }
    }
    Ok(())
}

on_many_team_sizes!(gathers);
async fn gathers(world: World) -> Result<()> {
    for len in
        lengths(&world, &[GATHERED / world.num_pes(), direct_block(&world), eager_limit(&world)])
    {
        serial::all_gather::<Affine>(&world, len).await?;
        for root in 0..world.num_pes() {
            serial::gather::<Affine>(&world, root, len).await?;
        }
    }
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn an_all_gather_of_many_segments(world: World) -> Result<()> {
    for len in around(5 * eager_limit(&world)) {
        serial::all_gather::<Affine>(&world, len).await?;
    }
    Ok(())
}

on_many_team_sizes!(scatter);
async fn scatter(world: World) -> Result<()> {
    let size = world.num_pes();
    for len in lengths(
        &world,
        &[INLINE_BROADCAST / size, GATHERED / size, direct_block(&world), eager_limit(&world)],
    ) {
        for root in 0..size {
            serial::scatter::<Affine>(&world, root, len).await?;
        }
    }
    Ok(())
}

// Blocks are relayed from 9 PEs on.
with_and_without_rdma!(pes = [1, 2, 3, 5, 6, 7, 8, 9, 12], all_to_all);
async fn all_to_all(world: World) -> Result<()> {
    for len in
        lengths(&world, &[RELAYED_BLOCK, direct_block(&world), eager_limit(&world).min(4 * CHUNK)])
    {
        serial::all_to_all::<Affine>(&world, len).await?;
    }
    Ok(())
}

on_many_team_sizes!(reductions);
async fn reductions(world: World) -> Result<()> {
    let size = world.num_pes();
    let direct = direct_block(&world).min(DIRECT_REDUCTION / (size - 1).max(1));
    for len in lengths(&world, &[GATHERED_REDUCTION / size, direct, LONG_REDUCTION, size * CHUNK]) {
        serial::all_reduce::<Affine>(&world, len).await?;
        for root in 0..size {
            serial::reduce::<Affine>(&world, root, len).await?;
        }
    }
    Ok(())
}

on_many_team_sizes!(reductions_in_several_parts);
async fn reductions_in_several_parts(world: World) -> Result<()> {
    let size = world.num_pes();
    let lengths = [eager_limit(&world), SCRATCH, RANGES_IN_FLIGHT]
        .into_iter()
        .flat_map(|block| around(size * block));
    for (turn, len) in lengths.enumerate() {
        serial::all_reduce::<Affine>(&world, len).await?;
        serial::reduce::<Affine>(&world, turn % size, len).await?;
    }
    Ok(())
}

on_many_team_sizes!(reduce_scatter);
async fn reduce_scatter(world: World) -> Result<()> {
    let size = world.num_pes();
    let thresholds =
        [GATHERED_REDUCTION / size / size, LONG_REDUCTION / size, CHUNK, eager_limit(&world)];
    for len in lengths(&world, &thresholds) {
        serial::reduce_scatter::<Affine>(&world, len).await?;
    }
    Ok(())
}

on_many_team_sizes!(scans);
async fn scans(world: World) -> Result<()> {
    for len in lengths(&world, &[world.num_pes() * PIPELINED_PER_PE, SCRATCH]) {
        serial::scan::<Affine>(&world, len).await?;
        serial::exclusive_scan::<Affine>(&world, len).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, slices_of_several_pulls);
async fn slices_of_several_pulls(world: World) -> Result<()> {
    for len in around(PULL) {
        serial::every_collective::<Affine>(&world, len % 2, len).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = [3, 9], items_of_three_bytes_are_never_cut);
async fn items_of_three_bytes_are_never_cut(world: World) -> Result<()> {
    let longest = if world.num_pes() == 3 { 3 * SCRATCH } else { CHUNK };
    for bytes in [0, RELAYED_BLOCK, GATHERED_REDUCTION, CHUNK, longest] {
        let len = bytes / 3 + 1;
        serial::every_collective::<[u8; 3]>(&world, len % world.num_pes(), len).await?;
    }
    Ok(())
}

#[lamellar::test(pes = [1, 3, 9])]
async fn items_may_have_no_size(world: World) -> Result<()> {
    for len in [0, 1, 1000] {
        serial::every_collective::<()>(&world, world.num_pes() - 1, len).await?;
    }
    Ok(())
}

with_and_without_rdma!(pes = 3, an_item_may_be_longer_than_a_piece);
async fn an_item_may_be_longer_than_a_piece(world: World) -> Result<()> {
    type Huge = [[u8; 4096]; 24];
    let splice = |lower: Huge, mut higher: Huge| {
        higher[0] = lower[0];
        higher
    };
    // With fewer items than PEs, some PE's block is empty.
    for len in [1, 4] {
        let items = |rank: usize| vec![[[rank as u8; _]; _]; len];
        let mut data = items(world.my_pe());
        world.all_reduce(&mut data, splice).await?;
        assert_same(&data, &vec![splice(items(0)[0], items(2)[0]); len]);
    }
    Ok(())
}

#[lamellar::test(pes = 67, timeout = 300)]
async fn a_team_whose_barrier_takes_three_rounds(world: World) -> Result<()> {
    let size = world.num_pes();
    for (root, len) in [(0, 1), (size - 1, 5), (9, 100)] {
        serial::every_collective::<[u8; 3]>(&world, root, len).await?;
    }
    for len in around(size * LONG_REDUCTION_PER_PE) {
        serial::all_reduce::<Affine>(&world, len).await?;
    }
    assert_eq!(world.all_gather_value(world.my_pe()).await?, Vec::from_iter(0..size));
    Ok(())
}

#[lamellar::test(pes = 2, timeout = 600)]
#[ignore = "slow"]
async fn a_broadcast_past_2_gib(world: World) -> Result<()> {
    const LEN: usize = (1 << 31) + 8;
    let stretch = noise::<u8>(0, 1_000_003);
    let mut data = vec![0; LEN];
    if world.my_pe() == 1 {
        for part in data.chunks_mut(stretch.len()) {
            part.copy_from_slice(&stretch[..part.len()]);
        }
    }
    world.broadcast(1, &mut data).await?;
    for part in data.chunks(stretch.len()) {
        assert_same(part, &stretch[..part.len()]);
    }
    Ok(())
}
