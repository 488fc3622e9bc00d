//! Containers whose keys are spread over the PEs of a team.

mod disjoint_set;
mod hash;
mod key;
mod local;
mod set;
mod shard;
mod table;
mod top;
mod updates;
mod visit;

use std::fmt;
use std::future::poll_fn;
use std::hash::Hash;
use std::path::Path;
use std::pin::Pin;
use std::sync::Arc;

use futures_core::Stream;
use lamellar_core::support::{FirstError, container};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use disjoint_set::DistDisjointSet;
pub use key::IntoKey;
pub use local::LocalEntries;
pub use set::DistSet;
use shard::{Detail, INSERT, MERGE, Merge, RESTORE, Request, Response, Shard};
pub use visit::Visit;

use crate::checkpoint::{Contents, ItemWriter, Saved, Saving, value_type};
use crate::{ActorGroup, Error, Result, SendIterator, Team, TeamExt, Value, at_caller};

/// A hash map in which each key lives on one PE of a team, its [owner](Self::owner).
///
/// Only the calls that say so are collective. An operation starts when its future is first polled, is
/// atomic for its key, and has been applied when the future is ready. One batch's operations on one
/// key are applied in order. The handle can travel in messages and replies.
///
/// ```
/// use lamellar::prelude::*;
///
/// #[lamellar::main]
/// async fn main(world: World) -> lamellar::Result<()> {
///     let counts = DistMap::<String, usize>::new(&world, |count, more| *count += more).await?;
///     let words = "to be or not to be".split(' ');
///     counts.batch_merge(words.map(|word| (word.to_owned(), 1))).await?;
///     world.barrier().await?;
///     assert_eq!(counts.get("be").await?, Some(2 * world.num_pes()));
///     assert_eq!(counts.len().await?, 4);
///     Ok(())
/// }
/// ```
///
/// # Errors
///
/// A call fails if the merge function panics, an entry is too large or cannot be encoded or decoded,
/// or any member of the team has failed. A batch gives its first error. It goes on after a panic,
/// and stops at an entry that cannot be sent. A call that fails to return a value does not remove or
/// replace it.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound(serialize = "", deserialize = "K: 'static, V: 'static"))]
pub struct DistMap<K, V> {
    shards: ActorGroup<Shard<K, V>>,
}

impl<K: Value + Hash + Eq, V: Value + Clone> DistMap<K, V> {
    /// An empty map. Collective.
    ///
    /// A key's owner calls its `merge` with the value that it has and the one [to merge](Self::merge)
    /// into it. That runs on a handler thread, so it should not block.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives).
    #[track_caller]
    pub fn new(
        team: &Team,
        merge: impl FnMut(&mut V, V) + Send + 'static,
    ) -> impl Future<Output = Result<Self>> + Send {
        let merge: Merge<V> = Arc::new(Mutex::new(merge));
        let shards = container::new_group(team, move || Shard::new(merge.clone()));
        async move { Ok(Self { shards: shards.await? }) }
    }

    /// A map from the [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn load(
        team: &Team,
        path: impl AsRef<Path>,
        merge: impl FnMut(&mut V, V) + Send + 'static,
    ) -> impl Future<Output = Result<Self>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saved = Saved::open(team, &path, Self::contents()).await?;
            let map = Self::new(team, merge).await?;
            team.agree(map.try_batch_insert(saved.own_items()).await).await.map(|()| map)
        })
    }

    /// Saves the entries as a [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> impl Future<Output = Result<()>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saving = Saving::begin(self.team(), &path, Self::contents()).await?;
            let written = self
                .with_local(|entries| {
                    ItemWriter::write_all(&saving, entries.iter(), ItemWriter::pair)
                })
                .await?;
            saving.end(written).await
        })
    }

    fn contents() -> Contents {
        Contents::new("map", format!("{}, {}", value_type::<K>(), value_type::<V>()))
    }

    /// The rank in the team of the PE that holds `key`, or would. It depends only on what the key's
    /// `Hash` writes and on the size of the team.
    pub fn owner(&self, key: &K) -> usize {
        hash::locate(key, self.team().num_pes()).0
    }

    /// Sets the value of `key`, and gives the one that it had.
    #[track_caller]
    pub fn insert(&self, key: K, value: V) -> impl Future<Output = Result<Option<V>>> + Send {
        at_caller(self.ask(key, |hash, key| Request::Replace(hash, key, value)))
    }

    /// Merges `value` into that of `key`, or inserts it if there is none.
    #[track_caller]
    pub fn merge(&self, key: K, value: V) -> impl Future<Output = Result<()>> + Send {
        self.batch_merge([(key, value)])
    }

    /// A copy of the value of `key`.
    #[track_caller]
    pub fn get(&self, key: impl IntoKey<K>) -> impl Future<Output = Result<Option<V>>> + Send {
        at_caller(self.ask(key.into_key(), Request::Get))
    }

    /// Removes `key`, and gives the value that it had.
    #[track_caller]
    pub fn remove(&self, key: impl IntoKey<K>) -> impl Future<Output = Result<Option<V>>> + Send {
        at_caller(self.ask(key.into_key(), Request::Remove))
    }

    /// Sets the value of each key. Its memory does not grow with their number.
    #[track_caller]
    pub fn batch_insert(
        &self,
        entries: impl IntoIterator<Item = (K, V), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.update_all(entries.into_iter(), INSERT)
    }

    /// [Merges](Self::merge) each entry. Its memory does not grow with their number.
    #[track_caller]
    pub fn batch_merge(
        &self,
        entries: impl IntoIterator<Item = (K, V), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.update_all(entries.into_iter(), MERGE)
    }

    /// As [`batch_insert`](Self::batch_insert), up to the first entry that is an error, which it gives.
    #[track_caller]
    pub fn try_batch_insert<E: From<Error> + Send>(
        &self,
        entries: impl IntoIterator<Item = Result<(K, V), E>, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<(), E>> + Send {
        at_caller(self.try_update_all(entries.into_iter(), INSERT))
    }

    /// As [`batch_merge`](Self::batch_merge), up to the first entry that is an error, which it gives.
    #[track_caller]
    pub fn try_batch_merge<E: From<Error> + Send>(
        &self,
        entries: impl IntoIterator<Item = Result<(K, V), E>, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<(), E>> + Send {
        at_caller(self.try_update_all(entries.into_iter(), MERGE))
    }

    /// A copy of the value of each key, in the order of the keys.
    #[track_caller]
    pub fn batch_get(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<Vec<Option<V>>>> + Send {
        let requests = keys.into_iter().map(|key| self.address(key, Request::Get));
        at_caller(async move {
            let mut values = Vec::new();
            self.ask_each(requests, |response| values.push(response.value)).await.map(|()| values)
        })
    }

    /// Removes each key, and gives the values that they had, in the order of the keys. If it
    /// fails, the entries that it had removed are put back.
    #[track_caller]
    pub fn batch_remove(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<Vec<Option<V>>>> + Send {
        let requests = keys.into_iter().map(|key| self.address(key, Request::Remove));
        at_caller(async move {
            let (mut values, mut removed_keys) = (Vec::new(), Vec::new());
            let keep = |response: Response<K, V>| {
                values.push(response.value);
                if let Some(Detail::RemovedKey(key)) = response.detail {
                    removed_keys.push(key);
                }
            };
            let Err(error) = self.ask_each(requests, keep).await else { return Ok(values) };
            let removed = removed_keys.into_iter().zip(values.into_iter().flatten());
            self.update_all(removed, RESTORE).await.and(Err(error))
        })
    }

    /// The number of entries on all PEs together. Each PE counts its own when the request reaches it,
    /// so updates that are under way may or may not be counted.
    #[track_caller]
    pub fn len(&self) -> impl Future<Output = Result<usize>> + Send {
        let requests = (0..self.shards.num_actors()).map(|shard| (shard, Request::Len));
        at_caller(async move {
            let mut total = 0;
            let add = |response: Response<K, V>| {
                if let Some(Detail::Len(len)) = response.detail {
                    total += len;
                }
            };
            self.ask_each(requests, add).await.map(|()| total)
        })
    }

    /// Whether the [length](Self::len) is 0.
    #[track_caller]
    pub fn is_empty(&self) -> impl Future<Output = Result<bool>> + Send {
        at_caller(async move { Ok(self.len().await? == 0) })
    }

    /// Runs `f` on the entries that this PE owns, and it may change or remove them. Operations on
    /// this PE's keys wait until it returns, so it must not wait for one.
    ///
    /// ```
    /// # let world = lamellar::World::builder().build()?;
    /// # world.block_on(async {
    /// let counts = lamellar::DistMap::<char, u32>::new(&world, |count, more| *count += more).await?;
    /// counts.batch_merge("banana".chars().map(|letter| (letter, 1))).await?;
    /// world.barrier().await?;
    /// counts.with_local(|entries| entries.retain(|&letter, _| letter != 'b')).await?;
    /// world.barrier().await?;
    /// assert_eq!(counts.get('b').await?, None);
    /// # Ok::<(), lamellar::Error>(())
    /// # })?;
    /// # world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    #[track_caller]
    pub fn with_local<R: Send>(
        &self,
        f: impl FnOnce(&mut LocalEntries<'_, K, V>) -> R + Send,
    ) -> impl Future<Output = Result<R>> + Send {
        at_caller(async move {
            let lend = |shards: Vec<&mut Shard<K, V>>| {
                let tables = shards.into_iter().map(|shard| &mut shard.table).collect();
                f(&mut LocalEntries { tables, all_shards: self.shards.num_actors() })
            };
            Ok(container::with_all_local(&self.shards, lend).await)
        })
    }

    /// Takes the entries that this PE owns, in no particular order.
    #[track_caller]
    pub fn drain_local(&self) -> impl Future<Output = Result<Vec<(K, V)>>> + Send {
        self.with_local(|entries| entries.drain().collect())
    }

    /// The `k` entries with the highest `score`, from the highest down, and by key where scores are
    /// equal. It includes every member's earlier updates. Collective, and must end before the team's
    /// next collective begins.
    #[track_caller]
    pub fn top_k<S: Value + Ord>(
        &self,
        k: usize,
        score: impl FnMut(&K, &V) -> S + Send,
    ) -> impl Future<Output = Result<Vec<(K, V)>>> + Send
    where
        K: Ord + Clone,
    {
        at_caller(top::top_k(self, k, score))
    }

    /// The shard that has `key`, and the `request` for it, which is made from its hash.
    #[inline]
    fn address(
        &self,
        key: K,
        request: impl FnOnce(u32, K) -> Request<K, V>,
    ) -> (usize, Request<K, V>) {
        let (shard, hash) = hash::locate(&key, self.shards.num_actors());
        (shard, request(hash, key))
    }

    async fn ask(
        &self,
        key: K,
        request: impl FnOnce(u32, K) -> Request<K, V>,
    ) -> Result<Option<V>> {
        let (shard, request) = self.address(key, request);
        Ok(self.shards.sender().ask(shard, request).await?.unless_refused()?.value)
    }

    #[track_caller]
    fn update_all(
        &self,
        entries: impl Iterator<Item = (K, V)> + Send,
        kind: u8,
    ) -> impl Future<Output = Result<()>> + Send {
        let shards = self.shards.num_actors();
        let updates = entries.map(move |(key, value)| {
            let (shard, hash) = hash::locate(&key, shards);
            (shard, ((hash, kind), key, value))
        });
        container::update_all(&self.shards, updates)
    }

    async fn try_update_all<E: From<Error> + Send>(
        &self,
        entries: impl Iterator<Item = Result<(K, V), E>> + Send,
        kind: u8,
    ) -> Result<(), E> {
        let mut read = Ok(());
        let updated = self.update_all(until_error(entries, &mut read), kind).await;
        read.and(updated.map_err(E::from))
    }

    /// Sends the requests and passes each response to `take`.
    async fn ask_each(
        &self,
        requests: impl Iterator<Item = (usize, Request<K, V>)> + Send,
        mut take: impl FnMut(Response<K, V>),
    ) -> Result<()> {
        let (mut sender, mut failure) = (self.shards.sender(), FirstError::new(self.team()));
        let mut responses = sender.ask_stream(requests);
        while let Some(response) = poll_fn(|cx| Pin::new(&mut responses).poll_next(cx)).await {
            if let Some(response) = failure.check(response.and_then(Response::unless_refused)) {
                take(response);
            }
        }
        failure.take()
    }
}

/// The items before the first error, which goes in `read`.
fn until_error<T, E>(
    mut items: impl Iterator<Item = Result<T, E>>,
    read: &mut Result<(), E>,
) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        read.as_ref().ok()?;
        items.next()?.map_err(|error| *read = Err(error)).ok()
    })
}

impl<K, V> DistMap<K, V> {
    /// The team whose members hold the entries.
    pub fn team(&self) -> &Team {
        self.shards.team()
    }
}

impl<K, V> Clone for DistMap<K, V> {
    fn clone(&self) -> Self {
        Self { shards: self.shards.clone() }
    }
}

impl<K, V> fmt::Debug for DistMap<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistMap").field("team", self.team()).finish_non_exhaustive()
    }
}
