//! `Team::shrink`: continuing without the members that have failed.

use std::future::poll_fn;

use super::membership::{self, AgreementId};
use crate::Result;
use crate::base::records::Subject;
use crate::collective::signature::{Collective, Signature};
use crate::engine::Engine;
use crate::engine::objects::WORLD;
use crate::engine::waits::Waiting;
use crate::team::Team;

impl Team {
    /// Makes a team of the members that are still alive, in their order here. Collective among
    /// those, and it works however this team's other collectives have failed.
    ///
    /// Every survivor gets the same team, even if a member dies during the call. One that dies at the
    /// very end may still be included, and the new team then needs shrinking too. The call
    /// *acknowledges* the failures of the members left out, and of the world's collectives, so that
    /// shutting down does not report them.
    ///
    /// Unreachable members may still be alive across a network split. So the survivors continue only
    /// if they outnumber the unreachable members, or tie with them and include the lowest rank of the
    /// two sides. Members that are known to have exited count for neither side.
    ///
    /// A collective can succeed on some survivors and fail on others. So let all of them shrink
    /// after a piece of work, and repeat it if the team has become smaller:
    ///
    /// ```
    /// # use lamellar_core as lamellar;
    /// use lamellar::{Result, Team, World, op};
    ///
    /// async fn count_heads(mut team: Team) -> Result<u64> {
    ///     loop {
    ///         let heads = team.all_reduce_value(1, op::Sum).await;
    ///         let survivors = team.shrink().await?;
    ///         if survivors.num_pes() == team.num_pes() {
    ///             return heads;
    ///         }
    ///         team = survivors;
    ///     }
    /// }
    ///
    /// let world = World::builder().build()?;
    /// assert_eq!(world.block_on(count_heads(Team::clone(&world)))?, 1);
    /// world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`NoQuorum`](crate::ErrorKind::NoQuorum) on a side of a split that may not go on.
    /// [`Mismatch`](crate::ErrorKind::Mismatch) if a living member leaves `main` without calling it.
    #[track_caller]
    pub fn shrink(&self) -> impl Future<Output = Result<Team>> + Send {
        let opening = self.open(Signature::of(Collective::Shrink), Ok(()));
        let engine = self.engine();
        let survivors = await_agreement(engine, membership::join(engine, Some(self.group())));
        async move {
            // The signature barrier serves only to fail a member that made a different collective
            // call.
            let had_failed = opening.agree().await.and_then(|call| call.end(())).is_err();
            let survivors = survivors.await?;
            let left_out = self.group().pes().filter(|&pe| survivors.rank_of(pe).is_none());
            membership::acknowledge(engine, self.group(), left_out);
            if had_failed && self.id() == WORLD {
                membership::note_world_replaced(engine);
            }
            let (before, after) = (self.num_pes(), survivors.num_pes());
            tracing::info!(target: "lamellar", pe = engine.my_pe, before, after, "shrunk a team");
            Ok(survivors)
        }
    }

    /// Whether the member with `rank` is known here to have failed or left.
    pub fn has_failed(&self, rank: usize) -> bool {
        self.to_world(rank).is_ok_and(|pe| self.engine().departure(pe).is_some())
    }
}

#[track_caller]
fn await_agreement(engine: &Engine, id: AgreementId) -> impl Future<Output = Result<Team>> + Send {
    struct AbandonOnDrop<'a>(&'a Engine, AgreementId);

    impl Drop for AbandonOnDrop<'_> {
        fn drop(&mut self) {
            membership::abandon(self.0, self.1);
        }
    }

    let (guard, waiting) = (AbandonOnDrop(engine, id), Waiting::new(engine));
    poll_fn(move |cx| {
        let AbandonOnDrop(engine, id) = &guard;
        let decision = membership::poll_decision(engine, *id, cx.waker());
        if decision.is_pending() {
            waiting.on(Subject::Membership { team: id.team, number: id.number });
            engine.about_to_wait();
        }
        decision
    })
}

/// A team of the world's living PEs, once all of them are shutting down.
pub(super) async fn last_survivors(engine: &Engine) -> Result<Team> {
    await_agreement(engine, membership::join(engine, None)).await
}
