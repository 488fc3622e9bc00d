//! The engine of one PE: a value that owns no thread and reads no clock.
//!
//! A driver calls [`step`](Engine::step) again and again, [`flush`](Engine::flush) before it waits,
//! and [`tick`](Engine::tick) about every millisecond while [`needs_tick`](Engine::needs_tick).
//! Only `step` runs handlers and tasks. Every call may come from any thread.
//!
//! Locks are taken in this order: `receiving`, senders' send buffers, an outbox, a table of requests or a mailbox,
//! then any one of the rest.

mod counter;
mod credit;
mod departure;
mod dispatch;
mod encoding;
pub(crate) mod frame;
mod inbox;
mod limits;
mod link;
mod outbox;
mod pe_set;
mod pool;
mod received;
mod records;
mod replies;
mod returned_errors;
#[cfg(test)]
mod tests;
mod traffic_stats;
mod work;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use crate::lock::Lock;
use lamellae::Lamellae;

pub(crate) use counter::Counter;
pub(crate) use credit::{CreditClass, REQUEST_WEIGHT};
pub(crate) use dispatch::{Run, Slot, run_messages, weight_of};
pub(crate) use outbox::{Admission, Route};
pub(crate) use received::RecvBuf;
pub(crate) use replies::OutputType;
pub(crate) use returned_errors::{Reporter, Responder};
pub(crate) use work::{Role, RunningJob};

use crate::actor::{BufferSets, Forwarder, Routing};
use crate::codec::Shapes;
use crate::objects::Objects;
use crate::region::Heap;
use crate::stall::Waits;
use crate::team::{Agreements, Group};
use crate::telemetry::Recorder;
use crate::{Error, Team};
use limits::Limits;
use pe_set::PeSet;

/// What the engine asks of whoever drives it. No method may block or run user code.
pub(crate) trait Driver: Send + Sync {
    /// Whether the calling thread will step this engine as soon as the present poll returns.
    fn is_current(&self) -> bool;

    /// Communicates for a moment from within a poll, if this thread is free to, and returns whether
    /// anything arrived. For a wait that ends so soon, that is quicker than being woken.
    fn busy_poll(&self, engine: &Engine) -> bool;

    /// `needs_tick` has become true.
    fn tick_soon(&self);

    /// There is work for a step.
    fn work_queued(&self);

    /// A future on some other executor waits for what the transport will bring.
    fn listen(&self);

    /// Runs `job` where it may block.
    fn run_blocking(&self, job: async_task::Runnable);
}

/// What an engine is made from.
pub(crate) struct EngineConfig {
    pub(crate) transport: Arc<dyn Lamellae>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) buffer_bytes: usize,
    pub(crate) max_message: usize,
    pub(crate) most_threads: usize,
    pub(crate) rdma: bool,
    pub(crate) host_id: u64,
    pub(crate) routing: Routing,
}

pub(crate) struct Engine {
    pub(crate) my_pe: usize,
    pub(crate) transport: Arc<dyn Lamellae>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) pool: pool::Pool,
    pub(crate) world: Arc<Group>,
    pub(crate) objects: Objects,
    pub(crate) heap: Heap,
    /// Whether to use the transport's one-sided paths, where it has them.
    pub(crate) rdma: bool,
    /// Equal for the PEs of one host.
    pub(crate) host_id: u64,
    pub(crate) routing: Routing,
    pub(crate) buffer_sets: BufferSets,
    pub(crate) relay: Forwarder,
    pub(crate) agreements: Agreements,
    pub(crate) waits: Waits,
    pub(crate) recorder: OnceLock<Box<Recorder>>,
    pub(crate) shapes: Shapes,
    limits: Limits,
    peers: Box<[Peer]>,
    /// Peers whose outbox may hold something. It changes only under that outbox's lock.
    unflushed: PeSet,
    /// Peers whose backlog holds something. It changes only under that backlog's lock.
    backlogged: PeSet,
    receiving: Lock<inbox::Assemblies>,
    flow: credit::Flow,
    work: work::WorkQueue,
    failures: Lock<departure::FailureLog>,
    closed: AtomicBool,
}

/// Everything kept for one PE, this one included.
#[repr(align(128))]
struct Peer {
    outbox: Lock<outbox::Outbox>,
    /// Whether a sender has filled a batch since one last let its thread receive.
    yield_due: AtomicBool,
    departure: OnceLock<Error>,
    backlog: Lock<link::Backlog>,
    account: credit::Account,
    requests: Lock<replies::Requests>,
}

impl Engine {
    /// Makes an engine, and returns the handle to its world team.
    pub(crate) fn start(parts: EngineConfig) -> Team {
        crate::registry::handlers();
        let (my_pe, num_pes) = (parts.transport.my_pe(), parts.transport.num_pes());
        let world = Arc::new(Group::world(my_pe, num_pes));
        let peer = |_| Peer {
            outbox: Lock::default(),
            yield_due: AtomicBool::new(false),
            departure: OnceLock::new(),
            backlog: Lock::default(),
            account: credit::Account::default(),
            requests: Lock::default(),
        };
        let engine = Self {
            my_pe,
            limits: Limits::new(&parts),
            transport: parts.transport,
            driver: parts.driver,
            pool: pool::Pool::new(parts.buffer_bytes / 4),
            peers: (0..num_pes).map(peer).collect(),
            world: world.clone(),
            unflushed: PeSet::new(num_pes),
            backlogged: PeSet::new(num_pes),
            receiving: Lock::new(vec![Vec::new(); num_pes].into()),
            flow: credit::Flow::default(),
            work: work::WorkQueue::new(parts.most_threads),
            failures: Lock::default(),
            objects: Objects::default(),
            heap: Heap::default(),
            rdma: parts.rdma,
            routing: parts.routing,
            buffer_sets: BufferSets::default(),
            relay: Forwarder::default(),
            agreements: Agreements::default(),
            waits: Waits::default(),
            recorder: OnceLock::new(),
            shapes: Shapes::default(),
            host_id: parts.host_id,
            closed: AtomicBool::new(false),
        };
        let engine = Arc::new(engine);
        Team::from_ref(engine.objects.install_world(&engine, world)).expect("the world is a team")
    }

    /// Communicates, and runs a bounded amount of user code. Returns whether anything happened.
    #[inline]
    pub(crate) fn step(&self, world: &Team) -> bool {
        // A batch that finds the queue empty need not pass through it.
        let mut first = None;
        let received = self.receive(|batch| match first {
            None if self.queued_work() == 0 => first = Some(batch),
            _ => self.enqueue_batch(batch),
        });
        let communicated = received | self.retry_backlogs();
        let worked = (first.is_some() || self.queued_work() > 0) && self.run_work(world, first);
        if worked {
            self.flush_if_idle();
        }
        communicated | worked
    }

    #[inline]
    fn flush_if_idle(&self) {
        if self.queued_work() == 0 {
            self.flush();
        }
    }

    /// The part of a step that runs no user code.
    #[inline]
    pub(crate) fn communicate(&self) -> bool {
        self.receive(|batch| self.enqueue_batch(batch)) | self.retry_backlogs()
    }

    /// Does what has waited long enough. It runs no user code.
    pub(crate) fn tick(&self, now: Instant) {
        self.flush_overdue();
        self.share_slow_batches();
        self.tick_grace(now);
    }

    pub(crate) fn needs_tick(&self) -> bool {
        !self.unflushed.is_empty()
            || !self.buffer_sets.is_empty()
            || self.queued_work() > 0
            || self.has_work_to_share()
            || self.is_in_grace()
    }

    /// A future calls this before it returns `Pending`, holding no lock.
    #[inline]
    pub(crate) fn about_to_wait(&self) {
        if !self.driver.is_current() {
            self.flush();
            self.driver.listen();
        }
    }
}
