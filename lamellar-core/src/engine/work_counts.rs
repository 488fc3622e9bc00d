//! The counts from which `quiesce` learns that a team has nothing left to do.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::base::counter::Counter;
use crate::base::sparse_table::SparseTable;

/// How a record travelled, which decides whether its counter needs an atomic add.
#[derive(Clone, Copy)]
pub(crate) enum CountPath {
    /// In a batch. Each peer's counter is updated under a lock: its outbox's, or `receiving`.
    Batched,
    /// As a reference-counting frame, which any thread may send.
    Direct,
}

#[derive(Default)]
struct Total([Counter; 2]);

impl Total {
    #[inline]
    fn add(&self, path: CountPath, count: u32) {
        match path {
            CountPath::Batched => self.0[0].add_under_lock(count.into()),
            CountPath::Direct => self.0[1].fetch_add(count.into(), SeqCst),
        };
    }
}

#[derive(Default)]
struct Totals {
    sent: Total,
    arrived: Total,
}

/// Says whether the member with a rank is counted.
type IsCounted<'a> = &'a dyn Fn(usize) -> bool;

/// The work of one team. Totals are kept for each member, by rank, so that a dead one can be left
/// out.
pub(crate) struct WorkCounts {
    by_rank: SparseTable<Totals>,
    /// Messages that have arrived, and whose handlers have not ended.
    unfinished: AtomicU64,
    /// Whether anything waits for `unfinished` to reach 0.
    watched: AtomicBool,
}

impl WorkCounts {
    pub(super) fn new(size: usize) -> Self {
        Self {
            by_rank: SparseTable::new(size),
            unfinished: AtomicU64::new(0),
            watched: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn count_sent(&self, rank: usize, path: CountPath, count: u32) {
        self.by_rank[rank].sent.add(path, count);
    }

    #[inline]
    pub(super) fn count_arrived(&self, rank: usize, path: CountPath, count: u32) {
        // Raise `unfinished` first, so that `finished` never includes messages that have yet to run.
        self.unfinished.fetch_add(count.into(), SeqCst);
        self.count_consumed(rank, path, count);
    }

    #[inline]
    pub(super) fn count_consumed(&self, rank: usize, path: CountPath, count: u32) {
        self.by_rank[rank].arrived.add(path, count);
    }

    /// Returns whether a caller of `finished` should try again.
    #[inline]
    pub(super) fn count_finished(&self, count: u32) -> bool {
        self.unfinished.fetch_sub(count.into(), SeqCst) == u64::from(count)
            && self.watched.load(SeqCst)
            && self.watched.swap(false, SeqCst)
    }

    /// The total that has arrived from the counted members, if all work here is finished.
    pub(crate) fn finished(&self, is_counted: IsCounted<'_>) -> Option<u64> {
        self.watched.store(true, SeqCst);
        let arrived = self.sum(is_counted, |totals| &totals.arrived);
        (self.unfinished() == 0).then_some(arrived)
    }

    pub(crate) fn unfinished(&self) -> u64 {
        self.unfinished.load(SeqCst)
    }

    pub(crate) fn sent(&self, is_counted: IsCounted<'_>) -> u64 {
        self.sum(is_counted, |totals| &totals.sent)
    }

    fn sum(&self, is_counted: IsCounted<'_>, direction: fn(&Totals) -> &Total) -> u64 {
        let counted = self.by_rank.iter().filter(|&(rank, _)| is_counted(rank));
        let counters = counted.flat_map(|(_, totals)| &direction(totals).0);
        counters.map(Counter::total).fold(0, u64::wrapping_add)
    }
}
