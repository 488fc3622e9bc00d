//! The handle to a group of actors.

use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::group_state::{ActorGroupState, GroupHandle};
use super::sender::Sender;
use super::{Actor, cell};
use crate::collective::quiesce;
use crate::collective::signature::{Collective, Signature};
use crate::engine::objects::{Handle, handles};
use crate::{Error, ErrorKind, Result, Team, at_caller};

/// The same number of actors, called shards, on each PE of a team. An actor's index is
/// `pe * shards + shard`.
///
/// Each actor is run by one thread at a time, and different ones run in parallel. The handle can
/// travel in messages, and the actors are dropped after the last handle, sender and message.
///
/// ```
/// # use lamellar_core as lamellar;
/// use lamellar::{Actor, ActorContext, ActorGroup, World};
///
/// struct Total(u64);
///
/// impl Actor for Total {
///     type Message = u64;
///     type Reply = ();
///
///     fn handle(&mut self, amount: u64, _: &mut ActorContext<'_, Self>) {
///         self.0 += amount;
///     }
/// }
///
/// let world = World::builder().build()?;
/// world.block_on(async {
///     let totals = ActorGroup::new(&world, Total(0)).await?;
///     totals.sender().send_all((1..=100).map(|amount| (0, amount))).await?;
///     assert_eq!(totals.end_epoch(|total| total.0).await?, [5050]);
///     Ok::<(), lamellar::Error>(())
/// })?;
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
pub struct ActorGroup<A> {
    handle: GroupHandle,
    actor: PhantomData<fn(A) -> A>,
}

impl<A: Actor> ActorGroup<A> {
    /// Makes `local` this PE's one actor. Collective.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives).
    #[track_caller]
    pub fn new(team: &Team, local: A) -> impl Future<Output = Result<Self>> + Send {
        Self::with_shards(team, vec![local])
    }

    /// Makes `shards` this PE's actors. Every member must give the same number. Collective.
    ///
    /// # Errors
    /// There are none. See also [Collectives](Team#collectives).
    #[track_caller]
    pub fn with_shards(team: &Team, shards: Vec<A>) -> impl Future<Output = Result<Self>> + Send {
        let opening = team.open_constructor(
            Signature::of(Collective::NewActors).with_type::<A>().with_len(shards.len()),
        );
        async move {
            let mut call = opening.agree().await?;
            if shards.is_empty() || shards.len() > u32::MAX as usize / team.num_pes() {
                let message =
                    format!("an actor group cannot have {} shards on each PE", shards.len());
                return call.end(()).and(Err(Error::new(ErrorKind::Config, message)));
            }
            let handle = call.install(ActorGroupState::new(team, shards));
            call.synchronise().await?;
            call.end(Self::from_handle(handle))
        }
    }

    /// A new way to send. Each thread or task should keep one of its own.
    pub fn sender(&self) -> Sender<A> {
        Sender::new(&self.handle)
    }

    /// Runs `f` on this PE's actor number `shard`, between two of its messages.
    ///
    /// # Errors
    /// There is no such shard.
    #[track_caller]
    pub fn with_local<R: Send>(
        &self,
        shard: usize,
        f: impl FnOnce(&mut A) -> R + Send,
    ) -> impl Future<Output = Result<R>> + Send {
        at_caller(async move {
            if shard >= self.num_shards() {
                let message =
                    format!("there is no shard {shard}: each PE has {}", self.num_shards());
                return Err(Error::new(ErrorKind::OutOfBounds, message));
            }
            Ok(f(cell::claim(&self.handle, shard).await.actor_as()))
        })
    }

    /// [Quiesces](Team::quiesce) the team, and then runs `f` on each of this PE's actors before any
    /// later message reaches it. Collective.
    ///
    /// # Errors
    /// Those of `quiesce`, and then `f` does not run.
    #[track_caller]
    pub fn end_epoch<R: Send>(
        &self,
        mut f: impl FnMut(&mut A) -> R + Send,
    ) -> impl Future<Output = Result<Vec<R>>> + Send {
        let settling =
            quiesce::settle(self.team(), Signature::of(Collective::EndEpoch).with_type::<A>());
        at_caller(async move {
            let (mut call, failure) = settling.await?;
            if let Some(failure) = failure {
                return call.end(()).and(Err(failure));
            }
            let claims = cell::claim_all(&self.handle).await;
            // No member goes on until all have their actors in hand.
            call.synchronise().await?;
            call.end(())?;
            Ok(claims.into_iter().map(|mut claim| f(claim.actor_as())).collect())
        })
    }
}

impl<A> ActorGroup<A> {
    pub(super) fn from_handle(handle: GroupHandle) -> Self {
        Self { handle, actor: PhantomData }
    }

    /// The team whose members have the actors.
    pub fn team(&self) -> &Team {
        &self.handle.part.team
    }

    /// The number of actors on each PE.
    #[inline]
    pub fn num_shards(&self) -> usize {
        self.handle.part.cells.len()
    }

    /// The number of actors on all PEs together.
    #[inline]
    pub fn num_actors(&self) -> usize {
        self.handle.part.num_actors()
    }

    #[inline]
    pub(super) fn handle(&self) -> &GroupHandle {
        &self.handle
    }
}

impl<A> Clone for ActorGroup<A> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), ..*self }
    }
}

impl<A> fmt::Debug for ActorGroup<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ActorGroup")
            .field("actor", &self.handle.part.actor_name)
            .field("shards", &self.num_shards())
            .field("team", self.team())
            .finish()
    }
}

impl<A> Serialize for ActorGroup<A> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        handles::serialize(&self.handle.object_ref, serializer)
    }
}

// Asking for no more than `'static` lets an actor's message hold its own group.
impl<'de, A: 'static> Deserialize<'de> for ActorGroup<A> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        handles::deserialize(deserializer, type_name::<Self>(), |object_ref| {
            let group_state = object_ref
                .part::<ActorGroupState>()
                .filter(|group_state| group_state.actor_type == TypeId::of::<A>())?;
            Some(Self::from_handle(Handle::new(group_state, object_ref)))
        })
    }
}
