//! Trains a logistic regression, with the PEs averaging their models by gossip.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example gossip_sgd -- --plot loss.svg table.csv
//! ```
//!
//! At each step a PE learns from a few of its own rows, pushes its model to its neighbours, and
//! averages it with those that have reached it. No step has a barrier. The result is the mean of
//! the PEs' last models.

mod model;
mod plot;
mod split;
mod table;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, ValueEnum, value_parser};
use common::program::{self, Failure};
use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

use model::{Model, Row};
use split::Split;

const ROWS_IN_A_STEP: usize = 16;
const POINTS_IN_A_CURVE: u32 = 100;

/// Trains a logistic regression on four fifths of a table, and tests it on the rest.
///
/// Prints the size of the table (rows, features), how many models the PEs took from each other
/// (received), how far the farthest PE ended from their mean (spread), and how that mean does on
/// the held-out rows (loss, accuracy).
#[derive(Parser)]
#[command(name = "gossip_sgd")]
struct Arguments {
    /// Who pushes to whom
    #[arg(long, value_enum, default_value_t = GraphName::Halton)]
    graph: GraphName,
    /// Who waits for whom
    #[arg(long, value_enum, default_value_t = ModeName::Asynchronous)]
    mode: ModeName,
    /// How many steps each PE takes
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// Draw each PE's held-out loss against time, as SVG
    #[arg(long, value_name = "FILE", value_parser = plot::svg_path)]
    plot: Option<PathBuf>,
    /// Rows of numbers, each with one of two labels last, separated by commas, semicolons or
    /// tabs; - is standard input
    file: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum GraphName {
    AllToAll,
    Ring,
    Exponential,
    Halton,
    Random,
    ParameterServer,
    OneToAll,
    None,
}

impl GraphName {
    fn graph(self, pes: usize) -> Graph {
        match self {
            Self::AllToAll => Graph::AllToAll,
            Self::Ring => Graph::Ring,
            Self::Exponential => Graph::Exponential,
            Self::Halton => Graph::Halton,
            Self::Random => Graph::Random { degree: pes.ilog2().max(1) as usize, seed: 0 },
            Self::ParameterServer => Graph::ParameterServer { server: 0 },
            Self::OneToAll => Graph::OneToAll { source: 0 },
            Self::None => Graph::None,
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum ModeName {
    /// Nobody waits
    Asynchronous,
    /// A step waits for a model from every neighbour
    Notify,
    /// A push also waits until the last was used
    Acknowledged,
}

impl From<ModeName> for Mode {
    fn from(name: ModeName) -> Self {
        match name {
            ModeName::Asynchronous => Self::Asynchronous,
            ModeName::Notify => Self::Notify,
            ModeName::Acknowledged => Self::Acknowledged,
        }
    }
}

/// What one PE did.
#[derive(Serialize, Deserialize)]
struct Training {
    model: Model,
    received: usize,
    /// Earlier models with their times in seconds, to be judged once the clock has stopped.
    history: Vec<(f64, Model)>,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    // Only PE 0 reads the file, so that it may be a pipe.
    let file = &arguments.file;
    let read = || table::read(file).map_err(|cause| common::text::in_file(file, cause));
    let table = (team.my_pe() == 0).then(read);
    let size = table.as_ref().map(|table| match table {
        Ok(rows) => Ok((rows.len(), rows[0].features.len())),
        Err(cause) => Err(cause.clone()),
    });
    let (rows, features) = team.broadcast_value(0, size).await??;
    let Split { shares, held_out } =
        table.transpose()?.map(|rows| Split::new(rows, team.num_pes())).unwrap_or_default();
    let share = team.scatter_value(0, shares).await?;

    let mine = train(team, &share, Model::new(features), &arguments).await?;
    let Some(all) = team.gather_value(0, mine).await? else { return Ok(String::new()) };

    if let Some(path) = &arguments.plot {
        let point = |(seconds, model): &(f64, Model)| [seconds * 1e3, model.loss(&held_out)];
        let curves: Vec<_> = all.iter().map(|pe| pe.history.iter().map(point).collect()).collect();
        fs::write(path, plot::svg(&curves))
            .map_err(|cause| format!("{}: {cause}", path.display()))?;
    }
    let mean = Model::mean(features, all.iter().map(|pe| &pe.model));
    let received: usize = all.iter().map(|pe| pe.received).sum();
    let spread = all.iter().map(|pe| pe.model.distance(&mean)).fold(0.0, f64::max);
    let (loss, accuracy) = (mean.loss(&held_out), mean.accuracy(&held_out));
    Ok(format!(
        "rows {rows}\nfeatures {features}\nreceived {received}\nspread {spread:.4}\n\
         loss {loss:.4}\naccuracy {accuracy:.4}"
    ))
}

async fn train(
    team: &Team,
    share: &[Row],
    mut model: Model,
    &Arguments { graph, mode, steps, .. }: &Arguments,
) -> lamellar::Result<Training> {
    let (len, graph) = (model.weights.len(), graph.graph(team.num_pes()));
    let mut segment =
        Segment::<f64>::new(team, len, graph, Reduction::AverageWithOwn, mode.into()).await?;
    let mut rows = share.iter().cycle();
    let (mut received, mut history) = (0, Vec::new());
    let start = Instant::now();
    for step in 0..steps {
        if step % steps.div_ceil(POINTS_IN_A_CURVE) == 0 {
            history.push((start.elapsed().as_secs_f64(), model.clone()));
        }
        // The rate falls to nothing, so that the last rows count for no more than the others.
        let rate = 0.5 * f64::from(steps - step) / f64::from(steps);
        model.learn(rows.by_ref().take(ROWS_IN_A_STEP), rate);
        segment.store(0, &model.weights, 1.0)?;
        segment.push().await?;
        received += segment.reduce(&mut model.weights).await?.count;
    }
    history.push((start.elapsed().as_secs_f64(), model.clone()));
    segment.end().await?;
    Ok(Training { model, received, history })
}
