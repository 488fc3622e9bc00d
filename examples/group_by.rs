//! Sums a column of CSV files for each value of another.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example group_by -- --key city --sum price orders.csv
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::program::{self, Failure};
use foldhash::HashMap;
use lamellar::io;
use lamellar::prelude::*;

/// Prints a row of CSV for each key, with its sum to 15 digits, in the order of the keys.
#[derive(Parser)]
#[command(name = "group_by")]
struct Arguments {
    /// The column of the keys. Spaces around one do not count
    #[arg(long, value_name = "COLUMN")]
    key: String,
    /// The column of numbers. Empty cells are left out
    #[arg(long, value_name = "COLUMN")]
    sum: String,
    /// Files or folders of CSV with headers, plain or compressed; - is standard input
    #[arg(required = true)]
    paths: Vec<PathBuf>,
}

/// A sum and its rounding error, so that the order of the terms hardly matters.
type Sum = (f64, f64);

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, group).await
}

async fn group(team: &Team, Arguments { key, sum, paths }: Arguments) -> Result<String, Failure> {
    let mut rows = io::csv_columns::<(String, Option<f64>)>(team, paths, [key, sum]).await?;
    let mut mine = HashMap::<String, Sum>::default();
    let read = rows.try_for_each(|row| {
        row.map(|(key, value)| add(mine.entry(key).or_default(), (value.unwrap_or(0.0), 0.0)))
    });
    team.agree(read).await?;

    let sums = DistMap::new(team, add).await?;
    sums.batch_merge(mine.into_iter().map(|(key, sum)| (key.trim().to_owned(), sum))).await?;
    team.barrier().await?;
    let sorted = team.sort_by(sums.drain_local().await?, |a, b| a.0.cmp(&b.0)).await?;
    let rows = sorted.iter().map(|(key, sum)| (io::escape_formula(key), as_text(*sum)));
    io::write_csv(team, "-", rows).await?;
    Ok(String::new())
}

/// Knuth's two-sum.
fn add((sum, error): &mut Sum, (more, its_error): Sum) {
    let total = *sum + more;
    let added = total - *sum;
    *error += its_error + (*sum - (total - added)) + (more - added);
    *sum = total;
}

fn as_text((sum, error): Sum) -> String {
    let sum = if sum.is_finite() { sum + error } else { sum };
    let rounded = format!("{sum:.14e}").parse().unwrap_or(sum);
    (if sum.fract() == 0.0 { sum } else { rounded }).to_string()
}
