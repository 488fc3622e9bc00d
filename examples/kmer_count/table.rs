//! Each PE's bins: one actor that fills and counts them, and one that answers from their counts.

use std::fmt;
use std::iter::Sum;

use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

use crate::kmers::{BINS_PER_PE, SuperKmer};

type Counts = foldhash::HashMap<u64, u64>;

/// A bin with so many super-k-mers is first counted before the end, in case that takes less memory.
const FIRST_TRIAL: usize = 2048;

/// Counting is put off, so that it can be done a bin at a time, in the cache.
#[derive(Clone, Default)]
struct Bin {
    waiting: Vec<SuperKmer>,
    counted: Vec<(u64, u64)>,
}

impl Bin {
    fn count(&self, k: usize) -> Counts {
        let capacity = self.counted.len() + 4 * self.waiting.len();
        let mut counts = Counts::with_capacity_and_hasher(capacity, Default::default());
        counts.extend(self.counted.iter().copied());
        for super_kmer in &self.waiting {
            for kmer in super_kmer.canonical_kmers(k) {
                *counts.entry(kmer).or_default() += 1;
            }
        }
        counts
    }

    /// With this, memory follows the number of distinct k-mers however deep the coverage is.
    fn try_to_shrink(&mut self, k: usize) -> bool {
        let counts = self.count(k);
        let shrinks = counts.len() < self.counted.len() + self.waiting.len();
        if shrinks {
            (self.counted, self.waiting) = (counts.into_iter().collect(), Vec::new());
        }
        shrinks
    }
}

/// Counts the k-mers of each super-k-mer that it is sent.
pub struct Counter {
    k: usize,
    bins: Vec<Bin>,
    /// It is raised for all bins when one fails to shrink, since they are much alike.
    next_trial: usize,
}

impl Actor for Counter {
    type Message = (u16, SuperKmer);
    type Reply = ();

    fn handle(&mut self, (bin, super_kmer): (u16, SuperKmer), _: &mut ActorContext<'_, Self>) {
        let bin = &mut self.bins[usize::from(bin)];
        bin.waiting.push(super_kmer);
        let is_due = bin.waiting.len() >= self.next_trial.max(bin.counted.len());
        if is_due && !bin.try_to_shrink(self.k) {
            self.next_trial = 4 * bin.waiting.len();
        }
    }

    fn place_of(&self, &(bin, _): &(u16, SuperKmer)) -> Option<&impl Sized> {
        self.bins[usize::from(bin)].waiting.last()
    }
}

impl Counter {
    pub fn new(k: usize) -> Self {
        Self { k, bins: vec![Bin::default(); BINS_PER_PE], next_trial: FIRST_TRIAL }
    }

    /// Counts every bin. The counts stay in the lookup only if they `are_kept`.
    pub fn finish(&mut self, are_kept: bool) -> (Summary, Lookup) {
        let mut kept = Vec::new();
        let summarise = |bin: Bin| {
            let mut counts = bin.count(self.k);
            let summary = counts.values().copied().map(Summary::of_one_kmer).sum::<Summary>();
            if are_kept {
                counts.shrink_to_fit();
                kept.push(counts);
            }
            summary
        };
        (self.bins.drain(..).map(summarise).sum(), Lookup(kept))
    }
}

/// Tells how often a k-mer of a bin was counted.
pub struct Lookup(Vec<Counts>);

impl Actor for Lookup {
    type Message = (u16, u64);
    type Reply = u64;

    fn handle(&mut self, (bin, kmer): (u16, u64), _: &mut ActorContext<'_, Self>) -> u64 {
        self.0[usize::from(bin)].get(&kmer).copied().unwrap_or(0)
    }
}

/// The figures of a set of k-mers. Those of disjoint sets can be summed.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    total: u64,
    distinct: u64,
    unique: u64,
    max: u64,
}

impl Summary {
    fn of_one_kmer(count: u64) -> Self {
        Self { total: count, distinct: 1, unique: u64::from(count == 1), max: count }
    }
}

impl Sum for Summary {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |a, b| Self {
            total: a.total + b.total,
            distinct: a.distinct + b.distinct,
            unique: a.unique + b.unique,
            max: a.max.max(b.max),
        })
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { total, distinct, unique, max } = self;
        writeln!(f, "total {total}\ndistinct {distinct}\nunique {unique}\nmax {max}")
    }
}
