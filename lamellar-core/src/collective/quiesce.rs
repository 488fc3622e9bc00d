//! Finding that a team has nothing left to do.
//!
//! In each round the members add up what they have sent and what they have finished. Both totals
//! only grow, and at any instant no more is finished than was sent. So if what was finished in one
//! round equals what was sent in the next, the two were equal in between: nothing was left.

use serde::{Deserialize, Serialize};

use super::{Call, Collective, Signature};
use crate::engine::Role;
use crate::team::TeamState;
use crate::{Error, ErrorKind, Result, Team};

#[derive(Serialize, Deserialize)]
struct Tally {
    sent: u64,
    finished: u64,
    failure: Option<Error>,
}

impl Tally {
    fn plus(self, other: Self) -> Self {
        Self {
            sent: self.sent.wrapping_add(other.sent),
            finished: self.finished.wrapping_add(other.finished),
            failure: self.failure.or(other.failure),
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
    /// A handler that nobody awaited has failed since the last `quiesce`: every member gets that
    /// error, and the team stays usable. Or a member has failed, or made a different collective
    /// call, or this was called inside a handler.
    #[track_caller]
    pub fn quiesce(&self) -> impl Future<Output = Result<()>> + Send {
        let settled = self.settle(Signature::of(Collective::Quiesce));
        async {
            let (call, failure) = settled.await?;
            call.end(failure)?.map_or(Ok(()), Err)
        }
    }

    /// Quiesces. Gives the call, which is still open, and the first failure that had nobody to go to.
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
        if let Ok(opening) = &opening
            && signature == Signature::of(Collective::Shutdown)
        {
            opening.fail_earlier_calls();
        }
        async move {
            let call = opening?.agree().await?;
            let failure = call.count_until_balanced(self.state()).await?;
            Ok((call, failure))
        }
    }
}

impl Call<'_> {
    /// Counts the work of `counted` among this call's members.
    pub(super) async fn count_until_balanced(&self, counted: &TeamState) -> Result<Option<Error>> {
        let mut taken = None;
        let outcome = self.count_rounds(counted, &mut taken).await;
        // A death must not swallow it.
        if let (Err(_), Some(failure)) = (&outcome, taken) {
            self.team.engine().note_failure(counted, failure);
        }
        outcome
    }

    /// `taken` gets the first failure that this PE has put into the count.
    async fn count_rounds(
        &self,
        counted: &TeamState,
        taken: &mut Option<Error>,
    ) -> Result<Option<Error>> {
        let (ledger, members) = (&counted.ledger, self.team.state());
        let mut previous: Option<Tally> = None;
        loop {
            // Rounds cannot balance while a handler runs here, so sleep rather than count.
            let finished = self.until(|| ledger.finished(members.pes())).await?;
            self.team.engine().flush_all();
            let earlier_failure = previous.as_mut().and_then(|tally| tally.failure.take());
            let mine = Tally {
                sent: ledger.sent(members.pes()),
                finished,
                failure: self.team.engine().take_failure(counted),
            };
            *taken = taken.take().or(mine.failure.clone());
            let mut all = self.all_reduce_value(mine, &Tally::plus, true).await?;
            all.failure = earlier_failure.or(all.failure);
            if previous.is_some_and(|previous| previous.finished == all.sent) {
                return Ok(all.failure);
            }
            previous = Some(all);
        }
    }
}
