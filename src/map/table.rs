//! The entries that one PE owns, and what can be asked of them.

use std::collections::hash_map::{Entry, HashMap, IterMut};
use std::hash::Hash;
use std::iter::FusedIterator;

use serde::{Deserialize, Serialize};

use crate::{Actor, ActorContext, Value};

type Merge<V> = Box<dyn FnMut(&mut V, V) + Send>;

pub(super) struct Table<K, V> {
    /// Its hash has a random key, so it is unrelated to the one that chose this PE.
    entries: HashMap<K, V>,
    merge: Merge<V>,
}

impl<K, V> Table<K, V> {
    pub(super) fn new(merge: Merge<V>) -> Self {
        Self { entries: HashMap::new(), merge }
    }

    pub(super) fn entries(&mut self) -> LocalEntries<'_, K, V> {
        LocalEntries(self.entries.iter_mut())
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

/// The entries that this PE owns, in no particular order. See
/// [`DistMap::with_local`](super::DistMap::with_local).
#[derive(Debug)]
pub struct LocalEntries<'a, K, V>(IterMut<'a, K, V>);

impl<'a, K, V> Iterator for LocalEntries<'a, K, V> {
    type Item = (&'a K, &'a mut V);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.0.size_hint()
    }
}

impl<K, V> ExactSizeIterator for LocalEntries<'_, K, V> {}

impl<K, V> FusedIterator for LocalEntries<'_, K, V> {}
