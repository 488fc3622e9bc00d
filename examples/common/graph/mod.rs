//! An undirected graph, read from a Matrix Market file or an edge list and spread over the PEs.
//!
//! The PEs read a file of plain numbers together. PE 0 reads any other, and any pipe, and passes on each
//! edge at once. The PE that a vertex's name hashes to numbers it and keeps its neighbours. Memory thus
//! follows the number of edges, however large the numbers in the file are.

mod builder;
mod edge_list;
mod matrix_market;
mod numeric;
mod other_formats;

use std::collections::HashMap;
use std::mem;
use std::path::Path;

use lamellar::prelude::*;

pub use crate::fields::vertex_name;
use crate::program::Failure;
use crate::text::{Text, in_file};
use builder::{Builder, Step};
use edge_list::EdgeList;
use matrix_market::MatrixMarket;

/// The names of two vertices.
type Edge = [String; 2];

/// One PE's share of a graph that has no self-loops and no duplicate edges.
///
/// Vertices are numbered as the elements of a cyclic array: local vertex `i` of PE `p` is
/// `i * num_pes + p`. Vertices with no name and no edges make the shares equal.
pub struct Graph {
    /// The sorted neighbours of each local vertex.
    pub neighbours: Vec<Vec<usize>>,
    /// The number of each local vertex that the file mentions, by its [`vertex_name`].
    pub numbers: HashMap<String, usize>,
    /// Set if the file says that its vertices are 1 to this, whether or not it mentions them.
    pub declared_vertices: Option<u64>,
    /// An edge that may really be the file's header.
    pub doubtful_edge: Option<Edge>,
}

impl Graph {
    /// Collective. A file that cannot be read is the same error on every PE.
    pub async fn read(team: &Team, path: &Path) -> Result<Self, Failure> {
        if let Some((edges, declared_vertices)) = numeric::read(team, path).await? {
            let builders = ActorGroup::new(team, Builder::default()).await?;
            let steps = edges.into_iter().map(|edge| Step::first(edge, team.num_pes()));
            builders.sender().send_all(steps).await?;
            let built = builders.end_epoch(mem::take).await?.remove(0);
            return Ok(Self { declared_vertices, ..Self::of(team, built).await? });
        }
        let builders = ActorGroup::new(team, Builder::default()).await?;
        let mut outcome = None;
        if team.my_pe() == 0 {
            let sent = send_edges(&builders, team.num_pes(), path).await;
            outcome = Some(sent.map_err(|cause| in_file(path, cause)));
        }
        let built = builders.end_epoch(mem::take).await?.remove(0);
        let (declared_vertices, doubtful_edge) = team.broadcast_value(0, outcome).await??;
        Ok(Self { declared_vertices, doubtful_edge, ..Self::of(team, built).await? })
    }

    async fn of(team: &Team, built: Builder<impl ToString>) -> lamellar::Result<Self> {
        let Builder { mut neighbours, numbers } = built;
        let numbers =
            numbers.into_iter().map(|(name, number)| (name.to_string(), number)).collect();
        for list in &mut neighbours {
            list.sort_unstable();
            list.dedup();
        }
        let longest_share = team.all_reduce_value(neighbours.len(), op::Max).await?;
        neighbours.resize(longest_share, Vec::new());
        Ok(Self { neighbours, numbers, declared_vertices: None, doubtful_edge: None })
    }
}

/// Returns the number of vertices, if the file declares it, and any doubtful edge.
async fn send_edges(
    builders: &ActorGroup<Builder<String>>,
    pes: usize,
    path: &Path,
) -> Result<(Option<u64>, Option<Edge>), Failure> {
    let mut lines = Text::open(path)?;
    let mut sender = builders.sender();
    let addressed = |edge: Edge| Step::first(edge, pes);
    if let Some(mut matrix) = MatrixMarket::recognize(&mut lines)? {
        while let Some((to, step)) = matrix.next_edge(&mut lines)?.map(addressed) {
            sender.send(to, step).await?;
        }
        return Ok((Some(matrix.order()), None));
    }
    let mut list = EdgeList::default();
    while let Some((to, step)) = list.next_edge(&mut lines)?.map(addressed) {
        sender.send(to, step).await?;
    }
    Ok((None, list.doubtful))
}
