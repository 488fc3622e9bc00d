//! Runs each case alternately with its Open MPI counterpart, and prints a table of ratios.
//!
//! `cargo bench` runs every row; `cargo bench -- WORD...` those whose name holds one of the words.

mod buffer;
mod build_cost;
mod collectives;
mod costs;
mod gossip;
mod irregular;
mod kmers;
mod launch;
mod messages;
mod regions;
mod rows;
mod sample;

use std::env;
use std::process::ExitCode;

use lamellar::World;

use launch::Mpi;
use rows::{ROWS, Rival, Row, Target};

/// Launches of each program for one row. Machines vary much from launch to launch.
const LAUNCHES: usize = 7;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    if let Ok(case) = env::var(launch::CASE_VARIABLE) {
        return World::builder().run(move |world| rows::run_case(world, case.clone()));
    }
    let words: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    compare(&is_wanted).map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn compare(is_wanted: &dyn Fn(&str) -> bool) -> Outcome<()> {
    let mpi = Mpi::build()?;
    println!(
        "| Case | PEs | Lamellar | Open MPI, or as named | Ratio | Target | Met |\n|---|--:|--:|--:|--:|---|---|"
    );
    for row in ROWS.iter().filter(|row| is_wanted(&row.title())) {
        let mut pairs = Vec::new();
        for _ in 0..LAUNCHES {
            let theirs = row.rival.map(|rival| match rival {
                Rival::Mpi(case) => mpi.run(case, row),
                Rival::Ours(case) => launch::ours(&Row { case, ..*row }),
            });
            let theirs = theirs.transpose()?;
            pairs.push((launch::ours(row)?, theirs));
        }
        print_row(row, &pairs);
    }
    if is_wanted(kmers::ROW.name) {
        print_row(&kmers::ROW, &kmers::measure()?);
    }
    if build_cost::ROWS.iter().any(|row| is_wanted(row.name)) {
        for (row, value) in build_cost::ROWS.iter().zip(build_cost::measure()?) {
            print_row(row, &[(value, None)]);
        }
    }
    Ok(())
}

fn print_row(row: &Row, pairs: &[(f64, Option<f64>)]) {
    let ours = sample::median(pairs.iter().map(|pair| pair.0));
    let theirs = sample::median(pairs.iter().filter_map(|pair| pair.1));
    let ratio = sample::median(pairs.iter().filter_map(|&(ours, theirs)| Some(ours / theirs?)));
    let (target, is_met) = match row.target {
        Target::TimeRatio(most) => (format!("time ≤ {most}×"), ratio <= Some(most)),
        Target::RateRatio(least) => (format!("rate ≥ {least}×"), ratio >= Some(least)),
        Target::Under(most) => (format!("under {most} {}", row.unit), ours < Some(most)),
    };
    let show = |value: Option<f64>, unit| {
        value.map_or(String::new(), |value| format!("{}{unit}", three_digits(value)))
    };
    let unit = format!(" {}", row.unit);
    let figures = [show(ours, &*unit), show(theirs, &unit), show(ratio, "×")].join(" | ");
    println!(
        "| {} | {} | {figures} | {target} | {} |",
        row.title(),
        row.pes,
        if is_met { "yes" } else { "NO" }
    );
}

fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0);
    format!("{value:.*}", decimals as usize)
}
