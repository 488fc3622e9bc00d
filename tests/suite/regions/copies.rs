//! Puts and gets.

use std::ops::Bound::{Excluded, Included};

use futures::future::try_join_all;
use lamellar::prelude::*;
use lamellar::{MemoryRegion, Result};

use super::{both_kinds, digits, next_door, one_each};
use crate::support::data::{LONG, assert_same, joined, junk, noise};
use crate::support::{block_until, next_pe, reversed, with_and_without_rdma};

with_and_without_rdma!(pes = [1, 2], a_range_is_relative_to_its_parent_at_any_depth);
async fn a_range_is_relative_to_its_parent_at_any_depth(world: World) -> Result<()> {
    let (pe, regions) = next_door(&world, &Vec::from_iter(0..300u32)).await?;
    for region in regions {
        let pair = region.sub_region(..10)?.sub_region(4..9)?.sub_region(1..3)?;
        assert_eq!(pair.get(pe, ..).await?, [5, 6]);
        assert_eq!(region.sub_region((Excluded(4), Included(6)))?.get(pe, ..).await?, [5, 6]);

        let peel = |outer: MemoryRegion<u32>, _| outer.sub_region(1..outer.len() - 1);
        let core = (0..149).try_fold(region.clone(), peel)?;
        assert_eq!(core.get(pe, ..).await?, [149, 150]);
        core.put(pe, 1, 0).await?;
        assert_eq!(region.get(pe, 149..=151).await?, [149, 0, 151]);
    }
    Ok(())
}

with_and_without_rdma!(pes = 3, a_finished_put_is_seen_by_a_message_to_any_pe);
async fn a_finished_put_is_seen_by_a_message_to_any_pe(world: World) -> Result<()> {
    let (pe, regions) = next_door(&world, &[0usize; 3000]).await?;
    for region in regions {
        for round in 1..=30 {
            region.put(pe, 0, vec![round; 3000]).await?;
            let last = remote!(|_cx, region: &MemoryRegion<usize>, pe: usize| -> Result<usize> {
                region.load(pe, 2999).await
            });
            assert_eq!(world.spawn(round % 3, last).await??, round);
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, the_owners_program_takes_no_part);
async fn the_owners_program_takes_no_part(world: World) -> Result<()> {
    for region in both_kinds(&world, 0, &[0u32, 5]).await? {
        if world.my_pe() == 0 {
            block_until("the put lands", || region.read_local(..1).unwrap() == [6]);
        } else {
            region.fetch_add(0, 1, 1).await?;
            region.put(0, 0, region.get(0, 1..).await?).await?;
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 3], put_all_reaches_every_pe_that_holds_a_part);
async fn put_all_reaches_every_pe_that_holds_a_part(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let (me, size) = (team.my_pe(), team.num_pes());
    for len in [0, 3, LONG / 2] {
        for region in both_kinds(&team, 0, &junk::<u8>(size * len)).await? {
            region.put_all(me * len, noise::<u8>(me, len)).await?;
            team.barrier().await?;
            let all = region.get(region.owner().unwrap_or(me), ..).await?;
            assert_same(&all, &joined(0..size, len));
        }
    }
    Ok(())
}

with_and_without_rdma!(pes = 3, put_all_sends_what_its_input_held_before_the_call);
async fn put_all_sends_what_its_input_held_before_the_call(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<u32>::from_input(&world, digits(world.my_pe())).await?;
    if world.my_pe() == 0 {
        region.put_all(1, region.sub_region(..4)?).await?;
    }
    world.barrier().await?;
    assert_eq!(region.read_local(1..5)?, [0, 1, 2, 3]);
    Ok(())
}

with_and_without_rdma!(pes = [1, 2], strided_copies_leave_the_gaps_alone);
async fn strided_copies_leave_the_gaps_alone(world: World) -> Result<()> {
    let regions = one_each(&world, &[0u32; 10]).await?;
    let region = &regions[next_pe(&world)];
    // The last run ends with the region, although a whole stride would not fit.
    region.sub_region(1..)?.put_strided(1, 2, 3, [1, 2, 3, 4, 5, 6]).await?;
    assert_eq!(region.get(..).await?, [0, 0, 1, 2, 0, 3, 4, 0, 5, 6]);
    let mut column = [9; 4];
    region.get_strided(0, 1, 3, &mut column).await?;
    assert_eq!(column, [0, 2, 4, 6]);

    // A stride that is never taken can be anything.
    region.put_strided(0, 2, usize::MAX, [7, 8]).await?;
    region.get_into(0, &mut column).await?;
    assert_eq!(column, [7, 8, 1, 2]);
    Ok(())
}

with_and_without_rdma!(pes = 1, a_copy_within_a_region_reads_before_it_writes);
async fn a_copy_within_a_region_reads_before_it_writes(world: World) -> Result<()> {
    let fresh = || OneSidedMemoryRegion::<u32>::from_input(&world, digits(0));
    let region = fresh().await?;
    region.put_strided(1, 1, 2, region.sub_region(..4)?).await?;
    assert_eq!(region.get(..).await?, [0, 0, 2, 1, 4, 2, 6, 3, 8, 9]);
    let region = fresh().await?;
    region.get_strided(0, 1, 2, &region.sub_region(2..6)?).await?;
    assert_eq!(region.get(..).await?, [0, 1, 0, 2, 4, 6, 6, 7, 8, 9]);
    Ok(())
}

with_and_without_rdma!(pes = 3, many_copies_are_in_flight_at_once);
async fn many_copies_are_in_flight_at_once(world: World) -> Result<()> {
    let (me, size) = (world.my_pe(), world.num_pes());
    for (each, len) in [(300, 5), (8, 100_000)] {
        let region = SharedMemoryRegion::<u8>::new(&world, size * each * len).await?;
        let slots = |writer| {
            (writer * each..(writer + 1) * each)
                .flat_map(|slot| (0..size).map(move |pe| (pe, slot)))
        };
        let put = |(pe, slot)| region.put(pe, slot * len, noise::<u8>(slot * size + pe, len));
        try_join_all(slots(me).map(put)).await?;
        world.barrier().await?;

        let get = |(pe, slot)| region.get(pe, slot * len..(slot + 1) * len);
        let fetched = try_join_all(slots(next_pe(&world)).map(get)).await?;
        let seeds = slots(next_pe(&world)).map(|(pe, slot)| slot * size + pe);
        assert_same(&fetched.concat(), &joined(seeds, len));
    }
    Ok(())
}
