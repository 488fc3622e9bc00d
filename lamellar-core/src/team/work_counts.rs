//! The counts from which `quiesce` learns that a team has nothing left to do.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::engine::Counter;

/// How something travelled, which decides who may be counting it at the same time.
#[derive(Clone, Copy)]
pub(crate) enum CountPath {
    /// In a batch. Those of one peer are counted under a lock: its outbox's, or `receiving`.
    Batched,
    /// As a frame of the lifetime protocol, which any thread may send.
    Direct,
}

#[derive(Default)]
struct Total([Counter; 2]);

impl Total {
    #[inline]
    fn add(&self, path: CountPath, count: u32) {
        match path {
            CountPath::Batched => self.0[0].add_alone(count.into()),
            CountPath::Direct => self.0[1].fetch_add(count.into(), SeqCst),
        };
    }
}

/// The work of one team. Totals are kept for each PE, by world rank, so that a dead one can be left
/// out.
pub(crate) struct WorkCounts {
    sent: Box<[Total]>,
    arrived: Box<[Total]>,
    /// Messages that have arrived, and whose handlers have not ended.
    unfinished: AtomicU64,
    /// Whether anything waits for `unfinished` to reach 0.
    watched: AtomicBool,
}

impl WorkCounts {
    pub(super) fn new(num_pes: usize) -> Self {
        let totals = || (0..num_pes).map(|_| Total::default()).collect();
        Self {
            sent: totals(),
            arrived: totals(),
            unfinished: AtomicU64::new(0),
            watched: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn count_sent(&self, pe: usize, path: CountPath, count: u32) {
        self.sent[pe].add(path, count);
    }

    #[inline]
    pub(super) fn count_arrived(&self, source: usize, path: CountPath, count: u32) {
        // In this order, so that `finished` never includes them early.
        self.unfinished.fetch_add(count.into(), SeqCst);
        self.count_consumed(source, path, count);
    }

    #[inline]
    pub(super) fn count_consumed(&self, source: usize, path: CountPath, count: u32) {
        self.arrived[source].add(path, count);
    }

    /// Returns whether a caller of `finished` should try again.
    #[inline]
    pub(super) fn count_finished(&self, count: u32) -> bool {
        self.unfinished.fetch_sub(count.into(), SeqCst) == u64::from(count)
            && self.watched.load(SeqCst)
            && self.watched.swap(false, SeqCst)
    }

    /// The total that has arrived from `pes`, if all work here is finished.
    pub(crate) fn finished(&self, pes: impl Iterator<Item = usize>) -> Option<u64> {
        self.watched.store(true, SeqCst);
        let arrived = total(&self.arrived, pes);
        (self.unfinished() == 0).then_some(arrived)
    }

    pub(crate) fn unfinished(&self) -> u64 {
        self.unfinished.load(SeqCst)
    }

    pub(crate) fn sent(&self, pes: impl Iterator<Item = usize>) -> u64 {
        total(&self.sent, pes)
    }
}

fn total(totals: &[Total], pes: impl Iterator<Item = usize>) -> u64 {
    pes.flat_map(|pe| &totals[pe].0).map(|counter| counter.load(SeqCst)).fold(0, u64::wrapping_add)
}
