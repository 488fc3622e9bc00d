//! Union-find, with each key's parent on the key's owner.
//!
//! A parent is always lower than its child, in an order by hash, which keeps trees shallow whatever the
//! keys. To join two keys, the higher takes the lower as its parent, unless it has a still lower one.
//! The link that loses is then made between those two, as in Rem's algorithm. So unions need no lock.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::Path;
use std::{fmt, mem};

use serde::{Deserialize, Serialize};

use super::{hash, until_error};
use crate::checkpoint::{Contents, ItemWriter, Saved, Saving, value_type};
use crate::{
    Actor, ActorContext, ActorGroup, Error, Result, SendIterator, Team, TeamExt, Value, at_caller,
    op,
};

/// The pairs that are joined at the sender before any is sent.
const PAIRS_AT_ONCE: usize = 1 << 18;

/// Keys in disjoint sets, which any member of a team can join.
///
/// Sets may seem split while a union is under way, so put a barrier between unions and finds. The
/// handle can travel in messages and replies.
///
/// ```
/// use lamellar::prelude::*;
///
/// #[lamellar::main]
/// async fn main(world: World) -> lamellar::Result<()> {
///     let sets = DistDisjointSet::new(&world).await?;
///     sets.batch_union([('a', 'b'), ('b', 'c'), ('x', 'x')]).await?;
///     assert_eq!(sets.num_sets().await?, 2);
///     let found = sets.batch_find(['a', 'c', 'x']).await?;
///     assert!(found[0] == found[1] && found[1] != found[2]);
///     Ok(())
/// }
/// ```
///
/// # Errors
///
/// A call fails if a key cannot travel, or a member has failed. A union that fails or is dropped may
/// leave earlier sets split.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound(serialize = "", deserialize = "K: 'static"))]
pub struct DistDisjointSet<K> {
    parts: ActorGroup<Parents<K>>,
}

/// A root is its own parent.
struct Parents<K>(HashMap<K, K>);

fn order<K: Hash>(key: &K) -> (usize, &K) {
    (hash::locate(key, usize::MAX).0, key)
}

impl<K: Value + Hash + Ord + Clone> Actor for Parents<K> {
    /// A key, and a parent to offer it.
    type Message = (K, Option<K>);
    /// The parent that it had, unless it was a root.
    type Reply = Option<K>;

    fn handle(
        &mut self,
        (key, offer): (K, Option<K>),
        _: &mut ActorContext<'_, Self>,
    ) -> Option<K> {
        let Some(parent) = self.0.get_mut(&key) else {
            self.0.extend(offer.map(|offer| (key, offer)));
            return None;
        };
        let old = match offer {
            Some(offer) if order(&offer) < order(parent) => mem::replace(parent, offer),
            _ => parent.clone(),
        };
        (old != key).then_some(old)
    }
}

/// Gives each key of `pairs` once, with the lowest key that they connect it to.
fn lowest_connected<K: Hash + Ord + Clone>(pairs: Vec<(K, K)>) -> Vec<(K, K)> {
    let (mut numbers, mut keys, mut parents) = (HashMap::new(), Vec::new(), Vec::new());
    for (a, b) in pairs {
        let [a, b] = [a, b].map(|key| {
            let number = *numbers.entry(key).or_insert_with_key(|key: &K| {
                keys.push(key.clone());
                parents.push(parents.len());
                parents.len() - 1
            });
            root(&mut parents, number)
        });
        if order(&keys[a]) < order(&keys[b]) { parents[b] = a } else { parents[a] = b }
    }
    numbers
        .into_iter()
        .map(|(key, number)| (key, keys[root(&mut parents, number)].clone()))
        .collect()
}

fn root(parents: &mut [usize], mut at: usize) -> usize {
    while parents[at] != at {
        parents[at] = parents[parents[at]];
        at = parents[at];
    }
    at
}

impl<K: Value + Hash + Ord + Clone> DistDisjointSet<K> {
    /// One with no keys. Collective.
    #[track_caller]
    pub fn new(team: &Team) -> impl Future<Output = Result<Self>> + Send {
        let parts = ActorGroup::new(team, Parents(HashMap::new()));
        async move { Ok(Self { parts: parts.await? }) }
    }

    /// The sets from the [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn load(team: &Team, path: impl AsRef<Path>) -> impl Future<Output = Result<Self>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saved = Saved::open(team, &path, Self::contents()).await?;
            let sets = Self::new(team).await?;
            team.agree(sets.try_batch_union(saved.own_items()).await).await.map(|()| sets)
        })
    }

    /// Saves the sets as a [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> impl Future<Output = Result<()>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saving = Saving::begin(self.team(), &path, Self::contents()).await?;
            let write = |part: &mut Parents<K>| {
                ItemWriter::write_all(&saving, part.0.iter(), ItemWriter::pair)
            };
            let written = self.parts.with_local(0, write).await?;
            saving.end(written).await
        })
    }

    fn contents() -> Contents {
        Contents::new("disjoint-set", value_type::<K>())
    }

    /// Joins the sets of the two keys in each pair, and adds those that are new. Its memory does not
    /// grow with their number.
    #[track_caller]
    pub fn batch_union(
        &self,
        pairs: impl IntoIterator<Item = (K, K), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        let (mut rest, mut pairs) = (pairs.into_iter().fuse(), Vec::new());
        at_caller(async move {
            loop {
                pairs.extend(rest.by_ref().take(PAIRS_AT_ONCE.saturating_sub(pairs.len())));
                if pairs.is_empty() {
                    return Ok(());
                }
                let links = lowest_connected(mem::take(&mut pairs));
                let offers = links.iter().map(|(key, lowest)| (key.clone(), Some(lowest.clone())));
                let old_parents = self.ask_all(offers.collect()).await?;
                for ((key, lowest), old) in links.into_iter().zip(old_parents) {
                    pairs.extend(
                        old.filter(|old| key != lowest && *old != lowest).map(|old| (old, lowest)),
                    );
                }
            }
        })
    }

    /// As [`batch_union`](Self::batch_union), up to the first pair that is an error, which it gives.
    #[track_caller]
    pub fn try_batch_union<E: From<Error> + Send>(
        &self,
        pairs: impl IntoIterator<Item = Result<(K, K), E>, IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<(), E>> + Send {
        let pairs = pairs.into_iter();
        at_caller(async move {
            let mut read = Ok(());
            let joined = self.batch_union(until_error(pairs, &mut read)).await;
            read.and(joined.map_err(E::from))
        })
    }

    /// The key that stands for the set of each key, in the order of the keys. It is the same on any
    /// number of PEs. A key that was never added stands for itself.
    #[track_caller]
    pub fn batch_find(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> impl Future<Output = Result<Vec<K>>> + Send {
        let mut found = Vec::from_iter(keys);
        at_caller(async move {
            let mut unsettled = Vec::from_iter(0..found.len());
            while !unsettled.is_empty() {
                // Many paths meet, so each key is asked for once.
                let (mut numbers, mut asks) = (HashMap::new(), Vec::new());
                let asked = Vec::from_iter(unsettled.iter().map(|&at| {
                    *numbers.entry(found[at].clone()).or_insert_with_key(|key: &K| {
                        asks.push((key.clone(), None));
                        asks.len() - 1
                    })
                }));
                let parents = self.ask_all(asks).await?;
                for (at, number) in mem::take(&mut unsettled).into_iter().zip(asked) {
                    if let Some(parent) = &parents[number] {
                        found[at] = parent.clone();
                        unsettled.push(at);
                    }
                }
            }
            Ok(found)
        })
    }

    /// The number of sets, once every member has made this call. Collective.
    #[track_caller]
    pub fn num_sets(&self) -> impl Future<Output = Result<usize>> + Send {
        let roots = |part: &mut Parents<K>| part.0.iter().filter(|(key, it)| key == it).count();
        at_caller(async move {
            self.team().barrier().await?;
            self.team().all_reduce_value(self.parts.with_local(0, roots).await?, op::Sum).await
        })
    }

    /// Copies of the keys that this PE owns, in no particular order.
    #[track_caller]
    pub fn local_keys(&self) -> impl Future<Output = Result<Vec<K>>> + Send {
        self.parts.with_local(0, |part| part.0.keys().cloned().collect())
    }

    async fn ask_all(&self, asks: Vec<(K, Option<K>)>) -> Result<Vec<Option<K>>> {
        let size = self.parts.num_actors();
        // The top of the hash is the order, and would put all roots on rank 0.
        let addressed =
            asks.into_iter().map(|ask| (hash::locate(&ask.0, 1).1 as usize % size, ask));
        self.parts.sender().ask_all(addressed).await
    }
}

impl<K> DistDisjointSet<K> {
    /// The team whose members hold the keys.
    pub fn team(&self) -> &Team {
        self.parts.team()
    }
}

impl<K> Clone for DistDisjointSet<K> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone() }
    }
}

impl<K> fmt::Debug for DistDisjointSet<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistDisjointSet").field("team", self.team()).finish_non_exhaustive()
    }
}
