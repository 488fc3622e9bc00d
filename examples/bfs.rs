//! Searches a graph breadth first, with the distances in a distributed array.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example bfs -- --source 1 graph.mtx
//! ```
//!
//! At each level a PE lowers the distances of all its frontier's neighbours in one batch. Each
//! update is atomic, so exactly one finds a vertex unreached, and that one tells the vertex's owner.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::graph::{self, Graph};
use common::program::{self, Failure};
use lamellar::prelude::*;

const UNREACHED: u64 = u64::MAX;

/// Searches an undirected graph breadth first.
///
/// Prints how many vertices the source can reach, itself included (reached), and how many edges
/// away the farthest is (depth).
#[derive(Parser)]
#[command(name = "bfs")]
struct Arguments {
    /// Where to start, as the file names it; Matrix Market counts from 1
    #[arg(long, value_name = "VERTEX", allow_negative_numbers = true)]
    source: String,
    /// A Matrix Market file or an edge list, plain or compressed; - is standard input
    file: PathBuf,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, Arguments { source, file }: Arguments) -> Result<String, Failure> {
    let graph = Graph::read(team, &file).await?;
    let name = graph::vertex_name(&source);
    let if_mine = graph.numbers.get(&name).copied();
    let found = team.all_reduce_value(if_mine, Option::or).await?;
    let unknown = format!("{} has no vertex {source:?}", file.display());
    let (reached, depth) = match (found, graph.declared_vertices) {
        (Some(source), _) => search(team, &graph.neighbours, source).await?,
        // A vertex that no entry mentions reaches only itself.
        (None, Some(last)) if name.parse().is_ok_and(|n| (1..=last).contains(&n)) => (1, 0),
        (None, Some(last)) => return Err(format!("{unknown}: it has 1 to {last}").into()),
        (None, None) => return Err(unknown.into()),
    };
    Ok(format!("reached {reached}\ndepth {depth}"))
}

/// Returns how many vertices were reached, and the greatest distance.
async fn search(
    team: &Team,
    neighbours: &[Vec<usize>],
    source: usize,
) -> lamellar::Result<(usize, u64)> {
    let vertices = neighbours.len() * team.num_pes();
    let distances = DistArray::from_fn(team, vertices, Distribution::Cyclic, |_| UNREACHED).await?;
    let mut candidates = if team.my_pe() == 0 { vec![source] } else { Vec::new() };
    let (mut reached, mut level) = (0, 0);
    loop {
        let before = distances.batch_fetch_update(op::Min, &candidates, level).await?;
        let mut found_for = vec![Vec::new(); team.num_pes()];
        for (vertex, distance) in candidates.drain(..).zip(before) {
            if distance == UNREACHED {
                let (owner, local) = distances.locate(vertex)?;
                found_for[owner].push(local);
            }
        }
        let frontier = team.all_to_all_value(found_for).await?.concat();
        match team.all_reduce_value(frontier.len(), op::Sum).await? {
            0 => return Ok((reached, level - 1)),
            found => reached += found,
        }
        candidates.extend(frontier.iter().flat_map(|&local| &neighbours[local]));
        level += 1;
    }
}
