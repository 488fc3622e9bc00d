//! The threads that drive an engine.
//!
//! A *caller*, which is a thread in [`block_on`](ThreadPool::block_on), steps the engine between
//! polls of its future. *Workers* step it when no caller does. Both are *drivers*. The progress
//! thread runs no user code, and wakes or starts workers when they are needed.
//!
//! # Why no wake-up is lost
//!
//! An idle driver *searches* (spins), then joins `PoolState::sleepers`, checks the run queue once
//! more, and sleeps. At most one sleeper *listens* (blocks in the transport), and the others park.
//! Any other thread that queues work then wakes a sleeper, unless a driver is searching. The queue
//! length and `searching` are sequentially consistent and `sleepers` is behind a lock, so either the
//! driver sees the work, or the queueing thread sees the sleeper.
//!
//! An awake driver may enter user code at any time and stay there. The progress thread covers that
//! case. It stops ticking only while a driver listens and the engine needs no tick, and is woken when
//! either condition ends.

mod blocking;
mod busy_poll;
mod idle;
mod parker;
mod progress_thread;
pub mod sim;
mod yielding;

use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use std::task::{Context, Waker};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use idle::Search;
use lamellae::{fork, lock, sort_by_number};
use parker::Parker;
use parking_lot::Mutex;

use crate::base::error::forked_error;
use crate::base::spawn::spawn_thread;
use crate::engine::group::GroupRef;
use crate::engine::{Awaited, Driver, Engine, driver_thread, run_queue};

/// Checks for stalls if a check is due, and returns the time until the next one.
pub(crate) type StallCheck = Box<dyn FnMut(&Engine, Instant) -> Duration + Send>;

#[derive(Default)]
pub(crate) struct ThreadPool {
    state: Mutex<PoolState>,
    /// The number of spinning drivers, which will see new work without a wake-up.
    searching: AtomicUsize,
    /// Bumped on every step by a caller or a worker. Only a change matters, so racing updates may be
    /// lost.
    caller_steps: AtomicU64,
    worker_steps: AtomicU64,
    /// Whether more PEs share this one's cores than there are cores.
    crowded: AtomicBool,
    stopped: AtomicBool,
    /// The [`fork::generation`] of the process that has the threads.
    generation: AtomicU32,
    progress_thread: progress_thread::ProgressThread,
    blocking: Arc<blocking::Pool>,
}

#[derive(Default)]
struct PoolState {
    /// What a new worker needs. `Some` from `start` until `stop`.
    work: Option<(Arc<ThreadPool>, GroupRef)>,
    workers: Vec<JoinHandle<()>>,
    sleepers: Vec<Arc<Parker>>,
    has_listener: bool,
}

/// Marks this thread as a driver until the guard is dropped.
struct DriverGuard {
    outer: *const (),
}

impl DriverGuard {
    #[inline]
    fn begin(thread_pool: &ThreadPool) -> Self {
        Self { outer: driver_thread::set_driver(ptr::from_ref(thread_pool).cast()) }
    }
}

impl Drop for DriverGuard {
    #[inline]
    fn drop(&mut self) {
        driver_thread::set_driver(self.outer);
        busy_poll::forbid();
    }
}

/// As [`DriverGuard`], for a driver that may listen, and so must leave that to another when it ends.
struct EnterGuard<'a> {
    thread_pool: &'a ThreadPool,
    _driver: DriverGuard,
}

impl<'a> EnterGuard<'a> {
    fn begin(thread_pool: &'a ThreadPool) -> Self {
        Self { thread_pool, _driver: DriverGuard::begin(thread_pool) }
    }
}

impl Drop for EnterGuard<'_> {
    fn drop(&mut self) {
        if !self.thread_pool.is_forked() {
            self.thread_pool.hand_over();
        }
    }
}

fn bump(steps: &AtomicU64) {
    steps.store(steps.load(Relaxed).wrapping_add(1), Relaxed);
}

impl ThreadPool {
    pub(crate) fn start(
        self: &Arc<Self>,
        world: &GroupRef,
        check_stalls: StallCheck,
    ) -> std::io::Result<()> {
        fork::watch();
        self.generation.store(fork::generation(), Relaxed);
        self.progress_thread.start(self.clone(), world.engine().clone(), check_stalls)?;
        self.state.lock().work = Some((self.clone(), world.clone()));
        Ok(())
    }

    pub(crate) fn set_crowded(&self, crowded: bool) {
        self.crowded.store(crowded, Relaxed);
    }

    /// Whether this is a forked child. The threads are then the parent's, and one of them may have
    /// held the `state` lock at the fork.
    fn is_forked(&self) -> bool {
        self.generation.load(Relaxed) != fork::generation()
    }

    /// Tells the threads to end, and returns them.
    pub(crate) fn stop(&self) -> Vec<JoinHandle<()>> {
        if self.is_forked() {
            return Vec::new();
        }
        let mut state = self.state.lock();
        self.stopped.store(true, SeqCst);
        for sleeper in &state.sleepers {
            sleeper.notify();
        }
        let (_work, mut threads) = (state.work.take(), std::mem::take(&mut state.workers));
        drop(state);
        self.blocking.stop();
        threads.extend(self.progress_thread.stop());
        threads
    }

    /// Drives the engine until `future` is ready.
    pub(crate) fn block_on(&self, world: &GroupRef, mut future: Pin<&mut dyn Future<Output = ()>>) {
        let engine = &**world.engine();
        let _guard = EnterGuard::begin(self);
        lock::mark_hot_thread();
        let parker = Parker::new(engine, true);
        let waker = Waker::from(parker.clone());
        // `poll_as_caller` may have left work here, and a future that is ready at once would leave it again.
        if run_queue::queued_work(engine) > 0 {
            engine.step(world);
        }
        loop {
            busy_poll::allow();
            let poll = future.as_mut().poll(&mut Context::from_waker(&waker));
            busy_poll::forbid();
            if poll.is_ready() {
                return;
            }
            // Panics if the future has forked and this is the child.
            assert!(!engine.is_forked(), "{}", forked_error());
            // A future that only yields has not begun to wait, and may go on filling its batches.
            if !parker.is_notified() {
                engine.flush();
            }
            let mut search = Search::for_caller(self);
            loop {
                bump(&self.caller_steps);
                let progressed = engine.step(world);
                if parker.take() {
                    break;
                } else if progressed {
                    search.restart();
                } else if !search.keep_spinning(engine) {
                    self.sleep(engine, &parker, true);
                }
            }
        }
    }

    /// Runs `poll`, which may look at the transport briefly as a caller's future does. This thread never
    /// listens or searches meanwhile, so it has nothing to hand over.
    #[inline]
    pub(crate) fn poll_as_caller<T>(&self, poll: impl FnOnce() -> T) -> T {
        let _guard = DriverGuard::begin(self);
        lock::mark_hot_thread();
        busy_poll::allow_alone();
        poll()
    }

    fn work(&self, world: &GroupRef) {
        let engine = &**world.engine();
        let _guard = EnterGuard::begin(self);
        let parker = Parker::new(engine, false);
        let mut search = Search::for_worker(self);
        let mut caller_steps = self.caller_steps.load(Relaxed);
        while !self.stopped.load(SeqCst) {
            bump(&self.worker_steps);
            if engine.step(world) {
                search.restart();
            } else if !search.keep_spinning(engine) {
                // Do not listen while a caller is stepping, since every sender would pay for a
                // wake-up.
                let steps = std::mem::replace(&mut caller_steps, self.caller_steps.load(Relaxed));
                self.sleep(engine, &parker, steps == caller_steps);
                parker.take();
            }
        }
    }

    /// Sleeps until `parker` is notified or, for the listener, the transport has an event.
    fn sleep(&self, engine: &Engine, parker: &Arc<Parker>, willing_to_listen: bool) {
        let mut state = self.state.lock();
        let listens =
            !state.has_listener && (willing_to_listen || state.sleeping_caller().is_some());
        state.has_listener |= listens;
        state.sleepers.push(parker.clone());
        drop(state);

        let has_work = run_queue::queued_work(engine) > 0 && run_queue::free_permits(engine) > 0;
        if !has_work && (parker.is_caller || !self.stopped.load(SeqCst)) {
            parker.sleep(listens);
        }

        let mut state = self.state.lock();
        state.sleepers.retain(|sleeper| !Arc::ptr_eq(sleeper, parker));
        state.has_listener &= !listens;
        drop(state);
        if listens {
            self.progress_thread.wake();
        }
    }

    /// Called when a driver exits. If nobody listens, wakes a parked caller to become the listener.
    fn hand_over(&self) {
        let state = self.state.lock();
        if !state.has_listener
            && let Some(caller) = state.sleeping_caller()
        {
            caller.notify();
        }
    }

    /// Wakes up to `wanted` sleepers, callers first, and starts workers if they are too few.
    fn wake_workers(&self, wanted: usize) {
        let state = &mut *self.state.lock();
        sort_by_number(&mut state.sleepers, |sleeper| (!sleeper.is_caller).into());
        let woken = wanted.min(state.sleepers.len());
        for sleeper in &state.sleepers[..woken] {
            sleeper.notify();
        }
        let Some((thread_pool, world)) = &state.work else { return };
        let vacancies = run_queue::permits(world.engine()).saturating_sub(state.workers.len());
        for _ in 0..vacancies.min(wanted - woken) {
            let (thread_pool, world) = (thread_pool.clone(), world.clone());
            let work = Box::new(move || thread_pool.work(&world));
            // If the system refuses a thread, the progress thread asks again at its next tick.
            state.workers.extend(spawn_thread("lamellar-worker", work));
        }
    }

    fn has_listener(&self) -> bool {
        self.state.lock().has_listener
    }
}

impl PoolState {
    fn sleeping_caller(&self) -> Option<&Arc<Parker>> {
        self.sleepers.iter().find(|sleeper| sleeper.is_caller)
    }
}

impl Driver for ThreadPool {
    fn is_current(&self) -> bool {
        ptr::addr_eq(driver_thread::driver(), self)
    }

    fn busy_poll(&self, engine: &Engine, weight: u32, awaited: &dyn Awaited) -> bool {
        if !self.is_current() || engine.is_forked() {
            return false;
        }
        // A busy poll counts as a step, or the progress thread would wake a worker to compete with it.
        bump(&self.caller_steps);
        busy_poll::poll(engine, weight, awaited, self.crowded.load(Relaxed))
    }

    fn tick_soon(&self) {
        self.progress_thread.wake();
    }

    fn work_queued(&self) {
        self.progress_thread.wake();
        if !self.is_current() {
            self.share_work();
        }
    }

    fn share_work(&self) {
        if self.searching.load(SeqCst) == 0 {
            self.wake_workers(1);
        }
    }

    fn listen(&self) {
        if !self.is_forked() && self.searching.load(SeqCst) == 0 && !self.has_listener() {
            self.wake_workers(1);
        }
    }

    fn run_blocking(&self, job: async_task::Runnable) {
        self.blocking.run(job);
    }
}
