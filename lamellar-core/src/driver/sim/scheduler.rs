//! Driving the engines of all PEs, one event at a time.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use lamellae::sim::Network;
use lamellae::{Departure, Lamellae};

use super::event_queue::{Event, EventQueue};
use crate::base::error::catch;
use crate::base::time::virtual_clock::{self, VirtualClock};
use crate::engine::group::GroupRef;
use crate::engine::{Awaited, Driver, Engine, departure};

/// Inactivity for this long is a deadlock. It is longer than any watchdog timer needs to act.
const DEADLOCK_TIMEOUT: Duration = Duration::from_secs(4);

/// A PE's whole program, from joining the job to leaving it.
pub(crate) type MainFuture = Pin<Box<dyn Future<Output = ()>>>;

/// Why a run is over.
pub(crate) enum Stop {
    Finished,
    /// Every living PE waits, and nothing is on its way.
    Deadlock,
    Interrupted,
}

pub(crate) struct Scheduler {
    event_queue: Arc<EventQueue>,
    pes: Vec<Pe>,
    living: usize,
    /// The time of the last network event, or of the last event that was not a turn or a watchdog.
    last_activity: Duration,
}

struct Pe {
    world: GroupRef,
    main_future: MainFuture,
    driver: Arc<SimDriver>,
    is_alive: bool,
}

/// Schedules a PE's turns. It is both the engine's driver and the waker of `main`.
struct SimDriver {
    event_queue: Arc<EventQueue>,
    pe: usize,
    wants_poll: AtomicBool,
}

impl Wake for SimDriver {
    fn wake(self: Arc<Self>) {
        self.wants_poll.store(true, Relaxed);
        self.event_queue.schedule_turn(self.pe);
    }
}

impl Driver for SimDriver {
    fn is_current(&self) -> bool {
        true
    }

    fn busy_poll(&self, _: &Engine, _: u32, _: &dyn Awaited) -> bool {
        false
    }

    fn tick_soon(&self) {
        self.event_queue.schedule_tick(self.pe);
    }

    fn work_queued(&self) {
        self.event_queue.schedule_turn(self.pe);
    }

    fn listen(&self) {}

    fn run_blocking(&self, job: async_task::Runnable) {
        self.event_queue.schedule_soon(Event::Blocking(job));
    }
}

impl Scheduler {
    /// Installs a virtual clock on the calling thread, so the scheduler needs a thread of its own.
    pub(crate) fn new(num_pes: usize, seed: u64, peer_timeout: Duration) -> Self {
        let event_queue = EventQueue::new(num_pes, seed, Network::new(num_pes, seed, peer_timeout));
        virtual_clock::install(event_queue.clone());
        Self { event_queue, pes: Vec::new(), living: 0, last_activity: Duration::ZERO }
    }

    /// Adds the next PE, which `start` makes from a transport and a driver.
    pub(crate) fn add(
        &mut self,
        start: impl FnOnce(Box<dyn Lamellae>, Arc<dyn Driver>) -> (GroupRef, MainFuture),
    ) {
        let pe = self.pes.len();
        let driver = Arc::new(SimDriver {
            event_queue: self.event_queue.clone(),
            pe,
            wants_poll: true.into(),
        });
        let (world, main_future) =
            start(Box::new(self.event_queue.network.end(pe)), driver.clone());
        self.pes.push(Pe { world, main_future, driver, is_alive: true });
        self.living += 1;
        self.event_queue.schedule_turn(pe);
    }

    /// Runs the simulation. `may_run` is called with the PE before each turn, and can interrupt the
    /// run.
    pub(crate) fn run(&mut self, mut may_run: impl FnMut(usize) -> bool) -> Stop {
        while self.living > 0 {
            let is_deadlocked = self.event_queue.elapsed() > self.last_activity + DEADLOCK_TIMEOUT
                && self.event_queue.network.next_event().is_none()
                && self.event_queue.has_only_watchdogs();
            let Some(event) = (!is_deadlocked).then(|| self.advance()).flatten() else {
                return Stop::Deadlock;
            };
            match event {
                Some(Event::Turn(pe)) if !may_run(pe) => return Stop::Interrupted,
                Some(event) => self.handle(event),
                None => {}
            }
        }
        Stop::Finished
    }

    /// Advances the clock to the next event. Returns `None` if there is none, and `Some(None)` if
    /// only the network had one.
    fn advance(&mut self) -> Option<Option<Event>> {
        let arrival = self.event_queue.network.next_event();
        let now = arrival.into_iter().chain(self.event_queue.next_due()).min()?;
        let event = self.event_queue.advance(now);
        self.event_queue.network.advance(now, |pe| self.event_queue.schedule_turn(pe));
        let is_routine = |event: &Event| {
            matches!(event, Event::Turn(_) | Event::Alarm { is_watchdog: true, .. })
        };
        if arrival == Some(now) || !event.as_ref().is_none_or(is_routine) {
            self.last_activity = now;
        }
        Some(event)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Turn(pe) | Event::Tick(pe) | Event::Kill(pe) if !self.pes[pe].is_alive => {}
            Event::Turn(pe) => self.take_turn(pe),
            Event::Tick(pe) => {
                let engine = self.pes[pe].world.engine();
                engine.tick(self.event_queue.now());
                if engine.needs_tick() {
                    self.event_queue.schedule_tick(pe);
                }
            }
            Event::Alarm { waker, .. } => waker.wake(),
            Event::Blocking(job) => _ = job.run(),
            Event::Kill(pe) => {
                self.event_queue.network.kill(pe);
                self.retire(pe);
            }
            Event::Cut(pe, other) => self.event_queue.network.cut(pe, other),
        }
    }

    fn retire(&mut self, pe: usize) {
        self.pes[pe].is_alive = false;
        self.living -= 1;
    }

    /// Does what one iteration of `block_on` does.
    fn take_turn(&mut self, pe: usize) {
        let Pe { world, main_future, driver, .. } = &mut self.pes[pe];
        if driver.wants_poll.swap(false, Relaxed) {
            let waker = Waker::from(driver.clone());
            if main_future.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                return self.retire(pe);
            }
            if !driver.wants_poll.load(Relaxed) {
                world.engine().flush();
            }
        }
        if world.engine().step(world) {
            self.event_queue.schedule_turn(pe);
        }
    }

    pub(crate) fn living_engines(&self) -> Vec<Arc<Engine>> {
        self.pes.iter().filter(|pe| pe.is_alive).map(|pe| pe.world.engine().clone()).collect()
    }

    /// Runs until nothing is left to happen but watchdog timers.
    pub(crate) fn run_until_quiet(&mut self) {
        while self.event_queue.network.next_event().is_some()
            || !self.event_queue.has_only_watchdogs()
        {
            if let Some(event) = self.advance().flatten() {
                self.handle(event);
            }
        }
    }
}

/// Breaks the reference cycles among engines, tasks and the event queue.
impl Drop for Scheduler {
    fn drop(&mut self) {
        let how = Departure::Failed("was still running when the simulation ended".into());
        for Pe { world, main_future, .. } in self.pes.drain(..) {
            drop(catch(|| departure::close(world.engine(), &how)));
            drop(catch(|| drop(main_future)));
        }
        while let Some(event) = self.event_queue.take_any() {
            drop(catch(|| drop(event)));
        }
    }
}
