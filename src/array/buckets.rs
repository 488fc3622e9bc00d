//! The updates that wait to be sent, with a bucket for each segment of the array.

use std::sync::LazyLock;

use lamellar_core::support::selection::{self, select};

/// The most updates that are added at once.
pub(super) const BLOCK: usize = 128;

/// The bytes of places, arguments or results in all buckets together, about.
const TOTAL_BYTES: usize = 2 << 20;
/// The most updates in one bucket, and the fewest, unless they are large. Short buckets mean many messages.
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
    /// The bytes that an update counts for.
    bytes: usize,
}

impl Buckets {
    /// For updates with up to `bytes` of argument or result each.
    pub(super) fn new(count: usize, bytes: usize) -> Self {
        Self {
            buckets: (0..count).map(|_| Bucket::default()).collect(),
            full: Vec::new(),
            used: 0,
            bytes: bytes.max(size_of::<u32>()),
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
        let shortest = (SHORTEST_BUCKET * size_of::<u128>() / self.bytes).clamp(1, SHORTEST_BUCKET);
        (TOTAL_BYTES / self.bytes / self.used).max(shortest).min(self.longest)
    }

    /// Adds the block's places, and their positions if that of the first is given.
    pub(super) fn add(&mut self, block: &Block, first_position: Option<u32>) {
        if block.len == BLOCK && selection::is_quickest_for(self.buckets.len()) {
            return self.add_by_selection(block, first_position);
        }
        for at in 0..block.len {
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

    fn add_by_selection(&mut self, block: &Block, first_position: Option<u32>) {
        static OFFSETS: LazyLock<[u32; BLOCK]> =
            LazyLock::new(|| std::array::from_fn(|at| at as u32));
        for number in 0..self.buckets.len() {
            let bucket = &mut self.buckets[number];
            select(&mut bucket.places, &block.buckets, number as u32, &block.places, 0);
            if let Some(first) = first_position {
                select(&mut bucket.positions, &block.buckets, number as u32, &*OFFSETS, first);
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
            bucket.places.reserve_exact(bucket.room - len + 1);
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
