//! Each PE's part of the table of counts, and the message that updates it.

use std::collections::HashMap;
use std::fmt;
use std::iter::Sum;
use std::sync::{Mutex, MutexGuard, OnceLock};

use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

/// Counts one occurrence of a k-mer.
#[am]
pub struct Count {
    pub kmer: u64,
}

impl ActiveMessage for Count {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        *of(cx.team()).counts.entry(self.kmer).or_default() += 1;
    }
}

/// What one PE knows.
#[derive(Default)]
pub struct Table {
    counts: HashMap<u64, u64>,
    /// Why this PE could not read all of its share.
    pub failure: Option<String>,
}

/// This PE's table.
pub fn of(team: &Team) -> MutexGuard<'static, Table> {
    // One for each PE, because on the `local` backend they share a process.
    static TABLES: OnceLock<Vec<Mutex<Table>>> = OnceLock::new();
    let tables = TABLES.get_or_init(|| (0..team.num_pes()).map(|_| Mutex::default()).collect());
    tables[team.my_pe()].lock().expect("nothing panics while it holds a table")
}

impl Table {
    pub fn summary(&self) -> Result<Summary, String> {
        match &self.failure {
            Some(failure) => Err(failure.clone()),
            None => Ok(self.counts.values().copied().map(Summary::of_one_kmer).sum()),
        }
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
