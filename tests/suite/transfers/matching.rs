//! Which receive gets which slice.

use futures::future::try_join_all;
use futures::try_join;
use lamellar::Result;
use lamellar::prelude::*;

use super::expect_noise;
use crate::support::data::{Affine, Item, LONG, assert_same, junk, noise};
use crate::support::{next_pe, previous_pe, reversed, with_and_without_rdma};

/// Passes a slice to the next PE, whose buffer has room to spare.
async fn shift<T: Item>(team: &Team, len: usize) -> Result<()> {
    let (outgoing, mut buffer) = (noise::<T>(team.my_pe(), len), junk::<T>(len + 2));
    let ((), received) = try_join!(
        team.send_slice(next_pe(team), u64::MAX, &outgoing),
        team.receive_slice(previous_pe(team), u64::MAX, &mut buffer),
    )?;
    assert_eq!((received.source, received.len), (previous_pe(team), len));
    assert_same(&buffer[..len], &noise(previous_pe(team), len));
    assert_same(&buffer[len..], &junk(len + 2)[len..]);
    Ok(())
}

with_and_without_rdma!(pes = [1, 2, 3], every_size_reaches_another_pe_or_oneself);
async fn every_size_reaches_another_pe_or_oneself(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    // Where a slice starts to take several chunks, to wait, and to take two pulls.
    for bytes in [64, 16 << 10, 64 << 10, 255 << 10, 512 << 10, 4 << 20] {
        let len = bytes / size_of::<Affine>();
        for len in len - 1..=len + 1 {
            shift::<Affine>(&team, len).await?;
        }
        shift::<[u8; 3]>(&team, bytes / 3 + 1).await?;
    }
    shift::<()>(&team, 1000).await
}

/// A receiver takes its first slices of one length in each of its two ways, to time them.
#[lamellar::test(pes = 2)]
async fn long_slices_in_one_direction_are_whole_however_they_are_taken(world: World) -> Result<()> {
    let mut buffer = junk::<u8>(LONG);
    for seed in 0..10 {
        if world.my_pe() == 0 {
            buffer.copy_from_slice(&noise(seed, LONG));
            world.send_slice(1, 0, &buffer).await?;
        } else {
            expect_noise(&world, 0, 0, seed, LONG).await?;
        }
    }
    Ok(())
}

/// Long and short slices, mixed.
fn len_of(index: usize) -> usize {
    [3, 100_000, 0, 2000, 20_000][index % 5]
}

with_and_without_rdma!(pes = [1, 3], the_calls_set_the_order_for_each_source_and_tag);
async fn the_calls_set_the_order_for_each_source_and_tag(world: World) -> Result<()> {
    const EACH: usize = 20;
    const TAGS: usize = 3;
    let (me, size) = (world.my_pe(), world.num_pes());
    let transfers: Vec<_> = (0..size)
        .flat_map(|pe| (0..TAGS * EACH).map(move |index| (pe, (index % TAGS) as u64, index)))
        .collect();
    let slice = |source: usize, index| noise::<u8>(index * size + source, len_of(index));
    let outgoing: Vec<_> = (0..TAGS * EACH).map(|index| slice(me, index)).collect();
    let mut by_tag = transfers.clone();
    by_tag.sort_by_key(|&(_, tag, _)| std::cmp::Reverse(tag));

    for receives_first in [false, true] {
        let mut buffers: Vec<_> =
            by_tag.iter().map(|&(.., index)| junk::<u8>(len_of(index))).collect();
        let send_all = || -> Vec<_> {
            let send =
                |&(pe, tag, index): &(_, _, usize)| world.send_slice(pe, tag, &outgoing[index]);
            transfers.iter().map(send).collect()
        };
        let early_sends = (!receives_first).then(send_all);
        world.barrier().await?;
        let receives: Vec<_> = (by_tag.iter().zip(&mut buffers))
            .map(|(&(pe, tag, _), buffer)| world.receive_slice(pe, tag, buffer))
            .collect();
        world.barrier().await?;
        let sends = early_sends.unwrap_or_else(send_all);
        try_join!(try_join_all(sends.into_iter().rev()), try_join_all(receives.into_iter().rev()))?;
        for (&(pe, _, index), buffer) in by_tag.iter().zip(&buffers) {
            assert_same(buffer, &slice(pe, index));
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 5], a_receive_from_any_reports_source_and_length);
async fn a_receive_from_any_reports_source_and_length(world: World) -> Result<()> {
    const EACH: usize = 10;
    let team = reversed(&world).await?;
    let slice = |source: usize, index| noise::<u8>(source, len_of(source + index) + index);
    let sends: Vec<_> =
        (0..EACH).map(|index| team.send_vec(0, 7, slice(team.my_pe(), index))).collect();
    if team.my_pe() == 0 {
        let (mut counts, mut buffer) = (vec![0; team.num_pes()], junk::<u8>(LONG));
        for _ in 0..EACH * team.num_pes() {
            let received = team.receive_slice(None, 7, &mut buffer).await?;
            assert_same(&buffer[..received.len], &slice(received.source, counts[received.source]));
            counts[received.source] += 1;
        }
    }
    try_join_all(sends).await.map(drop)
}

#[lamellar::test(pes = 1)]
async fn the_earlier_receive_wins_whether_or_not_it_names_its_source(world: World) -> Result<()> {
    let receives = [None, Some(0), None].map(|source| world.receive_vec(source, 0, vec![0_u8]));
    for value in 0..3_u8 {
        world.send_slice(0, 0, &[value]).await?;
    }
    let values = try_join_all(receives).await?.into_iter().flat_map(|(values, _)| values);
    assert_eq!(Vec::from_iter(values), [0, 1, 2]);
    Ok(())
}

#[lamellar::test(pes = 2)]
async fn each_team_has_its_own_tags(world: World) -> Result<()> {
    let (twin, other) = (world.split(0, 0).await?, next_pe(&world));
    world.send_slice(other, 0, &noise::<u8>(0, 9)).await?;
    twin.send_slice(other, 0, &noise::<u8>(1, 9)).await?;
    expect_noise(&twin, other, 0, 1, 9).await?;
    expect_noise(&world, other, 0, 0, 9).await
}
