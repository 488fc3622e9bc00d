//! Where each element lies. On every PE, elements are in the order of their indices.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How an array's elements are dealt to the PEs.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Distribution {
    /// One run for each PE, of the length over the PEs, rounded up. The last PEs may have less.
    Block,
    /// One element to each PE in turn.
    Cyclic,
    /// Runs of this many elements to each PE in turn.
    BlockCyclic(usize),
}

pub(super) struct Layout {
    pub(super) len: usize,
    pub(super) pes: usize,
    pub(super) rule: Rule,
}

pub(super) enum Rule {
    /// Runs of this length, to each PE in turn.
    Dealt(usize),
    /// One run for each PE: where each starts, and where the last ends.
    Cut(Vec<usize>),
}

impl Layout {
    pub(super) fn dealt(len: usize, pes: usize, distribution: Distribution) -> Self {
        let run = match distribution {
            Distribution::Block => len.div_ceil(pes),
            Distribution::Cyclic => 1,
            Distribution::BlockCyclic(run) => run.min(len),
        };
        Self { len, pes, rule: Rule::Dealt(run.max(1)) }
    }

    pub(super) fn cut(lens: &[usize]) -> Self {
        let mut starts = vec![0];
        lens.iter().for_each(|len| starts.push(starts[starts.len() - 1] + len));
        Self { len: starts[lens.len()], pes: lens.len(), rule: Rule::Cut(starts) }
    }

    /// The PE that has `index`, and the element's place there.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        match &self.rule {
            Rule::Dealt(run) => {
                (index / run % self.pes, index / run / self.pes * run + index % run)
            }
            Rule::Cut(starts) => {
                let pe = starts.partition_point(|&start| start <= index) - 1;
                (pe, index - starts[pe])
            }
        }
    }

    #[inline]
    pub(super) fn index_of(&self, pe: usize, place: usize) -> usize {
        match &self.rule {
            Rule::Dealt(1) => place * self.pes + pe,
            Rule::Dealt(run) => (place / run * self.pes + pe) * run + place % run,
            Rule::Cut(starts) => starts[pe] + place,
        }
    }

    /// The places of `pe`'s elements among `indices`.
    pub(super) fn places(&self, pe: usize, indices: &Range<usize>) -> Range<usize> {
        let before = |index: usize| match &self.rule {
            Rule::Dealt(run) => {
                let (owner, place) = self.locate(index);
                match pe.cmp(&owner) {
                    std::cmp::Ordering::Less => (place / run + 1) * run,
                    std::cmp::Ordering::Equal => place,
                    std::cmp::Ordering::Greater => place / run * run,
                }
            }
            Rule::Cut(starts) => index.clamp(starts[pe], starts[pe + 1]) - starts[pe],
        };
        before(indices.start)..before(indices.end)
    }

    /// Cuts `indices` into runs that lie on one PE, and gives each one's PE and length.
    pub(super) fn runs(&self, indices: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let (mut pe, place) = self.locate(indices.start);
        let mut skipped = if let Rule::Dealt(run) = self.rule { place % run } else { place };
        let mut left = indices.len();
        std::iter::from_fn(move || {
            let owner = (left > 0).then_some(pe)?;
            let whole = match &self.rule {
                Rule::Dealt(run) => *run,
                Rule::Cut(starts) => starts[owner + 1] - starts[owner],
            };
            let len = left.min(whole - std::mem::take(&mut skipped));
            (pe, left) = (if owner + 1 == self.pes { 0 } else { owner + 1 }, left - len);
            Some((owner, len))
        })
    }

    /// The most elements on one PE.
    pub(super) fn longest_part(&self) -> usize {
        match &self.rule {
            Rule::Dealt(_) => self.places(0, &(0..self.len)).end,
            Rule::Cut(starts) => starts.windows(2).map(|run| run[1] - run[0]).max().unwrap_or(0),
        }
    }
}
