//! Counts the canonical k-mers of FASTA or FASTQ files, plain or compressed.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example kmer_count -- examples/data/lambda_NC_001416.fa
//! ```
//!
//! Each PE takes a share of the input, cuts it into runs of k-mers that belong in one bin, and sends
//! each run to the actor that owns the bin. The runtime does the batching. A second pass can then ask
//! the owners for the counts of each read.

mod kmers;
mod rare;
mod records;
mod scanner;
mod share;
mod split;
mod table;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::program::{self, Failure};
use lamellar::prelude::*;

use kmers::Splitter;
use share::{Share, describe};
use table::{Counter, Summary};

/// Counts canonical k-mers, skipping those with a letter other than A, C, G or T.
///
/// Prints how many k-mers there are (total), how many differ (distinct), how many occur once
/// (unique), and how often the commonest occurs (max).
#[derive(Parser)]
#[command(name = "kmer_count")]
struct Arguments {
    /// The length of a k-mer, from 1 to 32
    #[arg(short, default_value_t = 21, value_parser = clap::value_parser!(u8).range(1..=32))]
    k: u8,
    /// Then list the reads whose median k-mer count is below COUNT
    ///
    /// Each line has a read's name, a tab and its median, in the order of the input. Of two middle
    /// counts the median is the greater, and a read without k-mers has 0. The input is read twice,
    /// so it cannot be a pipe.
    #[arg(long, value_name = "COUNT")]
    median_below: Option<u64>,
    /// FASTA or FASTQ, plain or compressed; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, count).await
}

async fn count(world: &Team, arguments: Arguments) -> Result<String, Failure> {
    let k = usize::from(arguments.k);
    let shares = Share::plan(world, &arguments.files, arguments.median_below.is_some()).await?;

    let counters = ActorGroup::new(world, Counter::new(k)).await?;
    world.agree(send_shares(&counters, &shares, k).await).await?;
    let finish = |counter: &mut Counter| counter.finish(arguments.median_below.is_some());
    let (summary, table) = counters.end_epoch(finish).await?.remove(0);

    let printed = match world.gather_value(0, summary).await? {
        Some(parts) => print(parts.into_iter().sum::<Summary>().to_string().as_bytes()),
        None => Ok(()),
    };
    world.agree(printed).await?;

    if let Some(threshold) = arguments.median_below {
        let table = ActorGroup::new(world, table).await?;
        for share in &shares {
            rare::report(&table, share, k, threshold).await?;
        }
    }
    Ok(String::new())
}

/// Sends each k-mer of this PE's shares to its owner.
async fn send_shares(
    counters: &ActorGroup<Counter>,
    shares: &[Share<'_>],
    k: usize,
) -> Result<(), Failure> {
    let (mut sender, mut splitter) = (counters.sender(), Splitter::new(k, counters.num_actors()));
    for share in shares {
        let unreadable = |cause| describe(share.name, cause);
        let Some(mut records) = share.open().map_err(unreadable)? else { continue };
        let mut pieces_seen = 0;
        while let Some(sequence) = records.next_part(k - 1).map_err(unreadable)? {
            for piece in kmers::pieces(sequence, k) {
                if share.takes(pieces_seen) {
                    sender.send_all(splitter.split(piece)).await?;
                }
                pieces_seen += 1;
            }
        }
    }
    Ok(())
}

fn print(text: &[u8]) -> Result<(), Failure> {
    Ok(io::stdout().write_all(text).map_err(|error| format!("standard output: {error}"))?)
}
