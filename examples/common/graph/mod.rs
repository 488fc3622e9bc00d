//! An undirected graph, read from a Matrix Market file or an edge list and spread over the PEs.
//!
//! PE 0 reads the file, so that it may be a pipe, and passes on each edge at once. The PE that a
//! vertex's name hashes to numbers it and keeps its neighbours. Memory thus follows the number of
//! edges, however large the numbers in the file are.

mod edge_list;
mod matrix_market;
mod other_formats;

use std::collections::HashMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::mem;
use std::path::Path;

use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

pub use crate::fields::vertex_name;
use crate::program::Failure;
use crate::text::Text;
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
        let builders = ActorGroup::new(team, Builder::default()).await?;
        let mut outcome = None;
        if team.my_pe() == 0 {
            let sent = send_edges(&builders, team.num_pes(), path).await;
            outcome = Some(sent.map_err(|cause| format!("{}: {cause}", path.display())));
        }
        let Builder { mut neighbours, numbers } = builders.end_epoch(mem::take).await?.remove(0);
        let (declared_vertices, doubtful_edge) = team.broadcast_value(0, outcome).await??;

        for list in &mut neighbours {
            list.sort_unstable();
            list.dedup();
        }
        let longest_share = team.all_reduce_value(neighbours.len(), op::Max).await?;
        neighbours.resize(longest_share, Vec::new());
        Ok(Self { neighbours, numbers, declared_vertices, doubtful_edge })
    }
}

/// Returns the number of vertices, if the file declares it, and any doubtful edge.
async fn send_edges(
    builders: &ActorGroup<Builder>,
    pes: usize,
    path: &Path,
) -> Result<(Option<u64>, Option<Edge>), Failure> {
    let mut lines = Text::open(path)?;
    let mut sender = builders.sender();
    let addressed = |edge: Edge| (owner(&edge[0], pes), Step::Start(edge));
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

fn owner(name: &str, pes: usize) -> usize {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(name) as usize % pes
}

/// An edge goes to the owner of one end, on to that of the other, and back, trading each name for
/// a number on the way.
#[derive(Serialize, Deserialize)]
enum Step {
    Start(Edge),
    Cross { from: usize, to: String },
    Return { from: usize, to: usize },
}

#[derive(Default)]
struct Builder {
    neighbours: Vec<Vec<usize>>,
    numbers: HashMap<String, usize>,
}

impl Builder {
    fn number(&mut self, name: String, cx: &ActorContext<'_, Self>) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            self.neighbours.push(Vec::new());
            (self.neighbours.len() - 1) * cx.num_actors() + cx.index()
        })
    }
}

impl Actor for Builder {
    type Message = Step;
    type Reply = ();

    fn handle(&mut self, step: Step, cx: &mut ActorContext<'_, Self>) {
        let pes = cx.num_actors();
        match step {
            Step::Start([from, to]) => {
                let from = self.number(from, cx);
                cx.send(owner(&to, pes), Step::Cross { from, to });
            }
            Step::Cross { from, to } => {
                let to = self.number(to, cx);
                if from != to {
                    self.neighbours[to / pes].push(from);
                    cx.send(from % pes, Step::Return { from, to });
                }
            }
            Step::Return { from, to } => self.neighbours[from / pes].push(to),
        }
    }
}
