//! Message types that are registered while the program runs.

use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::output::{AsValue, ReplyType};
use super::registry::{HandlerVTable, handlers};
use super::send::Sending;
use super::service::TeamHandlers;
use crate::collective::signature::{Collective, Signature};
use crate::team::Team;
use crate::team::reply::Reply;
use crate::{ActiveMessage, Result, Value};

/// Sends messages of a type that [`Team::register`] has made known to a team.
///
/// A messenger can be a field of a message, which lets a generic handler send further messages.
pub struct Messenger<M> {
    team: Team,
    handler: u32,
    message: PhantomData<fn(M)>,
}

impl Team {
    /// Makes `M` known to this team, for a generic library that cannot list its instances in
    /// `#[am(instances(..))]`. Collective.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives).
    #[track_caller]
    pub fn register<M: ActiveMessage<Output: Value>>(
        &self,
    ) -> impl Future<Output = Result<Messenger<M>>> + Send {
        // Register before entering the barrier, so that every member has the handler once any one
        // leaves it.
        let messenger = Messenger::find(self).unwrap_or_else(|| {
            self.group()
                .slot::<TeamHandlers>()
                .0
                .lock()
                .push(const { &HandlerVTable::of::<M, AsValue>() });
            Messenger::find(self).expect("it has just been added")
        });
        let opening = self.open(Signature::of(Collective::Register).with_type::<M>(), Ok(()));
        async { opening.agree().await?.end(messenger) }
    }
}

impl<M: ActiveMessage> Messenger<M> {
    fn find(team: &Team) -> Option<Self> {
        let index = team
            .group()
            .slot::<TeamHandlers>()
            .0
            .lock()
            .iter()
            .position(|vtable| (vtable.type_id)() == TypeId::of::<M>())?;
        Some(Self {
            team: team.clone(),
            handler: (handlers().len() + index) as u32,
            message: PhantomData,
        })
    }

    /// The team whose ranks this messenger addresses.
    pub fn team(&self) -> &Team {
        &self.team
    }

    /// As [`Team::spawn`].
    #[inline]
    #[track_caller]
    pub fn spawn(&self, pe: usize, mut message: M) -> Reply<M::Output>
    where
        M::Output: Value,
    {
        self.team.request(pe, self.handler, ReplyType::of::<M, AsValue>(), &mut message, |_, _| {})
    }

    /// As [`Team::spawn_all`].
    #[track_caller]
    pub fn spawn_all(&self, message: M) -> Reply<Vec<M::Output>>
    where
        M::Output: Value,
    {
        self.team.request_all(self.handler, ReplyType::of::<M, AsValue>, message)
    }

    /// As [`Team::send`].
    #[inline]
    #[track_caller]
    pub fn send(&self, pe: usize, message: M) -> impl Future<Output = Result<()>> + Send {
        Sending::new(&self.team, pe, message, || self.handler, |_, _| {})
    }
}

impl<M> Clone for Messenger<M> {
    fn clone(&self) -> Self {
        Self { team: self.team.clone(), ..*self }
    }
}

impl<M> fmt::Debug for Messenger<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Messenger")
            .field("message", &type_name::<M>())
            .field("team", &self.team)
            .finish()
    }
}

impl<M> Serialize for Messenger<M> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.team, self.handler).serialize(serializer)
    }
}

// Requiring only `'static` lets a message contain a messenger of its own type.
impl<'de, M: 'static> Deserialize<'de> for Messenger<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (team, handler) = <(Team, u32)>::deserialize(deserializer)?;
        let index = (handler as usize).wrapping_sub(handlers().len());
        if team
            .group()
            .slot::<TeamHandlers>()
            .0
            .lock()
            .get(index)
            .is_none_or(|vtable| (vtable.type_id)() != TypeId::of::<M>())
        {
            return Err(de::Error::custom(format_args!(
                "the handle is not a messenger of `{}`",
                type_name::<M>()
            )));
        }
        Ok(Self { team, handler, message: PhantomData })
    }
}
