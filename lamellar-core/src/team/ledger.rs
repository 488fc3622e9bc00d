//! The counts from which `quiesce` learns that a team has nothing left to do.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::engine::Counter;

/// Messages and replies through one team. Totals are kept for each PE, by world rank, so that a
/// dead one can be left out.
pub(crate) struct Ledger {
    sent: Box<[Counter]>,
    arrived: Box<[Counter]>,
    /// Messages that have arrived, and whose handlers have not ended.
    unfinished: AtomicU64,
    /// Whether anything waits for `unfinished` to reach 0.
    watched: AtomicBool,
}

impl Ledger {
    pub(super) fn new(num_pes: usize) -> Self {
        let totals = || (0..num_pes).map(|_| Counter::default()).collect();
        Self {
            sent: totals(),
            arrived: totals(),
            unfinished: AtomicU64::new(0),
            watched: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn count_sent(&self, pe: usize, count: u32) {
        self.sent[pe].fetch_add(count.into(), SeqCst);
    }

    #[inline]
    pub(super) fn count_arrived(&self, source: usize, count: u32) {
        // In this order, so that `finished` never includes them early.
        self.unfinished.fetch_add(count.into(), SeqCst);
        self.count_consumed(source, count);
    }

    #[inline]
    pub(super) fn count_consumed(&self, source: usize, count: u32) {
        self.arrived[source].fetch_add(count.into(), SeqCst);
    }

    /// Returns whether a caller of `finished` should try again.
    #[inline]
    pub(super) fn count_finished(&self, count: u32) -> bool {
        self.unfinished.fetch_sub(count.into(), SeqCst) == u64::from(count)
            && self.watched.load(SeqCst)
            && self.watched.swap(false, SeqCst)
    }

    /// The total that has arrived, if all of it is finished.
    pub(crate) fn finished(&self) -> Option<u64> {
        self.watched.store(true, SeqCst);
        let arrived = total(&self.arrived);
        (self.unfinished.load(SeqCst) == 0).then_some(arrived)
    }

    pub(crate) fn sent(&self) -> u64 {
        total(&self.sent)
    }
}

fn total(counters: &[Counter]) -> u64 {
    counters.iter().map(|counter| counter.load(SeqCst)).fold(0, u64::wrapping_add)
}
