//! Finding the segment and the place of each index, a block at a time.

use lamellar_core::support::prefetch_stream;

use super::buckets::Block;
use super::layout::{Layout, Rule, Segments};

pub(super) struct Locator<'a> {
    layout: &'a Layout,
    segments: Segments,
    /// The sub-array's start, which is added to each index.
    shift: usize,
    pes: Divisor,
    /// For a round-robin layout whose indices fit in 32 bits.
    run: Option<Divisor>,
}

/// Divides a number below 2^32 by multiplying with a reciprocal.
#[derive(Clone, Copy)]
struct Divisor(usize, u64);

impl Divisor {
    fn new(divisor: usize) -> Self {
        Self(divisor, u64::MAX / divisor as u64)
    }

    #[inline(always)]
    fn divide(self, number: usize) -> (usize, usize) {
        let quotient = ((u128::from(number as u64 + 1) * u128::from(self.1)) >> u64::BITS) as usize;
        (quotient, number - quotient * self.0)
    }
}

impl<'a> Locator<'a> {
    pub(super) fn new(layout: &'a Layout, segments: Segments, shift: usize) -> Self {
        let run = match layout.rule {
            Rule::RoundRobin(run) if layout.len <= u32::MAX as usize => Some(Divisor::new(run)),
            _ => None,
        };
        Self { layout, segments, shift, pes: Divisor::new(layout.pes), run }
    }

    /// Fills `block` from `indices`, with the segments' numbers as its buckets.
    pub(super) fn locate(&self, indices: &[usize], block: &mut Block) {
        let (layout, pes) = (self.layout, self.pes);
        prefetch_stream(indices);
        match self.run {
            Some(Divisor(1, _)) if layout.pes.is_power_of_two() => {
                let (mask, bits) = (layout.pes - 1, layout.pes.ilog2());
                self.fill(indices, block, move |index| (index & mask, index >> bits));
            }
            Some(Divisor(1, _)) => self.fill(indices, block, |index| {
                let (place, pe) = pes.divide(index);
                (pe, place)
            }),
            Some(run) if run.0 * layout.pes >= layout.len => {
                self.fill(indices, block, |index| run.divide(index));
            }
            Some(run) => self.fill(indices, block, |index| {
                let (number, within) = run.divide(index);
                let (turn, pe) = pes.divide(number);
                (pe, turn * run.0 + within)
            }),
            None => self.fill(indices, block, |index| layout.locate(index)),
        }
    }

    #[inline(never)]
    fn fill(&self, indices: &[usize], block: &mut Block, locate: impl Fn(usize) -> (usize, usize)) {
        let (segments, shift) = (self.segments, self.shift);
        block.len = indices.len();
        let updates = block.buckets.iter_mut().zip(&mut block.places).zip(indices);
        if segments.per_pe == 1 {
            for ((bucket, place), index) in updates {
                let located = locate(shift + index);
                (*bucket, *place) = (located.0 as u32, located.1 as u32);
            }
        } else {
            for ((bucket, place), index) in updates {
                (*bucket, *place) = segments.locate(locate(shift + index));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Distribution;
    use crate::array::buckets::BLOCK;

    /// Tests the locator alone, since such arrays would not fit in memory.
    #[test]
    fn indices_around_two_to_the_32_reach_their_places() {
        for (len, threads) in
            [u32::MAX as usize, 1 << 32, 29 << 32].into_iter().flat_map(|len| [(len, 1), (len, 3)])
        {
            for distribution in
                [Distribution::Block, Distribution::Cyclic, Distribution::BlockCyclic(7)]
            {
                let layout = Layout::round_robin(len, 3, distribution);
                let segments = Segments::new(&layout, threads);
                let indices: Vec<_> = (0..21).map(|step| len - 1 - step * (len / 23)).collect();
                let mut block = Block { buckets: [0; BLOCK], places: [0; BLOCK], len: 0 };
                Locator::new(&layout, segments, 0).locate(&indices, &mut block);
                let index_at = |at: usize| {
                    let (pe, start) = segments.start_of(block.buckets[at] as usize);
                    layout.index_of(pe, start + block.places[at] as usize)
                };
                assert!((0..block.len).map(index_at).eq(indices));
            }
        }
    }
}
