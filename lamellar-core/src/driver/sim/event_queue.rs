//! The simulation's virtual clock and its queue of scheduled events.

use std::any::Any;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use async_task::Runnable;
use fastrand::Rng;
use lamellae::TimerQueue;
use lamellae::sim::Network;
use parking_lot::Mutex;

use crate::base::time::virtual_clock::{self, VirtualClock};

/// The usual upper bound on a turn's delay, which sets the cost of a poll in virtual time.
const USUAL_NANOS: u64 = 500;
const TICK_NANOS: u64 = 1_000_000;

pub(super) enum Event {
    /// The PE steps its engine, or polls its `main`.
    Turn(usize),
    Tick(usize),
    Alarm {
        waker: Waker,
        is_watchdog: bool,
    },
    Blocking(Runnable),
    Kill(usize),
    Cut(usize, usize),
}

pub(crate) struct EventQueue {
    pub(super) network: Network,
    start: Instant,
    state: Mutex<State>,
}

struct State {
    now: Duration,
    events: TimerQueue<Event>,
    /// For each PE, whether a turn or a tick is already scheduled.
    has_turn: Box<[bool]>,
    has_tick: Box<[bool]>,
    random: Rng,
    /// One turn in this many gets a much longer delay.
    odds: u32,
}

impl State {
    fn delay(&mut self) -> Duration {
        let doublings = if self.random.u32(..self.odds) == 0 { self.random.u32(1..11) } else { 0 };
        Duration::from_nanos(self.random.u64(1..USUAL_NANOS) << doublings)
    }
}

impl EventQueue {
    pub(super) fn new(num_pes: usize, seed: u64, network: Network) -> Arc<Self> {
        // Forked, so that the sequence differs from the network's, which uses the same seed.
        let mut random = Rng::with_seed(seed).fork();
        let state = State {
            now: Duration::ZERO,
            events: TimerQueue::new(),
            has_turn: vec![false; num_pes].into(),
            has_tick: vec![false; num_pes].into(),
            odds: 1 << random.u32(3..10),
            random,
        };
        Arc::new(Self { network, start: Instant::now(), state: Mutex::new(state) })
    }

    /// `None` outside a simulation.
    pub(crate) fn with_current<T>(access: impl FnOnce(&Self) -> T) -> Option<T> {
        virtual_clock::with_current(|clock| (clock as &dyn Any).downcast_ref().map(access))?
    }

    pub(super) fn num_pes(&self) -> usize {
        self.state.lock().has_turn.len()
    }

    pub(super) fn random(&self, bound: u64) -> u64 {
        self.state.lock().random.u64(..bound)
    }

    pub(super) fn schedule(&self, after: Duration, event: Event) {
        let state = &mut *self.state.lock();
        state.events.insert(state.now.saturating_add(after), event);
    }

    pub(super) fn schedule_soon(&self, event: Event) {
        let delay = self.state.lock().delay();
        self.schedule(delay, event);
    }

    pub(super) fn schedule_turn(&self, pe: usize) {
        if !std::mem::replace(&mut self.state.lock().has_turn[pe], true) {
            self.schedule_soon(Event::Turn(pe));
        }
    }

    pub(super) fn schedule_tick(&self, pe: usize) {
        if !std::mem::replace(&mut self.state.lock().has_tick[pe], true) {
            self.schedule(Duration::from_nanos(1 + self.random(TICK_NANOS)), Event::Tick(pe));
        }
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.state.lock().events.next_due()
    }

    /// Whether every scheduled event is a watchdog timer.
    pub(super) fn has_only_watchdogs(&self) -> bool {
        let is_watchdog = |event: &Event| matches!(event, Event::Alarm { is_watchdog: true, .. });
        self.state.lock().events.items().all(is_watchdog)
    }

    /// Moves the clock to `now`, and takes an event if one is due.
    pub(super) fn advance(&self, now: Duration) -> Option<Event> {
        let state = &mut *self.state.lock();
        state.now = state.now.max(now);
        let (_, event) = state.events.pop_due(now)?;
        match event {
            Event::Turn(pe) => state.has_turn[pe] = false,
            Event::Tick(pe) => state.has_tick[pe] = false,
            _ => {}
        }
        Some(event)
    }

    /// Takes any event, leaving the clock as it is.
    pub(super) fn take_any(&self) -> Option<Event> {
        self.state.lock().events.pop_due(Duration::MAX).map(|(_, event)| event)
    }
}

impl VirtualClock for EventQueue {
    fn now(&self) -> Instant {
        self.start + self.elapsed()
    }

    fn elapsed(&self) -> Duration {
        self.state.lock().now
    }

    fn set_alarm(&self, deadline: Instant, waker: &Waker, is_watchdog: bool) -> u64 {
        let alarm = Event::Alarm { waker: waker.clone(), is_watchdog };
        self.state.lock().events.insert(deadline - self.start, alarm)
    }

    fn cancel_alarm(&self, deadline: Instant, id: u64) {
        // Dropped after the lock is released, since a waker may own a task.
        let _alarm = self.state.lock().events.remove(deadline - self.start, id);
    }
}
