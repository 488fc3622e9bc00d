//! Adds to random elements of a distributed array, and checks the counts.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example histogram -- --updates 10000000
//! ```
//!
//! One call does the work. The runtime sorts the indices by owner and sends them in batches.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use common::program::{self, Failure};
use lamellar::prelude::*;

/// Counts random numbers in a table that is spread over the PEs.
#[derive(Parser)]
#[command(name = "histogram")]
struct Arguments {
    /// How many counters each PE holds
    #[arg(long, default_value = "100000")]
    bins: NonZeroU32,
    /// How many updates each PE makes
    #[arg(long, default_value_t = 1_000_000)]
    updates: u32,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, histogram).await
}

async fn histogram(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    let bins = arguments.bins.get() as usize * team.num_pes();
    let counts = DistArray::<u64>::new(team, bins, Distribution::Cyclic).await?;
    let mut random = fastrand::Rng::with_seed(team.my_pe() as u64);
    let indices: Vec<_> = (0..arguments.updates).map(|_| random.usize(..bins)).collect();

    team.barrier().await?;
    let start = Instant::now();
    counts.batch_add(&indices, 1).await?;
    team.barrier().await?;
    let seconds = start.elapsed().as_secs_f64();

    // Weighting each count by its bin shows an update that went astray, as well as a lost one.
    let weight = |bin: usize| bin as u128 + 1;
    let sent = indices.iter().copied().map(weight).sum();
    let counted = counts.with_local(|mine| {
        counts.local_indices().zip(mine).map(|(bin, count)| weight(bin) * u128::from(*count)).sum()
    })?;
    let mut sums: [u128; 2] = [sent, counted];
    team.all_reduce(&mut sums, |a: u128, b: u128| a + b).await?;
    if sums[0] != sums[1] {
        return Err("the counts do not match the updates".into());
    }
    let total = counts.reduce(op::Sum).await?;
    let rate = total as f64 / seconds / 1e6;
    Ok(format!("counted {total} updates in {bins} bins\n{rate:.1} million updates a second"))
}
