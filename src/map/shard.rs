//! The actor that holds some of a PE's entries, and what it is sent.

use std::collections::VecDeque;
use std::hash::Hash;
use std::mem::replace;
use std::sync::Arc;

use lamellar_core::support::container::Head;
use lamellar_core::support::{Container, Updates, check_reply};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::table::Table;
use super::updates::{Apply, apply_all};
use crate::{Actor, ActorContext, Error, Result, Value};

/// The kinds of update.
pub(super) const INSERT: u8 = 0;
pub(super) const MERGE: u8 = 1;
/// Puts back a removed entry that could not be returned to the caller. A value that was inserted since
/// the removal is merged into it.
pub(super) const RESTORE: u8 = 2;

/// The shards of a PE take turns with its one merge function.
pub(super) type Merge<V> = Arc<Mutex<dyn FnMut(&mut V, V) + Send>>;

pub(super) struct Shard<K, V> {
    pub(super) table: Table<K, V>,
    merge: Merge<V>,
    /// The values that are yet to be merged, and their entries' positions. They are gathered so that
    /// `merge` is locked only briefly, and none is left at the end of a packet.
    to_merge: VecDeque<(usize, V)>,
}

/// Each key comes with its hash.
#[derive(Serialize, Deserialize)]
pub(super) enum Request<K, V> {
    /// An insertion that returns the old value.
    Replace(u32, K, V),
    Get(u32, K),
    /// A removal that returns the whole entry.
    Remove(u32, K),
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
    /// Including the key makes the response at least as long as a `RESTORE` of the entry, so that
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

impl<K: Value + Hash + Eq, V: Value + Clone> Actor for Shard<K, V> {
    type Message = Request<K, V>;
    type Reply = Response<K, V>;

    #[inline]
    fn handle(
        &mut self,
        request: Request<K, V>,
        cx: &mut ActorContext<'_, Self>,
    ) -> Response<K, V> {
        match request {
            Request::Replace(hash, key, value) => self.replace(hash, key, value, cx),
            Request::Get(hash, key) => Response::of(
                self.table.find(hash, &key).map(|at| self.table.entries()[at].1.clone()),
            ),
            Request::Remove(hash, key) => self.remove(hash, &key, cx),
            Request::Len => {
                Response { value: None, detail: Some(Detail::Len(self.table.entries().len())) }
            }
        }
    }

    #[inline]
    fn place_of(&self, request: &Request<K, V>) -> Option<&impl Sized> {
        match *request {
            Request::Replace(hash, ..) | Request::Get(hash, _) | Request::Remove(hash, _) => {
                Some(self.table.first_slot(hash))
            }
            Request::Len => None,
        }
    }
}

impl<K: Value + Hash + Eq, V: Value + Clone> Container for Shard<K, V> {
    fn apply(&mut self, updates: &mut Updates<'_>) -> Result<()> {
        apply_all(self, updates)
    }
}

impl<K: Value + Hash + Eq, V: Value + Clone> Apply<K, V> for Shard<K, V> {
    type Argument = V;

    #[inline(always)]
    fn table(&self) -> &Table<K, V> {
        &self.table
    }

    #[inline(always)]
    fn update(&mut self, (hash, kind): Head, key: &mut Option<K>, value: V) -> Result<()> {
        match key.as_ref().and_then(|key| self.table.find(hash, key)) {
            None => self.table.push(hash, key.take().expect("an update has a key"), value),
            Some(position) if kind == MERGE => self.to_merge.push_back((position, value)),
            Some(position) => {
                let present = replace(&mut self.table.entries_mut()[position].1, value);
                if kind == RESTORE {
                    self.to_merge.push_back((position, present));
                }
            }
        }
        Ok(())
    }

    fn between_updates(&mut self) {
        if self.to_merge.is_empty() {
            return;
        }
        let (merge, entries) = (&mut *self.merge.lock(), self.table.entries_mut());
        while let Some((position, value)) = self.to_merge.pop_front() {
            merge(&mut entries[position].1, value);
        }
    }
}

impl<K: Value + Hash + Eq, V: Value + Clone> Shard<K, V> {
    pub(super) fn new(merge: Merge<V>) -> Self {
        Self { table: Table::new(), merge, to_merge: VecDeque::new() }
    }

    fn replace(
        &mut self,
        hash: u32,
        key: K,
        value: V,
        cx: &ActorContext<'_, Self>,
    ) -> Response<K, V> {
        let Some(position) = self.table.find(hash, &key) else {
            self.table.push(hash, key, value);
            return Response::of(None);
        };
        let stored = &mut self.table.entries_mut()[position].1;
        let mut response = Response::of(Some(replace(stored, value)));
        if let Err(error) = check_reply(cx, &response) {
            *stored = response.value.take().expect("the answer has the old value");
            response.detail = Some(Detail::Refused(error));
        }
        response
    }

    fn remove(&mut self, hash: u32, key: &K, cx: &ActorContext<'_, Self>) -> Response<K, V> {
        let Some(position) = self.table.find(hash, key) else { return Response::of(None) };
        let (key, value) = self.table.swap_remove(position);
        let response = Response { value: Some(value), detail: Some(Detail::RemovedKey(key)) };
        match (check_reply(cx, &response), response) {
            (
                Err(error),
                Response { value: Some(value), detail: Some(Detail::RemovedKey(key)) },
            ) => {
                self.table.push(hash, key, value);
                Response { value: None, detail: Some(Detail::Refused(error)) }
            }
            (_, response) => response,
        }
    }
}
