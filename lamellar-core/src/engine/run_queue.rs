//! The queue of user code to run, and the permits that limit how many threads run it.

use std::any::Any;
use std::cell::Cell;
use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Waker;

use async_task::Runnable;

use super::Engine;
use super::frame::{self, Header, QUEUED};
use super::group::GroupRef;
use super::records::Records;
use crate::base::IdMap;
use crate::base::error::catch;
use crate::base::lock::Lock;
use crate::base::records::{Age, RunningJob};

/// How much one step may run before it polls the transport again: a few batches or many tasks.
const STEP_BUDGET: u32 = 64;
const BATCH_COST: u32 = 8;

enum Work {
    Batch(Batch),
    /// The rest of a batch that another thread has been running for a while.
    Shared(Arc<Batch>),
    Task(Runnable, RunningJob),
}

/// A received batch that contains queued frames.
pub(crate) struct Batch {
    /// A world rank.
    pub(crate) source: usize,
    pub(crate) bytes: Vec<u8>,
    /// In a shared batch, every record before this offset has been claimed by some thread.
    pub(crate) taken: AtomicUsize,
    /// The groups of the queued frames, other than the world.
    pub(crate) groups: Vec<GroupRef>,
    has_several: bool,
    seen_by_tick: AtomicBool,
}

impl Batch {
    pub(crate) fn new(source: usize, bytes: Vec<u8>, messages: u32, groups: Vec<GroupRef>) -> Self {
        Self {
            source,
            bytes,
            groups,
            taken: AtomicUsize::new(0),
            has_several: messages > 1,
            seen_by_tick: AtomicBool::new(false),
        }
    }

    fn is_taken(&self) -> bool {
        self.taken.load(Relaxed) == self.bytes.len()
    }
}

/// State that a service reuses between frames. There is one per operand and worker permit.
pub type Scratch = Option<Box<dyn Any + Send>>;

/// A queued frame that is about to run.
pub(crate) struct QueuedFrame<'a> {
    /// A world rank.
    pub(crate) source: usize,
    pub(crate) header: Header,
    pub(crate) group: &'a GroupRef,
    pub(crate) records: Records<'a>,
    /// Whether this is the last frame of its batch.
    pub(crate) is_last: bool,
    pub(crate) permit: &'a WorkerPermit,
}

/// What kind of code a thread is running.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    /// Code that holds no permit.
    Ordinary,
    Task,
    Handler,
}

thread_local! {
    static ROLE: Cell<Role> = const { Cell::new(Role::Ordinary) };
}

impl Role {
    fn of(job: RunningJob) -> Self {
        if matches!(job, RunningJob::Task(_)) { Self::Task } else { Self::Handler }
    }

    #[inline]
    pub(crate) fn current() -> Self {
        ROLE.get()
    }
}

pub(crate) struct RunQueue {
    queue: Lock<VecDeque<Work>>,
    len: AtomicUsize,
    permits: Box<[WorkerPermit]>,
    open_permits: AtomicUsize,
    /// Set, under the queue's lock, once nothing will look at the queue again.
    is_abandoned: AtomicBool,
    /// The program's unfinished tasks, so that shutting down can drop those that are asleep.
    tasks: Lock<IdMap<u64, Waker>>,
    next_task_id: AtomicU64,
}

/// A thread must hold one of these to run handlers and tasks.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct WorkerPermit {
    /// Holding this lock is holding the permit. There is one slot per frame operand.
    slots: Lock<Vec<Scratch>>,
    /// The batch being run, if other threads could help with it.
    batch: Lock<Option<Arc<Batch>>>,
    /// The most recent job. It is running only while `slots` is locked.
    job: Lock<Option<(RunningJob, Age)>>,
}

impl WorkerPermit {
    /// Runs user code and records it for stall reports and statistics. `run` must not unwind. `job` is
    /// a closure, since a value would be written to the stack and at once copied, which stalls.
    #[inline(always)]
    pub(crate) fn run(&self, engine: &Engine, job: impl Fn() -> RunningJob, run: impl FnOnce()) {
        *self.job.lock() = Some((job(), Age::default()));
        let started = engine.timer.get().map(|timer| (timer, timer.now()));
        run();
        if let Some((timer, start)) = started {
            timer.end_job(job(), start);
        }
    }
}

impl RunQueue {
    /// Nothing runs until `open_permits` is called.
    pub(super) fn new(max_permits: usize) -> Self {
        Self {
            queue: Lock::default(),
            len: AtomicUsize::new(0),
            permits: (0..max_permits).map(|_| WorkerPermit::default()).collect(),
            open_permits: AtomicUsize::new(0),
            is_abandoned: AtomicBool::new(false),
            tasks: Lock::default(),
            next_task_id: AtomicU64::new(0),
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

/// Removes a task from `RunQueue::tasks` when dropped.
struct TaskGuard(Arc<Engine>, u64);

impl Drop for TaskGuard {
    fn drop(&mut self) {
        let _waker = self.0.run_queue.tasks.lock().remove(&self.1);
    }
}

/// Lets `threads` threads run user code at once.
pub(crate) fn open_permits(engine: &Engine, threads: usize) {
    engine.run_queue.open_permits.store(threads.min(engine.run_queue.permits.len()), SeqCst);
}

pub(crate) fn permits(engine: &Engine) -> usize {
    engine.run_queue.permits().len()
}

pub(crate) fn free_permits(engine: &Engine) -> usize {
    engine.run_queue.permits().iter().filter(|permit| !permit.slots.is_locked()).count()
}

/// Visits the job of every permit that is in use.
pub(crate) fn visit_running_jobs(engine: &Engine, mut visit: impl FnMut(RunningJob, &mut Age)) {
    for permit in engine.run_queue.permits().iter().filter(|permit| permit.slots.is_locked()) {
        if let Some((job, age)) = &mut *permit.job.lock() {
            visit(*job, age);
        }
    }
}

#[inline]
pub(crate) fn queued_work(engine: &Engine) -> usize {
    engine.run_queue.len.load(SeqCst)
}

pub(super) fn enqueue_batch(engine: &Engine, batch: Batch) {
    enqueue(engine, Work::Batch(batch));
}

fn enqueue(engine: &Engine, work: Work) {
    // A forked child may wake one of its parent's tasks, for example by dropping a channel.
    if engine.is_forked() {
        return std::mem::forget(work);
    }
    let mut queue = engine.run_queue.queue.lock();
    if engine.run_queue.is_abandoned.load(Relaxed) {
        drop(queue);
        // Dropping a task runs user code, which may need a lock that the waking thread holds. So drop
        // it on another thread.
        let (job, task) = async_task::spawn(async move { drop(catch(|| drop(work))) }, drop);
        task.detach();
        return engine.driver.run_blocking(job);
    }
    queue.push_back(work);
    engine.run_queue.len.store(queue.len(), SeqCst);
    drop(queue);
    engine.driver.work_queued();
}

/// Spawns `future` as a task. The future must not panic.
pub(crate) fn spawn<F>(
    engine: &Arc<Engine>,
    what: RunningJob,
    future: F,
) -> async_task::Task<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let id =
        (Role::of(what) == Role::Task).then(|| engine.run_queue.next_task_id.fetch_add(1, Relaxed));
    let task_engine = engine.clone();
    let guard = id.map(|id| TaskGuard(engine.clone(), id));
    let future = async move {
        let _guard = guard;
        future.await
    };
    let (runnable, task) = async_task::spawn(future, move |runnable| {
        enqueue(&task_engine, Work::Task(runnable, what))
    });
    if let Some(id) = id {
        engine.run_queue.tasks.lock().insert(id, runnable.waker());
    }
    enqueue(engine, Work::Task(runnable, what));
    task
}

/// As `spawn`, for a task that nobody awaits. Its future is boxed, so that one copy of the task's code
/// serves all.
pub(crate) fn spawn_detached(
    engine: &Arc<Engine>,
    what: RunningJob,
    future: Pin<Box<dyn Future<Output = ()> + Send>>,
) {
    spawn(engine, what, future).detach();
}

/// Drops all queued work and all user tasks.
pub(super) fn discard_work(engine: &Engine) {
    let sleeping = std::mem::take(&mut *engine.run_queue.tasks.lock());
    for waker in sleeping.into_values() {
        waker.wake();
    }
    // Dropping one task may wake another.
    while !engine.run_queue.is_abandoned.load(Relaxed) {
        let mut queue = engine.run_queue.queue.lock();
        let discarded = std::mem::take(&mut *queue);
        engine.run_queue.is_abandoned.store(discarded.is_empty(), Relaxed);
        engine.run_queue.len.store(0, SeqCst);
        drop(queue);
        drop(discarded);
    }
}

/// Runs `first` and a bounded amount of queued work, if a permit is free. Returns whether it ran
/// anything.
pub(super) fn run_work(engine: &Engine, world: &GroupRef, first: &mut Option<Batch>) -> bool {
    let mut permits = engine.run_queue.permits().iter().filter(|_| !engine.is_closed());
    let Some((permit, mut slots)) =
        permits.find_map(|permit| Some((permit, permit.slots.try_lock()?)))
    else {
        if let Some(batch) = first.take() {
            enqueue_batch(engine, batch);
        }
        return false;
    };
    let outer = ROLE.replace(Role::Handler);
    let mut spent =
        first.as_mut().map_or(0, |batch| start_batch(engine, world, permit, batch, &mut slots));
    *first = None;
    while spent < STEP_BUDGET
        && !engine.is_closed()
        && let Some(work) = engine.run_queue.pop()
    {
        spent += match work {
            Work::Batch(mut batch) => start_batch(engine, world, permit, &mut batch, &mut slots),
            Work::Shared(batch) => run_shared(engine, world, permit, batch, &mut slots),
            Work::Task(runnable, what) => {
                ROLE.set(Role::of(what));
                permit.run(engine, || what, || drop(catch(|| runnable.run())));
                ROLE.set(Role::Handler);
                1
            }
        };
    }
    ROLE.set(outer);
    spent > 0
}

/// Runs `batch`, and leaves it empty.
#[inline]
fn start_batch(
    engine: &Engine,
    world: &GroupRef,
    permit: &WorkerPermit,
    batch: &mut Batch,
    slots: &mut Vec<Scratch>,
) -> u32 {
    if batch.has_several && permits(engine) > 1 {
        let batch = std::mem::replace(batch, Batch::new(0, Vec::new(), 0, Vec::new()));
        return run_shared(engine, world, permit, Arc::new(batch), slots);
    }
    run_batch(world, permit, batch, false, slots);
    engine.pool.give(std::mem::take(&mut batch.bytes));
    BATCH_COST
}

fn run_shared(
    engine: &Engine,
    world: &GroupRef,
    permit: &WorkerPermit,
    batch: Arc<Batch>,
    slots: &mut Vec<Scratch>,
) -> u32 {
    *permit.batch.lock() = Some(batch.clone());
    engine.driver.tick_soon();
    run_batch(world, permit, &batch, true, slots);
    *permit.batch.lock() = None;
    if let Some(batch) = Arc::into_inner(batch) {
        engine.pool.give(batch.bytes);
    }
    BATCH_COST
}

fn unfinished_batches(engine: &Engine) -> impl Iterator<Item = Arc<Batch>> {
    engine
        .run_queue
        .permits()
        .iter()
        .filter_map(|permit| permit.batch.lock().clone())
        .filter(|batch| !batch.is_taken())
}

pub(super) fn has_work_to_share(engine: &Engine) -> bool {
    unfinished_batches(engine).next().is_some()
}

/// Lets threads with a free permit help with each batch that has been running since the last tick, so
/// that slow handlers run in parallel and a blocked one delays no other.
pub(super) fn share_slow_batches(engine: &Engine) {
    for batch in unfinished_batches(engine) {
        if batch.seen_by_tick.swap(true, Relaxed) {
            for _ in queued_work(engine)..free_permits(engine) {
                enqueue(engine, Work::Shared(batch.clone()));
            }
        }
    }
}

/// Runs the queued frames of `batch`. If it is `shared`, other threads may take some of the records.
fn run_batch(
    world: &GroupRef,
    permit: &WorkerPermit,
    batch: &Batch,
    shared: bool,
    slots: &mut Vec<Scratch>,
) {
    for (header, body) in frame::frames(&batch.bytes) {
        let (kind, operand) = (header.tag.kind(), header.tag.operand());
        if !kind.has(QUEUED) {
            continue;
        }
        if slots.len() <= operand {
            slots.resize_with(operand + 1, || None);
        }
        let frame = QueuedFrame {
            source: batch.source,
            header,
            group: batch.groups.iter().find(|group| group.id() == header.object).unwrap_or(world),
            is_last: body.end == batch.bytes.len(),
            records: Records::new(&batch.bytes, body, shared.then_some(&batch.taken)),
            permit,
        };
        world.engine().services.by_id(kind.service()).run_frame(frame, &mut slots[operand]);
    }
    if shared {
        batch.taken.fetch_max(batch.bytes.len(), Relaxed);
    }
}
