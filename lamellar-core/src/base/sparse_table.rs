//! A table with an entry for each PE or actor, whose memory follows the entries in use.
//!
//! A short table is a slice. A long one is a digital search tree: each level is chosen by the next
//! digits of the index. Entries never move and are never removed, so a lookup takes no lock.

use std::ops::{Deref, Index, IndexMut};
use std::sync::{Arc, OnceLock};

use super::lock::Lock;

/// The longest table whose entries are all made at once.
const LONGEST_DENSE: usize = 64;
const ROOTS: usize = 64;
const CHILDREN: usize = 4;

type Link<T> = OnceLock<Box<Node<T>>>;

struct Node<T> {
    index: usize,
    children: [Link<T>; CHILDREN],
    entry: T,
}

/// Indexing makes a missing entry with its default value.
pub(crate) struct SparseTable<T, Dense = Box<[T]>> {
    dense: Dense,
    roots: Box<[Link<T>]>,
    len: usize,
    /// Held to add or list entries. So a listing has an entry, or its maker sees all that preceded the
    /// listing.
    adding: Lock<()>,
}

/// A table whose entries can be reached with one load less, and never mutably.
pub(crate) type SharedTable<T> = SparseTable<T, Arc<[T]>>;

impl<T> SparseTable<T, Arc<[T]>> {
    /// As `dense`, for a holder that outlives this borrow.
    pub(crate) fn share_dense(&self) -> Arc<[T]> {
        self.dense.clone()
    }
}

impl<T: Default, Dense: Deref<Target = [T]> + FromIterator<T>> SparseTable<T, Dense> {
    pub(crate) fn new(len: usize) -> Self {
        Self::with(len, len <= LONGEST_DENSE)
    }

    /// A table that is a slice, however long.
    pub(crate) fn new_dense(len: usize) -> Self {
        Self::with(len, true)
    }

    fn with(len: usize, is_dense: bool) -> Self {
        let (dense, roots) = if is_dense { (len, 0) } else { (0, ROOTS) };
        Self {
            dense: (0..dense).map(|_| T::default()).collect(),
            roots: (0..roots).map(|_| Link::new()).collect(),
            len,
            adding: Lock::default(),
        }
    }

    #[inline(never)]
    fn find_or_add(&self, index: usize) -> &T {
        assert!(index < self.len, "there is no entry {index} among {}", self.len);
        self.find(index).unwrap_or_else(|| {
            let _adding = self.adding.lock();
            let node =
                || Box::new(Node { index, children: Default::default(), entry: T::default() });
            &self.link_of(index).get_or_init(node).entry
        })
    }
}

impl<T, Dense: Deref<Target = [T]>> SparseTable<T, Dense> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// All entries of a short table, and none of a long one.
    #[inline(always)]
    pub(crate) fn dense(&self) -> &[T] {
        &self.dense
    }

    /// The entry at `index`, if it has been made.
    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        self.dense.get(index).or_else(|| self.find(index))
    }

    #[inline(never)]
    fn find(&self, index: usize) -> Option<&T> {
        if self.roots.is_empty() {
            return None;
        }
        // Another entry may have taken an empty link since it was reached.
        self.link_of(index).get().filter(|node| node.index == index).map(|node| &node.entry)
    }

    /// The link to the node of `index`, or else the empty one where that belongs.
    #[inline]
    fn link_of(&self, index: usize) -> &Link<T> {
        let (mut link, mut digits) = (&self.roots[index % ROOTS], index / ROOTS);
        while let Some(node) = link.get().filter(|node| node.index != index) {
            (link, digits) = (&node.children[digits % CHILDREN], digits / CHILDREN);
        }
        link
    }

    /// The entries that have been made, with their indices, in no particular order.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let mut nodes = Vec::new();
        if !self.roots.is_empty() {
            let _adding = self.adding.lock();
            nodes.extend(self.roots.iter().filter_map(Link::get));
            let mut visited = 0;
            while let Some(&node) = nodes.get(visited) {
                nodes.extend(node.children.iter().filter_map(Link::get));
                visited += 1;
            }
        }
        self.dense.iter().enumerate().chain(nodes.into_iter().map(|node| (node.index, &node.entry)))
    }
}

impl<T: Default, Dense: Deref<Target = [T]> + FromIterator<T>> Index<usize>
    for SparseTable<T, Dense>
{
    type Output = T;

    #[inline(always)]
    fn index(&self, index: usize) -> &T {
        self.dense.get(index).unwrap_or_else(|| self.find_or_add(index))
    }
}

impl<T: Default> IndexMut<usize> for SparseTable<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        if index < self.dense.len() {
            return &mut self.dense[index];
        }
        self.find_or_add(index);
        let (mut link, mut digits) = (&mut self.roots[index % ROOTS], index / ROOTS);
        loop {
            let node = link.get_mut().expect("the entry has been added");
            if node.index == index {
                return &mut node.entry;
            }
            (link, digits) = (&mut node.children[digits % CHILDREN], digits / CHILDREN);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::atomic::AtomicUsize;
    use std::sync::atomic::Ordering::Relaxed;

    use super::*;

    #[test]
    fn a_long_table_has_just_the_entries_that_were_used() {
        let (mut table, mut expected) = (SparseTable::<usize>::new(1 << 16), BTreeMap::new());
        let mut random = fastrand::Rng::with_seed(1);
        for stride in [1, 64, 256].repeat(300) {
            let index = random.usize(..256) * stride;
            assert_eq!(table.get(index), expected.get(&index));
            table[index] += 1;
            *expected.entry(index).or_default() += 1;
        }
        assert_eq!(BTreeMap::from_iter(table.iter().map(|(at, &count)| (at, count))), expected);
    }

    #[test]
    fn threads_that_add_at_once_share_each_entry() {
        let table = SparseTable::<AtomicUsize>::new(1 << 14);
        let count_all = || (0..1 << 14).for_each(|index| _ = table[index].fetch_add(1, Relaxed));
        std::thread::scope(|scope| {
            scope.spawn(count_all);
            count_all();
        });
        assert_eq!(table.iter().filter(|(_, count)| count.load(Relaxed) == 2).count(), 1 << 14);
    }
}
