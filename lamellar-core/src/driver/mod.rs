//! The threads that drive an engine.
//!
//! Whoever waits, works: a thread in [`block_on`](Crew::block_on) steps the engine between the
//! polls of its future. Workers do so when no such thread does, and a watcher, which runs no user
//! code, notices when that is.
//!
//! # Why no wake-up is lost
//!
//! A driver with nothing to do *searches* (it spins), then joins `Roster::sleepers`, looks at the
//! queue once more, and sleeps. The first to sleep *listens* in the transport; the others park.
//! Whoever queues work from outside wakes a sleeper unless someone is searching. All of these
//! steps are sequentially consistent, so one side sees the other.
//!
//! A driver that is awake may vanish into user code at any time. The watcher covers that: it ticks
//! unless someone listens and the engine needs no tick, and is roused when either stops being true.

mod blocking;
mod idle;
mod signal;
mod watcher;

use std::cell::Cell;
use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::task::{Context, Waker};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use lamellae::fork;
use parking_lot::Mutex;

use crate::Team;
use crate::engine::{Driver, Engine};
use crate::process::forked_error;
use idle::Search;
use signal::Signal;

#[derive(Default)]
pub(crate) struct Crew {
    roster: Mutex<Roster>,
    /// Drivers that are spinning, and will see new work unasked.
    searching: AtomicUsize,
    /// These change whenever a `block_on` or a worker steps. Racing updates may be lost.
    caller_steps: AtomicU64,
    worker_steps: AtomicU64,
    /// Whether more PEs share this one's cores than there are cores.
    crowded: AtomicBool,
    stopped: AtomicBool,
    /// The [`fork::generation`] of the process that has the threads.
    generation: AtomicU32,
    watcher: watcher::Watcher,
    blocking: Arc<blocking::Pool>,
}

#[derive(Default)]
struct Roster {
    /// What a new worker needs. It is there from `start` until `stop`.
    work: Option<(Arc<Crew>, Team)>,
    workers: Vec<JoinHandle<()>>,
    sleepers: Vec<Arc<Signal>>,
    has_listener: bool,
}

thread_local! {
    /// The crew for which this thread is a driver.
    static CURRENT: Cell<*const Crew> = const { Cell::new(ptr::null()) };
    /// Whether this thread is polling the future of a `block_on`, and has not yet lingered in vain.
    static MAY_LINGER: Cell<bool> = const { Cell::new(false) };
}

/// Makes this thread a driver until it is dropped.
struct Shift<'a> {
    crew: &'a Crew,
    outer: *const Crew,
}

impl<'a> Shift<'a> {
    fn begin(crew: &'a Crew) -> Self {
        Self { crew, outer: CURRENT.replace(crew) }
    }
}

impl Drop for Shift<'_> {
    fn drop(&mut self) {
        CURRENT.set(self.outer);
        MAY_LINGER.set(false);
        if !self.crew.is_forked() {
            self.crew.hand_over();
        }
    }
}

fn bump(steps: &AtomicU64) {
    steps.store(steps.load(Relaxed).wrapping_add(1), Relaxed);
}

impl Crew {
    pub(crate) fn start(
        self: &Arc<Self>,
        world: &Team,
        stall_limit: Duration,
    ) -> std::io::Result<()> {
        fork::watch();
        self.generation.store(fork::generation(), Relaxed);
        self.watcher.start(self.clone(), world.engine().clone(), stall_limit)?;
        self.roster.lock().work = Some((self.clone(), world.clone()));
        Ok(())
    }

    pub(crate) fn set_crowded(&self, crowded: bool) {
        self.crowded.store(crowded, Relaxed);
    }

    /// If so, the threads are the parent's, and may have held the roster at the fork.
    fn is_forked(&self) -> bool {
        self.generation.load(Relaxed) != fork::generation()
    }

    /// Tells the threads to end, and returns them.
    pub(crate) fn stop(&self) -> Vec<JoinHandle<()>> {
        if self.is_forked() {
            return Vec::new();
        }
        let mut roster = self.roster.lock();
        self.stopped.store(true, SeqCst);
        roster.sleepers.iter().for_each(|sleeper| sleeper.notify());
        let (_work, mut threads) = (roster.work.take(), std::mem::take(&mut roster.workers));
        drop(roster);
        self.blocking.stop();
        threads.extend(self.watcher.stop());
        threads
    }

    /// Drives the engine until `future` is ready.
    pub(crate) fn block_on(&self, world: &Team, mut future: Pin<&mut dyn Future<Output = ()>>) {
        let engine = &**world.engine();
        let _shift = Shift::begin(self);
        let signal = Signal::new(engine, true);
        let waker = Waker::from(signal.clone());
        loop {
            MAY_LINGER.set(!self.crowded.load(Relaxed));
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            MAY_LINGER.set(false);
            if poll.is_ready() {
                return;
            }
            // The future has forked, and this is the child.
            assert!(!engine.is_forked(), "{}", forked_error());
            // A future that only yields has not begun to wait, and may go on filling its batches.
            if !signal.is_raised() {
                engine.flush();
            }
            let mut search = Search::for_caller(self);
            loop {
                bump(&self.caller_steps);
                let progressed = engine.step(world);
                if signal.take() {
                    break;
                } else if progressed {
                    search.restart();
                } else if !search.go_on(engine) {
                    self.sleep(engine, &signal, true);
                }
            }
        }
    }

    fn work(&self, world: &Team) {
        let engine = &**world.engine();
        let _shift = Shift::begin(self);
        let signal = Signal::new(engine, false);
        let mut search = Search::for_worker(self);
        let mut caller_steps = self.caller_steps.load(Relaxed);
        while !self.stopped.load(SeqCst) {
            bump(&self.worker_steps);
            if engine.step(world) {
                search.restart();
            } else if !search.go_on(engine) {
                // Listening beside a caller that steps would cost every sender a wake-up.
                let steps = std::mem::replace(&mut caller_steps, self.caller_steps.load(Relaxed));
                self.sleep(engine, &signal, steps == caller_steps);
                signal.take();
            }
        }
    }

    /// Sleeps until `signal` is raised or, for the listener, the transport has something.
    fn sleep(&self, engine: &Engine, signal: &Arc<Signal>, willing_to_listen: bool) {
        let mut roster = self.roster.lock();
        let listens =
            !roster.has_listener && (willing_to_listen || roster.sleeping_caller().is_some());
        roster.has_listener |= listens;
        roster.sleepers.push(signal.clone());
        drop(roster);

        let has_work = engine.queued_work() > 0 && engine.free_seats() > 0;
        if !has_work && (signal.is_caller || !self.stopped.load(SeqCst)) {
            signal.sleep(listens);
        }

        let mut roster = self.roster.lock();
        roster.sleepers.retain(|sleeper| !Arc::ptr_eq(sleeper, signal));
        roster.has_listener &= !listens;
        drop(roster);
        if listens {
            self.watcher.rouse();
        }
    }

    /// A caller that leaves lets one that has parked listen in its place.
    fn hand_over(&self) {
        let roster = self.roster.lock();
        if !roster.has_listener {
            roster.sleeping_caller().into_iter().for_each(|caller| caller.notify());
        }
    }

    /// Wakes up to `wanted` sleepers, callers first, and starts workers if they are too few.
    fn recruit(&self, wanted: usize) {
        let roster = &mut *self.roster.lock();
        roster.sleepers.sort_by_key(|sleeper| !sleeper.is_caller);
        let woken = roster.sleepers.iter().take(wanted).inspect(|sleeper| sleeper.notify()).count();
        let Some((crew, world)) = &roster.work else { return };
        let vacancies = world.engine().seats().saturating_sub(roster.workers.len());
        for _ in 0..vacancies.min(wanted - woken) {
            let (crew, world) = (crew.clone(), world.clone());
            let worker =
                thread::Builder::new().name("lamellar-worker".into()).stack_size(STACK_BYTES);
            // If the system refuses a thread, the watcher asks again at its next tick.
            roster.workers.extend(worker.spawn(move || crew.work(&world)));
        }
    }

    fn has_listener(&self) -> bool {
        self.roster.lock().has_listener
    }
}

/// About a microsecond, which is all that the other futures of a `join!` should be kept waiting.
const LINGER_POLLS: u32 = 100;

/// As much as a main thread has, since a handler may run on either.
pub(crate) const STACK_BYTES: usize = 8 << 20;

impl Roster {
    fn sleeping_caller(&self) -> Option<&Arc<Signal>> {
        self.sleepers.iter().find(|sleeper| sleeper.is_caller)
    }
}

impl Driver for Crew {
    fn is_current(&self) -> bool {
        ptr::eq(CURRENT.get(), self)
    }

    fn linger(&self, engine: &Engine) -> bool {
        if !MAY_LINGER.get() || !self.is_current() || engine.is_forked() {
            return false;
        }
        bump(&self.caller_steps);
        engine.flush();
        let arrived = (0..LINGER_POLLS)
            .take_while(|_| engine.queued_work() == 0)
            .any(|_| engine.communicate());
        MAY_LINGER.set(arrived);
        arrived
    }

    fn tick_soon(&self) {
        self.watcher.rouse();
    }

    fn work_queued(&self) {
        self.watcher.rouse();
        if !self.is_current() && self.searching.load(SeqCst) == 0 {
            self.recruit(1);
        }
    }

    fn listen(&self) {
        if !self.is_forked() && self.searching.load(SeqCst) == 0 && !self.has_listener() {
            self.recruit(1);
        }
    }

    fn run_blocking(&self, job: async_task::Runnable) {
        self.blocking.run(job);
    }
}
