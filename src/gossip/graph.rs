//! The communication graphs of gossip.

use crate::{Error, ErrorKind, Result};

/// The directed edges along which the N members of a team push.
///
/// The first six are strongly connected for every N. The first five are also regular, so averaging
/// with one's own vector keeps the mean.
#[non_exhaustive]
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Graph {
    /// Every PE to every other.
    AllToAll,
    /// Each PE to the next.
    Ring,
    /// Each PE to those N/2, N/4, ... and 1 places on.
    Exponential,
    /// Each PE to about log2 N others: the next, and those N/2, N/4, 3N/4, N/8, ... places on.
    Halton,
    /// The PEs stand in a shuffled circle, and each pushes to the next and at random distances.
    Random {
        /// The edges out of each PE and into it, or N - 1 if that is less. At least 1.
        degree: usize,
        /// The same seed gives the same graph.
        seed: u64,
    },
    /// One PE to every other, and each of those to it.
    ParameterServer {
        /// The rank in the middle.
        server: usize,
    },
    /// One PE to every other.
    OneToAll {
        /// The rank that pushes.
        source: usize,
    },
    /// No edges.
    None,
    /// These pairs of source and target. Self-loops and duplicates are dropped.
    Edges(Vec<(usize, usize)>),
}

/// One PE's neighbours, each list in rank order.
#[derive(Default)]
pub(super) struct Neighbours {
    pub(super) sources: Vec<usize>,
    pub(super) targets: Vec<usize>,
}

impl Graph {
    pub(super) fn neighbours(&self, me: usize, pes: usize) -> Result<Neighbours> {
        let in_order = |offsets| circulant(pes, offsets, me, |place| place);
        let star = |middle: usize| {
            if me == middle { 0..pes } else { me..me + 1 }.map(move |pe| (middle, pe))
        };
        let edges = match *self {
            Self::AllToAll => in_order((1..pes).collect()),
            Self::Ring => in_order(vec![1]),
            Self::Exponential => {
                in_order((1..=pes.ilog2()).map(|halvings| pes >> halvings).collect())
            }
            Self::Halton => in_order(halton_offsets(pes)),
            Self::Random { degree: 0, .. } => {
                return Err(Error::new(
                    ErrorKind::Config,
                    "a random graph needs a degree of at least 1",
                ));
            }
            Self::Random { degree, seed } => {
                let offsets = shuffled(2..pes, !seed).into_iter().take(degree - 1);
                let ranks = shuffled(0..pes, seed);
                let mine = ranks.iter().position(|&rank| rank == me).unwrap_or_default();
                circulant(pes, offsets.chain([1]).collect(), mine, |place| ranks[place])
            }
            Self::ParameterServer { server } => {
                let mut edges = Vec::new();
                for (from, to) in star(server) {
                    edges.extend_from_slice(&[(from, to), (to, from)]);
                }
                edges
            }
            Self::OneToAll { source } => star(source).collect(),
            Self::None => Vec::new(),
            Self::Edges(ref edges) => edges.clone(),
        };
        if let Some((from, to)) = edges.iter().find(|&&(from, to)| from.max(to) >= pes) {
            let message = format!(
                "the edge {from} -> {to} leaves the team, whose ranks are 0 to {}",
                pes - 1
            );
            return Err(Error::new(ErrorKind::InvalidPe, message));
        }
        let others = |end: fn((usize, usize)) -> (usize, usize)| {
            let mut others = Vec::new();
            for &edge in &edges {
                let (near, far) = end(edge);
                if near == me && far != me {
                    others.push(far);
                }
            }
            lamellae::sort_by_number(&mut others, |&rank| rank as u64);
            others.dedup();
            others
        };
        Ok(Neighbours { sources: others(|(from, to)| (to, from)), targets: others(|edge| edge) })
    }
}

/// The edges at the place `mine` in the circulant graph with `len` places and the given `offsets`.
fn circulant(
    len: usize,
    offsets: Vec<usize>,
    mine: usize,
    rank_at: impl Fn(usize) -> usize,
) -> Vec<(usize, usize)> {
    let at = |offset: usize| rank_at((mine + offset) % len);
    let mut edges = Vec::new();
    for offset in offsets {
        edges.extend_from_slice(&[(at(0), at(offset)), (at(len - offset), at(0))]);
    }
    edges
}

/// 1, and then the first terms of the base-2 Halton sequence, scaled to the team.
fn halton_offsets(pes: usize) -> Vec<usize> {
    let scaled =
        |step: u32| ((u128::from(step.reverse_bits()) * pes as u128) >> u32::BITS) as usize;
    let (mut offsets, mut sequence) = (vec![1], (1..).map(scaled));
    while offsets.len() < pes.next_power_of_two().ilog2() as usize {
        offsets.extend(sequence.find(|offset| *offset > 0 && !offsets.contains(offset)));
    }
    offsets
}

/// A permutation that depends on `seed` alone, in every version and on every machine.
fn shuffled(numbers: std::ops::Range<usize>, seed: u64) -> Vec<usize> {
    let mut numbers = Vec::from_iter(numbers);
    let hasher = siphasher::sip::SipHasher13::new_with_keys(seed, 0);
    lamellae::sort_by_number(&mut numbers, |&number| hasher.hash(&(number as u64).to_le_bytes()));
    numbers
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn built_in_graphs_are_strongly_connected_and_agreed_on() {
        let random = |degree| Graph::Random { degree, seed: degree as u64 };
        for pes in (1..=40).chain([97, 128]) {
            let star = Graph::ParameterServer { server: pes / 2 };
            for graph in [
                Graph::AllToAll,
                Graph::Ring,
                Graph::Exponential,
                Graph::Halton,
                random(1),
                random(4),
                star,
            ] {
                let all: Vec<_> = (0..pes).map(|pe| graph.neighbours(pe, pes).unwrap()).collect();
                for (pe, own) in all.iter().enumerate() {
                    assert!(own.targets.iter().all(|&target| all[target].sources.contains(&pe)));
                    assert_eq!(own.sources.len(), own.targets.len());
                }
                for next in
                    [|pe: &Neighbours| pe.targets.clone(), |pe: &Neighbours| pe.sources.clone()]
                {
                    let (mut reached, mut pending) = (BTreeSet::from([0]), vec![0]);
                    while let Some(pe) = pending.pop() {
                        pending.extend(
                            next(&all[pe]).into_iter().filter(|&other| reached.insert(other)),
                        );
                    }
                    assert_eq!(reached.len(), pes, "{graph:?}");
                }
            }
        }
    }

    #[test]
    fn offsets_are_those_described() {
        let targets = |graph: Graph, pes| graph.neighbours(0, pes).unwrap().targets;
        assert_eq!(targets(Graph::Exponential, 20), [1, 2, 5, 10]);
        assert_eq!(targets(Graph::Halton, 16), [1, 4, 8, 12]);
        let random = |seed| targets(Graph::Random { degree: 3, seed }, 50);
        assert!(random(1).len() == 3 && random(1) != random(2));
    }
}
