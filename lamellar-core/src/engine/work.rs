//! The queue of user code to run, and the permits that limit how many threads run it.

use std::cell::Cell;
use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Waker;

use crate::lock::Lock;
use async_task::Runnable;

use super::Engine;
use super::dispatch::{Slot, run_batch};
use crate::Team;
use crate::error::catch;
use crate::registry::HandlerVTable;
use crate::stall::{Age, Site};
use crate::team::DetachedWork;

/// What one step may run before it looks at the transport again: a few batches or many tasks.
const STEP_BUDGET: u32 = 64;
const BATCH_COST: u32 = 8;

enum Work {
    Batch(Batch),
    /// The rest of a batch in which another thread has been for a while.
    Shared(Arc<Batch>),
    Task(Runnable, RunningJob),
}

/// Messages that have arrived.
pub(crate) struct Batch {
    /// A world rank.
    pub(super) source: usize,
    pub(super) bytes: Vec<u8>,
    /// When threads share the batch: every record before this offset has been taken by one of them.
    pub(super) taken: AtomicUsize,
    /// The teams of its runs, other than the world.
    pub(super) teams: Vec<Team>,
    has_several: bool,
    seen_by_tick: AtomicBool,
}

impl Batch {
    pub(super) fn new(source: usize, bytes: Vec<u8>, messages: u32, teams: Vec<Team>) -> Self {
        Self {
            source,
            bytes,
            teams,
            taken: AtomicUsize::new(0),
            has_several: messages > 1,
            seen_by_tick: AtomicBool::new(false),
        }
    }

    fn is_taken(&self) -> bool {
        self.taken.load(Relaxed) == self.bytes.len()
    }
}

/// What kind of code a thread is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Code that holds no permit.
    Ordinary,
    Task,
    Handler,
}

/// What a permit is running.
#[derive(Clone, Copy)]
pub(crate) enum RunningJob {
    Handler(&'static HandlerVTable),
    /// By the name of its type.
    Actor(&'static str),
    /// By where it was spawned.
    Task(Site),
    /// Passing packets on, or dropping a distributed value.
    Runtime(&'static str),
}

impl RunningJob {
    /// Of the message or actor.
    pub(crate) fn type_name(self) -> Option<&'static str> {
        match self {
            Self::Handler(code) => Some((code.name)()),
            Self::Actor(name) => Some(name),
            Self::Task(_) | Self::Runtime(_) => None,
        }
    }

    fn role(self) -> Role {
        if matches!(self, Self::Task(_)) { Role::Task } else { Role::Handler }
    }
}

impl fmt::Display for RunningJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handler(code) => write!(f, "the handler of `{}`", (code.name)()),
            Self::Actor(name) => write!(f, "the actor `{name}`"),
            Self::Task(site) => write!(f, "the task spawned at {site}"),
            Self::Runtime(what) => f.write_str(what),
        }
    }
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Ordinary) };
}

impl Role {
    #[inline]
    pub(crate) fn current() -> Self {
        ROLE.get()
    }
}

pub(super) struct WorkQueue {
    queue: Lock<VecDeque<Work>>,
    len: AtomicUsize,
    permits: Box<[WorkerPermit]>,
    open_permits: AtomicUsize,
    /// Set, under the queue's lock, once nothing will look at the queue again.
    is_abandoned: AtomicBool,
    /// The program's unfinished tasks, so that shutting down can drop those that are asleep.
    tasks: Lock<BTreeMap<u64, Waker>>,
    tasks_made: AtomicU64,
    detached: DetachedWork,
}

/// The right to run user code.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct WorkerPermit {
    /// Locked by whoever has the permit. One slot for each handler.
    slots: Lock<Vec<Slot>>,
    /// The batch being run, if other threads could help with it.
    batch: Lock<Option<Arc<Batch>>>,
    /// The latest, which means something only while `slots` is locked.
    job: Lock<Option<(RunningJob, Age)>>,
}

impl WorkerPermit {
    #[inline]
    pub(super) fn admit(&self, job: RunningJob) {
        *self.job.lock() = Some((job, Age::default()));
    }
}

impl WorkQueue {
    /// Nothing runs until `open_permits` is called.
    pub(super) fn new(most_permits: usize) -> Self {
        Self {
            queue: Lock::default(),
            len: AtomicUsize::new(0),
            permits: (0..most_permits).map(|_| WorkerPermit::default()).collect(),
            open_permits: AtomicUsize::new(0),
            is_abandoned: AtomicBool::new(false),
            tasks: Lock::default(),
            tasks_made: AtomicU64::new(0),
            detached: DetachedWork::default(),
        }
    }

    #[inline]
    fn permits(&self) -> &[WorkerPermit] {
        &self.permits[..self.open_permits.load(Relaxed)]
    }

    #[inline]
    fn pop(&self) -> Option<Work> {
        if self.len.load(Relaxed) == 0 {
            return None;
        }
        let mut queue = self.queue.lock();
        let work = queue.pop_front();
        self.len.store(queue.len(), Relaxed);
        work
    }
}

/// Takes a task off the list of unfinished ones when it ends.
struct Listing(Arc<Engine>, u64);

impl Drop for Listing {
    fn drop(&mut self) {
        let _waker = self.0.work.tasks.lock().remove(&self.1);
    }
}

impl Engine {
    /// Lets `threads` threads run user code at once.
    pub(crate) fn open_permits(&self, threads: usize) {
        self.work.open_permits.store(threads.min(self.work.permits.len()), SeqCst);
    }

    pub(crate) fn permits(&self) -> usize {
        self.work.permits().len()
    }

    pub(crate) fn free_permits(&self) -> usize {
        self.work.permits().iter().filter(|permit| !permit.slots.is_locked()).count()
    }

    pub(crate) fn detached_work(&self) -> &DetachedWork {
        &self.work.detached
    }

    /// Visits what is running now.
    pub(crate) fn visit_running_jobs(&self, mut visit: impl FnMut(RunningJob, &mut Age)) {
        for permit in self.work.permits().iter().filter(|permit| permit.slots.is_locked()) {
            permit.job.lock().iter_mut().for_each(|(job, age)| visit(*job, age));
        }
    }

    #[inline]
    pub(crate) fn queued_work(&self) -> usize {
        self.work.len.load(SeqCst)
    }

    pub(super) fn enqueue_batch(&self, batch: Batch) {
        self.enqueue(Work::Batch(batch));
    }

    fn enqueue(&self, work: Work) {
        // A child may wake one of its parent's tasks, as by dropping a channel.
        if self.is_forked() {
            return std::mem::forget(work);
        }
        let mut queue = self.work.queue.lock();
        if self.work.is_abandoned.load(Relaxed) {
            drop(queue);
            // Dropping a task runs user code, and whoever woke it may hold a lock that it needs.
            let (job, task) = async_task::spawn(async move { drop(catch(|| drop(work))) }, drop);
            task.detach();
            return self.driver.run_blocking(job);
        }
        queue.push_back(work);
        self.work.len.store(queue.len(), SeqCst);
        drop(queue);
        self.driver.work_queued();
    }

    /// Makes `future` a task. It must not panic.
    pub(crate) fn spawn<F>(
        self: &Arc<Self>,
        what: RunningJob,
        future: F,
    ) -> async_task::Task<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let id = (what.role() == Role::Task).then(|| self.work.tasks_made.fetch_add(1, Relaxed));
        let engine = self.clone();
        let listing = id.map(|id| Listing(self.clone(), id));
        let future = async move {
            let _listing = listing;
            future.await
        };
        let (runnable, task) =
            async_task::spawn(future, move |runnable| engine.enqueue(Work::Task(runnable, what)));
        id.into_iter().for_each(|id| drop(self.work.tasks.lock().insert(id, runnable.waker())));
        self.enqueue(Work::Task(runnable, what));
        task
    }

    /// Drops all queued work and every task of the program's.
    pub(super) fn discard_work(&self) {
        let sleeping = std::mem::take(&mut *self.work.tasks.lock());
        sleeping.into_values().for_each(Waker::wake);
        // Dropping one task may wake another.
        while !self.work.is_abandoned.load(Relaxed) {
            let mut queue = self.work.queue.lock();
            let discarded = std::mem::take(&mut *queue);
            self.work.is_abandoned.store(discarded.is_empty(), Relaxed);
            self.work.len.store(0, SeqCst);
            drop(queue);
            drop(discarded);
        }
    }

    /// Runs `first` and a bounded amount of queued work, if a permit is free. Returns whether it ran
    /// anything.
    pub(super) fn run_work(&self, world: &Team, first: Option<Batch>) -> bool {
        let mut permits = self.work.permits().iter().filter(|_| !self.is_closed());
        let Some((permit, mut slots)) =
            permits.find_map(|permit| Some((permit, permit.slots.try_lock()?)))
        else {
            first.into_iter().for_each(|batch| self.enqueue_batch(batch));
            return false;
        };
        let outer = ROLE.replace(Role::Handler);
        let mut spent = first.map_or(0, |batch| self.run_on(world, permit, batch, &mut slots));
        while spent < STEP_BUDGET
            && !self.is_closed()
            && let Some(work) = self.work.pop()
        {
            spent += match work {
                Work::Batch(batch) => self.run_on(world, permit, batch, &mut slots),
                Work::Shared(batch) => self.run_shared(world, permit, batch, &mut slots),
                Work::Task(runnable, what) => {
                    permit.admit(what);
                    ROLE.set(what.role());
                    self.timed(what, || drop(catch(|| runnable.run())));
                    ROLE.set(Role::Handler);
                    1
                }
            };
        }
        ROLE.set(outer);
        spent > 0
    }

    #[inline]
    fn run_on(
        &self,
        world: &Team,
        permit: &WorkerPermit,
        batch: Batch,
        slots: &mut Vec<Slot>,
    ) -> u32 {
        if batch.has_several && self.permits() > 1 {
            return self.run_shared(world, permit, Arc::new(batch), slots);
        }
        run_batch(world, permit, &batch, false, slots);
        self.pool.give(batch.bytes);
        BATCH_COST
    }

    fn run_shared(
        &self,
        world: &Team,
        permit: &WorkerPermit,
        batch: Arc<Batch>,
        slots: &mut Vec<Slot>,
    ) -> u32 {
        *permit.batch.lock() = Some(batch.clone());
        self.driver.tick_soon();
        run_batch(world, permit, &batch, true, slots);
        *permit.batch.lock() = None;
        if let Some(batch) = Arc::into_inner(batch) {
            self.pool.give(batch.bytes);
        }
        BATCH_COST
    }

    fn unfinished_batches(&self) -> impl Iterator<Item = Arc<Batch>> {
        self.work
            .permits()
            .iter()
            .filter_map(|permit| permit.batch.lock().clone())
            .filter(|batch| !batch.is_taken())
    }

    pub(super) fn has_work_to_share(&self) -> bool {
        self.unfinished_batches().next().is_some()
    }

    /// Offers free permits the rest of each batch that has been running since the last tick, so that
    /// slow handlers run side by side and a blocked one holds up no other.
    pub(super) fn share_slow_batches(&self) {
        for batch in self.unfinished_batches() {
            if batch.seen_by_tick.swap(true, Relaxed) {
                for _ in self.queued_work()..self.free_permits() {
                    self.enqueue(Work::Shared(batch.clone()));
                }
            }
        }
    }
}
