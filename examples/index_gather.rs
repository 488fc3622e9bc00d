//! Reads random elements of a distributed array, and checks every one.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example index_gather -- --reads 10000000
//! ```
//!
//! One call does the work. The runtime asks each owner in batches and puts the answers in order.

use std::num::NonZeroU32;
use std::process::ExitCode;
use std::time::Instant;

use clap::Parser;
use common::program::{self, Failure};
use lamellar::prelude::*;

/// Gathers random elements of a table that is spread over the PEs.
#[derive(Parser)]
#[command(name = "index_gather")]
struct Arguments {
    /// How many elements each PE holds
    #[arg(long, default_value = "100000")]
    elements: NonZeroU32,
    /// How many reads each PE makes
    #[arg(long, default_value_t = 1_000_000)]
    reads: u32,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, gather).await
}

/// Differs for every index, and from the zero of an element that was never written.
fn element(index: usize) -> u64 {
    !(index as u64)
}

async fn gather(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    let len = arguments.elements.get() as usize * team.num_pes();
    let table = DistArray::from_fn(team, len, Distribution::Cyclic, element).await?;
    let mut random = fastrand::Rng::with_seed(team.my_pe() as u64);
    let indices: Vec<_> = (0..arguments.reads).map(|_| random.usize(..len)).collect();

    team.barrier().await?;
    let start = Instant::now();
    let values = table.batch_load(&indices).await?;
    team.barrier().await?;
    let seconds = start.elapsed().as_secs_f64();

    let right = indices.iter().zip(values).filter(|&(&at, value)| value == element(at)).count();
    let right = team.all_reduce_value(right, op::Sum).await?;
    let total = indices.len() * team.num_pes();
    if right != total {
        return Err(format!("only {right} of {total} reads were right").into());
    }
    let rate = total as f64 / seconds / 1e6;
    Ok(format!("checked {total} reads of {len} elements\n{rate:.1} million reads a second"))
}
