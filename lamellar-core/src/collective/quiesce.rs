//! Finding that a team has nothing left to do.
//!
//! In each round the members add up what they have sent and what they have finished. Both totals
//! only grow, and at any instant no more is finished than was sent. So if what was finished in one
//! round equals what was sent in the next, the two were equal in between: nothing was left.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Call, Collective, Signature};
use crate::engine::Role;
use crate::failures::Failures;
use crate::objects::WORLD;
use crate::team::Group;
use crate::time::timeout;
use crate::transfer::{Channel, Step};
use crate::{Error, ErrorKind, Result, Team, codec};

/// How long shutting down waits for a permit on which to poll the tasks that are ready.
const TASK_PATIENCE: Duration = Duration::from_millis(200);

#[derive(Serialize, Deserialize)]
struct Counts {
    sent: u64,
    finished: u64,
    has_failures: bool,
}

impl Counts {
    fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.wrapping_add(other.sent),
            finished: self.finished.wrapping_add(other.finished),
            has_failures: self.has_failures || other.has_failures,
        }
    }
}

impl Team {
    /// Waits until every member has called `quiesce` and every message sent through this team has
    /// finished, those that handlers sent in turn included. Collective.
    ///
    /// Distributed objects of this team with no handle left have been dropped by then. Only the
    /// world's `quiesce` follows work from one team to another.
    ///
    /// Local tasks are not awaited, and a faster PE's next messages may already be arriving when
    /// this returns.
    ///
    /// # Errors
    /// Handlers or tasks that nobody awaited have failed since the last `quiesce`: every member gets
    /// one error that lists the first few and counts the rest, and the team stays usable. Or a member
    /// has failed, or made a different collective call, or this was called inside a handler.
    #[track_caller]
    pub fn quiesce(&self) -> impl Future<Output = Result<()>> + Send {
        let settled = self.settle(Signature::of(Collective::Quiesce));
        async {
            let (call, failure) = settled.await?;
            call.end(failure)?.map_or(Ok(()), Err)
        }
    }

    /// Quiesces. Gives the call, which is still open, and the failures that had nobody to go to.
    #[track_caller]
    pub(crate) fn settle(
        &self,
        signature: Signature,
    ) -> impl Future<Output = Result<(Call<'_>, Option<Error>)>> + Send {
        let opening = if Role::current() == Role::Handler {
            let message =
                format!("{signature} was called inside a handler, where it would wait for itself");
            Err(Error::new(ErrorKind::Mismatch, message))
        } else {
            Ok(self.open(signature, Ok(())))
        };
        let is_last = signature == Signature::of(Collective::Shutdown);
        if is_last && let Ok(opening) = &opening {
            opening.fail_earlier_calls();
        }
        async move {
            let call = opening?.agree().await?;
            let failure = call.count_until_balanced(self.state(), is_last).await?;
            Ok((call, failure))
        }
    }
}

impl Call<'_> {
    /// Counts the work of `counted` among this call's members. The last count of the world takes in
    /// slices on their way and detached blocking work too.
    pub(super) async fn count_until_balanced(
        &self,
        counted: &Group,
        is_last: bool,
    ) -> Result<Option<Error>> {
        let (engine, work_counts, members) =
            (self.team.engine(), &counted.work_counts, self.team.state());
        let mut finished_before = None;
        loop {
            let mut mine = Counts { sent: 0, finished: 0, has_failures: false };
            if is_last {
                mine = self.count_background_work().await;
            }
            // Rounds cannot balance while a handler runs here, so sleep rather than count.
            let finished = self.until(|| work_counts.finished(members.pes())).await?;
            engine.flush_all();
            let one_way = (counted.id == WORLD).then(|| engine.one_way_totals());
            let (sent, has_failures) =
                (work_counts.sent(members.pes()), engine.has_failures(counted));
            let mine = mine.plus(Counts { sent, finished, has_failures });
            let all = self.all_reduce_value(mine, &Counts::plus, true).await?;
            if finished_before.replace(all.finished) != Some(all.sent) {
                continue;
            }
            if let Some(totals) = one_way {
                engine.confirm_one_way(totals);
            }
            if !all.has_failures {
                return Ok(None);
            }
            if is_last {
                engine.note_unreceived_slices();
            }
            let mine = engine.take_failures(counted);
            // A death must not swallow them.
            let all = self.pool(mine.clone()).await.inspect_err(|_| engine.put_back(counted, mine));
            return all.map(Failures::into_error);
        }
    }

    async fn count_background_work(&self) -> Counts {
        let (engine, members) = (self.team.engine(), self.team.state());
        let arrived = engine.p2p_arrived(members.pes());
        if engine.queued_work() > 0 {
            // The queue keeps its order, so a task that is ready to fail or receive does so first.
            let _ = timeout(TASK_PATIENCE, self.team.spawn_task(async {})).await;
        }
        let ended = engine.await_detached_work().await;
        Counts {
            sent: engine.p2p_sent(members.pes()).wrapping_add(engine.detached_work().total()),
            finished: arrived.wrapping_add(ended),
            has_failures: engine.has_unreceived_slices(),
        }
    }

    /// Gives every member the failures of all, in rank order. They do not travel as values, whose
    /// size a setting limits.
    async fn pool(&self, mut failures: Failures) -> Result<Failures> {
        let (parent, children) = self.everyone().tree(0);
        let send = |to, failures: &Failures| {
            codec::to_bytes(failures).map(|bytes| self.send(to, Step::Data, &[&bytes]))
        };
        for &child in children.iter().rev() {
            failures.append(self.receive_value(child).await?);
        }
        if let Some(parent) = parent {
            send(parent, &failures)?;
            failures = self.receive_value(parent).await?;
        }
        for child in children {
            send(child, &failures)?;
        }
        Ok(failures)
    }
}
