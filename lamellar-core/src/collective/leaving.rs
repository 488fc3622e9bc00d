//! The world's last `quiesce`, which waits only for the living.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use super::signature::CallNumber;
use super::{Call, Collective, Signature};
use crate::engine::Engine;
use crate::failures::both;
use crate::objects::WORLD;
use crate::time::Sleep;
use crate::{Error, ErrorKind, Result, Team};

/// How long a handler has to turn up and make a call that other members wait in.
const PATIENCE: Duration = Duration::from_secs(1);

/// What is left to report once the world is quiet.
pub(crate) struct Ending {
    /// The failure of a PE that no `shrink` has acknowledged.
    pub(crate) loss: Option<Error>,
    /// The failures that nobody has awaited.
    pub(crate) failure: Option<Error>,
}

impl Team {
    /// Members that wait for this PE in another team's collective would never get here, so that
    /// collective fails.
    pub(crate) async fn final_quiesce(&self) -> Result<Ending> {
        let mut settling = pin!(self.quiesce_survivors());
        let (mut timer, mut open_calls) = (Sleep::watchdog(PATIENCE), Vec::new());
        poll_fn(|cx| {
            while Pin::new(&mut timer).poll(cx).is_ready() {
                open_calls = fail_calls_still_open(self.engine(), &open_calls);
                timer = Sleep::watchdog(PATIENCE);
            }
            settling.as_mut().poll(cx)
        })
        .await
    }

    async fn quiesce_survivors(&self) -> Result<Ending> {
        let is_loss = |error: &Error| error.kind() == ErrorKind::PeerFailed;
        let first_error = match self.settle(Signature::of(Collective::Shutdown)).await {
            Ok((call, failure)) => return call.end_world(None, failure).await,
            Err(error) if is_loss(&error) || !self.engine().failed_pes().is_empty() => error,
            Err(error) => return Err(error),
        };
        loop {
            match self.last_survivors().await?.quiesce_world().await {
                Err(error) if is_loss(&error) => {}
                Err(error) => return Err(error),
                // The loss may only be that of a member that saw this error first.
                Ok(Ending { loss: Some(_), failure }) if !is_loss(&first_error) => {
                    return Ok(Ending { loss: Some(first_error), failure });
                }
                Ok(ending) => return Ok(ending),
            }
        }
    }

    /// Quiesces the world's work among this team, which is all that is left of it.
    async fn quiesce_world(&self) -> Result<Ending> {
        let (engine, world) = (self.engine(), &self.engine().world);
        *world.successor.lock() = Arc::downgrade(self.state());
        let call = self.open(Signature::of(Collective::Shutdown), Ok(())).agree().await?;
        // Until then, more work may come from them.
        let lost = || world.pes().filter(|&pe| self.rank_of(pe).is_none());
        call.until(|| lost().all(|pe| engine.departure(pe).is_some()).then_some(())).await?;
        let union = |a: BTreeSet<usize>, b| &a | &b;
        let acknowledged = call.all_reduce_value(engine.acknowledged(), &union, true).await?;
        // Last, so that no death can come between this and the report of its failures.
        let failure = call.count_until_balanced(world, true).await?;
        let mut failed = engine.failed_pes().into_iter();
        let unacknowledged = failed.find(|(pe, _)| !acknowledged.contains(pe));
        call.end_world(unacknowledged.map(|(_, error)| error), failure).await
    }
}

impl Call<'_> {
    async fn end_world(mut self, loss: Option<Error>, failure: Option<Error>) -> Result<Ending> {
        self.stop_timing();
        let unwritten = self.deliver_reports().await;
        self.end(Ending { loss, failure: both(failure, unwritten) })
    }
}

/// Fails other teams' calls that were open `before` too, and returns those that are open now.
fn fail_calls_still_open(engine: &Engine, before: &[(u64, CallNumber)]) -> Vec<(u64, CallNumber)> {
    let is_idle = engine.world.work_counts.unfinished() == 0;
    let mut open = Vec::new();
    for team in engine.objects.teams().iter().filter(|team| is_idle && team.id != WORLD) {
        let Some((number, signature, caller)) = team.oldest_open_call() else { continue };
        if before.contains(&(team.id, number)) && signature != Signature::of(Collective::Shutdown) {
            let pe = engine.my_pe;
            let message = format!(
                "PE {caller} called {signature}, but PE {pe} left `main` without completing it"
            );
            team.break_from(engine, number, &Error::on_pe(ErrorKind::Mismatch, pe, message));
        }
        open.push((team.id, number));
    }
    open
}
