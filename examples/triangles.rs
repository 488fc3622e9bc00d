//! Counts the triangles of a graph, whose lists of neighbours are in a distributed array.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example triangles -- graph.mtx
//! ```
//!
//! Each edge is kept only at its end of lower degree, so that even a hub has a short list. A
//! triangle is then found once: as an edge whose two ends have a later neighbour in common.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use common::graph::Graph;
use common::program::{self, Failure};
use lamellar::prelude::*;

/// How many lists of neighbours a PE fetches at a time.
const LISTS_PER_BATCH: usize = 1024;

/// Counts the triangles of an undirected graph, without its self-loops and duplicate edges.
#[derive(Parser)]
#[command(name = "triangles")]
struct Arguments {
    /// A Matrix Market file or an edge list, plain or compressed; - is standard input
    file: PathBuf,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    let Graph { neighbours, .. } = Graph::read(team, &arguments.file).await?;
    let later = later_neighbours(team, neighbours).await?;
    Ok(format!("triangles {}", count(team, &later).await?))
}

/// An array with an element for each vertex, which is where the vertex is.
async fn per_vertex<T: lamellar::Remote>(
    team: &Team,
    mine: &[T],
) -> lamellar::Result<DistArray<T>> {
    let pes = team.num_pes();
    DistArray::from_fn(team, mine.len() * pes, Distribution::Cyclic, |v| mine[v / pes]).await
}

/// Keeps the neighbours that come after their vertex by degree, and then by number.
async fn later_neighbours(
    team: &Team,
    mut lists: Vec<Vec<usize>>,
) -> lamellar::Result<Vec<Vec<usize>>> {
    let degrees = per_vertex(team, &lists.iter().map(Vec::len).collect::<Vec<_>>()).await?;
    let mut their_degrees = degrees.batch_load(&lists.concat()).await?.into_iter();
    for (vertex, list) in degrees.local_indices().zip(&mut lists) {
        let rank = (Some(list.len()), vertex);
        list.retain(|&neighbour| (their_degrees.next(), neighbour) > rank);
    }
    Ok(lists)
}

async fn count(team: &Team, later: &[Vec<usize>]) -> lamellar::Result<u64> {
    // Compressed sparse rows: all the lists end to end, and where each starts and ends.
    let lists = DistArray::from_local(team, later.concat()).await?;
    let mut end = lists.local_indices().next().unwrap_or(0);
    let span_of = |list: &Vec<usize>| {
        end += list.len();
        [end - list.len(), end]
    };
    let spans = per_vertex(team, &later.iter().map(span_of).collect::<Vec<_>>()).await?;

    // Edges are grouped by their far end, so that a PE fetches no list twice.
    let mut edges = Vec::new();
    for near_list in later {
        edges.extend(near_list.iter().map(|&far| (far, near_list)));
    }
    edges.sort_unstable_by_key(|&(far, _)| far);
    let groups: Vec<_> = edges.chunk_by(|a, b| a.0 == b.0).collect();

    let mut triangles = 0;
    for batch in groups.chunks(LISTS_PER_BATCH) {
        let far_ends: Vec<_> = batch.iter().map(|group| group[0].0).collect();
        let far_spans = spans.batch_load(&far_ends).await?;
        let indices: Vec<_> = far_spans.iter().flat_map(|&[start, end]| start..end).collect();
        let fetched = lists.batch_load(&indices).await?;
        let mut rest = &fetched[..];
        for (group, [start, end]) in batch.iter().zip(far_spans) {
            let far_list;
            (far_list, rest) = rest.split_at(end - start);
            triangles += group.iter().map(|(_, near)| in_common(near, far_list)).sum::<u64>();
        }
    }
    team.all_reduce_value(triangles, op::Sum).await
}

/// How many vertices are in both of two sorted lists.
fn in_common(a: &[usize], b: &[usize]) -> u64 {
    let (short, long) = if a.len() < b.len() { (a, b) } else { (b, a) };
    short.iter().filter(|vertex| long.binary_search(vertex).is_ok()).count() as u64
}
