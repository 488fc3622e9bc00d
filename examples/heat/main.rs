//! Finds the steady temperature of a plate, and draws it.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example heat -- --output heat.png
//! ```
//!
//! Each PE relaxes a strip of rows. In every step it swaps edge rows with its neighbours by tagged
//! transfers, and an all-reduce tells whether any cell still changes.

mod picture;
mod plate;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};
use futures::try_join;
use lamellar::prelude::*;

use plate::{Edge, Plate, Strip};

type Failure = Box<dyn std::error::Error>;

const HALO_TAG: u64 = 0;

/// Solves the heat equation on a plate with a warm top edge and two hot pipes, checks the result
/// against a serial run, and draws it.
#[derive(Parser)]
#[command(name = "heat")]
struct Arguments {
    /// The height of the plate in cells
    #[arg(long, default_value_t = 120, value_parser = value_parser!(u16).range(1..=4096))]
    rows: u16,
    /// The width of the plate in cells
    #[arg(long, default_value_t = 160, value_parser = value_parser!(u16).range(1..=4096))]
    columns: u16,
    /// Stop once no cell changes by more than this in a step; temperatures are from 0 to 1
    #[arg(long, default_value_t = 1e-5, value_parser = positive)]
    tolerance: f64,
    /// Where to write the picture, as a PNG
    #[arg(short, long, default_value = "heat.png", value_name = "FILE")]
    output: PathBuf,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&number| number > 0.0).ok_or("expected a number above 0")
}

#[derive(PartialEq)]
struct Solution {
    steps: usize,
    temperatures: Vec<f64>,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    if let Err(failure) = run(&world, &arguments).await {
        eprintln!("heat: {failure}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

async fn run(world: &World, arguments: &Arguments) -> Result<(), Failure> {
    let Arguments { rows, columns, tolerance, ref output } = *arguments;
    let plate = Plate { rows: rows.into(), columns: columns.into() };
    // PEs that would get no row sit out.
    let workers = Vec::from_iter(0..world.num_pes().min(plate.rows));
    let Some(team) = world.subteam(&workers).await? else { return Ok(()) };
    let Some(solution) = solve(&team, plate, tolerance).await? else { return Ok(()) };

    if solution != solve_serially(plate, tolerance) {
        return Err("the result differs from the serial one".into());
    }
    picture::write(output, plate, &solution.temperatures)
        .map_err(|cause| format!("cannot write {}: {cause}", output.display()))?;
    writeln!(
        io::stdout(),
        "converged in {} steps, to the same bits as a serial run",
        solution.steps
    )?;
    Ok(())
}

/// Only rank 0 gets the solution.
async fn solve(team: &Team, plate: Plate, tolerance: f64) -> lamellar::Result<Option<Solution>> {
    let (me, size) = (team.my_pe(), team.num_pes());
    let mut strip = Strip::new(plate, me * plate.rows / size..(me + 1) * plate.rows / size);
    let (above, below) = (me.checked_sub(1), Some(me + 1).filter(|&rank| rank < size));
    let (mut steps, mut change) = (0, [f64::INFINITY]);
    while change[0] > tolerance {
        let [top, bottom] = strip.edges();
        try_join!(swap_rows(team, above, top), swap_rows(team, below, bottom))?;
        change = [strip.relax()];
        team.all_reduce(&mut change, op::Max).await?;
        steps += 1;
    }
    let strips = team.gather_value(0, strip.temperatures()).await?;
    Ok(strips.map(|strips| Solution { steps, temperatures: strips.concat() }))
}

async fn swap_rows(team: &Team, neighbour: Option<usize>, edge: Edge<'_>) -> lamellar::Result<()> {
    if let Some(rank) = neighbour {
        // Side by side, because a long send waits for its receive.
        try_join!(
            team.send_slice(rank, HALO_TAG, edge.own),
            team.receive_slice(rank, HALO_TAG, edge.halo),
        )?;
    }
    Ok(())
}

fn solve_serially(plate: Plate, tolerance: f64) -> Solution {
    let (mut whole, mut steps) = (Strip::new(plate, 0..plate.rows), 1);
    while whole.relax() > tolerance {
        steps += 1;
    }
    Solution { steps, temperatures: whole.temperatures() }
}
