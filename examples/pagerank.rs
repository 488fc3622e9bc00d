//! Ranks the vertices of a graph by PageRank, with what each passes on in a distributed array.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example pagerank -- --top 5 graph.mtx
//! ```
//!
//! In each iteration a PE reads from all its vertices' neighbours in one batch. Vertices with no
//! edges all have the same rank, so one number stands for them, however many the file declares.

use std::collections::HashSet;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, value_parser};
use common::graph::Graph;
use common::program::{self, Failure};
use lamellar::prelude::*;

/// Ranks the vertices of an undirected graph by PageRank.
///
/// Prints the number of vertices, the iterations taken, whether they met the tolerance (converged),
/// and then the rank and name of each top vertex. All ranks add up to 1. Weights, self-loops and
/// repeated edges are ignored, and a vertex with no edges passes its rank to all vertices evenly.
#[derive(Parser)]
#[command(name = "pagerank", allow_negative_numbers = true)]
struct Arguments {
    /// The chance of following an edge rather than jumping to any vertex
    #[arg(long, default_value_t = 0.85, value_parser = fraction)]
    damping: f64,
    /// Stop once an iteration changes the ranks by less than this in total
    #[arg(long, default_value = "1e-9", value_parser = fraction, allow_hyphen_values = true)]
    tolerance: f64,
    /// Stop after this many iterations, converged or not
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    max_iterations: u32,
    /// How many vertices to print
    #[arg(long, default_value_t = 10)]
    top: usize,
    /// A Matrix Market file or an edge list, plain or compressed; - is standard input
    file: PathBuf,
}

fn fraction(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..1.0).contains(number));
    number.ok_or("expected a number that is at least 0 and less than 1")
}

struct Ranks {
    /// Of each local vertex.
    local: Vec<f64>,
    /// Of any vertex with no edges.
    isolated: f64,
    iterations: u32,
    converged: bool,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    let graph = Graph::read(team, &arguments.file).await?;
    if let (Some([from, to]), 0) = (&graph.doubtful_edge, team.my_pe()) {
        eprintln!(
            "pagerank: the first row, {from} and {to}, counts as an edge; if it is a header, start it with #"
        );
    }
    let named = team.all_reduce_value(graph.numbers.len() as u64, op::Sum).await?;
    let vertices = graph.declared_vertices.unwrap_or(named);
    if vertices == 0 {
        return Err(format!("{} has no vertices", arguments.file.display()).into());
    }
    let ranks = iterate(team, &graph.neighbours, vertices, &arguments).await?;

    let top = arguments.top;
    let rank_of = |(name, vertex)| (ranks.local[vertex / team.num_pes()], name);
    let mine = highest(graph.numbers.into_iter().map(rank_of).collect(), top);
    let mut best = team.gather_value(0, mine).await?.unwrap_or_default().concat();
    // No PE has the vertices that no entry mentions. Any other that this adds cannot make the top,
    // since it missed its own PE's with a rank at least as high.
    let listed: HashSet<String> = best.iter().map(|(_, name)| name.clone()).collect();
    let declared = (1..=graph.declared_vertices.unwrap_or(0)).take(top).map(|n| n.to_string());
    best.extend(declared.filter(|name| !listed.contains(name)).map(|name| (ranks.isolated, name)));

    let Ranks { iterations, converged, .. } = ranks;
    let mut text = format!("vertices {vertices}\niterations {iterations}\nconverged {converged}");
    text.extend(highest(best, top).iter().map(|(rank, name)| format!("\n{rank:.6e} {name}")));
    Ok(text)
}

async fn iterate(
    team: &Team,
    neighbours: &[Vec<usize>],
    vertices: u64,
    &Arguments { damping, tolerance, max_iterations, .. }: &Arguments,
) -> lamellar::Result<Ranks> {
    let linked = neighbours.iter().filter(|list| !list.is_empty()).count() as u64;
    let num_isolated = (vertices - team.all_reduce_value(linked, op::Sum).await?) as f64;
    let even = 1.0 / vertices as f64;
    let local = vec![even; neighbours.len()];
    let mut ranks = Ranks { local, isolated: even, iterations: 0, converged: false };

    let len = neighbours.len() * team.num_pes();
    let per_edge = DistArray::<f64>::new(team, len, Distribution::Cyclic).await?;
    let sources = neighbours.concat();
    let mut received = vec![0.0; sources.len()];
    while !ranks.converged && ranks.iterations < max_iterations {
        per_edge.with_local(|shares| {
            for ((share, rank), list) in shares.iter_mut().zip(&ranks.local).zip(neighbours) {
                *share = rank / list.len().max(1) as f64;
            }
        })?;
        team.barrier().await?;
        per_edge.batch_load_into(&sources, &mut received).await?;

        let base = (1.0 - damping + damping * num_isolated * ranks.isolated) * even;
        let (mut received, mut change) = (received.iter(), 0.0);
        for (rank, list) in ranks.local.iter_mut().zip(neighbours) {
            let next = base + damping * received.by_ref().take(list.len()).sum::<f64>();
            // Those with no edges may be padding, and are counted below.
            if !list.is_empty() {
                change += (next - *rank).abs();
            }
            *rank = next;
        }
        // This also keeps a PE from overwriting what another has yet to read.
        let change = team.all_reduce_value(change, op::Sum).await?;
        ranks.converged = change + num_isolated * (base - ranks.isolated).abs() < tolerance;
        ranks.isolated = base;
        ranks.iterations += 1;
    }
    Ok(ranks)
}

/// The `top` highest ranks. Ties go to the shorter name first, which puts numbers in order.
fn highest(mut ranked: Vec<(f64, String)>, top: usize) -> Vec<(f64, String)> {
    // The last bits depend on the order of addition, so they must not break ties.
    let rounded = |rank: &f64| *rank as f32;
    ranked.sort_unstable_by(|(a, x), (b, y)| {
        rounded(b).total_cmp(&rounded(a)).then_with(|| (x.len(), x).cmp(&(y.len(), y)))
    });
    ranked.truncate(top);
    ranked
}
