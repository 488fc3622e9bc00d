//! Items with no keys, spread over the PEs of a team.

use std::collections::BTreeMap;
use std::path::Path;
use std::{fmt, mem};

use lamellar_core::support::{Container, Updates, container};
use serde::{Deserialize, Serialize};

use crate::checkpoint::{Contents, ItemWriter, Saved, Saving, value_type};
use crate::{
    Actor, ActorContext, ActorGroup, Result, SendIterator, Team, TeamExt, Value, at_caller,
};

/// Items with no keys. Any member of a team can push to any other's part, and each drains its own.
///
/// A push has been applied when its future is ready. The handle can travel in messages and replies.
///
/// ```
/// use lamellar::prelude::*;
///
/// #[lamellar::main]
/// async fn main(world: World) -> lamellar::Result<()> {
///     let work = DistBag::new(&world).await?;
///     work.batch_push_to([(0, "crawl".to_owned()), (0, "index".to_owned())]).await?;
///     work.rebalance().await?;
///     assert_eq!(work.drain_local().await?.len(), 2);
///     Ok(())
/// }
/// ```
///
/// # Errors
///
/// A call fails if a rank is not in the team, an item cannot travel, or a member has failed. A batch
/// stops at an item that cannot be sent.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound(serialize = "", deserialize = "T: 'static"))]
pub struct DistBag<T> {
    /// Only each member's first is used.
    parts: ActorGroup<Part<T>>,
}

/// The items, by the rank that has pushed them.
struct Part<T>(BTreeMap<u32, Vec<T>>);

impl<T> Part<T> {
    fn len(&self) -> usize {
        self.0.values().map(Vec::len).sum()
    }

    fn add(&mut self, rank: usize, mut items: Vec<T>) {
        let present = self.0.entry(rank as u32).or_default();
        if present.is_empty() { *present = items } else { present.append(&mut items) }
    }

    fn take(&mut self) -> Vec<T> {
        let join = |mut all: Vec<T>, mut more| {
            all.append(&mut more);
            all
        };
        mem::take(&mut self.0).into_values().reduce(join).unwrap_or_default()
    }
}

impl<T: Value> Actor for Part<T> {
    type Message = ();
    type Reply = usize;

    fn handle(&mut self, (): (), _: &mut ActorContext<'_, Self>) -> usize {
        self.len()
    }
}

impl<T: Value> Container for Part<T> {
    fn apply(&mut self, updates: &mut Updates<'_>) -> Result<()> {
        for update in updates {
            let ((rank, _), item) = update.decode::<(), T>(&mut None)?;
            self.0.entry(rank).or_default().push(item);
        }
        Ok(())
    }
}

impl<T: Value> DistBag<T> {
    /// An empty bag. Collective.
    #[track_caller]
    pub fn new(team: &Team) -> impl Future<Output = Result<Self>> + Send {
        let parts = container::new_group(team, || Part(BTreeMap::new()));
        async move { Ok(Self { parts: parts.await? }) }
    }

    /// A bag from the [checkpoint](crate::checkpoint) in the folder `path`. On as many members
    /// as have saved it each has its items again, and on any other number they are rebalanced. Collective.
    #[track_caller]
    pub fn load(team: &Team, path: impl AsRef<Path>) -> impl Future<Output = Result<Self>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saved = Saved::open(team, &path, Self::contents()).await?;
            let items = team.agree(saved.own_items().collect::<Result<Vec<T>>>()).await?;
            let bag = Self::new(team).await?;
            bag.batch_push(items).await?;
            if saved.has_same_size() {
                team.barrier().await?
            } else {
                bag.rebalance().await?
            }
            Ok(bag)
        })
    }

    /// Saves the items as a [checkpoint](crate::checkpoint) in the folder `path`. Collective.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<Path>) -> impl Future<Output = Result<()>> + Send {
        let path = path.as_ref().to_owned();
        at_caller(async move {
            let saving = Saving::begin(self.team(), &path, Self::contents()).await?;
            let write = |part: &mut Part<T>| {
                ItemWriter::write_all(&saving, part.0.values().flatten(), ItemWriter::value)
            };
            let written = self.parts.with_local(0, write).await?;
            saving.end(written).await
        })
    }

    fn contents() -> Contents {
        Contents::new("bag", value_type::<T>())
    }

    /// Adds `item` to this member's part.
    #[track_caller]
    pub fn push(&self, item: T) -> impl Future<Output = Result<()>> + Send {
        self.batch_push([item])
    }

    /// Adds `item` to the part of the member `rank`.
    #[track_caller]
    pub fn push_to(&self, rank: usize, item: T) -> impl Future<Output = Result<()>> + Send {
        self.batch_push_to([(rank, item)])
    }

    /// Adds `items` to this member's part.
    #[track_caller]
    pub fn batch_push(
        &self,
        items: impl IntoIterator<Item = T>,
    ) -> impl Future<Output = Result<()>> + Send {
        let (me, items) = (self.team().my_pe(), Vec::from_iter(items));
        self.parts.with_local(0, move |part| part.add(me, items))
    }

    /// Adds each item to the part of the member with its rank.
    #[track_caller]
    pub fn batch_push_to(
        &self,
        items: impl IntoIterator<Item = (usize, T), IntoIter: SendIterator>,
    ) -> impl Future<Output = Result<()>> + Send {
        let (team, items) = (self.team(), items.into_iter());
        let (me, stride) = (team.my_pe(), self.parts.num_actors() / team.num_pes());
        at_caller(async move {
            let (mut own, mut outsider) = (Vec::new(), Ok(0));
            let members = items.map_while(|(rank, item)| {
                if rank >= team.num_pes() {
                    outsider = team.to_world(rank);
                    return None;
                }
                Some((rank, item))
            });
            let updates = members.filter_map(|(rank, item)| {
                if rank == me {
                    own.push(item);
                    return None;
                }
                Some((rank * stride, ((me as u32, 0), (), item)))
            });
            let sent = container::update_all(&self.parts, updates).await;
            self.batch_push(own).await?;
            outsider.and(sent)
        })
    }

    /// Takes this member's items, by the ranks that pushed them and then in their order.
    #[track_caller]
    pub fn drain_local(&self) -> impl Future<Output = Result<Vec<T>>> + Send {
        self.parts.with_local(0, Part::take)
    }

    /// The number of items in all parts. Pushes that are under way may or may not be counted.
    #[track_caller]
    pub fn len(&self) -> impl Future<Output = Result<usize>> + Send {
        let parts = (0..self.parts.num_actors()).map(|part| (part, ()));
        at_caller(async move { Ok(self.parts.sender().ask_all(parts).await?.iter().sum()) })
    }

    /// Whether the [length](Self::len) is 0.
    #[track_caller]
    pub fn is_empty(&self) -> impl Future<Output = Result<bool>> + Send {
        at_caller(async move { Ok(self.len().await? == 0) })
    }

    /// Moves the fewest items that make the parts' lengths differ by one at most. Collective, and must
    /// end before the team's next collective begins. If it fails, those that were to move may be lost.
    #[track_caller]
    pub fn rebalance(&self) -> impl Future<Output = Result<()>> + Send {
        let team = self.team();
        at_caller(async move {
            team.barrier().await?;
            let len = self.parts.with_local(0, |part| part.len()).await?;
            let owners = moves_from(team.my_pe(), team.all_gather_value(len).await?);
            let take_surplus = |part: &mut Part<T>| {
                let mut items = part.take();
                let surplus = items.split_off(items.len().saturating_sub(owners.len()));
                part.add(team.my_pe(), items);
                surplus
            };
            let surplus = self.parts.with_local(0, take_surplus).await?;
            team.agree(self.batch_push_to(owners.into_iter().zip(surplus)).await).await
        })
    }
}

/// The rank for each item that the member `me` must give away.
fn moves_from(me: usize, lens: Vec<usize>) -> Vec<usize> {
    let (total, size) = (lens.iter().sum::<usize>(), lens.len());
    let mut longest_first = Vec::from_iter(0..size);
    lamellae::sort_by_number(&mut longest_first, |&rank| u64::MAX - lens[rank] as u64);
    let mut shares = vec![total / size; size];
    for &rank in &longest_first[..total % size] {
        shares[rank] += 1;
    }
    let surplus = |rank: usize| lens[rank].saturating_sub(shares[rank]);
    let (mut earlier, mut moves) = ((0..me).map(surplus).sum::<usize>(), Vec::new());
    for rank in 0..size {
        // Lower ranks fill the first places.
        let room = shares[rank].saturating_sub(lens[rank]);
        let taken = room.min(earlier);
        earlier -= taken;
        moves.resize(surplus(me).min(moves.len() + room - taken), rank);
    }
    moves
}

impl<T> DistBag<T> {
    /// The team whose members hold the items.
    pub fn team(&self) -> &Team {
        self.parts.team()
    }
}

impl<T> Clone for DistBag<T> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.clone() }
    }
}

impl<T> fmt::Debug for DistBag<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistBag").field("team", self.team()).finish_non_exhaustive()
    }
}
