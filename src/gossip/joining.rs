//! Making a segment: each PE makes the memory at its end of every edge, and sends the other end a
//! handle to it.
//!
//! A death can fail that exchange on some PEs only. Those have no handles with which to close their
//! edges, so each PE on which it succeeds sends its neighbours a [`CloseEdges`].

use std::any::type_name;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;

use lamellar_core::support::NeighbourExchange;
use serde::{Deserialize, Serialize};

use super::edge::{CloseEdge, CloseEdges, FAILED, InEdge, JOINED, OutEdge, Slots};
use super::graph::Neighbours;
use super::{Float, Graph, Mode, Reduction, Segment};
use crate::agreement::agree;
use crate::{Error, ErrorKind, OneSidedMemoryRegion, Result, Team};

/// The memory that one PE allocates for its edges with one peer.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "T: Float")]
struct Ends<T> {
    /// Present if the peer pushes to the allocating PE.
    slots: Option<Slots<T>>,
    /// Present if the allocating PE pushes to the peer.
    acknowledged: Option<OneSidedMemoryRegion<u64>>,
}

/// One word per PE: 0 during the exchange, then `JOINED`, or `FAILED` if it is dropped before that.
struct Outcome(OneSidedMemoryRegion<u64>);

impl Drop for Outcome {
    fn drop(&mut self) {
        // `as_atomics` fails only in a forked child.
        if let Ok(word) = self.0.as_atomics() {
            let _ = word[0].compare_exchange(0, FAILED, SeqCst, SeqCst);
        }
    }
}

impl<T: Float> Ends<T> {
    fn close_on_failure(&self, team: &Team, outcome: OneSidedMemoryRegion<u64>) {
        let close_from_target = self.acknowledged.iter().map(CloseEdge::from_target);
        let edges: Vec<_> =
            self.slots.iter().map(Slots::close_from_source).chain(close_from_target).collect();
        if !edges.is_empty() {
            drop(team.spawn(outcome.owner(), CloseEdges { edges, if_failed: Some(outcome) }));
        }
    }
}

fn make_ends<T: Float>(
    team: &Team,
    len: usize,
    neighbours: &Neighbours,
    mode: Mode,
) -> Result<BTreeMap<usize, Ends<T>>> {
    let (mut ends, none) = (BTreeMap::new(), || Ends { slots: None, acknowledged: None });
    for &source in &neighbours.sources {
        ends.entry(source).or_insert_with(none).slots = Some(Slots::new(team, len, mode)?);
    }
    for &target in &neighbours.targets {
        ends.entry(target).or_insert_with(none).acknowledged =
            Some(OneSidedMemoryRegion::new(team, 1)?);
    }
    Ok(ends)
}

impl<T: Float> Segment<T> {
    /// Makes a segment for vectors of `len` elements. Members may differ only in their `reduction`.
    /// Collective.
    ///
    /// # Errors
    /// If the graph is bad, the members' arguments differ or one lacks the memory, every member gets
    /// an error and the team stays usable. See also [Collectives](Team#collectives).
    #[track_caller]
    pub fn new(
        team: &Team,
        len: usize,
        graph: Graph,
        reduction: Reduction<T>,
        mode: Mode,
    ) -> impl Future<Output = Result<Self>> + Send {
        let made = graph.neighbours(team.my_pe(), team.num_pes()).and_then(|neighbours| {
            let ends = make_ends::<T>(team, len, &neighbours, mode)?;
            let no_memory = |()| {
                Error::new(ErrorKind::OutOfMemory, format!("there is no memory for {len} elements"))
            };
            let outcome = Outcome(OneSidedMemoryRegion::new(team, 1)?);
            Ok((neighbours, ends, outcome, bytemuck::try_zeroed_vec(len).map_err(no_memory)?))
        });
        let graph_name = match &graph {
            Graph::Edges(edges) => {
                let digest = BuildHasherDefault::<DefaultHasher>::new().hash_one(edges);
                format!("{} edges ({digest:x})", edges.len())
            }
            built_in => format!("{built_in:?}"),
        };
        let description = format!("{len} × `{}`, {graph_name}, {mode:?}", type_name::<T>());
        let agreed =
            agree(team, "segments", description, made.as_ref().map(|_| None).map_err(Error::clone));
        let exchange = NeighbourExchange::open(team);
        async move {
            // Without agreement the graphs may differ, so then nothing is sent or awaited.
            let made = agreed.await.and(made);
            let mut offers = Vec::new();
            if let Ok((_, mine, outcome, _)) = &made {
                offers
                    .extend(mine.iter().map(|(&pe, ends)| (pe, (ends.clone(), outcome.0.clone()))));
            }
            let theirs = exchange.run(offers).await;
            let (neighbours, mine, outcome, outgoing) = made?;
            let theirs = theirs?;
            outcome.0.store(0, JOINED).await?;
            let (mut in_edges, mut out_edges) = (Vec::new(), Vec::new());
            for (mine, (theirs, their_outcome)) in mine.into_values().zip(theirs) {
                mine.close_on_failure(team, their_outcome);
                in_edges.extend(
                    mine.slots
                        .zip(theirs.acknowledged)
                        .map(|(slots, count)| InEdge::new(slots, count)),
                );
                out_edges.extend(
                    theirs
                        .slots
                        .zip(mine.acknowledged)
                        .map(|(slots, count)| OutEdge::new(slots, count)),
                );
            }
            let (stored, is_stored_anew, has_ended) = (0..len, false, false);
            Ok(Self {
                team: team.clone(),
                graph,
                reduction,
                mode,
                neighbours,
                in_edges,
                out_edges,
                outgoing,
                stored,
                is_stored_anew,
                has_ended,
            })
        }
    }
}
