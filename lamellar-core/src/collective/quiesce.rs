//! Termination detection, by Mattern's four-counter method.
//!
//! In each round the members sum the messages that they have sent and finished. Both totals only
//! grow, and at any instant no more have finished than were sent. So if one round's finished total
//! equals the next round's sent total, the two were equal between the rounds, and no work was left.

use serde::{Deserialize, Serialize};

use super::call::Call;
use super::opening::Opening;
use super::signature::{Collective, Signature};
use super::value_algorithms;
use crate::base::failures::Failures;
use crate::engine::group::Group;
use crate::engine::objects::WORLD;
use crate::engine::run_queue::Role;
use crate::engine::{credit, outbox, unobserved};
use crate::{Error, ErrorKind, Result, Team};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub(crate) sent: u64,
    pub(crate) finished: u64,
    pub(crate) has_failures: bool,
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
        let settled = settle(self, Signature::of(Collective::Quiesce));
        async {
            let (call, failure) = settled.await?;
            call.end(failure)?.map_or(Ok(()), Err)
        }
    }
}

/// Work other than a group's messages that termination detection also waits for.
pub(crate) trait ExtraWork: Sync {
    /// This PE's totals for one round.
    fn count(&self) -> impl Future<Output = Counts> + Send;

    /// Records the failures that `count` reported, so that they are pooled with the rest.
    fn note_failures(&self);
}

impl ExtraWork for () {
    async fn count(&self) -> Counts {
        Counts::default()
    }

    fn note_failures(&self) {}
}

/// Begins a call that quiesces. Fails inside a handler, which would wait for itself.
#[track_caller]
pub(crate) fn open(team: &Team, signature: Signature) -> Result<Opening<'_>> {
    if Role::current() == Role::Handler {
        let message =
            format!("{signature} was called inside a handler, where it would wait for itself");
        return Err(Error::new(ErrorKind::Mismatch, message));
    }
    Ok(team.open(signature, Ok(())))
}

/// Quiesces, and returns the call, still open, with the failures that nobody awaited.
#[track_caller]
pub(crate) fn settle(
    team: &Team,
    signature: Signature,
) -> impl Future<Output = Result<(Call<'_>, Option<Error>)>> + Send {
    let opening = open(team, signature);
    async move {
        let call = opening?.agree().await?;
        let failure = count_until_balanced(&call, team.group(), &()).await?;
        Ok((call, failure))
    }
}

/// Runs rounds among the call's members until the work of `counted` and `extra` has finished.
pub(crate) async fn count_until_balanced(
    call: &Call<'_>,
    counted: &Group,
    extra: &impl ExtraWork,
) -> Result<Option<Error>> {
    let (engine, members) = (call.team.engine(), call.team.group());
    let mut finished_before = None;
    loop {
        let mine = extra.count().await;
        // The totals cannot balance while a handler runs here, so wait for those first.
        let finished = call.until(|waker| counted.finished_from(members, waker)).await?;
        outbox::flush_all(engine);
        let one_way = (counted.id == WORLD).then(|| credit::one_way_totals(engine));
        let (sent, has_failures) =
            (counted.sent_to(members), unobserved::has_failures(engine, counted));
        let mine = mine.plus(Counts { sent, finished, has_failures });
        let all = value_algorithms::all_reduce_own(call, mine, Counts::plus).await?;
        if finished_before.replace(all.finished) != Some(all.sent) {
            continue;
        }
        if let Some(totals) = one_way {
            credit::confirm_one_way(engine, totals);
        }
        if !all.has_failures {
            return Ok(None);
        }
        extra.note_failures();
        let mine = unobserved::take_failures(engine, counted);
        // If a death fails the pooling, put the failures back so that they are still reported.
        let all = pool_failures(call, mine.clone())
            .await
            .inspect_err(|_| unobserved::put_back(engine, counted, mine));
        return all.map(Failures::into_error);
    }
}

/// Gives every member the failures of all, in rank order, through a binomial tree. `send_own` keeps
/// `LAMELLAR_MAX_MESSAGE` from rejecting them.
async fn pool_failures(call: &Call<'_>, mut failures: Failures) -> Result<Failures> {
    let (parent, children) = call.everyone().tree(0);
    for &child in children.iter().rev() {
        failures.append(call.receive_own(child).await?);
    }
    if let Some(parent) = parent {
        call.send_own(parent, &failures);
        failures = call.receive_own(parent).await?;
    }
    for child in children {
        call.send_own(child, &failures);
    }
    Ok(failures)
}
