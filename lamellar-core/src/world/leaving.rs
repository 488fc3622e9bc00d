//! How a PE leaves its job: by shutting down, or by dropping its `World`.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::process::exit::fail_at_exit;
use super::{Membership, World, unfinished};
use crate::base::failures::merge_errors;
use crate::base::log::print_error;
use crate::base::records::Subject;
use crate::base::time::{now, sleep, timeout};
use crate::collective::call_table;
use crate::engine::run_queue::{self, Role};
use crate::engine::waits::Waiting;
use crate::engine::{Engine, departure, offers, unobserved};
use crate::p2p::matching;
use crate::recovery::final_quiesce::{Ending, final_quiesce};
use crate::recovery::{membership, service};
use crate::telemetry::delivery;
use crate::{Error, ErrorKind, Result};

/// How long a PE that fails tries to send what is left in its backlog.
const FAILED_SEND_LIMIT: Duration = Duration::from_millis(500);

/// How long a PE whose `main` has failed stays to handle the messages of PEs that are still busy.
const FAILED_QUIESCE_LIMIT: Duration = Duration::from_secs(5);

/// How long shutdown waits for a task to return from its poll.
const RUNNING_TASK_LIMIT: Duration = Duration::from_secs(5);

/// How often a PE whose `main` has failed checks whether a `shrink` is waiting for it.
const SHRINK_POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Quiesces and leaves the job. `on_error` is called for each error; for those of the final
/// `quiesce`, before the other PEs can see this one leave.
pub(super) async fn shut_down(world: &World, on_error: &impl Fn(&Error)) -> Result<()> {
    let engine = world.engine();
    if world.membership.is_leaving.swap(true, Relaxed) {
        return world.membership.shutdown.wait().clone();
    }
    membership::decline_all(engine);
    let (how, error) = match final_quiesce(world, delivery::deliver_reports).await {
        Ok(Ending { loss, failure }) => (Departure::Goodbye, merge_errors(loss, failure)),
        Err(error) => (Departure::Failed(format!("gave up: {error}")), Some(error)),
    };
    if let Some(error) = &error {
        on_error(error);
    }
    send_backlog(world, &how).await;
    tracing::info!(target: "lamellar", pe = world.my_pe(), ?error, "leaving");
    if how == Departure::Goodbye {
        matching::note_unreceived_slices(engine);
    }
    departure::close(engine, &how);
    await_running_tasks(engine);
    await_work_of_dropped_tasks(world).await;
    await_threads(stop_threads(&world.membership));
    let late =
        unobserved::take_last_failures(engine, error.is_some(), fail_at_exit).inspect(on_error);
    world.membership.shutdown.get_or_init(|| merge_errors(error, late).map_or(Ok(()), Err)).clone()
}

/// Shuts down after `main` has failed. `reason` completes a sentence that starts with the PE's name.
pub(super) async fn shut_down_after_failure(world: &World, reason: String) {
    if world.membership.is_leaving.swap(true, Relaxed) {
        return;
    }
    let failed = Departure::Failed(reason);
    service::announce_failed_main(world.engine(), &failed.as_error(world.my_pe()).into());
    // `main`'s error has been printed. A lost PE or an error here would only be its consequence.
    let (how, failure) = match quiesce_briefly(world).await {
        Some(Ending { failure, .. }) => (Departure::Goodbye, failure),
        None => (failed, None),
    };
    send_backlog(world, &how).await;
    tracing::info!(target: "lamellar", pe = world.my_pe(), ?how, "leaving");
    await_threads(leave(&world.membership, &how));
    print_last_failures(&world.membership, failure);
}

/// Quiesces, unless that fails, takes too long or holds up a `shrink`.
async fn quiesce_briefly(world: &World) -> Option<Ending> {
    let (start, mut settling) = (now(), pin!(final_quiesce(world, delivery::deliver_reports)));
    while now() - start < FAILED_QUIESCE_LIMIT
        && !membership::is_awaited_in_a_shrink(world.engine())
    {
        if let Ok(settled) = timeout(SHRINK_POLL_INTERVAL, &mut settling).await {
            return settled.ok();
        }
    }
    None
}

/// Waits until the peers have taken all that was sent. In an orderly exit they are receiving, and need this
/// PE's last round. After a failure they may not be, so the attempt to tell them its cause has a time limit.
async fn send_backlog(world: &World, how: &Departure) {
    if *how != Departure::Goodbye {
        call_table::repeat_failure(world.group(), world.engine());
    }
    let start = now();
    while offers::has_unsent(world.engine())
        && (*how == Departure::Goodbye || now() - start < FAILED_SEND_LIMIT)
    {
        sleep(Duration::from_micros(100)).await;
    }
}

/// Waits for the polls that other threads are in, since one may be about to fail. One that goes on fails
/// the shutdown, as its outcome can no longer be known.
fn await_running_tasks(engine: &Engine) {
    let start = Instant::now();
    while Role::current() == Role::Ordinary
        && run_queue::free_permits(engine) < run_queue::permits(engine)
    {
        if start.elapsed() > RUNNING_TASK_LIMIT {
            return run_queue::visit_running_jobs(engine, |job, _| {
                let pe = engine.my_pe;
                let text = format!("PE {pe} shut down while {job} still held a thread");
                unobserved::note_failure(
                    engine,
                    &engine.world,
                    Error::on_pe(ErrorKind::Timeout, pe, text),
                );
            });
        }
        thread::sleep(Duration::from_micros(50).max(start.elapsed() / 16));
    }
}

/// Waits for detached blocking work. Closing the engine drops local tasks, which detaches theirs.
async fn await_work_of_dropped_tasks(world: &World) {
    const POLL_INTERVAL: Duration = Duration::from_millis(1);
    let waiting = Waiting::new(&**world.engine());
    while let Some(site) = world.engine().detached.oldest() {
        waiting.on(Subject::DetachedWork(site));
        // On real threads, an async sleep would make the driver wait in the closed transport.
        if world.membership.thread_pool.is_some() {
            thread::sleep(POLL_INTERVAL)
        } else {
            sleep(POLL_INTERVAL).await
        }
    }
}

/// Joins the runtime's threads that end within a short time. One that is in a task may never end.
fn await_threads(threads: Vec<JoinHandle<()>>) {
    let start = Instant::now();
    for thread in threads {
        while !thread.is_finished() && start.elapsed() < Duration::from_millis(200) {
            thread::sleep(Duration::from_micros(50));
        }
        if thread.is_finished() {
            let _ = thread.join();
        }
    }
}

pub(super) fn leave(membership: &Membership, how: &Departure) -> Vec<JoinHandle<()>> {
    departure::close(membership.team.engine(), how);
    stop_threads(membership)
}

fn stop_threads(membership: &Membership) -> Vec<JoinHandle<()>> {
    membership.thread_pool.as_ref().map(|thread_pool| thread_pool.stop()).unwrap_or_default()
}

/// Prints the unobserved failures of a PE that is failing anyway, since they may be the cause.
pub(super) fn print_last_failures(membership: &Membership, earlier: Option<Error>) {
    let engine = membership.team.engine();
    if let Some(failure) =
        merge_errors(earlier, unobserved::take_last_failures(engine, true, fail_at_exit))
    {
        print_error(&format_args!("PE {}: {failure}", engine.my_pe));
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let engine = self.team.engine();
        if engine.is_closed() {
            return;
        }
        if thread::panicking() {
            leave(self, &Departure::Failed("panicked".into()));
            return print_last_failures(self, None);
        }
        let losses = unfinished::losses_by_leaving(engine);
        let how = Departure::Failed("dropped its `World` without calling `shutdown`".into());
        leave(self, &how);
        if let Some(losses) =
            merge_errors(losses, unobserved::take_last_failures(engine, false, fail_at_exit))
        {
            fail_at_exit(&format_args!("PE {} {how}:\n  {losses}", engine.my_pe));
        }
    }
}
