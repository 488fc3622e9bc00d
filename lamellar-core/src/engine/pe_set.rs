//! A set of PEs that any thread can change.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// A set with more words keeps a count, so that an empty one need not be read.
const MOST_UNCOUNTED: usize = 8;

pub(super) struct PeSet {
    words: Box<[AtomicU64]>,
    /// Raised before a bit is set and lowered after it is cleared, so it is never too low.
    count: AtomicUsize,
}

impl PeSet {
    pub(super) fn new(num_pes: usize) -> Self {
        let words = (0..num_pes.div_ceil(64)).map(|_| AtomicU64::new(0)).collect();
        Self { words, count: AtomicUsize::new(0) }
    }

    #[inline]
    fn is_counted(&self) -> bool {
        self.words.len() > MOST_UNCOUNTED
    }

    #[inline]
    pub(super) fn insert(&self, pe: usize) {
        if self.is_counted() {
            self.count.fetch_add(1, SeqCst);
        }
        self.uncount_if_set(pe, self.words[pe / 64].fetch_or(1 << (pe % 64), SeqCst));
    }

    #[inline]
    pub(super) fn remove(&self, pe: usize) {
        self.uncount_if_set(pe, self.words[pe / 64].fetch_and(!(1 << (pe % 64)), SeqCst));
    }

    #[inline]
    fn uncount_if_set(&self, pe: usize, word_before: u64) {
        if self.is_counted() && word_before & 1 << (pe % 64) != 0 {
            self.count.fetch_sub(1, SeqCst);
        }
    }

    #[inline]
    pub(super) fn contains(&self, pe: usize) -> bool {
        self.words[pe / 64].load(SeqCst) & 1 << (pe % 64) != 0
    }

    /// The words, unless the count shows that all are 0.
    #[inline]
    fn words_in_use(&self) -> &[AtomicU64] {
        if self.is_counted() && self.count.load(SeqCst) == 0 { &[] } else { &self.words }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.words_in_use().iter().all(|word| word.load(SeqCst) == 0)
    }

    /// About the number of members, if another thread is changing it.
    pub(super) fn len(&self) -> usize {
        if self.is_counted() {
            return self.count.load(SeqCst);
        }
        self.words.iter().map(|word| word.load(SeqCst).count_ones() as usize).sum()
    }

    /// Visits the members. `visit` may change the set.
    #[inline(always)]
    pub(super) fn for_each(&self, visit: impl FnMut(usize)) {
        // Every poll of a small job comes here, nearly always for an empty set.
        if !matches!(&*self.words, [only] if only.load(SeqCst) == 0) {
            self.visit_words(visit);
        }
    }

    #[inline]
    fn visit_words(&self, mut visit: impl FnMut(usize)) {
        for (index, word) in self.words_in_use().iter().enumerate() {
            let mut bits = word.load(SeqCst);
            while bits != 0 {
                visit(index * 64 + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }
}
