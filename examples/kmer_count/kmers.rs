//! Cutting sequences into super-k-mers, and those into k-mers.
//!
//! A k-mer's *minimiser* is the one of its shorter substrings that has the least hash. It decides the
//! k-mer's bin. Neighbouring k-mers mostly have the same one, so a run of them, a *super-k-mer*, can be
//! sent and stored in little more than the space of one.

use serde::{Deserialize, Serialize};

/// Few enough that the end of each stays in the cache, and enough that each one's counts fit there.
pub const BINS_PER_PE: usize = 4096;

/// Shorter minimisers give longer runs, and less even bins.
const LONGEST_MINIMISER: usize = 11;

/// The k-mers in one piece of a sequence: few enough that one gzipped chromosome keeps every PE busy.
const PIECE_KMERS: usize = 4096;

/// Cuts a sequence into overlapping pieces, so that each k-mer lies in exactly one.
pub fn pieces(sequence: &[u8], k: usize) -> impl Iterator<Item = &[u8]> {
    let starts = (0..sequence.len().saturating_sub(k - 1)).step_by(PIECE_KMERS);
    starts.map(move |start| &sequence[start..sequence.len().min(start + PIECE_KMERS + k - 1)])
}

/// Up to 60 bases, the last in the lowest bits, and their number in the top byte.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct SuperKmer(u128);

impl SuperKmer {
    const MOST_BASES: usize = 60;
    const BASE_BITS: usize = 2 * Self::MOST_BASES;

    /// The last `len` of `bases`.
    fn new(bases: u128, len: usize) -> Self {
        Self(bases & ((1 << Self::BASE_BITS) - 1) | (len as u128) << Self::BASE_BITS)
    }

    /// Each k-mer or its reverse complement, whichever is less, from the last to the first.
    pub fn canonical_kmers(self, k: usize) -> impl ExactSizeIterator<Item = u64> {
        let (len, mask) = ((self.0 >> Self::BASE_BITS) as usize, u64::MAX >> (64 - 2 * k));
        let (mut bases, mut reverse) = (self.0, reverse_complement(self.0 as u64, k));
        (k..len + 1).map(move |_| {
            let kmer = u64::min(bases as u64 & mask, reverse);
            bases >>= 2;
            reverse = (reverse << 2 | complement(bases as u64 >> (2 * k - 2))) & mask;
            kmer
        })
    }
}

/// Two bits of the letter tell the bases apart, in either case: A is 0, C 1, T 2 and G 3.
fn encode(letter: u8) -> u64 {
    u64::from(letter >> 1 & 3)
}

/// Of the base in the lowest bits.
fn complement(base: u64) -> u64 {
    base & 3 ^ 2
}

/// Of the last `k` of `bases`.
fn reverse_complement(bases: u64, k: usize) -> u64 {
    const LOW_BITS: u64 = u64::MAX / 3;
    let mirrored = bases.reverse_bits();
    let reversed = (mirrored & LOW_BITS) << 1 | mirrored >> 1 & LOW_BITS;
    (reversed ^ !LOW_BITS) >> (64 - 2 * k)
}

/// Has no branch, so that a loop over letters is vectorised.
fn is_base(letter: u8) -> bool {
    let capital = letter & !0x20;
    (capital == b'A') | (capital == b'C') | (capital == b'G') | (capital == b'T')
}

/// A super-k-mer, with the PE that counts it and its bin there.
pub type Addressed = (usize, (u16, SuperKmer));

/// Cuts sequences into super-k-mers. It keeps its vectors, so that a read allocates nothing.
pub struct Splitter {
    k: usize,
    num_pes: usize,
    hashes: Vec<i32>,
    spare: Vec<i32>,
    found: Vec<Addressed>,
}

impl Splitter {
    pub fn new(k: usize, num_pes: usize) -> Self {
        Self { k, num_pes, hashes: Vec::new(), spare: Vec::new(), found: Vec::new() }
    }

    /// Covers each k-mer of `piece` once, but for those with a letter that is no base.
    pub fn split(&mut self, piece: &[u8]) -> impl Iterator<Item = Addressed> {
        if piece.iter().fold(true, |all, &letter| all & is_base(letter)) {
            self.split_bases(piece);
        } else {
            for letters in piece.split(|&letter| !is_base(letter)) {
                self.split_bases(letters);
            }
        }
        self.found.drain(..)
    }

    fn split_bases(&mut self, letters: &[u8]) {
        let k = self.k;
        if letters.len() < k {
            return;
        }
        self.hash_minimisers(letters);
        let push = |bases: u128, &letter| bases << 2 | u128::from(encode(letter));
        let (mut bases, mut len) = (letters[..k].iter().fold(0, push), k);
        let mut hash = self.hashes[0];
        for (letter, &next_hash) in letters[k..].iter().zip(&self.hashes[1..]) {
            if next_hash != hash || len == SuperKmer::MOST_BASES {
                self.found.push(address(hash, self.num_pes, SuperKmer::new(bases, len)));
                (hash, len) = (next_hash, k - 1);
            }
            (bases, len) = (push(bases, letter), len + 1);
        }
        self.found.push(address(hash, self.num_pes, SuperKmer::new(bases, len)));
    }

    /// Leaves the hash of each k-mer's minimiser in `hashes`. It is the same for both strands.
    fn hash_minimisers(&mut self, letters: &[u8]) {
        let m = self.k.div_ceil(2).min(LONGEST_MINIMISER);
        let (mut forward, mut reverse) = (0, 0);
        self.hashes.clear();
        self.hashes.extend(letters.iter().map(|&letter| {
            forward = forward << 2 | encode(letter);
            reverse = reverse >> 2 | complement(encode(letter)) << (2 * m - 2);
            let canonical = u64::min(forward & ((1 << (2 * m)) - 1), reverse);
            (canonical as i32).wrapping_mul(0x2545_f491)
        }));
        self.hashes.drain(..m - 1);

        // Each pass up to doubles the window that the minima cover, and is vectorised.
        let (mut covered, window) = (1, self.k - m + 1);
        while covered < window {
            let step = covered.min(window - covered);
            self.spare.clear();
            self.spare.extend(self.hashes.iter().zip(&self.hashes[step..]).map(|(a, b)| *a.min(b)));
            std::mem::swap(&mut self.hashes, &mut self.spare);
            covered += step;
        }
    }
}

fn address(minimiser_hash: i32, num_pes: usize, super_kmer: SuperKmer) -> Addressed {
    // Least hashes are all small, so this spreads them again.
    let hash = (minimiser_hash as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let bin = ((u128::from(hash) * (num_pes * BINS_PER_PE) as u128) >> 64) as usize;
    (bin / BINS_PER_PE, ((bin % BINS_PER_PE) as u16, super_kmer))
}
