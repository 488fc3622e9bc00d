//! Driving the engines of all PEs, one event at a time.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use lamellae::sim::Network;
use lamellae::{Departure, Lamellae};

use super::agenda::{Agenda, Event};
use crate::Team;
use crate::engine::{Driver, Engine};
use crate::error::catch;
use crate::stall::list_pes;

/// Longer than the runtime's own precautions take to find anything.
const CALM: Duration = Duration::from_secs(4);

/// All that a PE does, from joining to leaving.
pub(crate) type Life = Pin<Box<dyn Future<Output = ()>>>;

/// Why a run is over.
pub(crate) enum Stop {
    Finished,
    /// With what each PE waits for.
    Deadlock(String),
    Interrupted,
}

pub(crate) struct Scheduler {
    agenda: Arc<Agenda>,
    pes: Vec<Pe>,
    living: usize,
    /// When the last event was that did not come of a precaution.
    last_stir: Duration,
}

struct Pe {
    world: Team,
    life: Life,
    bell: Arc<Bell>,
    is_alive: bool,
}

/// How a PE's engine and its `main` ask for a turn.
struct Bell {
    agenda: Arc<Agenda>,
    pe: usize,
    wants_poll: AtomicBool,
}

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        self.wants_poll.store(true, Relaxed);
        self.agenda.plan_turn(self.pe);
    }
}

impl Driver for Bell {
    fn is_current(&self) -> bool {
        true
    }

    fn linger(&self, _: &Engine) -> bool {
        false
    }

    fn tick_soon(&self) {
        self.agenda.plan_tick(self.pe);
    }

    fn work_queued(&self) {
        self.agenda.plan_turn(self.pe);
    }

    fn listen(&self) {}

    fn run_blocking(&self, job: async_task::Runnable) {
        self.agenda.plan_soon(Event::Blocking(job));
    }
}

impl Scheduler {
    /// It makes this thread's time virtual, so it needs a thread of its own.
    pub(crate) fn new(num_pes: usize, seed: u64, peer_timeout: Duration) -> Self {
        let agenda = Agenda::new(num_pes, seed, Network::new(num_pes, seed, peer_timeout));
        agenda.take_over_thread();
        Self { agenda, pes: Vec::new(), living: 0, last_stir: Duration::ZERO }
    }

    /// Adds the next PE, which `start` makes from a transport and a driver.
    pub(crate) fn add(
        &mut self,
        start: impl FnOnce(Box<dyn Lamellae>, Arc<dyn Driver>) -> (Team, Life),
    ) {
        let pe = self.pes.len();
        let bell = Arc::new(Bell { agenda: self.agenda.clone(), pe, wants_poll: true.into() });
        let (world, life) = start(Box::new(self.agenda.network.end(pe)), bell.clone());
        self.pes.push(Pe { world, life, bell, is_alive: true });
        self.living += 1;
        self.agenda.plan_turn(pe);
    }

    /// `may_run` is asked before each turn, with its PE.
    pub(crate) fn run(&mut self, mut may_run: impl FnMut(usize) -> bool) -> Stop {
        while self.living > 0 {
            let is_calm = self.agenda.elapsed() > self.last_stir + CALM
                && self.agenda.network.next_event().is_none()
                && self.agenda.has_only_precautions();
            let Some(event) = (!is_calm).then(|| self.advance()).flatten() else {
                return Stop::Deadlock(self.describe_deadlock());
            };
            match event {
                Some(Event::Turn(pe)) if !may_run(pe) => return Stop::Interrupted,
                Some(event) => self.handle(event),
                None => {}
            }
        }
        Stop::Finished
    }

    /// Goes to the next moment at which anything happens, and gives a PE's event if one is due.
    fn advance(&mut self) -> Option<Option<Event>> {
        let arrival = self.agenda.network.next_event();
        let now = arrival.into_iter().chain(self.agenda.next_due()).min()?;
        let event = self.agenda.advance(now);
        self.agenda.network.advance(now, |pe| self.agenda.plan_turn(pe));
        let is_routine = |event: &Event| {
            matches!(event, Event::Turn(_) | Event::Alarm { is_precaution: true, .. })
        };
        if arrival == Some(now) || !event.as_ref().is_none_or(is_routine) {
            self.last_stir = now;
        }
        Some(event)
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Turn(pe) | Event::Tick(pe) | Event::Kill(pe) if !self.pes[pe].is_alive => {}
            Event::Turn(pe) => self.take_turn(pe),
            Event::Tick(pe) => {
                let engine = self.pes[pe].world.engine();
                engine.tick(self.agenda.now());
                if engine.needs_tick() {
                    self.agenda.plan_tick(pe);
                }
            }
            Event::Alarm { waker, .. } => waker.wake(),
            Event::Blocking(job) => _ = job.run(),
            Event::Kill(pe) => {
                self.agenda.network.kill(pe);
                self.retire(pe);
            }
            Event::Cut(pe, other) => self.agenda.network.cut(pe, other),
        }
    }

    fn retire(&mut self, pe: usize) {
        self.pes[pe].is_alive = false;
        self.living -= 1;
    }

    /// As one round of `block_on`.
    fn take_turn(&mut self, pe: usize) {
        let Pe { world, life, bell, .. } = &mut self.pes[pe];
        if bell.wants_poll.swap(false, Relaxed) {
            let waker = Waker::from(bell.clone());
            if life.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
                return self.retire(pe);
            }
            if !bell.wants_poll.load(Relaxed) {
                world.engine().flush();
            }
        }
        if world.engine().step(world) {
            self.agenda.plan_turn(pe);
        }
    }

    fn describe_deadlock(&mut self) -> String {
        let engines = |pes: &[Pe]| -> Vec<_> {
            pes.iter().filter(|pe| pe.is_alive).map(|pe| pe.world.engine().clone()).collect()
        };
        // The answer to the first question comes with the second.
        for _ in 0..2 {
            engines(&self.pes).iter().for_each(|engine| engine.prepare_to_describe_waits());
            while self.agenda.network.next_event().is_some() || !self.agenda.has_only_precautions()
            {
                self.advance().flatten().into_iter().for_each(|event| self.handle(event));
            }
        }
        let mut by_waits = BTreeMap::<_, Vec<_>>::new();
        for engine in engines(&self.pes) {
            by_waits.entry(engine.describe_waits()).or_default().push(engine.my_pe);
        }
        let mut groups: Vec<_> = by_waits.into_iter().map(|(waits, pes)| (pes, waits)).collect();
        groups.sort();
        groups.into_iter().fold(String::new(), |mut text, (pes, waits)| {
            let unknown = "\n  `main` awaits something that is not the runtime's";
            let _ = write!(
                text,
                "\n{}:{}",
                list_pes(pes),
                if waits.is_empty() { unknown } else { &waits }
            );
            text
        })
    }
}

/// Engines, tasks and the agenda refer to each other.
impl Drop for Scheduler {
    fn drop(&mut self) {
        let how = Departure::Failed("was still running when the simulation ended".into());
        for Pe { world, life, .. } in self.pes.drain(..) {
            drop(catch(|| world.engine().close(&how)));
            drop(catch(|| drop(life)));
        }
        while let Some(event) = self.agenda.take_any() {
            drop(catch(|| drop(event)));
        }
    }
}
