//! Counts the canonical k-mers of FASTA or FASTQ files, plain or gzipped.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example kmer_count -- examples/data/lambda_NC_001416.fa
//! ```
//!
//! Each PE takes a share of the input and sends every k-mer, as a message of its own, to the PE
//! that owns it. The runtime does the batching.

mod input;
mod kmers;
mod progress;
mod share;
mod table;
mod tidy;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use lamellar::prelude::*;

use input::Sequences;
use progress::Progress;
use share::Share;
use table::{Count, Summary};

type Failure = Box<dyn std::error::Error + Send + Sync>;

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
    /// FASTA or FASTQ, plain or gzipped; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
}

#[lamellar::main]
async fn main(world: World) -> ExitCode {
    // PE 0 speaks for the job, so that nothing is said once for each PE.
    let speaks = world.my_pe() == 0;
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(usage) if speaks => {
            let failed = usage.print().is_err() || usage.use_stderr();
            return if failed { ExitCode::from(2) } else { ExitCode::SUCCESS };
        }
        Err(_) => return ExitCode::SUCCESS,
    };
    match count(&world, &arguments).await {
        Err(failure) if speaks => {
            eprintln!("kmer_count: {failure}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

async fn count(world: &World, arguments: &Arguments) -> Result<(), Failure> {
    if let Err(failure) = send_kmers(world, arguments).await {
        table::of(world).failure = Some(failure.to_string());
    }
    world.quiesce().await?;

    if world.my_pe() == 0 {
        let summarize = remote!(|cx| -> Result<Summary, String> { table::of(cx.team()).summary() });
        let summary = world.spawn_all(summarize).await?.into_iter().sum::<Result<Summary, _>>()?;
        write!(io::stdout(), "{summary}").map_err(|error| format!("standard output: {error}"))?;
    }
    Ok(())
}

/// Sends each k-mer of this PE's share of the input to its owner.
async fn send_kmers(world: &World, arguments: &Arguments) -> Result<(), Failure> {
    let k = usize::from(arguments.k);
    let mut progress = Progress::new(world.my_pe() == 0);
    for mut share in Share::plan(world, &arguments.files).await? {
        let name = share.name;
        let unreadable = |cause| format!("{}: {cause}", name.display());
        let mut sequences = Sequences::open(&share.path).map_err(unreadable)?;
        while let Some(sequence) = sequences.next().map_err(unreadable)? {
            for piece in kmers::pieces(sequence, k) {
                progress.advance(name, piece.len() + 1 - k);
                if share.takes_next_piece() {
                    for kmer in kmers::canonical(piece, k) {
                        world.send(kmers::owner(kmer, world.num_pes()), Count { kmer }).await?;
                    }
                }
            }
        }
    }
    Ok(())
}
