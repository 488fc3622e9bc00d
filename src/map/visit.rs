//! Closures that run on an entry at its owner.

use std::fmt;
use std::hash::Hash;
use std::mem::replace;
use std::sync::Arc;

use lamellar_core::support::container::{self, Head};
use lamellar_core::support::{Container, Updates};
use serde::{Deserialize, Serialize};

use super::shard::Shard;
use super::table::Table;
use super::updates::{Apply, apply_all};
use super::{DistMap, hash, until_error};
use crate::{
    Actor, ActorContext, ActorGroup, Error, ErrorKind, Result, SendIterator, Value, at_caller,
};

/// A closure over the entries of one map, with an argument `A` and a result `R`, from
/// [`DistMap::register`]. It can travel in messages, and keeps the map's entries alive.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
#[serde(bound(serialize = "", deserialize = "K: 'static, V: 'static, A: 'static, R: 'static"))]
pub struct Visit<K, V, A, R = ()>(ActorGroup<Visitor<K, V, A, R>>);

type Closure<K, V, A, R> = Arc<dyn Fn(&K, &mut Option<V>, A) -> R + Send + Sync>;

/// Has a shard's table for the time of one packet.
struct Visitor<K, V, A, R> {
    table: Table<K, V>,
    closure: Closure<K, V, A, R>,
}

impl<K: Eq, V, A, R> Visitor<K, V, A, R> {
    #[inline(always)]
    fn visit(&mut self, hash: u32, key: &mut Option<K>, argument: A) -> R {
        let sent = key.as_ref().expect("a visit has a key");
        if let Some(position) = self.table.find(hash, sent) {
            return self.table.change(position, |key, entry| (self.closure)(key, entry, argument));
        }
        let mut entry = None;
        let result = (self.closure)(sent, &mut entry, argument);
        if let Some(value) = entry {
            self.table.push(hash, key.take().expect("a visit has a key"), value);
        }
        result
    }
}

impl<K: Value + Hash + Eq, V: Value, A: Value, R: Value> Actor for Visitor<K, V, A, R> {
    type Message = (u32, K, A);
    type Reply = R;

    #[inline]
    fn handle(&mut self, (hash, key, argument): (u32, K, A), _: &mut ActorContext<'_, Self>) -> R {
        self.visit(hash, &mut Some(key), argument)
    }

    #[inline]
    fn place_of(&self, (hash, ..): &(u32, K, A)) -> Option<&impl Sized> {
        Some(self.table.first_slot(*hash))
    }
}

impl<K: Value + Hash + Eq, V: Value, A: Value, R: Value> Container for Visitor<K, V, A, R> {
    fn apply(&mut self, updates: &mut Updates<'_>) -> Result<()> {
        apply_all(self, updates)
    }
}

impl<K: Eq, V, A: Value, R: Value> Apply<K, V> for Visitor<K, V, A, R> {
    type Argument = A;

    #[inline(always)]
    fn table(&self) -> &Table<K, V> {
        &self.table
    }

    #[inline(always)]
    fn update(&mut self, (hash, _): Head, key: &mut Option<K>, argument: A) -> Result<()> {
        container::check_output(&self.visit(hash, key, argument), "a visit")
    }
}

impl<K: Value + Hash + Eq, V: Value + Clone> DistMap<K, V> {
    /// Makes `visit` an operation of this map. It runs on each key's owner, in that PE's own copy of the
    /// closure, and may insert, change or remove the entry. Collective.
    ///
    /// It runs on a handler thread, so it should not block, and must not wait for the map.
    ///
    /// ```
    /// use lamellar::prelude::*;
    ///
    /// #[lamellar::main]
    /// async fn main(world: World) -> lamellar::Result<()> {
    ///     let stock = DistMap::<char, u32>::new(&world, |count, more| *count += more).await?;
    ///     let sell = stock.register(|_, entry, wanted: u32| {
    ///         let left = entry.take().unwrap_or(0);
    ///         *entry = (left > wanted).then(|| left - wanted);
    ///         wanted.min(left)
    ///     });
    ///     let sell = sell.await?;
    ///     if world.my_pe() == 0 {
    ///         stock.merge('a', 5).await?;
    ///         assert_eq!(stock.batch_fetch_visit(&sell, [('a', 3), ('a', 3)]).await?, [3, 2]);
    ///         assert!(stock.is_empty().await?);
    ///     }
    ///     Ok(())
    /// }
    /// ```
    ///
    /// # Errors
    /// See [Collectives](crate::Team#collectives).
    #[track_caller]
    pub fn register<A: Value, R: Value>(
        &self,
        visit: impl Fn(&K, &mut Option<V>, A) -> R + Send + Sync + 'static,
    ) -> impl Future<Output = Result<Visit<K, V, A, R>>> + Send {
        let closure: Closure<K, V, A, R> = Arc::new(visit);
        let take = move |shard: &mut Shard<K, V>| Visitor {
            table: replace(&mut shard.table, Table::new()),
            closure: closure.clone(),
        };
        let view = container::new_view(&self.shards, take, |shard, it| shard.table = it.table);
        async move { view.await.map(Visit) }
    }

    /// Runs `visit` on the entry of `key`, and gives its result.
    #[track_caller]
    pub fn visit<A: Value, R: Value>(
        &self,
        visit: &Visit<K, V, A, R>,
        key: K,
        argument: A,
    ) -> impl Future<Output = Result<R>> + Send {
        at_caller(async move {
            let (shard, hash) = hash::locate(&key, self.shards.num_actors());
            self.own(visit)?.sender().ask(shard, (hash, key, argument)).await
        })
    }

    /// Runs `visit` for each key and argument. Its memory does not grow with their number. The results
    /// are dropped, but the call fails if one is an `Err`.
    #[track_caller]
    pub fn batch_visit<A: Value, R: Value>(
        &self,
        visit: &Visit<K, V, A, R>,
        pairs: impl IntoIterator<Item = (K, A), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        let shards = self.shards.num_actors();
        let updates = pairs.into_iter().map(move |(key, argument)| {
            let (shard, hash) = hash::locate(&key, shards);
            (shard, ((hash, 0), key, argument))
        });
        at_caller(async move { container::update_all(self.own(visit)?, updates).await })
    }

    /// As [`batch_visit`](Self::batch_visit), up to the first pair that is an error, which it gives.
    #[track_caller]
    pub fn try_batch_visit<A: Value, R: Value, E: From<Error> + Send>(
        &self,
        visit: &Visit<K, V, A, R>,
        pairs: impl IntoIterator<Item = Result<(K, A), E>, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<(), E>> + Send {
        let pairs = pairs.into_iter();
        at_caller(async move {
            let mut read = Ok(());
            let visited = self.batch_visit(visit, until_error(pairs, &mut read)).await;
            read.and(visited.map_err(E::from))
        })
    }

    /// As [`batch_visit`](Self::batch_visit), and gives the results in the order of the pairs. A visit
    /// stays done if its result cannot be returned.
    #[track_caller]
    pub fn batch_fetch_visit<A: Value, R: Value>(
        &self,
        visit: &Visit<K, V, A, R>,
        pairs: impl IntoIterator<Item = (K, A), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<Vec<R>>> + Send {
        let shards = self.shards.num_actors();
        let requests = pairs.into_iter().map(move |(key, argument)| {
            let (shard, hash) = hash::locate(&key, shards);
            (shard, (hash, key, argument))
        });
        at_caller(async move { self.own(visit)?.sender().ask_all(requests).await })
    }

    fn own<'a, A, R>(
        &self,
        visit: &'a Visit<K, V, A, R>,
    ) -> Result<&'a ActorGroup<Visitor<K, V, A, R>>> {
        if !container::is_view_of(&visit.0, &self.shards) {
            return Err(Error::new(
                ErrorKind::Mismatch,
                "the visit was registered with another map",
            ));
        }
        Ok(&visit.0)
    }
}

impl<K, V, A, R> Clone for Visit<K, V, A, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V, A, R> fmt::Debug for Visit<K, V, A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Visit").finish_non_exhaustive()
    }
}
