//! Lengths and types at the edges.

use lamellar::prelude::*;
use lamellar::{Remote, Result};

use super::next_door;
use crate::support::data::{Affine, LONG, assert_same, junk, noise};
use crate::support::with_and_without_rdma;

/// Puts `len` items between two that must not change, and gets them back in each way.
async fn round_trip<T: Remote>(team: &Team, len: usize) -> Result<()> {
    let (data, mut expected) = (noise::<T>(team.my_pe(), len), junk::<T>(len + 2));
    let (pe, [shared, one_sided]) = next_door(team, &expected).await?;
    expected[1..=len].copy_from_slice(&data);

    shared.put(pe, 1, data).await?;
    assert_same(&shared.get(pe, ..).await?, &expected);
    let staging = OneSidedMemoryRegion::<T>::new(team, len)?;
    shared.get_into(pe, 1, &staging).await?;
    one_sided.put(pe, 1, &staging).await?;
    let mut copy = noise::<T>(team.num_pes(), len + 2);
    one_sided.get_into(pe, 0, &mut copy).await?;
    assert_same(&copy, &expected);
    Ok(())
}

with_and_without_rdma!(pes = 2, every_size_and_type_goes_there_and_back);
async fn every_size_and_type_goes_there_and_back(world: World) -> Result<()> {
    // Where a copy takes two messages, a region takes memory of its own, and a copy must wait.
    for bytes in [64, 16 << 10, (128 << 10) - 192, LONG] {
        let len = bytes / size_of::<Affine>();
        for len in len - 1..=len + 1 {
            round_trip::<Affine>(&world, len).await?;
        }
        round_trip::<[u8; 3]>(&world, bytes / 3 + 1).await?;
    }
    round_trip::<()>(&world, 1000).await
}

with_and_without_rdma!(pes = [1, 2], an_empty_region_takes_empty_copies);
async fn an_empty_region_takes_empty_copies(world: World) -> Result<()> {
    let (pe, regions) = next_door::<u64>(&world, &[]).await?;
    for region in regions {
        assert!(region.is_empty() && region.sub_region(0..0)?.is_empty());
        region.put(pe, 0, Vec::new()).await?;
        region.put_strided(pe, 0, 2, 3, Vec::new()).await?;
        region.get_into(pe, 0, &mut []).await?;
        assert!(region.get(pe, ..).await?.is_empty());
        assert!(region.put(pe, 0, 1).await.is_err() && region.load(pe, 0).await.is_err());
    }
    Ok(())
}

with_and_without_rdma!(pes = 2, zero_sized_items_are_counted_but_take_no_memory);
async fn zero_sized_items_are_counted_but_take_no_memory(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<()>::new(&world, usize::MAX).await?;
    region.put(0, usize::MAX - 3, [(); 3]).await?;
    assert!(region.put(0, usize::MAX - 2, [(); 3]).await.is_err());
    assert_eq!(region.get(0, usize::MAX - 3..).await?.len(), 3);
    Ok(())
}

/// A length past 2 GiB, and an offset past 4 GiB.
async fn long_and_far(world: World) -> Result<()> {
    const LEN: usize = (1 << 31) + 8;
    const AT: usize = (1 << 31) + 16;
    if world.my_pe() == 0 {
        let make = remote!(|cx| -> Result<OneSidedMemoryRegion<u8>> {
            OneSidedMemoryRegion::new(cx.team(), AT + LEN + 8)
        });
        let region = world.spawn(1, make).await??;
        let stretch = noise::<u8>(0, 1_000_003);
        let mut data = stretch.repeat(LEN.div_ceil(stretch.len()));
        data.truncate(LEN);
        region.put(AT, data).await?;
        let copy = region.get(AT..AT + LEN).await?;
        assert_eq!(copy.len(), LEN);
        for chunk in copy.chunks(stretch.len()) {
            assert_same(chunk, &stretch[..chunk.len()]);
        }

        let far = (1 << 32) + 20;
        region.sub_region(far..)?.put(4, [1, 2]).await?;
        assert_eq!(region.get(far..far + 8).await?, [&copy[LEN - 4..], &[1, 2, 0, 0]].concat());
        // An offset cut to 32 bits would have written here.
        assert_eq!(region.get(..64).await?, [0; 64]);
    }
    world.barrier().await
}

#[lamellar::test(timeout = 600, builder = World::builder().rdma(true))]
#[ignore = "slow"]
async fn lengths_and_offsets_pass_32_bits_with_rdma(world: World) -> Result<()> {
    long_and_far(world).await
}

#[lamellar::test(timeout = 600, builder = World::builder().rdma(false))]
#[ignore = "slow"]
async fn lengths_and_offsets_pass_32_bits_without_rdma(world: World) -> Result<()> {
    long_and_far(world).await
}
