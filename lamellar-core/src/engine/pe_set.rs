//! A set of PEs that any thread can change.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

pub(super) struct PeSet(Box<[AtomicU64]>);

impl PeSet {
    pub(super) fn new(num_pes: usize) -> Self {
        Self((0..num_pes.div_ceil(64)).map(|_| AtomicU64::new(0)).collect())
    }

    #[inline]
    pub(super) fn insert(&self, pe: usize) {
        self.0[pe / 64].fetch_or(1 << (pe % 64), SeqCst);
    }

    #[inline]
    pub(super) fn remove(&self, pe: usize) {
        self.0[pe / 64].fetch_and(!(1 << (pe % 64)), SeqCst);
    }

    #[inline]
    pub(super) fn contains(&self, pe: usize) -> bool {
        self.0[pe / 64].load(SeqCst) & 1 << (pe % 64) != 0
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|word| word.load(SeqCst) == 0)
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|word| word.load(SeqCst).count_ones() as usize).sum()
    }

    /// Visits the members. `visit` may change the set.
    #[inline]
    pub(super) fn for_each(&self, mut visit: impl FnMut(usize)) {
        for (index, word) in self.0.iter().enumerate() {
            let mut bits = word.load(SeqCst);
            while bits != 0 {
                visit(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
