//! A set, which is a map with no values.

use std::hash::Hash;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{DistMap, IntoKey};
use crate::checkpoint::{Contents, ItemWriter, Saved, Saving, value_type};
use crate::{Error, Result, SendIterator, Team, TeamExt, Value, at_caller};

/// A hash set in which each key lives on one PE. Its calls behave and fail as [`DistMap`]'s do.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent, bound(serialize = "", deserialize = "K: 'static"))]
pub struct DistSet<K>(DistMap<K, ()>);

impl<K: Value + Hash + Eq> DistSet<K> {
    /// An empty set. Collective.
    #[track_caller]
    pub fn new(team: &Team) -> impl Future<Output = Result<Self>> + Send {
        let map = DistMap::new(team, |(), ()| {});
        async move { map.await.map(Self) }
    }

    /// A set from the [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn load(team: &Team, path: impl AsRef<Path>) -> impl Future<Output = Result<Self>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saved = Saved::open(team, &path, Self::contents()).await?;
            let set = Self::new(team).await?;
            team.agree(set.try_batch_insert(saved.own_items()).await).await.map(|()| set)
        })
    }

    /// Saves the keys as a [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> impl Future<Output = Result<()>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saving = Saving::begin(self.team(), &path, Self::contents()).await?;
            let written = self
                .0
                .with_local(|entries| {
                    ItemWriter::write_all(
                        &saving,
                        entries.iter().map(|(key, ())| key),
                        ItemWriter::value,
                    )
                })
                .await?;
            saving.end(written).await
        })
    }

    fn contents() -> Contents {
        Contents::new("set", value_type::<K>())
    }

    /// The team whose members hold the keys.
    pub fn team(&self) -> &Team {
        self.0.team()
    }

    /// Adds `key`, and gives whether it is new.
    #[track_caller]
    pub fn insert(&self, key: K) -> impl Future<Output = Result<bool>> + Send {
        let old = self.0.insert(key, ());
        async move { Ok(old.await?.is_none()) }
    }

    /// Whether the set has `key`.
    #[track_caller]
    pub fn contains(&self, key: impl IntoKey<K>) -> impl Future<Output = Result<bool>> + Send {
        let value = self.0.get(key);
        async move { Ok(value.await?.is_some()) }
    }

    /// Removes `key`, and gives whether the set had it.
    #[track_caller]
    pub fn remove(&self, key: impl IntoKey<K>) -> impl Future<Output = Result<bool>> + Send {
        let old = self.0.remove(key);
        async move { Ok(old.await?.is_some()) }
    }

    /// Adds each key. Its memory does not grow with their number.
    #[track_caller]
    pub fn batch_insert(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        self.0.batch_insert(keys.into_iter().map(|key| (key, ())))
    }

    /// As [`batch_insert`](Self::batch_insert), up to the first key that is an error, which it gives.
    #[track_caller]
    pub fn try_batch_insert<E: From<Error> + Send>(
        &self,
        keys: impl IntoIterator<Item = Result<K, E>, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<(), E>> + Send {
        self.0.try_batch_insert(keys.into_iter().map(|key| key.map(|key| (key, ()))))
    }

    /// Whether the set has each key, in the order of the keys.
    #[track_caller]
    pub fn batch_contains(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<Vec<bool>>> + Send {
        let values = self.0.batch_get(keys);
        async move { Ok(values.await?.iter().map(Option::is_some).collect()) }
    }

    /// Removes each key, and gives whether the set had it.
    #[track_caller]
    pub fn batch_remove(
        &self,
        keys: impl IntoIterator<Item = K, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<Vec<bool>>> + Send {
        let old = self.0.batch_remove(keys);
        async move { Ok(old.await?.iter().map(Option::is_some).collect()) }
    }

    /// The number of keys on all PEs together.
    #[track_caller]
    pub fn len(&self) -> impl Future<Output = Result<usize>> + Send {
        self.0.len()
    }

    /// Whether the [length](Self::len) is 0.
    #[track_caller]
    pub fn is_empty(&self) -> impl Future<Output = Result<bool>> + Send {
        self.0.is_empty()
    }

    /// Copies of the keys that this PE owns, in no particular order.
    #[track_caller]
    pub fn local_keys(&self) -> impl Future<Output = Result<Vec<K>>> + Send
    where
        K: Clone,
    {
        self.0.with_local(|entries| entries.iter().map(|(key, ())| key.clone()).collect())
    }

    /// Takes the keys that this PE owns, in no particular order.
    #[track_caller]
    pub fn drain_local(&self) -> impl Future<Output = Result<Vec<K>>> + Send {
        let entries = self.0.drain_local();
        async move { Ok(entries.await?.into_iter().map(|(key, ())| key).collect()) }
    }
}
