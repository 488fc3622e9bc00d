//! Making a segment: each PE makes the memory at its end of every edge, and sends the other end a
//! handle to it.
//!
//! A death can fail that exchange on some PEs only. Those have no handles with which to excuse
//! themselves, so each PE on which it succeeds sends its neighbours a [`CloseOnFailure`].

use std::any::type_name;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::SeqCst;

use serde::{Deserialize, Serialize};

use super::edge::{CloseEdge, Inward, Outward, Slots};
use super::graph::Neighbours;
use super::{Float, Graph, Mode, Reduction, Segment};
use crate::agreement::same_everywhere;
use crate::{ActiveMessage, AmContext, Error, ErrorKind, OneSidedMemoryRegion, Result, Team};

/// What one PE has made for its edges with another.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "T: Float")]
struct Ends<T> {
    /// If the other pushes to it.
    slots: Option<Slots<T>>,
    /// If it pushes to the other.
    acknowledged: Option<OneSidedMemoryRegion<u64>>,
}

/// One word on each PE, which is 0 until its part in the exchange is over.
struct Outcome(OneSidedMemoryRegion<u64>);

const JOINED: u64 = 1;
const FAILED: u64 = 2;

impl Drop for Outcome {
    fn drop(&mut self) {
        // Only a forked child is refused the word.
        if let Ok(word) = self.0.as_atomics() {
            let _ = word[0].compare_exchange(0, FAILED, SeqCst, SeqCst);
        }
    }
}

/// Closes its sender's edges with its receiver, if that turns out to have no segment.
#[crate::am]
struct CloseOnFailure {
    outcome: OneSidedMemoryRegion<u64>,
    close_edges: Vec<CloseEdge>,
}

impl ActiveMessage for CloseOnFailure {
    type Output = Result<()>;

    async fn exec(self, cx: &AmContext) -> Result<()> {
        if self.outcome.wait_until_from(cx.my_pe(), 0, |outcome| outcome != 0).await? == FAILED {
            self.close_edges.into_iter().for_each(|close_edge| drop(close_edge.send()));
        }
        Ok(())
    }
}

impl<T: Float> Ends<T> {
    fn close_on_failure(&self, team: &Team, outcome: OneSidedMemoryRegion<u64>) {
        let leaving = self.acknowledged.iter().map(CloseEdge::of_leaving);
        let close_edges: Vec<_> = self.slots.iter().map(Slots::ending).chain(leaving).collect();
        if !close_edges.is_empty() {
            drop(team.spawn(outcome.owner(), CloseOnFailure { outcome, close_edges }));
        }
    }
}

fn make_ends<T: Float>(
    team: &Team,
    len: usize,
    neighbours: &Neighbours,
    mode: Mode,
) -> Result<Vec<Ends<T>>> {
    let mut ends = vec![Ends { slots: None, acknowledged: None }; team.num_pes()];
    for &source in &neighbours.sources {
        ends[source].slots = Some(Slots::new(team, len, mode)?);
    }
    for &target in &neighbours.targets {
        ends[target].acknowledged = Some(OneSidedMemoryRegion::new(team, 1)?);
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
        let offer = |pe: usize| {
            (
                description.clone(),
                made.as_ref()
                    .map(|(_, ends, outcome, _)| (ends[pe].clone(), outcome.0.clone()))
                    .map_err(Error::clone),
            )
        };
        let offers = team.all_to_all_value((0..team.num_pes()).map(offer).collect());
        async move {
            let theirs = same_everywhere(team, "segments", offers.await?)?;
            let (neighbours, mine, outcome, outgoing) = made?;
            outcome.0.store(0, JOINED).await?;
            let (mut inward, mut outward) = (Vec::new(), Vec::new());
            for (mine, (theirs, their_outcome)) in mine.into_iter().zip(theirs) {
                mine.close_on_failure(team, their_outcome);
                inward.extend(
                    mine.slots
                        .zip(theirs.acknowledged)
                        .map(|(slots, count)| Inward::new(slots, count)),
                );
                outward.extend(
                    theirs
                        .slots
                        .zip(mine.acknowledged)
                        .map(|(slots, count)| Outward::new(slots, count)),
                );
            }
            let (stored, is_stored_anew, has_ended) = (0..len, false, false);
            Ok(Self {
                team: team.clone(),
                graph,
                reduction,
                mode,
                neighbours,
                inward,
                outward,
                outgoing,
                stored,
                is_stored_anew,
                has_ended,
            })
        }
    }
}
