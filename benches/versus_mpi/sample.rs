//! Timing a case the way `mpi_peer.c` does.

use std::sync::Mutex;
use std::time::Instant;

use lamellar::Result;
use lamellar::prelude::*;

const SAMPLES: usize = 5;
const SHORTEST_SAMPLE: f64 = 0.08;

pub struct Timing {
    /// The median time of one iteration on the slowest PE.
    pub seconds: f64,
    /// The iterations run, warm-up included.
    pub iterations: u64,
}

/// Times `run`, which does as many iterations as it is told.
pub async fn time(world: &World, mut run: impl AsyncFnMut(u64) -> Result<()>) -> Result<Timing> {
    let mut iterations = 0;
    let mut sample = async |n| {
        world.barrier().await?;
        let start = Instant::now();
        run(n).await?;
        iterations += n;
        largest(world, start.elapsed().as_secs_f64()).await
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

pub async fn largest(world: &World, mine: f64) -> Result<f64> {
    static MINE: Mutex<f64> = Mutex::new(0.0);
    *MINE.lock().unwrap() = mine;
    world.barrier().await?;
    let all = world.spawn_all(remote!(|_| -> f64 { *MINE.lock().unwrap() })).await?;
    world.barrier().await?;
    Ok(all.into_iter().fold(0.0, f64::max))
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
