//! Counts words in a distributed map.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example word_count -- README.md docs/
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::program::{self, Failure};
use foldhash::HashMap;
use lamellar::io;
use lamellar::prelude::*;

/// How many different words a PE counts by itself before it sends them.
const WORDS_AT_ONCE: usize = 1 << 20;

/// Counts words, which are split at white space.
///
/// Prints how many there are (words), how many differ (distinct), and the commonest.
#[derive(Parser)]
#[command(name = "word_count")]
struct Arguments {
    /// How many of the commonest to print
    #[arg(long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Add to the counts in this checkpoint
    #[arg(long, value_name = "DIR")]
    load: Option<PathBuf>,
    /// Save the counts as a checkpoint in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Files or folders of text, plain or compressed; - is standard input
    #[arg(required_unless_present = "load")]
    paths: Vec<PathBuf>,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    let Arguments { top, load, save, paths } = arguments;
    let add = |count: &mut u64, more| *count += more;
    let counts = match load {
        Some(folder) => DistMap::load(team, folder, add).await?,
        None => DistMap::new(team, add).await?,
    };
    let lines = io::lines(team, paths).await?;
    team.agree(count(lines, &counts).await).await?;
    if let Some(folder) = save {
        counts.save(folder).await?;
    }

    let mine = counts.with_local(|entries| entries.iter().map(|(_, count)| count).sum()).await?;
    let words: u64 = team.all_reduce_value(mine, op::Sum).await?;
    let mut report = format!("words {words}\ndistinct {}", counts.len().await?);
    for (word, count) in counts.top_k(top, |_, count| *count).await? {
        report += &format!("\n{count} {word}");
    }
    Ok(report)
}

async fn count(mut lines: io::Lines, counts: &DistMap<String, u64>) -> lamellar::Result<()> {
    let mut mine = HashMap::<String, u64>::default();
    while let Some(line) = lines.next_str() {
        for word in line?.split_whitespace() {
            match mine.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(mine.insert(word.to_owned(), 1)),
            }
        }
        if mine.len() >= WORDS_AT_ONCE {
            counts.batch_merge(mine.drain()).await?;
        }
    }
    counts.batch_merge(mine).await
}
