//! The hash of a key. It decides the key's owner, so it is the same in every run and every version.

use std::hash::{Hash, Hasher};

/// Odd numbers with well-mixed bits: the fractions of the golden ratio and of the square root of 3.
const MULTIPLIERS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xbb67_ae85_84ca_a73b];
/// The fraction of the square root of 2.
const SEED: u64 = 0x6a09_e667_f3bc_c908;

/// Which of `shards` has `key`, and the bits that place it in that shard's table. The first takes the
/// top of the hash and the second its bottom, so the two are independent.
#[inline]
pub(super) fn locate<K: Hash + ?Sized>(key: &K, shards: usize) -> (usize, u32) {
    let mut hasher = KeyHasher(SEED);
    key.hash(&mut hasher);
    let hash = hasher.finish();
    (((u128::from(hash) * shards as u128) >> u64::BITS) as usize, hash as u32)
}

/// Folds the halves of a full product together, so that every bit depends on every bit of `word`.
#[inline(always)]
fn mix(word: u64, multiplier: u64) -> u64 {
    let product = u128::from(word) * u128::from(multiplier);
    product as u64 ^ (product >> u64::BITS) as u64
}

struct KeyHasher(u64);

impl Hasher for KeyHasher {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        // The last word overlaps the one before, and the length tells apart what that would confuse.
        let last = if let Some(last) = bytes.last_chunk() {
            for word in bytes[..bytes.len() - 1].as_chunks().0 {
                self.write_u64(u64::from_le_bytes(*word));
            }
            u64::from_le_bytes(*last)
        } else if let (Some(low), Some(high)) = (bytes.first_chunk(), bytes.last_chunk()) {
            u64::from(u32::from_le_bytes(*low)) | u64::from(u32::from_le_bytes(*high)) << u32::BITS
        } else {
            bytes.iter().fold(0, |word, &byte| word << u8::BITS | u64::from(byte))
        };
        self.write_u64(last);
        self.write_usize(bytes.len());
    }

    #[inline]
    fn write_u8(&mut self, number: u8) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u16(&mut self, number: u16) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u32(&mut self, number: u32) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0 = mix(self.0 ^ number, MULTIPLIERS[0]);
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    #[inline]
    fn finish(&self) -> u64 {
        mix(self.0, MULTIPLIERS[1])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Checks that the shards, and the ends of the bits for the table, are as even as chance makes them.
    fn assert_spread<K: Hash>(what: &str, key: impl Fn(u64) -> K) {
        const BINS: usize = 256;
        const EACH: usize = 64;
        let mut counts = [[0_usize; BINS]; 3];
        for number in 0..(BINS * EACH) as u64 {
            let (shard, bits) = locate(&key(number), BINS);
            for (counts, bin) in
                counts.iter_mut().zip([shard, bits as usize >> 24, bits as usize % BINS])
            {
                counts[bin] += 1;
            }
        }
        for counts in counts {
            let chi_squared =
                counts.iter().map(|count| count.abs_diff(EACH).pow(2)).sum::<usize>() / EACH;
            assert!(chi_squared < BINS * 3 / 2, "{what}: {chi_squared}");
        }
    }

    #[test]
    fn regular_keys_spread_evenly() {
        for shift in 0..=50 {
            assert_spread(&format!("shifted by {shift}"), |number| number << shift);
        }
        assert_spread("pairs", |number| (number % 128, number / 128));
        assert_spread("wide", |number| u128::from(number) << 64);
        for width in 0..20 {
            assert_spread("text", |number| format!("{number:0width$}"));
            assert_spread("text with a suffix", |number| format!("{number}{}", "x".repeat(width)));
        }
    }
}
