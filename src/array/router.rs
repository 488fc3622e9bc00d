//! Sorting indices by owner, a round at a time.
//!
//! Each owner has a bucket of 32-bit places, or several if its part is too long for 32 bits. A round
//! ends when any bucket is half full, so memory does not depend on the number of indices.

use lamellar_core::support::{GROUP, prefetch_stream};

use super::buckets::{BLOCK, Block, Buckets};
use super::layout::{Layout, Rule};

const SEGMENT_BITS: u32 = u32::BITS;
/// The capacity of all buckets together, and the largest of one. Short buckets mean many messages.
const TOTAL_CAPACITY: usize = 1 << 19;
const LONGEST_BUCKET: usize = 1 << 16;
/// The most bytes of arguments or results for one bucket. More would fall out of the cache.
const BUCKET_BYTES: usize = 128 << 10;

pub(super) struct Router<'a> {
    layout: &'a Layout,
    /// The sub-array's start, which is added to each index.
    shift: usize,
    buckets_per_pe: usize,
    pub(super) buckets: Buckets,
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

impl<'a> Router<'a> {
    /// For `count` indices, each with `bytes` of argument or result.
    pub(super) fn new(layout: &'a Layout, shift: usize, count: usize, bytes: usize) -> Self {
        let buckets_per_pe = (layout.longest_part() >> SEGMENT_BITS) + 1;
        let buckets = layout.pes * buckets_per_pe;
        let longest =
            (TOTAL_CAPACITY / buckets).min(LONGEST_BUCKET).min(BUCKET_BYTES / bytes.max(1));
        let bucket_bits = longest.min(count.saturating_mul(4)).max(4 * GROUP).ilog2();
        Self { layout, shift, buckets_per_pe, buckets: Buckets::new(buckets, bucket_bits) }
    }

    /// The most indices that a round can take.
    pub(super) fn longest_round(&self) -> usize {
        self.buckets.count() << self.buckets.bits()
    }

    /// Sorts a prefix of `indices` into the buckets, and returns its length. `slots`, if given,
    /// receives each index's `bucket << bits | position`.
    pub(super) fn route(&mut self, indices: &[usize], slots: Option<&mut Vec<u32>>) -> usize {
        let (layout, buckets_per_pe, pes) =
            (self.layout, self.buckets_per_pe, Divisor::new(self.layout.pes));
        match layout.rule {
            Rule::RoundRobin(1) if layout.pes.is_power_of_two() && buckets_per_pe == 1 => {
                let (mask, bits) = (layout.pes - 1, layout.pes.ilog2());
                self.fill(indices, slots, move |index| (index & mask, index >> bits))
            }
            Rule::RoundRobin(run) if layout.len <= u32::MAX as usize => match Divisor::new(run) {
                _ if run == 1 => self.fill(indices, slots, |index| {
                    let (place, pe) = pes.divide(index);
                    (pe, place)
                }),
                runs if run * layout.pes >= layout.len => {
                    self.fill(indices, slots, |index| runs.divide(index))
                }
                runs => self.fill(indices, slots, |index| {
                    let (number, within) = runs.divide(index);
                    let (turn, pe) = pes.divide(number);
                    (pe, turn * run + within)
                }),
            },
            _ => self.fill(indices, slots, |index| {
                let (pe, place) = layout.locate(index);
                (pe * buckets_per_pe + (place >> SEGMENT_BITS), place)
            }),
        }
    }

    #[inline(never)]
    fn fill(
        &mut self,
        indices: &[usize],
        mut slots: Option<&mut Vec<u32>>,
        locate: impl Fn(usize) -> (usize, usize),
    ) -> usize {
        self.buckets.clear();
        if let Some(slots) = &mut slots {
            slots.clear();
        }
        let mut block = Block { buckets: [0; BLOCK], places: [0; BLOCK], slots: [0; BLOCK] };
        let (mut done, shift) = (0, self.shift);
        for indices in indices.chunks(self.buckets.longest_block()) {
            prefetch_stream(indices);
            for ((bucket, place), index) in
                block.buckets.iter_mut().zip(&mut block.places).zip(indices)
            {
                let located = locate(shift + index);
                (*bucket, *place) = (located.0 as u32, located.1 as u32);
            }
            let has_room = self.buckets.add(&mut block, indices.len());
            if let Some(slots) = &mut slots {
                slots.extend_from_slice(&block.slots[..indices.len()]);
            }
            done += indices.len();
            if !has_room {
                break;
            }
        }
        done
    }

    /// Yields the number, PE, base offset and places of each non-empty bucket. The buckets of
    /// `last_pe` come last.
    pub(super) fn filled_buckets(
        &self,
        last_pe: usize,
    ) -> impl Iterator<Item = (usize, usize, usize, &[u32])> {
        let first = (last_pe + 1) * self.buckets_per_pe;
        (first..self.buckets.count()).chain(0..first).filter_map(|bucket| {
            let places = self.buckets.get(bucket);
            let (pe, segment) = (bucket / self.buckets_per_pe, bucket % self.buckets_per_pe);
            (!places.is_empty()).then_some((bucket, pe, segment << SEGMENT_BITS, places))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Distribution::{Block, BlockCyclic, Cyclic};

    /// Tests the router alone, since such arrays would not fit in memory.
    #[test]
    fn indices_around_two_to_the_32_reach_their_places() {
        for len in [u32::MAX as usize, 1 << 32, 29 << 32] {
            for distribution in [Block, Cyclic, BlockCyclic(7)] {
                let layout = Layout::round_robin(len, 3, distribution);
                let indices: Vec<_> = (0..21).map(|step| len - 1 - step * (len / 23)).collect();
                let mut router = Router::new(&layout, 0, indices.len(), 8);
                assert_eq!(router.route(&indices, None), indices.len());
                let mut found = Vec::new();
                for (_, pe, start, places) in router.filled_buckets(1) {
                    found.extend(
                        places.iter().map(|&place| layout.index_of(pe, start + place as usize)),
                    );
                }
                found.sort_by(|a, b| b.cmp(a));
                assert_eq!(found, indices);
            }
        }
    }
}
