//! Maps global indices to PEs and back.
//!
//! A PE's elements form its *part*, in index order. An element's *place* is its offset in that part.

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
    /// Runs of this length go to each PE in turn.
    RoundRobin(usize),
    /// One run per PE. The vector has each run's start, and then the end of the last.
    Contiguous(Vec<usize>),
}

impl Layout {
    pub(super) fn round_robin(len: usize, pes: usize, distribution: Distribution) -> Self {
        let run = match distribution {
            Distribution::Block => len.div_ceil(pes),
            Distribution::Cyclic => 1,
            Distribution::BlockCyclic(run) => run.min(len),
        };
        Self { len, pes, rule: Rule::RoundRobin(run.max(1)) }
    }

    pub(super) fn contiguous(lens: &[usize]) -> Self {
        let mut starts = vec![0];
        for len in lens {
            starts.push(starts[starts.len() - 1] + len);
        }
        Self { len: starts[lens.len()], pes: lens.len(), rule: Rule::Contiguous(starts) }
    }

    /// Whether each run has one element, so that copying run by run would be slow.
    pub(super) fn is_cyclic(&self) -> bool {
        matches!(self.rule, Rule::RoundRobin(1))
    }

    /// The PE that has `index`, and the element's place there.
    #[inline]
    pub(super) fn locate(&self, index: usize) -> (usize, usize) {
        match &self.rule {
            Rule::RoundRobin(run) => {
                (index / run % self.pes, index / run / self.pes * run + index % run)
            }
            Rule::Contiguous(starts) => {
                let pe = starts.partition_point(|&start| start <= index) - 1;
                (pe, index - starts[pe])
            }
        }
    }

    #[inline]
    pub(super) fn index_of(&self, pe: usize, place: usize) -> usize {
        match &self.rule {
            Rule::RoundRobin(1) => place * self.pes + pe,
            Rule::RoundRobin(run) => (place / run * self.pes + pe) * run + place % run,
            Rule::Contiguous(starts) => starts[pe] + place,
        }
    }

    /// The places of `pe`'s elements among `indices`.
    pub(super) fn places(&self, pe: usize, indices: &Range<usize>) -> Range<usize> {
        let before = |index: usize| match &self.rule {
            Rule::RoundRobin(run) => {
                let (owner, place) = self.locate(index);
                match pe.cmp(&owner) {
                    std::cmp::Ordering::Less => (place / run + 1) * run,
                    std::cmp::Ordering::Equal => place,
                    std::cmp::Ordering::Greater => place / run * run,
                }
            }
            Rule::Contiguous(starts) => index.clamp(starts[pe], starts[pe + 1]) - starts[pe],
        };
        before(indices.start)..before(indices.end)
    }

    /// Splits `indices` into runs that each lie on one PE, and yields each run's PE and length.
    pub(super) fn runs(&self, indices: Range<usize>) -> impl Iterator<Item = (usize, usize)> {
        let (mut pe, place) = self.locate(indices.start);
        let mut skipped = if let Rule::RoundRobin(run) = self.rule { place % run } else { place };
        let mut left = indices.len();
        std::iter::from_fn(move || {
            let owner = (left > 0).then_some(pe)?;
            let whole = match &self.rule {
                Rule::RoundRobin(run) => *run,
                Rule::Contiguous(starts) => starts[owner + 1] - starts[owner],
            };
            let len = left.min(whole - std::mem::take(&mut skipped));
            (pe, left) = (if owner + 1 == self.pes { 0 } else { owner + 1 }, left - len);
            Some((owner, len))
        })
    }

    /// The PEs of the first runs of `indices`, up to where they would repeat.
    pub(super) fn owners(&self, indices: Range<usize>) -> Vec<usize> {
        if indices.is_empty() {
            return Vec::new();
        }
        self.runs(indices).map(|(pe, _)| pe).take(self.pes).collect()
    }

    /// The most elements on one PE.
    fn longest_part(&self) -> usize {
        match &self.rule {
            Rule::RoundRobin(_) => self.places(0, &(0..self.len)).end,
            Rule::Contiguous(starts) => {
                starts.windows(2).map(|run| run[1] - run[0]).max().unwrap_or(0)
            }
        }
    }
}

/// How every part is cut into *segments*. Each has its own lock, so threads can update different ones at
/// once, and a place within one fits in 32 bits. They are numbered through the whole array.
#[derive(Clone, Copy)]
pub(super) struct Segments {
    /// The base-2 logarithm of a segment's length.
    pub(super) bits: u32,
    pub(super) per_pe: usize,
}

impl Segments {
    /// A shorter segment would not be worth a message of its own.
    const FEWEST_BITS: u32 = 12;
    /// Parts are cut for threads only up to about so many segments in all, since each needs a bucket.
    const MOST_FOR_THREADS: usize = 512;

    pub(super) fn new(layout: &Layout, threads: usize) -> Self {
        let longest = layout.longest_part().max(1);
        let wanted = threads.min(Self::MOST_FOR_THREADS / layout.pes).max(1).next_power_of_two();
        let bits = longest
            .div_ceil(wanted)
            .next_power_of_two()
            .ilog2()
            .clamp(Self::FEWEST_BITS, u32::BITS);
        Self { bits, per_pe: longest.div_ceil(1 << bits) }
    }

    /// The segment that has a place of a PE, and the place within that.
    #[inline(always)]
    pub(super) fn locate(self, (pe, place): (usize, usize)) -> (u32, u32) {
        ((pe * self.per_pe + (place >> self.bits)) as u32, (place & ((1 << self.bits) - 1)) as u32)
    }

    /// The PE that has `segment`, and the place at which that starts.
    pub(super) fn start_of(self, segment: usize) -> (usize, usize) {
        (segment / self.per_pe, (segment % self.per_pe) << self.bits)
    }
}
