//! Collectives. Each figure is in microseconds.

use lamellar::Result;
use lamellar::prelude::*;

use crate::buffer::{Buffer, MIB};
use crate::sample::microseconds;

pub async fn barrier(world: &World) -> Result<f64> {
    microseconds(world, async |_| world.barrier().await).await
}

fn sum_of_ranks(world: &World) -> usize {
    (0..world.num_pes()).sum()
}

pub async fn sum_one(world: &World) -> Result<f64> {
    let (me, pes, ranks) =
        (world.my_pe() as f64, world.num_pes() as f64, sum_of_ranks(world) as f64);
    microseconds(world, async |i| {
        let mut sum = [i as f64 + me];
        world.all_reduce(&mut sum, op::Sum).await?;
        assert_eq!(sum, [i as f64 * pes + ranks]);
        Ok(())
    })
    .await
}

/// Timed on zeros, as in `mpi_peer.c`, and then checked.
pub async fn sum(world: &World, bytes: usize) -> Result<f64> {
    let mut buffer = Buffer::zeroed(bytes);
    let data = buffer.items::<f32>();
    let figure = microseconds(world, async |_| world.all_reduce(data, op::Sum).await).await?;
    for (i, x) in data.iter_mut().enumerate() {
        *x = (i % 1021 + world.my_pe()) as f32;
    }
    world.all_reduce(data, op::Sum).await?;
    assert!(
        data.iter()
            .enumerate()
            .all(|(i, &x)| x == (i % 1021 * world.num_pes() + sum_of_ranks(world)) as f32)
    );
    Ok(figure)
}

pub async fn broadcast(world: &World) -> Result<f64> {
    let mut buffer = Buffer::of_blocks([world.my_pe() + 1].into_iter());
    let data = buffer.items::<u64>();
    let figure = microseconds(world, async |_| world.broadcast(0, data).await).await?;
    buffer.assert_blocks([1].into_iter());
    Ok(figure)
}

pub async fn all_gather(world: &World) -> Result<f64> {
    let mut source = Buffer::of_blocks([world.my_pe()].into_iter());
    let mut target = Buffer::zeroed(world.num_pes() * MIB);
    let (mine, all) = (source.items::<u64>(), target.items());
    let figure = microseconds(world, async |_| world.all_gather(mine, all).await).await?;
    target.assert_blocks(0..world.num_pes());
    Ok(figure)
}

pub async fn all_to_all(world: &World) -> Result<f64> {
    let (me, pes) = (world.my_pe(), world.num_pes());
    let mut source = Buffer::of_blocks((0..pes).map(|to| me * pes + to));
    let mut target = Buffer::zeroed(pes * MIB);
    let (outgoing, incoming) = (source.items::<u64>(), target.items());
    let figure = microseconds(world, async |_| world.all_to_all(outgoing, incoming).await).await?;
    target.assert_blocks((0..pes).map(|from| from * pes + me));
    Ok(figure)
}
