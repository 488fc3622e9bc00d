//! Sorts the lines of files into one file.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example sort_lines -- --output sorted.txt README.md
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::program::{self, Failure};
use lamellar::io;
use lamellar::prelude::*;
use serde_bytes::ByteBuf;

/// Sorts lines by their bytes, as `LC_ALL=C sort` does. They must fit in the PEs' memory.
#[derive(Parser)]
#[command(name = "sort_lines")]
struct Arguments {
    /// It is replaced only once all is written; - is standard output
    #[arg(long, value_name = "FILE")]
    output: PathBuf,
    /// Files or folders, plain or compressed; - is standard input
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, sort).await
}

async fn sort(team: &Team, Arguments { output, paths }: Arguments) -> Result<String, Failure> {
    let lines = io::byte_lines(team, paths).await?.map(|line| line.map(with_prefix));
    let mine: Vec<_> = team.agree(lines.collect::<Result<_, _>>()).await?;
    // Freeing the lines one by one would take as long as sorting them, and the process is about to end.
    let sorted = team.sort_by(mine, Ord::cmp).await?.leak();
    io::write_lines(team, output, sorted.iter().map(|(_, line)| line)).await?;
    Ok(String::new())
}

/// With the first bytes beside it, most comparisons need not fetch the line.
fn with_prefix(line: Vec<u8>) -> ([u64; 3], ByteBuf) {
    let (mut prefix, len) = ([[0; 8]; 3], line.len().min(24));
    prefix.as_flattened_mut()[..len].copy_from_slice(&line[..len]);
    // Inside a tuple, a plain vector would travel byte by byte.
    (prefix.map(u64::from_be_bytes), line.into())
}
