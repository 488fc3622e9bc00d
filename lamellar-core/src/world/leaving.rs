//! How a PE leaves its job: by shutting down, or by dropping its `World`.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::{Membership, World};
use crate::collective::Ending;
use crate::failures::both;
use crate::log::complain;
use crate::process::fail_at_exit;
use crate::stall::{Subject, Waiting};
use crate::time::{now, sleep, timeout};
use crate::{Error, Result};

/// How long a PE that fails tries to send what is left in its backlog.
const LAST_WORDS: Duration = Duration::from_millis(500);

/// How long a PE whose `main` has failed stays to handle the messages of PEs that are still busy.
const FAILED_PATIENCE: Duration = Duration::from_secs(5);

/// How often it looks whether they want to go on without it.
const FAILED_LOOKS: Duration = Duration::from_millis(5);

impl World {
    /// `on_error` hears of each error, and of those of the last `quiesce` before the other PEs can
    /// see this one leave.
    pub(super) async fn shut_down(&self, on_error: impl Fn(&Error)) -> Result<()> {
        let engine = self.engine();
        if self.membership.is_leaving.swap(true, Relaxed) {
            return self.membership.shutdown.wait().clone();
        }
        engine.decline_agreements();
        let (how, error) = match self.final_quiesce().await {
            Ok(Ending { loss, failure }) => (Departure::Goodbye, both(loss, failure)),
            Err(error) => (Departure::Failed(format!("gave up: {error}")), Some(error)),
        };
        if let Some(error) = &error {
            on_error(error);
        }
        self.send_backlog(&how).await;
        tracing::info!(target: "lamellar", pe = self.my_pe(), ?error, "leaving");
        if how == Departure::Goodbye {
            engine.note_unreceived_slices();
        }
        engine.close(&how);
        self.await_work_of_dropped_tasks().await;
        await_threads(self.membership.stop_threads());
        let late = engine.take_last_failures(error.is_some()).inspect(on_error);
        self.membership.shutdown.get_or_init(|| both(error, late).map_or(Ok(()), Err)).clone()
    }

    /// Shuts down after `main` has failed. `reason` follows the PE's name in a sentence.
    pub(super) async fn give_up(&self, reason: String) {
        if self.membership.is_leaving.swap(true, Relaxed) {
            return;
        }
        let failed = Departure::Failed(reason);
        self.engine().announce_failed_main(&failed.as_error(self.my_pe()).into());
        // `main` has said what went wrong, and a loss or an error here would only follow from that.
        let (how, failure) = match self.quiesce_briefly().await {
            Some(Ending { failure, .. }) => (Departure::Goodbye, failure),
            None => (failed, None),
        };
        self.send_backlog(&how).await;
        tracing::info!(target: "lamellar", pe = self.my_pe(), ?how, "leaving");
        await_threads(self.membership.leave(&how));
        self.membership.print_last_failures(failure);
    }

    /// Quiesces, unless that fails, takes too long or holds up a `shrink`.
    async fn quiesce_briefly(&self) -> Option<Ending> {
        let (start, mut settling) = (now(), pin!(self.final_quiesce()));
        while now() - start < FAILED_PATIENCE && !self.engine().is_awaited_in_a_shrink() {
            if let Ok(settled) = timeout(FAILED_LOOKS, &mut settling).await {
                return settled.ok();
            }
        }
        None
    }

    /// The peers still need this PE's part in the last round, and are receiving. After a failure
    /// they may not be, but should hear its cause if they can.
    async fn send_backlog(&self, how: &Departure) {
        let start = now();
        while self.engine().has_backlog()
            && (*how == Departure::Goodbye || now() - start < LAST_WORDS)
        {
            sleep(Duration::from_micros(100)).await;
        }
    }

    /// Closing the engine drops local tasks, which detaches the blocking work that they awaited.
    async fn await_work_of_dropped_tasks(&self) {
        const NAP: Duration = Duration::from_millis(1);
        let waiting = Waiting::new(&**self.engine());
        while let Some(site) = self.engine().detached_work().oldest() {
            waiting.on(Subject::DetachedWork(site));
            // A driver would wait in the transport, which is closed.
            if self.membership.thread_pool.is_some() {
                thread::sleep(NAP)
            } else {
                sleep(NAP).await
            }
        }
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

impl Membership {
    pub(super) fn leave(&self, how: &Departure) -> Vec<JoinHandle<()>> {
        self.team.engine().close(how);
        self.stop_threads()
    }

    fn stop_threads(&self) -> Vec<JoinHandle<()>> {
        self.thread_pool.as_ref().map(|thread_pool| thread_pool.stop()).unwrap_or_default()
    }

    /// For a PE that fails in any case. They may be the cause.
    pub(super) fn print_last_failures(&self, earlier: Option<Error>) {
        let engine = self.team.engine();
        if let Some(failure) = both(earlier, engine.take_last_failures(true)) {
            complain(&format_args!("PE {}: {failure}", engine.my_pe));
        }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let engine = self.team.engine();
        if engine.is_closed() {
            return;
        }
        if thread::panicking() {
            self.leave(&Departure::Failed("panicked".into()));
            return self.print_last_failures(None);
        }
        let losses = engine.losses_by_leaving();
        let how = Departure::Failed("dropped its `World` without calling `shutdown`".into());
        self.leave(&how);
        if let Some(losses) = both(losses, engine.take_last_failures(false)) {
            fail_at_exit(&format_args!("PE {} {how}:\n  {losses}", engine.my_pe));
        }
    }
}
