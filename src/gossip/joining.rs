//! Making a segment: each PE makes the memory at its end of every edge, and sends the other end a
//! handle to it.

use std::any::type_name;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use serde::{Deserialize, Serialize};

use super::edge::{Inward, Outward, Slots};
use super::graph::Neighbours;
use super::{Float, Graph, Mode, Reduction, Segment};
use crate::agreement::same_everywhere;
use crate::{Error, ErrorKind, OneSidedMemoryRegion, Result, Team};

/// What one PE has made for its edges with another.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "T: Float")]
struct Ends<T> {
    /// If the other pushes to it.
    slots: Option<Slots<T>>,
    /// If it pushes to the other.
    acknowledged: Option<OneSidedMemoryRegion<u64>>,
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
            Ok((neighbours, ends, bytemuck::try_zeroed_vec(len).map_err(no_memory)?))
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
                made.as_ref().map(|made| made.1[pe].clone()).map_err(Error::clone),
            )
        };
        let offers = team.all_to_all_value((0..team.num_pes()).map(offer).collect());
        async move {
            let theirs = same_everywhere("segments", offers.await?)?;
            let (neighbours, mine, outgoing) = made?;
            let (mut inward, mut outward) = (Vec::new(), Vec::new());
            for (mine, theirs) in mine.into_iter().zip(theirs) {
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
