//! Finds the connected components of a graph, with distributed disjoint sets.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example components -- graph.mtx
//! ```

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::graph::Graph;
use common::program::{self, Failure};
use lamellar::prelude::*;

/// Prints how many components an undirected graph has, and how many vertices the largest has.
#[derive(Parser)]
#[command(name = "components")]
struct Arguments {
    /// A Matrix Market file or an edge list, plain or compressed; - is standard input
    file: PathBuf,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, Arguments { file }: Arguments) -> Result<String, Failure> {
    let graph = Graph::read(team, &file).await?;
    let mine = Vec::from_iter(graph.numbers.into_values());
    let sets = DistDisjointSet::new(team).await?;
    let edges = mine.iter().flat_map(|&from| {
        let neighbours = graph.neighbours[from / team.num_pes()].iter().copied();
        neighbours.filter(move |&to| to < from).chain([from]).map(move |to| (from, to))
    });
    sets.batch_union(edges).await?;
    let components = sets.num_sets().await? as u64;

    let sizes = DistMap::<usize, u64>::new(team, |size, more| *size += more).await?;
    let mentioned = team.all_reduce_value(mine.len() as u64, op::Sum).await?;
    sizes.batch_merge(sets.batch_find(mine).await?.into_iter().map(|root| (root, 1))).await?;
    // A vertex that no edge mentions is a component by itself.
    let isolated = graph.declared_vertices.map_or(0, |declared| declared - mentioned);
    let largest = sizes.top_k(1, |_, size| *size).await?.first().map_or(isolated.min(1), |it| it.1);
    Ok(format!("components {}\nlargest {largest}", components + isolated))
}
