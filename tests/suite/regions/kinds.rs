//! Shared regions, one-sided ones, and the type that holds either.

use lamellar::prelude::*;
use lamellar::{ErrorKind, MemoryRegion, Result};

use super::{digits, one_each};
use crate::support::{expect_error, next_pe, previous_pe, reversed, with_and_without_rdma};

/// Each member writes its world rank to its own slot on every member.
async fn exchange_ranks(team: &Team) -> Result<()> {
    let (me, size) = (team.my_pe(), team.num_pes());
    let region = SharedMemoryRegion::<usize>::new(team, size + 1).await?;
    assert_eq!((region.len(), region.owner()), (size + 1, None));
    assert_eq!((region.team().my_pe(), region.team().num_pes()), (me, size));
    region.write_local(size, &[me])?;
    for pe in 0..size {
        assert_eq!(region.get(pe, me..=me).await?, [0]);
        region.put(pe, me, team.to_world(me).unwrap()).await?;
    }
    team.barrier().await?;
    for pe in 0..size {
        let members = (0..size).map(|rank| team.to_world(rank).unwrap());
        assert_eq!(region.get(pe, ..).await?, Vec::from_iter(members.chain([pe])));
    }
    Ok(())
}

with_and_without_rdma!(pes = [1, 4], a_shared_region_goes_by_the_ranks_of_its_team);
async fn a_shared_region_goes_by_the_ranks_of_its_team(world: World) -> Result<()> {
    exchange_ranks(&world).await?;
    exchange_ranks(&reversed(&world).await?).await?;
    exchange_ranks(&world.split(world.my_pe() % 2, 0).await?).await
}

with_and_without_rdma!(pes = 3, a_one_sided_region_serves_whoever_is_sent_its_handle);
async fn a_one_sided_region_serves_whoever_is_sent_its_handle(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let region = OneSidedMemoryRegion::<u32>::new(&team, 5)?;
    assert_eq!((region.len(), region.owner()), (5, team.my_pe()));

    // The third PE has the handle from the second, not from the owner.
    let tail = region.sub_region(2..)?;
    let visit = remote!(|cx, tail: OneSidedMemoryRegion<u32>| -> Result<usize> {
        tail.put(0, 7).await?;
        let end = tail.sub_region(1..)?;
        let pass_on = remote!(|_cx, end: OneSidedMemoryRegion<u32>| -> Result<usize> {
            end.put(0, [8, 9]).await.map(|()| end.owner())
        });
        cx.team().spawn(next_pe(cx.team()), pass_on).await?
    });
    assert_eq!(team.spawn(next_pe(&team), visit).await??, team.my_pe());
    assert_eq!(region.get(..).await?, [0, 0, 7, 8, 9]);
    Ok(())
}

with_and_without_rdma!(pes = 2, a_handler_makes_a_region_and_replies_with_it);
async fn a_handler_makes_a_region_and_replies_with_it(world: World) -> Result<()> {
    let make = remote!(|cx| -> Result<OneSidedMemoryRegion<u32>> {
        OneSidedMemoryRegion::from_input(cx.team(), digits(cx.my_pe())).await
    });
    let next = next_pe(&world);
    let region = world.spawn(next, make).await??;
    assert_eq!(region.owner(), next);
    assert_eq!(region.get(..).await?, digits(next));
    Ok(())
}

with_and_without_rdma!(pes = 3, a_shared_sub_region_arrives_as_the_receivers_part);
async fn a_shared_sub_region_arrives_as_the_receivers_part(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<u32>::from_input(&world, digits(world.my_pe())).await?;
    let middle = region.sub_region(4..9)?;
    let read = remote!(|_cx, middle: SharedMemoryRegion<u32>| -> Result<Vec<u32>> {
        middle.sub_region(1..3)?.read_local(..)
    });
    let parts: Result<Vec<_>> = world.spawn_all(read).await?.into_iter().collect();
    assert_eq!(parts?, [[5, 6], [105, 106], [205, 206]]);
    Ok(())
}

with_and_without_rdma!(pes = 3, either_kind_travels_and_converts_back_only_to_its_own);
async fn either_kind_travels_and_converts_back_only_to_its_own(world: World) -> Result<()> {
    let (mine, previous) = (digits(world.my_pe()), previous_pe(&world));
    let shared: MemoryRegion<u32> = SharedMemoryRegion::from_input(&world, mine).await?.into();
    let one_sided: MemoryRegion<u32> = one_each(&world, &mine).await?.remove(previous).into();
    let regions = [shared.sub_region(1..)?, one_sided.sub_region(2..)?];
    let echo =
        remote!(|_cx, regions: [MemoryRegion<u32>; 2]| -> [MemoryRegion<u32>; 2] { regions });
    let [shared, one_sided] = world.spawn(next_pe(&world), echo).await?;
    assert_eq!((shared.owner(), one_sided.owner()), (None, Some(previous)));

    let wrong = OneSidedMemoryRegion::try_from(shared.clone());
    expect_error(wrong, ErrorKind::Mismatch, "not a `OneSidedMemoryRegion`");
    let wrong = SharedMemoryRegion::try_from(one_sided.clone());
    expect_error(wrong, ErrorKind::Mismatch, "not a `SharedMemoryRegion`");
    let theirs = digits(previous);
    assert_eq!(SharedMemoryRegion::try_from(shared)?.get(previous, ..).await?, theirs[1..]);
    assert_eq!(OneSidedMemoryRegion::try_from(one_sided)?.get(..).await?, theirs[2..]);
    Ok(())
}
