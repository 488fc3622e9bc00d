//! The `quiesce` at shutdown, which waits only for surviving PEs.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::time::Duration;

use super::{membership, shrink};
use crate::base::failures::merge_errors;
use crate::base::time::{Sleep, timeout};
use crate::collective::call::Call;
use crate::collective::quiesce::{self, Counts, ExtraWork};
use crate::collective::signature::{CallNumber, Collective, Signature};
use crate::collective::{call_table, value_algorithms};
use crate::engine::objects::WORLD;
use crate::engine::{Engine, departure, detached, run_queue};
use crate::p2p::matching;
use crate::p2p::service::P2pService;
use crate::{Error, ErrorKind, Result, Team};

/// How long shutdown allows for a handler to make a collective call that other members wait in.
const OPEN_CALL_TIMEOUT: Duration = Duration::from_secs(1);

/// How long shutdown waits for a worker permit to poll the tasks that are ready.
const READY_TASK_TIMEOUT: Duration = Duration::from_millis(200);

/// What is left to report once the world is quiet.
pub(crate) struct Ending {
    /// The failure of a PE that no `shrink` has acknowledged.
    pub(crate) loss: Option<Error>,
    /// The failures that nobody has awaited.
    pub(crate) failure: Option<Error>,
}

/// Runs inside the world's last collective call, after the quiesce. Returns any error to report.
pub(crate) trait LastStep: AsyncFn(&Call<'_>) -> Option<Error> {}

impl<F: AsyncFn(&Call<'_>) -> Option<Error>> LastStep for F {}

/// Quiesces the world for the last time. Members that wait for this PE in another team's collective
/// would never reach shutdown, so such collectives are failed.
pub(crate) async fn final_quiesce(world: &Team, last_step: impl LastStep) -> Result<Ending> {
    let mut quiescing = pin!(quiesce_survivors(world, &last_step));
    let (mut timer, mut open_calls) = (Sleep::watchdog(OPEN_CALL_TIMEOUT), Vec::new());
    poll_fn(|cx| {
        while Pin::new(&mut timer).poll(cx).is_ready() {
            open_calls = fail_calls_still_open(world.engine(), &open_calls);
            timer = Sleep::watchdog(OPEN_CALL_TIMEOUT);
        }
        quiescing.as_mut().poll(cx)
    })
    .await
}

async fn quiesce_survivors(world: &Team, last_step: &impl LastStep) -> Result<Ending> {
    let is_loss = |error: &Error| error.kind() == ErrorKind::PeerFailed;
    let first_error = match quiesce_all(world).await {
        Ok((call, failure)) => {
            return end_world(call, Ending { loss: None, failure }, last_step).await;
        }
        Err(error) if is_loss(&error) || !departure::failed_pes(world.engine()).is_empty() => error,
        Err(error) if membership::is_world_replaced(world.engine()) => error,
        Err(error) => return Err(error),
    };
    loop {
        let survivors = shrink::last_survivors(world.engine()).await?;
        match quiesce_world_among(&survivors, last_step).await {
            Err(error) if is_loss(&error) => {}
            Err(error) => return Err(error),
            // Prefer `first_error`: the lost member may have exited only because it saw that error
            // first.
            Ok(Ending { loss: Some(_), failure }) if !is_loss(&first_error) => {
                return Ok(Ending { loss: Some(first_error), failure });
            }
            Ok(ending) => return Ok(ending),
        }
    }
}

/// The attempt in which every PE takes part.
async fn quiesce_all(world: &Team) -> Result<(Call<'_>, Option<Error>)> {
    let opening = quiesce::open(world, Signature::of(Collective::Shutdown))?;
    opening.fail_earlier_calls();
    let call = opening.agree().await?;
    let failure =
        quiesce::count_until_balanced(&call, world.group(), &BackgroundWork(world)).await?;
    Ok((call, failure))
}

/// Quiesces the world's work among `survivors`, its remaining PEs.
async fn quiesce_world_among(survivors: &Team, last_step: &impl LastStep) -> Result<Ending> {
    let (engine, world) = (survivors.engine(), &survivors.engine().world);
    let call = survivors.open(Signature::of(Collective::Shutdown), Ok(())).agree().await?;
    // Until the lost PEs have departed here too, more work may come from them.
    let lost = || world.pes().filter(|&pe| survivors.rank_of(pe).is_none());
    call.until(|_| lost().all(|pe| engine.departure(pe).is_some()).then_some(())).await?;
    let union = |mut all: BTreeSet<usize>, more: BTreeSet<usize>| {
        all.extend(more);
        all
    };
    let acknowledged = membership::acknowledged(engine);
    let acknowledged = value_algorithms::all_reduce_own(&call, acknowledged, union).await?;
    // Done last, so that no PE can fail between the count and the report of the collected failures.
    let failure = quiesce::count_until_balanced(&call, world, &BackgroundWork(survivors)).await?;
    let mut failed = departure::failed_pes(engine).into_iter();
    let loss = failed.find(|(pe, _)| !acknowledged.contains(pe)).map(|(_, error)| error);
    end_world(call, Ending { loss, failure }, last_step).await
}

async fn end_world(
    mut call: Call<'_>,
    ending: Ending,
    last_step: &impl LastStep,
) -> Result<Ending> {
    call.stop_timing();
    let failure = merge_errors(ending.failure, last_step(&call).await);
    call.end(Ending { failure, ..ending })
}

/// Point-to-point slices in flight among a team's members, and detached blocking work.
struct BackgroundWork<'a>(&'a Team);

impl ExtraWork for BackgroundWork<'_> {
    async fn count(&self) -> Counts {
        let (engine, members) = (self.0.engine(), self.0.group());
        let arrived = P2pService::of(engine).arrived_from(members);
        if run_queue::queued_work(engine) > 0 {
            // The run queue is FIFO, so tasks that are ready to fail or receive run before this empty
            // one.
            let _ = timeout(READY_TASK_TIMEOUT, self.0.spawn_task(async {})).await;
        }
        let ended = detached::await_detached_work(engine).await;
        Counts {
            sent: P2pService::of(engine)
                .sent_to(engine, members)
                .wrapping_add(engine.detached.total()),
            finished: arrived.wrapping_add(ended),
            has_failures: matching::has_unreceived_slices(engine),
        }
    }

    fn note_failures(&self) {
        matching::note_unreceived_slices(self.0.engine());
    }
}

/// Fails each non-world team's oldest open call if it is also in `before`, and returns the calls that
/// are open now. Does nothing while this PE has unfinished handlers.
fn fail_calls_still_open(engine: &Engine, before: &[(u64, CallNumber)]) -> Vec<(u64, CallNumber)> {
    let is_idle = engine.world.unfinished() == 0;
    let mut open = Vec::new();
    for team in engine.objects.groups().iter().filter(|team| is_idle && team.id != WORLD) {
        let Some((number, signature, caller)) = call_table::oldest_open_call(team) else {
            continue;
        };
        if before.contains(&(team.id, number)) && signature != Signature::of(Collective::Shutdown) {
            let pe = engine.my_pe;
            let message = format!(
                "PE {caller} called {signature}, but PE {pe} left `main` without completing it"
            );
            call_table::fail_calls_from(
                team,
                engine,
                number,
                &Error::on_pe(ErrorKind::Mismatch, pe, message),
            );
        }
        open.push((team.id, number));
    }
    open
}
