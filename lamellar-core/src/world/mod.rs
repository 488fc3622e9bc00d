//! A PE's membership of its job, from start to shutdown.

mod builder;
pub mod embedding;
pub mod exit;
mod fingerprint;
mod host;
mod init_exchange;
mod leaving;
mod main_run;
#[allow(unsafe_code)]
mod process;
#[cfg_attr(any(not(target_os = "linux"), lamellar_portable), path = "processes_unsupported.rs")]
mod processes;
mod program;
mod services;
mod settings;
mod simulation;
pub(crate) mod testing;
#[cfg(test)]
mod tests;
mod unfinished;

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

pub use builder::WorldBuilder;
use lamellae::Lamellae;
use process::add_pe;
use services::start_engine;
pub use settings::Backend;
use settings::Settings;

use crate::base::stats::Stats;
use crate::driver::ThreadPool;
use crate::engine::Engine;
use crate::engine::run_queue::{self, Role};
use crate::telemetry::stalls::StallDetector;
use crate::{Error, ErrorKind, Result, Team, telemetry};

/// All the PEs of a job, as one of them sees it. It derefs to their [`Team`].
///
/// `#[lamellar::main]` makes one and shuts it down. If the last clone is dropped without
/// [`shutdown`](Self::shutdown), this PE leaves at once and the others see it as failed. If that may
/// lose a message, blocking work or a failure, it says so on stderr, and the process exits with 1
/// where it would have with 0.
///
/// A program with a `main` of its own, such as one that uses tokio, does that itself:
///
/// ```
/// # use lamellar_core as lamellar;
/// use lamellar::{World, op};
///
/// let world = World::builder().threads(1).build()?;
/// assert_eq!(world.block_on(world.all_reduce_value(1, op::Sum))?, world.num_pes());
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone)]
pub struct World {
    team: Team,
    membership: Arc<Membership>,
}

struct Membership {
    team: Team,
    /// A simulated PE has no threads.
    thread_pool: Option<Arc<ThreadPool>>,
    is_leaving: AtomicBool,
    shutdown: OnceLock<Result<()>>,
}

impl World {
    /// Starts to describe a world, for a program with a `main` of its own.
    pub fn builder() -> WorldBuilder {
        WorldBuilder::default()
    }

    fn on_threads(
        transport: Box<dyn Lamellae>,
        settings: &Settings,
        is_checked_at_exit: bool,
    ) -> Result<Self> {
        let thread_pool = Arc::new(ThreadPool::default());
        let host_id = settings.joining.host_id(transport.my_pe());
        let threads = settings.threads.unwrap_or_else(host::usable_cores);
        let team = start_engine(settings, transport, thread_pool.clone(), host_id, threads);
        let mut stalls = StallDetector::new(settings.stall_limit);
        let check_stalls = Box::new(move |engine: &Engine, now| stalls.look(engine, now));
        thread_pool.start(team.group_ref(), check_stalls).map_err(|cause| {
            Error::new(ErrorKind::Config, format!("cannot start a thread: {cause}"))
        })?;
        add_pe(team.engine(), is_checked_at_exit);
        // Until the init exchange says otherwise, assume that other PEs share these cores.
        thread_pool.set_crowded(true);
        Ok(Self::new(team, Some(thread_pool)))
    }

    fn new(team: Team, thread_pool: Option<Arc<ThreadPool>>) -> Self {
        let (is_leaving, shutdown) = Default::default();
        let membership =
            Arc::new(Membership { team: team.clone(), thread_pool, is_leaving, shutdown });
        Self { team, membership }
    }

    /// Waits for the other PEs, and then lets handlers run.
    async fn join_peers(&self, settings: &Settings) -> Result<()> {
        let thread_pool = self.membership.thread_pool.as_ref();
        let placement = thread_pool.map(|_| host::Placement::here()).unwrap_or_default();
        let competitors = init_exchange::exchange(self, settings, placement).await?;
        let share = thread_pool.map_or(1, |thread_pool| {
            let cores = host::usable_cores();
            thread_pool.set_crowded(competitors > cores);
            cores / competitors
        });
        run_queue::open_permits(self.engine(), settings.threads.unwrap_or(share.max(1)));
        let (pe, pes, threads) = (self.my_pe(), self.num_pes(), self.num_threads());
        tracing::info!(target: "lamellar", pe, pes, threads, backend = self.backend(), "joined");
        Ok(())
    }

    /// The name of the transport in use, such as `"shmem"`.
    pub fn backend(&self) -> &str {
        self.engine().transport.name()
    }

    /// What this PE has sent so far and, if [that is on](WorldBuilder::stats), where its time has
    /// gone. It sends the batches that are being filled.
    ///
    /// ```
    /// # use lamellar_core as lamellar;
    /// use lamellar::{World, stats::Stats};
    ///
    /// let world = World::builder().build()?;
    /// let all = world.block_on(world.all_gather_value(world.stats()))?;
    /// println!("{}", Stats::summary(&all));
    /// assert_eq!(all[0].sent.messages, 0);
    /// world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    pub fn stats(&self) -> Stats {
        telemetry::stats(self.engine())
    }

    /// Runs `future` on this thread, which communicates and runs handlers whenever it waits.
    ///
    /// # Panics
    /// Inside a handler or a task, where it could wait for its own thread, in a simulation, and in a
    /// forked child of the PE.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let thread_pool = match self.thread_pool_for("block_on") {
            Ok(thread_pool) => thread_pool,
            Err(error) => panic!("{error}"),
        };
        let mut future = pin!(future);
        let mut output = None;
        thread_pool.block_on(
            self.group_ref(),
            pin!(poll_fn(|cx| future.as_mut().poll(cx).map(|done| output = Some(done)))),
        );
        output.expect("the future is done")
    }

    /// [Quiesces](Team::quiesce) the world, and leaves it. Collective.
    ///
    /// Local tasks are dropped, and blocking work whose task has been dropped is awaited. Later calls
    /// through any handle fail. Calling this again, on a clone, gives the same result.
    ///
    /// # Errors
    /// Those of `quiesce`, except that it waits for the living after a PE has failed, and reports
    /// that only if no [`shrink`](Team::shrink) has acknowledged it. Or a slice was sent and never
    /// received.
    pub fn shutdown(self) -> Result<()> {
        self.thread_pool_for("shutdown")?;
        self.block_on(leaving::shut_down(&self, &|_| {}))
    }

    /// The thread pool, or an error that names `call` if blocking is not allowed here.
    fn thread_pool_for(&self, call: &str) -> Result<&ThreadPool> {
        self.engine().check_process()?;
        let place = match (Role::current(), &self.membership.thread_pool) {
            (Role::Ordinary, Some(thread_pool)) => return Ok(thread_pool),
            (Role::Ordinary, None) => "a simulation",
            (Role::Task, _) => "a task",
            (Role::Handler, _) => "a handler",
        };
        let message =
            format!("`{call}` was called inside {place}, where it could wait for its own thread");
        Err(Error::new(ErrorKind::Mismatch, message))
    }
}

impl Deref for World {
    type Target = Team;

    #[inline]
    fn deref(&self) -> &Team {
        &self.team
    }
}

impl fmt::Debug for World {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("World").field("team", &self.team).field("backend", &self.backend()).finish()
    }
}
