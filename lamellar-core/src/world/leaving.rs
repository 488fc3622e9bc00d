//! How a PE leaves its job: by shutting down, or by dropping its `World`.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::process::exit::fail_at_exit;
use super::{Membership, World, unfinished};
use crate::base::failures::both;
use crate::base::log::complain;
use crate::base::records::Subject;
use crate::base::time::{now, sleep, timeout};
use crate::engine::waits::Waiting;
use crate::engine::{departure, link, unobserved};
use crate::p2p::matching;
use crate::recovery::final_quiesce::{Ending, final_quiesce};
use crate::recovery::{membership, service};
use crate::telemetry::delivery;
use crate::{Error, Result};

/// How long a PE that fails tries to send what is left in its backlog.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// How long a PE whose `main` has failed stays to handle the messages of PEs that are still busy.
const FAILED_PATIENCE: Duration = Duration::from_secs(5);

/// How often it looks whether they want to go on without it.
const FAILED_LOOKS: Duration = Duration::from_millis(5);

/// `on_error` hears of each error, and of those of the last `quiesce` before the other PEs can
/// see this one leave.
pub(super) async fn shut_down(world: &World, on_error: impl Fn(&Error)) -> Result<()> {
    let engine = world.engine();
    if world.membership.is_leaving.swap(true, Relaxed) {
        return world.membership.shutdown.wait().clone();
    }
    membership::decline_all(engine);
    let (how, error) = match final_quiesce(world, delivery::deliver_reports).await {
        Ok(Ending { loss, failure }) => (Departure::Goodbye, both(loss, failure)),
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
    await_work_of_dropped_tasks(world).await;
    await_threads(stop_threads(&world.membership));
    let late =
        unobserved::take_last_failures(engine, error.is_some(), fail_at_exit).inspect(on_error);
    world.membership.shutdown.get_or_init(|| both(error, late).map_or(Ok(()), Err)).clone()
}

/// Shuts down after `main` has failed. `reason` follows the PE's name in a sentence.
pub(super) async fn give_up(world: &World, reason: String) {
    if world.membership.is_leaving.swap(true, Relaxed) {
        return;
    }
    let failed = Departure::Failed(reason);
    service::announce_failed_main(world.engine(), &failed.as_error(world.my_pe()).into());
    // `main` has said what went wrong, and a loss or an error here would only follow from that.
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
    while now() - start < FAILED_PATIENCE && !membership::is_awaited_in_a_shrink(world.engine()) {
        if let Ok(settled) = timeout(FAILED_LOOKS, &mut settling).await {
            return settled.ok();
        }
    }
    None
}

/// The peers still need this PE's part in the last round, and are receiving. After a failure
/// they may not be, but should hear its cause if they can.
async fn send_backlog(world: &World, how: &Departure) {
    let start = now();
    while link::has_backlog(world.engine())
        && (*how == Departure::Goodbye || now() - start < LAST_WORDS)
    {
        sleep(Duration::from_micros(100)).await;
    }
}

/// Closing the engine drops local tasks, which detaches the blocking work that they awaited.
async fn await_work_of_dropped_tasks(world: &World) {
    const NAP: Duration = Duration::from_millis(1);
    let waiting = Waiting::new(&**world.engine());
    while let Some(site) = world.engine().detached.oldest() {
        waiting.on(Subject::DetachedWork(site));
        // A driver would wait in the transport, which is closed.
        if world.membership.thread_pool.is_some() { thread::sleep(NAP) } else { sleep(NAP).await }
    }
}

/// Gives the runtime's threads a moment to end. One that is in a task may never do so.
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

/// For a PE that fails in any case. They may be the cause.
pub(super) fn print_last_failures(membership: &Membership, earlier: Option<Error>) {
    let engine = membership.team.engine();
    if let Some(failure) = both(earlier, unobserved::take_last_failures(engine, true, fail_at_exit))
    {
        complain(&format_args!("PE {}: {failure}", engine.my_pe));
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
            both(losses, unobserved::take_last_failures(engine, false, fail_at_exit))
        {
            fail_at_exit(&format_args!("PE {} {how}:\n  {losses}", engine.my_pe));
        }
    }
}
