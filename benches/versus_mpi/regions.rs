//! One-sided operations from PE 0 on PE 1. Each is completed before the next, unless it is streamed.

use futures::{StreamExt, TryStreamExt, stream};
use lamellar::Result;
use lamellar::prelude::*;

use crate::buffer::{Buffer, MIB};
use crate::sample::{Timing, time};

async fn time_on_first(
    world: &World,
    mut operation: impl AsyncFnMut() -> Result<()>,
) -> Result<Timing> {
    let repeat = async |n| {
        for _ in 0..if world.my_pe() == 0 { n } else { 0 } {
            operation().await?;
        }
        Ok(())
    };
    time(world, repeat).await
}

pub async fn put_latency(world: &World) -> Result<f64> {
    let (region, mut count) = (SharedMemoryRegion::<u64>::new(world, 1).await?, 0);
    let timing = time_on_first(world, async || {
        count += 1;
        region.put(1, 0, count).await
    });
    let timing = timing.await?;
    assert_eq!(region.get(1, ..).await?, [timing.iterations]);
    Ok(timing.seconds * 1e6)
}

pub async fn fetch_add_latency(world: &World) -> Result<f64> {
    let (region, mut count) = (SharedMemoryRegion::<u64>::new(world, 1).await?, 0);
    let timing = time_on_first(world, async || {
        assert_eq!(region.fetch_add(1, 0, 1).await?, count);
        count += 1;
        Ok(())
    });
    Ok(timing.await?.seconds * 1e6)
}

/// A region and a buffer of 1 MiB each, which differ from each other and from PE to PE.
async fn region_and_buffer(world: &World) -> Result<(SharedMemoryRegion<u64>, Buffer)> {
    let region = SharedMemoryRegion::from_input(
        world,
        Buffer::of_blocks([90 + world.my_pe()].into_iter()).items::<u64>(),
    )
    .await?;
    Ok((region, Buffer::of_blocks([world.my_pe()].into_iter())))
}

pub async fn put_bandwidth(world: &World) -> Result<f64> {
    let (region, mut buffer) = region_and_buffer(world).await?;
    let data = &*buffer.items::<u64>();
    let timing = time_on_first(world, async || region.put(1, 0, data).await).await?;
    region.get_into(1, 0, buffer.items()).await?;
    buffer.assert_blocks([0].into_iter());
    Ok(MIB as f64 / timing.seconds / 1e9)
}

/// A region needs no copy before it is sent. Two puts overlap, as one of MPI's sends does with the next.
pub async fn streamed_put_bandwidth(world: &World) -> Result<f64> {
    let (region, mut buffer) = region_and_buffer(world).await?;
    let source = SharedMemoryRegion::from_input(world, buffer.items::<u64>()).await?;
    let timing = time(world, async |n| {
        let puts = stream::iter(0..if world.my_pe() == 0 { n } else { 0 });
        puts.map(Ok).try_for_each_concurrent(2, |_| region.put(1, 0, &source)).await
    });
    let timing = timing.await?;
    region.get_into(1, 0, buffer.items()).await?;
    buffer.assert_blocks([0].into_iter());
    Ok(MIB as f64 / timing.seconds / 1e9)
}

pub async fn get_bandwidth(world: &World) -> Result<f64> {
    let (region, mut buffer) = region_and_buffer(world).await?;
    let out = buffer.items::<u64>();
    let timing = time_on_first(world, async || region.get_into(1, 0, &mut *out).await).await?;
    buffer.assert_blocks([if world.my_pe() == 0 { 91 } else { world.my_pe() }].into_iter());
    Ok(MIB as f64 / timing.seconds / 1e9)
}
