//! The updates that wait to be sent, with a bucket for each segment of the array.

use lamellar_core::support::GROUP;

/// The most updates that are added at once.
pub(super) const BLOCK: usize = 128;

/// The updates in all buckets together, about, and the most in one. Short buckets mean many messages.
const TOTAL_LEN: usize = 1 << 19;
const LONGEST_BUCKET: usize = 1 << 15;
const SHORTEST_BUCKET: usize = 32;
/// The most bytes of arguments or results for one bucket. More would fall out of the cache.
const BUCKET_BYTES: usize = 64 << 10;

/// Some consecutive updates of a batch: the bucket of each, and its place in that bucket's segment.
pub(super) struct Block {
    pub(super) buckets: [u32; BLOCK],
    pub(super) places: [u32; BLOCK],
    pub(super) len: usize,
}

#[derive(Default)]
pub(super) struct Bucket {
    pub(super) places: Vec<u32>,
    /// Each update's position in the batch, if results are wanted.
    pub(super) positions: Vec<u32>,
    /// Each update's argument, unless they share one.
    pub(super) arguments: Vec<u8>,
    /// The length at which it grows or is full. It is 0 before the first use.
    room: usize,
}

pub(super) struct Buckets {
    buckets: Vec<Bucket>,
    /// The numbers of those that are full.
    full: Vec<usize>,
    /// How many have been used, and so share the memory.
    used: usize,
    longest: usize,
}

impl Buckets {
    /// For updates with up to `bytes` of argument or result each.
    pub(super) fn new(count: usize, bytes: usize) -> Self {
        Self {
            buckets: (0..count).map(|_| Bucket::default()).collect(),
            full: Vec::new(),
            used: 0,
            longest: (BUCKET_BYTES / bytes.max(1)).clamp(1, LONGEST_BUCKET),
        }
    }

    /// The most that a bucket can have before it counts as full.
    pub(super) fn longest(&self) -> usize {
        self.longest
    }

    pub(super) fn get(&mut self, number: usize) -> &mut Bucket {
        &mut self.buckets[number]
    }

    /// The number of a bucket that is full. The caller must empty it before it adds more.
    pub(super) fn next_full(&mut self) -> Option<usize> {
        let number = self.full.pop()?;
        self.buckets[number].room = self.full_len();
        Some(number)
    }

    fn full_len(&self) -> usize {
        (TOTAL_LEN / self.used).max(SHORTEST_BUCKET).min(self.longest)
    }

    /// Adds the block's places, and their positions if that of the first is given.
    pub(super) fn add(&mut self, block: &Block, first_position: Option<u32>) {
        let packed = packing::add_groups(&mut self.buckets, block, first_position);
        for number in (0..self.buckets.len()).take_while(|_| packed > 0) {
            if self.buckets[number].places.len() > self.buckets[number].room {
                self.grow_or_close(number);
            }
        }
        for at in packed..block.len {
            let number = block.buckets[at] as usize;
            let bucket = &mut self.buckets[number];
            bucket.places.push(block.places[at]);
            if let Some(first) = first_position {
                bucket.positions.push(first + at as u32);
            }
            if bucket.places.len() > bucket.room {
                self.grow_or_close(number);
            }
        }
    }

    /// Adds the block's `arguments`, which have `size` bytes each.
    pub(super) fn add_arguments(&mut self, block: &Block, arguments: &[u8], size: usize) {
        #[inline(always)]
        fn add_all(buckets: &mut [Bucket], block: &Block, arguments: &[u8], size: usize) {
            for (&number, argument) in block.buckets.iter().zip(arguments.chunks_exact(size)) {
                buckets[number as usize].arguments.extend_from_slice(argument);
            }
        }
        // A constant size turns each copy into one move.
        match size {
            4 => add_all(&mut self.buckets, block, arguments, 4),
            8 => add_all(&mut self.buckets, block, arguments, 8),
            _ => add_all(&mut self.buckets, block, arguments, size),
        }
    }

    /// Buckets start short, so that a batch knows how many are in use before any takes much memory.
    #[cold]
    fn grow_or_close(&mut self, number: usize) {
        self.used += usize::from(self.buckets[number].room == 0);
        let (full_len, bucket) = (self.full_len(), &mut self.buckets[number]);
        let len = bucket.places.len();
        if len > full_len {
            bucket.room = usize::MAX;
            self.full.push(number);
        } else {
            bucket.room = (4 * len).max(SHORTEST_BUCKET).min(full_len);
            bucket.places.reserve_exact(bucket.room - len + GROUP);
        }
    }
}

impl Bucket {
    /// Takes the contents. If `is_refilled`, the bucket gets room for as much again.
    pub(super) fn take(&mut self, is_refilled: bool) -> Self {
        fn take<T>(items: &mut Vec<T>, is_refilled: bool) -> Vec<T> {
            let capacity =
                if is_refilled && !items.is_empty() { items.len() + 2 * BLOCK } else { 0 };
            std::mem::replace(items, Vec::with_capacity(capacity))
        }
        Self {
            places: take(&mut self.places, is_refilled),
            positions: take(&mut self.positions, is_refilled),
            arguments: take(&mut self.arguments, is_refilled),
            room: 0,
        }
    }

    pub(super) fn clear(&mut self) {
        self.places.clear();
        self.positions.clear();
        self.arguments.clear();
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod packing {
    pub(super) fn add_groups(_: &mut [super::Bucket], _: &super::Block, _: Option<u32>) -> usize {
        0
    }
}

/// With few buckets, most pushes would wait for the previous push's store. It is faster to compress each
/// bucket's places out of an AVX2 vector.
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod packing {
    use std::arch::x86_64::*;

    use bytemuck::cast;

    use super::{BLOCK, Block, Bucket, GROUP};

    const MOST_BUCKETS: usize = 8;

    /// For each mask over a group, the positions of its set bits.
    static SET_BITS: [[u8; GROUP]; 1 << GROUP] = {
        let (mut sets, mut at) = ([[0; GROUP]; 1 << GROUP], 0);
        while at < sets.len() * GROUP {
            let (set, position) = (at / GROUP, at % GROUP);
            sets[set][(set & ((1 << position) - 1)).count_ones() as usize] = position as u8;
            at += 1;
        }
        sets
    };

    static OFFSETS: [u32; BLOCK] = {
        let (mut offsets, mut at) = ([0; BLOCK], 0);
        while at < BLOCK {
            offsets[at] = at as u32;
            at += 1;
        }
        offsets
    };

    /// Adds a whole block, or nothing if packing does not apply. Returns how many updates that was.
    pub(super) fn add_groups(
        buckets: &mut [Bucket],
        block: &Block,
        first_position: Option<u32>,
    ) -> usize {
        let is_able = is_x86_feature_detected!("avx2") && is_x86_feature_detected!("popcnt");
        if buckets.len() > MOST_BUCKETS || block.len < BLOCK || !is_able {
            return 0;
        }
        for (number, bucket) in (0..).zip(buckets) {
            // SAFETY: this processor has both features.
            unsafe {
                pack(&mut bucket.places, number, block, &block.places, 0);
                if let Some(first) = first_position {
                    pack(&mut bucket.positions, number, block, &OFFSETS, first);
                }
            }
        }
        BLOCK
    }

    /// Appends `base` plus each of the `values` that belongs in the bucket `number`.
    #[target_feature(enable = "avx2,popcnt")]
    fn pack(into: &mut Vec<u32>, number: i32, block: &Block, values: &[u32; BLOCK], base: u32) {
        into.reserve(BLOCK);
        let (start, mut len) = (into.as_mut_ptr(), into.len());
        let groups = block.buckets.as_chunks::<GROUP>().0.iter().zip(values.as_chunks::<GROUP>().0);
        for (&buckets, &values) in groups {
            let members = _mm256_cmpeq_epi32(cast(buckets), _mm256_set1_epi32(number));
            let set = _mm256_movemask_ps(cast(members)) as u8;
            let order = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(cast(SET_BITS[usize::from(set)])));
            let values = _mm256_add_epi32(cast(values), _mm256_set1_epi32(base.cast_signed()));
            // SAFETY: each earlier group has taken at most its own length of the room for a block. The
            // surplus items are overwritten later, or stay past the end.
            unsafe {
                _mm256_storeu_si256(
                    start.add(len).cast(),
                    _mm256_permutevar8x32_epi32(values, order),
                )
            };
            len += set.count_ones() as usize;
        }
        // SAFETY: all items below `len` have been written.
        unsafe { into.set_len(len) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_keeps_its_order_and_leaves_when_it_alone_is_full() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in 1..12 {
            let (mut buckets, mut expected) = (Buckets::new(count, 64), vec![Vec::new(); count]);
            let (mut position, mut emptied) = (0, 0);
            while emptied < 20 {
                let block = Block {
                    buckets: [0; BLOCK].map(|_| random.u32(..count as u32).min(random.u32(..9))),
                    places: [0; BLOCK].map(|_| random.u32(..)),
                    len: BLOCK.min(random.usize(..2 * BLOCK)),
                };
                buckets.add(&block, Some(position));
                for at in 0..block.len {
                    expected[block.buckets[at] as usize].push((block.places[at], position));
                    position += 1;
                }
                while let Some(number) = buckets.next_full() {
                    let Bucket { places, positions, .. } = buckets.get(number).take(true);
                    assert!((1025..=1024 + BLOCK).contains(&places.len()));
                    assert!(places.into_iter().zip(positions).eq(expected[number].drain(..)));
                    emptied += 1;
                }
                assert!(expected.iter().all(|updates| updates.len() <= 1024));
            }
        }
    }
}
