//! Each PE's part of the table of counts: one actor that fills it, and one that answers from it.

use std::fmt;
use std::iter::Sum;

use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

/// Its hash has nothing in common with `kmers::owner`, whose top bits are alike on one PE.
type Counts = foldhash::HashMap<u64, u64>;

/// Counts each k-mer that it is sent.
#[derive(Default)]
pub struct Counter(Counts);

impl Actor for Counter {
    type Message = u64;
    type Reply = ();

    fn handle(&mut self, kmer: u64, _: &mut ActorContext<'_, Self>) {
        *self.0.entry(kmer).or_default() += 1;
    }
}

impl Counter {
    pub fn finish(&mut self) -> Lookup {
        Lookup(std::mem::take(&mut self.0))
    }
}

/// Tells how often a k-mer was counted.
pub struct Lookup(Counts);

impl Actor for Lookup {
    type Message = u64;
    type Reply = u64;

    fn handle(&mut self, kmer: u64, _: &mut ActorContext<'_, Self>) -> u64 {
        self.0.get(&kmer).copied().unwrap_or(0)
    }
}

impl Lookup {
    pub fn summary(&self) -> Summary {
        self.0.values().copied().map(Summary::of_one_kmer).sum()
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
