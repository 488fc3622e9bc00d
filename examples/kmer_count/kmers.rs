//! k-mers as integers, two bits a base.

/// The k-mers in one piece of a sequence: few enough that one gzipped chromosome keeps every PE busy.
const PIECE_KMERS: usize = 4096;

/// Cuts a sequence into overlapping pieces, so that each k-mer lies in exactly one.
pub fn pieces(sequence: &[u8], k: usize) -> impl Iterator<Item = &[u8]> {
    let starts = (0..sequence.len().saturating_sub(k - 1)).step_by(PIECE_KMERS);
    starts.map(move |start| &sequence[start..sequence.len().min(start + PIECE_KMERS + k - 1)])
}

/// For each run of `k` bases, the lesser of it and its reverse complement.
pub fn canonical(sequence: &[u8], k: usize) -> impl Iterator<Item = u64> {
    let mask = u64::MAX >> (64 - 2 * k);
    let (mut forward, mut reverse, mut run) = (0, 0, 0);
    sequence.iter().filter_map(move |&letter| {
        let Some(base) = encode(letter) else {
            run = 0;
            return None;
        };
        forward = ((forward << 2) | base) & mask;
        reverse = (reverse >> 2) | ((3 - base) << (2 * (k - 1)));
        run += 1;
        (run >= k).then_some(u64::min(forward, reverse))
    })
}

fn encode(letter: u8) -> Option<u64> {
    // A table, since a branch on each base could not be predicted.
    static CODES: [Option<u8>; 256] = {
        let mut codes = [None; 256];
        codes[b'A' as usize] = Some(0);
        codes[b'C' as usize] = Some(1);
        codes[b'G' as usize] = Some(2);
        codes[b'T' as usize] = Some(3);
        codes
    };
    CODES[usize::from(letter.to_ascii_uppercase())].map(u64::from)
}

/// The PE that counts `kmer`. Fibonacci hashing spreads similar k-mers evenly.
pub fn owner(kmer: u64, num_pes: usize) -> usize {
    let hash = kmer.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((u128::from(hash) * num_pes as u128) >> 64) as usize
}
