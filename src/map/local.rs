//! A view of one PE's entries, across its shards.

use std::borrow::Borrow;
use std::fmt;
use std::hash::Hash;

use super::hash;
use super::table::Table;

/// The entries that this PE owns. See [`DistMap::with_local`](super::DistMap::with_local).
pub struct LocalEntries<'a, K, V> {
    pub(super) tables: Vec<&'a mut Table<K, V>>,
    /// The number of shards on all PEs together.
    pub(super) all_shards: usize,
}

/// Gives an iterator the length that it is known to have.
fn with_len<T>(len: usize, mut items: impl Iterator<Item = T>) -> impl ExactSizeIterator<Item = T> {
    (0..len).map(move |_| items.next().expect("there are so many"))
}

impl<K: Hash + Eq, V> LocalEntries<'_, K, V> {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.tables.iter().map(|table| table.entries().len()).sum()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The value of `key`, if that is on this PE.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        let (shard, hash) = hash::locate(key, self.all_shards);
        let table = &self.tables[shard % self.tables.len()];
        table.find(hash, key).map(|position| &table.entries()[position].1)
    }

    /// Each entry, in no particular order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        let entries = self.tables.iter().flat_map(|table| table.entries());
        with_len(self.len(), entries.map(|(key, value)| (key, value)))
    }

    /// The same, to change the values.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (&K, &mut V)> {
        let len = self.len();
        let entries = self.tables.iter_mut().flat_map(|table| table.entries_mut());
        with_len(len, entries.map(|(key, value)| (&*key, value)))
    }

    /// Takes all of them, in no particular order.
    pub fn drain(&mut self) -> impl Iterator<Item = (K, V)> + use<K, V> {
        Vec::from_iter(self.tables.iter_mut().map(|table| table.take())).into_iter().flatten()
    }

    /// Removes the entries for which `keep` gives `false`.
    pub fn retain(&mut self, mut keep: impl FnMut(&K, &mut V) -> bool) {
        for table in &mut self.tables {
            // Backwards, so that the entry that fills a gap has been visited.
            for position in (0..table.entries().len()).rev() {
                let (key, value) = &mut table.entries_mut()[position];
                if !keep(key, value) {
                    table.swap_remove(position);
                }
            }
        }
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for LocalEntries<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries = self.tables.iter().flat_map(|table| table.entries());
        f.debug_map().entries(entries.map(|(key, value)| (key, value))).finish()
    }
}
