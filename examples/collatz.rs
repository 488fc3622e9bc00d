//! A long job that saves its work when a signal warns it, and resumes on any number of PEs.
//! docs/slurm.md has its batch script.
//!
//! ```text
//! lamrun -n 4 --timeout 10 target/release/examples/collatz --checkpoint state 1000000000
//! ```

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use clap::Parser;
use lamellar::checkpoint;
use lamellar::prelude::*;
use signal_hook::consts::{SIGTERM, SIGUSR1};

/// How many numbers a PE takes between two looks at the signals.
const ROUND: u64 = 20_000;

/// Counts the steps in which numbers reach 1 by the Collatz rule, and prints the commonest count.
///
/// After SIGUSR1 or SIGTERM it saves, and prints nothing on standard output.
#[derive(Parser)]
#[command(name = "collatz")]
struct Arguments {
    /// Where to save, and to resume from
    #[arg(long, value_name = "DIR")]
    checkpoint: PathBuf,
    /// The last number
    last: u64,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> lamellar::Result<()> {
    let Arguments { checkpoint: folder, last } = arguments;
    let is_warned = Arc::new(AtomicBool::new(false));
    for signal in [SIGUSR1, SIGTERM] {
        signal_hook::flag::register(signal, is_warned.clone())?;
    }
    let add = |count: &mut u64, more| *count += more;
    let counts: DistMap<u32, u64> = match checkpoint::describe(&world, &folder).await? {
        Some(_) => DistMap::load(&world, &folder, add).await?,
        None => DistMap::new(&world, add).await?,
    };
    // The counts tell how far the job has come, so the checkpoint needs nothing else.
    let mine = counts.with_local(|entries| entries.iter().map(|(_, count)| count).sum()).await?;
    let mut done: u64 = world.all_reduce_value(mine, op::Sum).await?;
    let speaks = world.my_pe() == 0;
    if speaks {
        eprintln!("starting after {done}");
    }

    while done < last {
        let end = last.min(done + ROUND * world.num_pes() as u64);
        let numbers = (done + 1..=end).skip(world.my_pe()).step_by(world.num_pes());
        counts.batch_merge(numbers.map(|number| (steps(number), 1))).await?;
        done = end;
        // Each PE gets the signal at another time, so they agree on the round in which to stop.
        if world.all_reduce_value(u8::from(is_warned.load(Relaxed)), op::Max).await? == 1 {
            counts.save(&folder).await?;
            if speaks {
                eprintln!("saved after {done}");
            }
            return Ok(());
        }
    }
    for (steps, count) in counts.top_k(1, |_, count| *count).await? {
        if speaks {
            println!("{count} of {done} numbers take {steps} steps");
        }
    }
    Ok(())
}

fn steps(start: u64) -> u32 {
    let (mut number, mut steps) = (u128::from(start), 0);
    while number > 1 {
        number = if number % 2 == 0 { number / 2 } else { 3 * number + 1 };
        steps += 1;
    }
    steps
}
