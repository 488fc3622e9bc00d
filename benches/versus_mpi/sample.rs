//! Timing a case the way `mpi_peer.c` does.

use std::time::Instant;

use lamellar::Result;
use lamellar::prelude::*;

use crate::zipf;

const SAMPLES: usize = 5;
const SHORTEST_SAMPLE: f64 = 0.08;

pub struct Timing {
    /// The median time of one iteration on the slowest PE.
    pub seconds: f64,
    /// The iterations run, warm-up included.
    pub iterations: u64,
}

/// The size and the skew of a case's data.
#[derive(Clone, Copy)]
pub struct Load {
    /// A multiple of the usual size.
    pub scale: usize,
    pub is_zipf: bool,
}

impl Load {
    /// This PE's random keys below `count`.
    pub fn draw(self, world: &World, count: usize) -> impl Iterator<Item = usize> + use<> {
        let mut random = fastrand::Rng::with_seed(world.my_pe() as u64);
        std::iter::repeat_with(move || {
            if self.is_zipf { zipf::draw(&mut random, count) } else { random.usize(..count) }
        })
    }
}

/// The seconds that `run` takes on the slowest PE.
pub async fn once(world: &World, run: impl AsyncFnOnce() -> Result<()>) -> Result<f64> {
    world.barrier().await?;
    let start = Instant::now();
    run().await?;
    largest(world, start.elapsed().as_secs_f64()).await
}

/// Times `run`, which does as many iterations as it is told.
pub async fn time(world: &World, mut run: impl AsyncFnMut(u64) -> Result<()>) -> Result<Timing> {
    let mut iterations = 0;
    let mut sample = async |n| {
        iterations += n;
        once(world, async || run(n).await).await
    };
    let mut n = 1;
    sample(n).await?;
    while sample(n).await? < SHORTEST_SAMPLE {
        n *= 2;
    }
    let mut times = Vec::new();
    for _ in 0..SAMPLES {
        times.push(sample(n).await? / n as f64);
    }
    Ok(Timing { seconds: median(times).expect("there are samples"), iterations })
}

/// The time of one call of `operation`, which is told how many went before in its sample.
pub async fn microseconds(
    world: &World,
    mut operation: impl AsyncFnMut(u64) -> Result<()>,
) -> Result<f64> {
    let timing = time(world, async |n| {
        for i in 0..n {
            operation(i).await?;
        }
        Ok(())
    });
    Ok(timing.await?.seconds * 1e6)
}

pub async fn largest(world: &World, mine: f64) -> Result<f64> {
    world.all_reduce_value(mine, op::Max).await
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
