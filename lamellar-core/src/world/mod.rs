//! A PE's membership of its job, from start to shutdown.

mod builder;
mod greeting;
mod host;
mod program;
mod settings;
pub(crate) mod testing;

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use lamellae::{Departure, Lamellae};

pub use builder::WorldBuilder;
pub use settings::Backend;

use crate::driver::Crew;
use crate::engine::{Engine, Parts, Role};
use crate::time::timeout;
use crate::{Error, ErrorKind, Result, Team};
use settings::Settings;

/// All the PEs of a job, as one of them sees it. It derefs to their [`Team`].
///
/// `#[lamellar::main]` makes one and shuts it down. If the last clone is dropped without
/// [`shutdown`](Self::shutdown), this PE leaves at once and the others see it as failed.
#[derive(Clone)]
pub struct World {
    team: Team,
    membership: Arc<Membership>,
}

struct Membership {
    team: Team,
    crew: Arc<Crew>,
    shutdown: OnceLock<Result<()>>,
}

impl World {
    /// Starts to describe a world, for a program with a `main` of its own.
    pub fn builder() -> WorldBuilder {
        WorldBuilder::default()
    }

    /// Starts this PE on `transport`, and waits for the others.
    fn join(transport: Box<dyn Lamellae>, settings: &Settings) -> Result<Self> {
        let crew = Arc::new(Crew::default());
        let cores = host::usable_cores();
        let team = Engine::start(Parts {
            host_id: settings.joining.host_id(transport.my_pe()),
            transport: transport.into(),
            driver: crew.clone(),
            buffer_bytes: settings.buffer_bytes,
            max_message: settings.max_message,
            rdma: settings.rdma,
            routing: settings.routing,
            most_threads: settings.threads.unwrap_or(cores),
        });
        crew.start(&team).map_err(|cause| {
            Error::new(ErrorKind::Config, format!("cannot start a thread: {cause}"))
        })?;
        let world = Self {
            team: team.clone(),
            membership: Arc::new(Membership { team, crew, shutdown: OnceLock::new() }),
        };

        // Until the others have answered, assume that they need the cores.
        world.membership.crew.set_crowded(true);
        let rivals = world.block_on(greeting::exchange(&world, settings))?;
        world.membership.crew.set_crowded(rivals > cores);
        world.engine().open_seats(settings.threads.unwrap_or((cores / rivals).max(1)));
        Ok(world)
    }

    /// The name of the transport in use, such as `"shmem"`.
    pub fn backend(&self) -> &str {
        self.engine().transport.name()
    }

    /// Runs `future` on this thread, which communicates and runs handlers whenever it waits.
    ///
    /// # Panics
    /// Inside a handler or a task, where it could wait for its own thread.
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        if let Err(error) = refuse_seat_holders("block_on") {
            panic!("{error}");
        }
        let mut future = pin!(future);
        let mut output = None;
        self.membership.crew.block_on(
            self,
            pin!(poll_fn(|cx| future.as_mut().poll(cx).map(|done| output = Some(done)))),
        );
        output.expect("the future is done")
    }

    /// [Quiesces](Team::quiesce) the world, and leaves it. Collective.
    ///
    /// Local tasks are dropped, and later calls through any handle fail. Calling this again, on a
    /// clone, gives the same result.
    ///
    /// # Errors
    /// Those of `quiesce`.
    pub fn shutdown(self) -> Result<()> {
        self.shut_down(Duration::MAX, |_| {})
    }

    /// Past `limit` it gives up on the other PEs. `on_error` is called before the other PEs can see this one leave.
    fn shut_down(&self, limit: Duration, on_error: impl FnOnce(&Error)) -> Result<()> {
        refuse_seat_holders("shutdown")?;
        let outcome = self.membership.shutdown.get_or_init(|| {
            let (how, outcome) =
                match self.block_on(timeout(limit, self.settle_for_good())).flatten() {
                    Ok(failure) => (Departure::Goodbye, failure.map_or(Ok(()), Err)),
                    Err(error) if error.kind() == ErrorKind::Timeout => {
                        (Departure::Failed("has left `main` with an error".into()), Err(error))
                    }
                    Err(error) => (Departure::Failed(format!("gave up: {error}")), Err(error)),
                };
            let outcome = outcome.inspect_err(on_error);
            if how == Departure::Goodbye {
                self.block_on(poll_fn(|cx| self.poll_backlog_sent(cx)));
            }
            await_threads(self.membership.leave(&how));
            outcome
        });
        outcome.clone()
    }

    /// The peers still need this PE's part in the last round, and are receiving.
    fn poll_backlog_sent(&self, cx: &std::task::Context<'_>) -> Poll<()> {
        if !self.engine().has_backlog() {
            return Poll::Ready(());
        }
        std::thread::yield_now();
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

/// Gives the runtime's threads a moment to end. One that is in a task may never do so.
fn await_threads(threads: Vec<JoinHandle<()>>) {
    let start = Instant::now();
    for thread in threads {
        while !thread.is_finished() && start.elapsed() < Duration::from_millis(200) {
            std::thread::sleep(Duration::from_micros(50));
        }
        if thread.is_finished() {
            let _ = thread.join();
        }
    }
}

fn refuse_seat_holders(call: &str) -> Result<()> {
    let place = match Role::current() {
        Role::Ordinary => return Ok(()),
        Role::Task => "a task",
        Role::Handler => "a handler",
    };
    let message =
        format!("`{call}` was called inside {place}, where it could wait for its own thread");
    Err(Error::new(ErrorKind::Mismatch, message))
}

impl Membership {
    fn leave(&self, how: &Departure) -> Vec<JoinHandle<()>> {
        self.team.engine().close(how);
        self.crew.stop()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let reason = if std::thread::panicking() {
            "panicked"
        } else {
            "dropped its `World` without calling `shutdown`"
        };
        self.leave(&Departure::Failed(reason.into()));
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
