//! A distributed `Arc`.

use std::any::type_name;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::collective::signature::{Collective, Signature};
use crate::engine::objects::{Handle, handles};
use crate::{Result, Team};

/// One value on each PE of a team, and a handle to them that can travel in messages.
///
/// Wherever the handle is, it derefs to that PE's value. Each value is dropped once, after the last
/// handle on any PE or in any message has gone, and at the latest by the team's next
/// [`quiesce`](Team::quiesce). As with `Arc`, a cycle lives on, until shutdown.
///
/// ```
/// use std::sync::atomic::{AtomicU64, Ordering};
/// # use lamellar_core as lamellar;
/// use lamellar::{Darc, World};
///
/// let world = World::builder().build()?;
/// let hits = world.block_on(Darc::new(&world, AtomicU64::new(0)))?;
/// assert_eq!(hits.fetch_add(1, Ordering::Relaxed), 0);
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
pub struct Darc<T>(Arc<Handle<Local<T>>>);

struct Local<T> {
    value: T,
    team: Team,
}

impl<T: Send + Sync + 'static> Darc<T> {
    /// Makes `local` this PE's value. Collective.
    ///
    /// # Errors
    /// See [Collectives](Team#collectives).
    #[track_caller]
    pub fn new(team: &Team, local: T) -> impl Future<Output = Result<Self>> + Send {
        let opening = team.open_constructor(Signature::of(Collective::NewDarc).with_type::<T>());
        async move {
            let mut call = opening.agree().await?;
            let handle = call.install(Local { value: local, team: team.clone() });
            call.synchronise().await?;
            call.end(Self(handle))
        }
    }
}

impl<T> Darc<T> {
    /// The team whose members have a value. Like `Arc`'s functions, this is not a method.
    pub fn team(darc: &Self) -> &Team {
        &darc.0.part.team
    }
}

impl<T> Deref for Darc<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0.part.value
    }
}

impl<T> Clone for Darc<T> {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: fmt::Debug> fmt::Debug for Darc<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Darc").field(&**self).finish()
    }
}

impl<T> Serialize for Darc<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        handles::serialize(&self.0.object_ref, serializer)
    }
}

impl<'de, T: Send + Sync + 'static> Deserialize<'de> for Darc<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        handles::deserialize(deserializer, type_name::<Self>(), |object_ref| {
            Some(Self(Handle::new(object_ref.part()?, object_ref)))
        })
    }
}
