//! Per-owner lists of 32-bit places, stored in one allocation and filled a block at a time.

use lamellar_core::support::GROUP;

/// The most places that are added at once.
pub(super) const BLOCK: usize = 128;

/// Places and the bucket of each.
pub(super) struct Block {
    pub(super) buckets: [u32; BLOCK],
    pub(super) places: [u32; BLOCK],
    /// Where [`Buckets::add`] stored each place, as `bucket << bits | position`.
    pub(super) slots: [u32; BLOCK],
}

pub(super) struct Buckets {
    /// The base-2 logarithm of a bucket's capacity.
    bits: u32,
    /// Where each bucket ends in `places`.
    ends: Vec<u32>,
    places: Vec<u32>,
}

impl Buckets {
    pub(super) fn new(count: usize, bits: u32) -> Self {
        Self { bits, ends: vec![0; count], places: vec![0; count << bits] }
    }

    pub(super) fn bits(&self) -> u32 {
        self.bits
    }

    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn get(&self, bucket: usize) -> &[u32] {
        &self.places[bucket << self.bits..self.ends[bucket] as usize]
    }

    pub(super) fn clear(&mut self) {
        for (bucket, end) in (0..).zip(&mut self.ends) {
            *end = bucket << self.bits;
        }
    }

    /// The longest block. It is at most half a bucket, so it fits while no bucket is over half full.
    pub(super) fn longest_block(&self) -> usize {
        BLOCK.min(1 << (self.bits - 1))
    }

    /// Adds the first `len` places of `block`. Returns whether the next block will fit too.
    pub(super) fn add(&mut self, block: &mut Block, len: usize) -> bool {
        let packed = packing::add_groups(self, block, len / GROUP) * GROUP;
        let Block { buckets, places, slots } = block;
        // Claim all slots before storing any place: see `GROUP`.
        for (slot, &bucket) in slots[packed..len].iter_mut().zip(&buckets[packed..]) {
            *slot = self.ends[bucket as usize];
            self.ends[bucket as usize] += 1;
        }
        for (&slot, &place) in slots[packed..len].iter().zip(&places[packed..]) {
            self.places[slot as usize] = place;
        }
        slots[..len].iter().fold(0, |bits, slot| bits | slot) & (1 << (self.bits - 1)) == 0
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod packing {
    pub(super) fn add_groups(_: &mut super::Buckets, _: &mut super::Block, _: usize) -> usize {
        0
    }
}

/// With few buckets, most slot claims would wait for the previous claim's store. It is faster to
/// compress each bucket's places out of an AVX2 vector.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod packing {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{Block, Buckets, GROUP};

    const MOST_BUCKETS: usize = 8;

    /// For each mask over a group: the positions of its set bits, and how many set bits precede each
    /// bit.
    static SETS: [([u8; GROUP], [u8; GROUP]); 1 << GROUP] = {
        let (mut sets, mut at) = ([([0; GROUP], [0; GROUP]); 1 << GROUP], 0);
        while at < sets.len() * GROUP {
            let (set, position) = (at / GROUP, at % GROUP);
            let rank = (set & ((1 << position) - 1)).count_ones() as usize;
            (sets[set].0[rank], sets[set].1[position]) = (position as u8, rank as u8);
            at += 1;
        }
        sets
    };

    /// Adds the block's first `groups` groups, or none if packing does not apply. Returns how many.
    pub(super) fn add_groups(buckets: &mut Buckets, block: &mut Block, groups: usize) -> usize {
        let is_able = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt");
        if buckets.count() > MOST_BUCKETS || !is_able {
            return 0;
        }
        // SAFETY: this processor has both features.
        unsafe { pack(buckets, block, groups) };
        groups
    }

    #[target_feature(enable = "avx2,popcnt")]
    fn pack(Buckets { ends, places, .. }: &mut Buckets, block: &mut Block, groups: usize) {
        let (places, widen) =
            (&mut places[..], |bytes| _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(bytes))));
        for (bucket, last_end) in (0..).zip(ends) {
            let mut end = *last_end;
            let given = block.buckets.as_chunks::<GROUP>().0.iter().zip(block.places.as_chunks().0);
            let slots = &mut block.slots.as_chunks_mut::<GROUP>().0[..groups];
            for ((&buckets, &group), slots) in given.zip(slots) {
                let members = _mm256_cmpeq_epi32(cast(buckets), _mm256_set1_epi32(bucket));
                let set = _mm256_movemask_ps(cast(members));
                let (positions, ranks) = SETS[usize::from(set as u8)];
                let group = cast::<[u32; GROUP], _>(group);
                let packed: [u32; GROUP] =
                    cast(_mm256_permutevar8x32_epi32(group, widen(positions)));
                // The surplus items are overwritten later, or stay past the bucket's end.
                places[end as usize..][..GROUP].copy_from_slice(&packed);
                let claimed = _mm256_add_epi32(widen(ranks), _mm256_set1_epi32(end.cast_signed()));
                *slots = cast(_mm256_blendv_epi8(cast(*slots), claimed, members));
                end += set.count_ones();
            }
            *last_end = end;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_place_is_in_its_bucket_in_order_and_at_its_slot() {
        let mut random = fastrand::Rng::with_seed(1);
        for (count, bits) in (1..12).flat_map(|count| (5..11).map(move |bits| (count, bits))) {
            let (mut buckets, mut expected) = (Buckets::new(count, bits), vec![Vec::new(); count]);
            buckets.clear();
            // With few buckets in use, one fills completely.
            let (used, mut has_room) = (random.u32(1..=count as u32), true);
            while has_room {
                let mut block = Block {
                    buckets: [0; BLOCK].map(|_| random.u32(..used)),
                    places: [0; BLOCK].map(|_| random.u32(..)),
                    slots: [0; BLOCK],
                };
                let len = buckets.longest_block().min(random.usize(..2 * buckets.longest_block()));
                has_room = buckets.add(&mut block, len);
                for at in 0..len {
                    let bucket = &mut expected[block.buckets[at] as usize];
                    assert_eq!(block.slots[at], (block.buckets[at] << bits) + bucket.len() as u32);
                    bucket.push(block.places[at]);
                }
            }
            assert!((0..count).all(|bucket| buckets.get(bucket) == expected[bucket]));
        }
    }
}
