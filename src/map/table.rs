//! The entries that one PE owns, and what can be asked of them.

use std::borrow::Borrow;
use std::cell::Cell;
use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::{Actor, ActorContext, Value};

type Merge<V> = Box<dyn FnMut(&mut V, V) + Send>;

pub(super) struct Table<K, V> {
    entries: HashMap<K, V, Salt>,
    merge: Merge<V>,
}

/// Keys a table's hash, so that it is unrelated to another table's and to the one that chose this
/// PE. It is not random, since a simulated run must be the same each time.
struct Salt(u64);

impl Salt {
    fn next() -> Self {
        thread_local! {
            static LAST: Cell<u64> = const { Cell::new(0) };
        }
        LAST.set(LAST.get() + 1);
        Self(LAST.get())
    }
}

impl BuildHasher for Salt {
    type Hasher = SipHasher13;

    #[inline]
    fn build_hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_keys(self.0, 0)
    }
}

impl<K, V> Table<K, V> {
    pub(super) fn new(merge: Merge<V>) -> Self {
        Self { entries: HashMap::with_hasher(Salt::next()), merge }
    }

    pub(super) fn entries(&mut self) -> LocalEntries<'_, K, V> {
        LocalEntries(&mut self.entries)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) enum Request<K, V> {
    Insert(K, V),
    /// An insertion that answers with the old value.
    Replace(K, V),
    Merge(K, V),
    Get(K),
    Remove(K),
    Len,
}

/// A struct, because an empty one then takes two bytes, and an enum's tag alone takes four.
#[derive(Serialize, Deserialize)]
pub(super) struct Answer<V> {
    pub(super) value: Option<V>,
    pub(super) len: Option<usize>,
}

impl<K: Value + Hash + Eq, V: Value + Clone> Actor for Table<K, V> {
    type Message = Request<K, V>;
    type Reply = Answer<V>;

    #[inline]
    fn handle(&mut self, request: Request<K, V>, _: &mut ActorContext<'_, Self>) -> Answer<V> {
        let mut answer = Answer { value: None, len: None };
        match request {
            Request::Insert(key, value) => _ = self.entries.insert(key, value),
            Request::Replace(key, value) => answer.value = self.entries.insert(key, value),
            Request::Merge(key, value) => match self.entries.entry(key) {
                Entry::Occupied(mut entry) => (self.merge)(entry.get_mut(), value),
                Entry::Vacant(entry) => _ = entry.insert(value),
            },
            Request::Get(key) => answer.value = self.entries.get(&key).cloned(),
            Request::Remove(key) => answer.value = self.entries.remove(&key),
            Request::Len => answer.len = Some(self.entries.len()),
        }
        answer
    }
}

/// The entries that this PE owns. See [`DistMap::with_local`](super::DistMap::with_local).
pub struct LocalEntries<'a, K, V>(&'a mut HashMap<K, V, Salt>);

impl<K: Hash + Eq, V> LocalEntries<'_, K, V> {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The value of `key`, if that is on this PE.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    /// Each entry, in no particular order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&K, &V)> {
        self.0.iter()
    }

    /// The same, to change the values.
    pub fn iter_mut(&mut self) -> impl ExactSizeIterator<Item = (&K, &mut V)> {
        self.0.iter_mut()
    }

    /// Removes the entries for which `keep` gives `false`.
    pub fn retain(&mut self, keep: impl FnMut(&K, &mut V) -> bool) {
        self.0.retain(keep);
    }
}

impl<K: fmt::Debug, V: fmt::Debug> fmt::Debug for LocalEntries<'_, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
