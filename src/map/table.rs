//! The actor that holds one PE's entries, and its requests and responses.

use std::borrow::Borrow;
use std::cell::Cell;
use std::collections::hash_map::{Entry, HashMap};
use std::fmt;
use std::hash::{BuildHasher, Hash};

use lamellar_core::support::check_reply;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;

use crate::{Actor, ActorContext, Error, Result, Value};

type Merge<V> = Box<dyn FnMut(&mut V, V) + Send>;

pub(super) struct Table<K, V> {
    entries: HashMap<K, V, Salt>,
    merge: Merge<V>,
}

/// The key of a table's hash function, which makes it independent of other tables' and of the hash
/// that picks the owner. It is not random, since simulated runs must be reproducible.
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
    /// An insertion that returns the old value.
    Replace(K, V),
    Merge(K, V),
    Get(K),
    /// A removal that returns the whole entry.
    Remove(K),
    /// Puts back a removed entry that could not be returned to the caller.
    Restore(K, V),
    Len,
}

/// A struct rather than an enum: an empty response takes two bytes, where an enum's tag takes four.
#[derive(Serialize, Deserialize)]
pub(super) struct Response<K, V> {
    pub(super) value: Option<V>,
    pub(super) detail: Option<Detail<K>>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Detail<K> {
    Len(usize),
    /// Including the key makes the response at least as long as a `Restore` of the entry, so that
    /// fits in a message too.
    RemovedKey(K),
    /// Why the value cannot be returned. The entry is unchanged.
    Refused(Error),
}

impl<K, V> Response<K, V> {
    fn of(value: Option<V>) -> Self {
        Self { value, detail: None }
    }

    #[inline]
    pub(super) fn unless_refused(self) -> Result<Self> {
        match self.detail {
            Some(Detail::Refused(error)) => Err(error),
            _ => Ok(self),
        }
    }
}

impl<K: Value + Hash + Eq, V: Value + Clone> Actor for Table<K, V> {
    type Message = Request<K, V>;
    type Reply = Response<K, V>;

    #[inline]
    fn handle(
        &mut self,
        request: Request<K, V>,
        cx: &mut ActorContext<'_, Self>,
    ) -> Response<K, V> {
        let mut response = Response::of(None);
        match request {
            Request::Insert(key, value) => _ = self.entries.insert(key, value),
            Request::Replace(key, value) => response = self.replace(key, value, cx),
            Request::Merge(key, value) => match self.entries.entry(key) {
                Entry::Occupied(mut entry) => (self.merge)(entry.get_mut(), value),
                Entry::Vacant(entry) => _ = entry.insert(value),
            },
            Request::Get(key) => response.value = self.entries.get(&key).cloned(),
            Request::Remove(key) => response = self.remove(&key, cx),
            Request::Restore(key, value) => self.restore(key, value),
            Request::Len => response.detail = Some(Detail::Len(self.entries.len())),
        }
        response
    }
}

impl<K: Value + Hash + Eq, V: Value + Clone> Table<K, V> {
    fn replace(&mut self, key: K, value: V, cx: &ActorContext<'_, Self>) -> Response<K, V> {
        let mut entry = match self.entries.entry(key) {
            Entry::Occupied(entry) => entry,
            Entry::Vacant(entry) => {
                entry.insert(value);
                return Response::of(None);
            }
        };
        let mut response = Response::of(Some(entry.insert(value)));
        if let Err(error) = check_reply(cx, &response) {
            entry.insert(response.value.take().expect("the answer has the old value"));
            response.detail = Some(Detail::Refused(error));
        }
        response
    }

    fn remove(&mut self, key: &K, cx: &ActorContext<'_, Self>) -> Response<K, V> {
        let Some((key, value)) = self.entries.remove_entry(key) else { return Response::of(None) };
        let response = Response { value: Some(value), detail: Some(Detail::RemovedKey(key)) };
        match (check_reply(cx, &response), response) {
            (
                Err(error),
                Response { value: Some(value), detail: Some(Detail::RemovedKey(key)) },
            ) => {
                self.entries.insert(key, value);
                Response { value: None, detail: Some(Detail::Refused(error)) }
            }
            (_, response) => response,
        }
    }

    /// Puts an entry back. A value that was inserted since the removal is merged into it.
    fn restore(&mut self, key: K, value: V) {
        match self.entries.entry(key) {
            Entry::Occupied(mut entry) => {
                let newer = entry.insert(value);
                (self.merge)(entry.get_mut(), newer);
            }
            Entry::Vacant(entry) => _ = entry.insert(value),
        }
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
