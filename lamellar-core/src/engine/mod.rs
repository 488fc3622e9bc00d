//! The per-PE communication engine. It owns no thread, and reads a clock only to time copies.
//!
//! A driver calls [`step`](Engine::step) in a loop, [`flush`](Engine::flush) before it waits, and
//! [`tick`](Engine::tick) about every millisecond while [`needs_tick`](Engine::needs_tick) is true.
//! Only `step` runs handlers and tasks. Any thread may make any of these calls.
//!
//! Each submodule defines one part of the engine's state and the functions on it. Frames other than
//! the engine's own are interpreted by [services](service), which the engine knows only by number.
//!
//! Lock order: `receiving`, the flush list, a sender's send buffers, an outbox, its relay's outbox, a
//! request table or call table, and then the rest.

pub(crate) mod attachments;
mod auto_traits;
pub(crate) mod credit;
pub(crate) mod departure;
pub(crate) mod detached;
pub(crate) mod driver_thread;
pub(crate) mod encoding;
pub(crate) mod flush_list;
pub(crate) mod frame;
pub(crate) mod group;
mod held_events;
pub(crate) mod hosts;
pub(crate) mod inbox;
mod limits;
pub(crate) mod link;
pub(crate) mod members;
pub(crate) mod objects;
pub(crate) mod offers;
pub(crate) mod outbox;
mod pe_set;
mod pool;
pub(crate) mod pull_costs;
pub(crate) mod received;
pub(crate) mod records;
pub(crate) mod requests;
pub(crate) mod returned_errors;
pub(crate) mod router;
pub(crate) mod run_queue;
pub(crate) mod service;
pub(crate) mod traffic_stats;
pub(crate) mod unobserved;
pub(crate) mod waits;
pub(crate) mod work_counts;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Instant;

use flush_list::{Buffered, FlushList};
use group::{Group, GroupRef};
use lamellae::Lamellae;
use limits::Limits;
use objects::Objects;
use pe_set::PeSet;
use router::{Router, Routing};
use service::Services;
use waits::Waits;

use crate::base::codec::Shapes;
use crate::base::error::forked_error;
use crate::base::lock::Lock;
use crate::base::records::Timer;
use crate::base::sparse_table::SharedTable;
use crate::{Error, ErrorKind, Result};

/// What a future waits for in a [busy poll](Driver::busy_poll). A closure gives only `is_near`.
pub(crate) trait Awaited {
    /// Whether it can come without this core.
    fn is_near(&self) -> bool;

    /// Whether it has come by some other way than a poll of the transport.
    fn has_arrived(&self) -> bool {
        false
    }
}

impl<F: Fn() -> bool> Awaited for F {
    fn is_near(&self) -> bool {
        self()
    }
}

/// Scheduling hooks that the engine calls on its driver. No method may block or run user code.
pub(crate) trait Driver: Send + Sync {
    /// Whether the calling thread will step this engine as soon as the present poll returns.
    fn is_current(&self) -> bool;

    /// Polls the transport briefly from inside a future's `poll`, if this thread may, and returns
    /// whether anything arrived. For a very short wait, this is faster than a wake-up.
    ///
    /// If PEs outnumber their cores, it polls only while `awaited` is near, and otherwise yields once. A future gets
    /// only so many such waits in one poll, and this one counts as `weight` of them.
    fn busy_poll(&self, engine: &Engine, weight: u32, awaited: &dyn Awaited) -> bool;

    /// Called when `needs_tick` becomes true.
    fn tick_soon(&self);

    /// Called when work is added to the run queue.
    fn work_queued(&self);

    /// Asks an idle thread to run queued work, because the calling one will go on producing it.
    fn share_work(&self) {}

    /// Called when a future on another executor waits for incoming data, so that a thread polls for
    /// it.
    fn listen(&self);

    /// Runs `job` on a thread that may block.
    fn run_blocking(&self, job: async_task::Runnable);
}

/// The arguments of [`Engine::start`].
pub(crate) struct EngineConfig {
    pub(crate) transport: Arc<dyn Lamellae>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) buffer_bytes: usize,
    pub(crate) max_message: usize,
    pub(crate) max_threads: usize,
    pub(crate) routing: Routing,
    pub(crate) rdma: bool,
    pub(crate) host_id: u64,
    pub(crate) services: Services,
}

pub(crate) struct Engine {
    pub(crate) my_pe: usize,
    pub(crate) transport: Arc<dyn Lamellae>,
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) pool: pool::Pool,
    pub(crate) world: Arc<Group>,
    pub(crate) objects: Objects,
    pub(crate) services: Services,
    /// Whether to use the transport's one-sided paths, where it has them.
    pub(crate) rdma: bool,
    /// Equal for the PEs of one host.
    pub(crate) host_id: u64,
    pub(crate) flush_list: FlushList<dyn Buffered>,
    pub(crate) waits: Waits,
    pub(crate) timer: OnceLock<Box<dyn Timer>>,
    pub(crate) shapes: Shapes,
    pub(crate) limits: Limits,
    pub(crate) router: Router,
    /// The size of the world, or 0 in a forked child.
    usable_pes: AtomicUsize,

    peers: SharedTable<Peer>,
    /// Peers whose outbox may be non-empty. A peer's bit changes only under its outbox's lock.
    unflushed: PeSet,
    /// Peers whose backlog is non-empty. A peer's bit changes only under its backlog's lock.
    backlogged: PeSet,
    is_order_requested: AtomicBool,
    receiving: Lock<inbox::Receiving>,
    attachments: attachments::Table,
    offers: offers::Table,
    pub(crate) pull_costs: pull_costs::PullCosts,
    flow: credit::Flow,
    run_queue: run_queue::RunQueue,
    departures: Lock<departure::Departures>,
    unobserved: Lock<unobserved::Unobserved>,
    pub(crate) detached: detached::DetachedWork,
    /// Set when this PE leaves the job. It is then the departure of every peer that had none.
    closed_with: OnceLock<Error>,
    closed: AtomicBool,
}

/// The state kept for each PE that this one has dealt with, including itself.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Peer {
    outbox: Lock<outbox::Outbox>,
    /// Set when a sender fills a batch. The next `send` then yields, so that its thread can receive.
    yield_due: AtomicBool,
    departure: OnceLock<Error>,
    backlog: Lock<link::Backlog>,
    /// Whether it could not pull an [offered](offers) vector, and so gets no more offers.
    has_declined_offer: AtomicBool,
    account: credit::Account,
    requests: Lock<requests::Requests>,
    /// The number of the last routed batch that has come from it.
    last_routed: AtomicU64,
    /// Whether that routed batch was deferrable.
    is_deferrable: AtomicBool,
}

impl Engine {
    /// Makes an engine, and returns the handle to its world.
    pub(crate) fn start(config: EngineConfig) -> GroupRef {
        let (my_pe, num_pes) = (config.transport.my_pe(), config.transport.num_pes());
        let world = Arc::new(Group::world(my_pe, num_pes));
        let limits = Limits::new(&config);
        let engine = Self {
            my_pe,
            router: Router::new(config.routing, &limits, num_pes),
            limits,
            transport: config.transport,
            driver: config.driver,
            pool: pool::Pool::new(config.buffer_bytes / 4),
            peers: SharedTable::new(num_pes),
            world: world.clone(),
            unflushed: PeSet::new(num_pes),
            backlogged: PeSet::new(num_pes),
            is_order_requested: AtomicBool::new(false),
            receiving: Lock::default(),
            attachments: Default::default(),
            offers: Default::default(),
            pull_costs: Default::default(),
            flow: credit::Flow::default(),
            run_queue: run_queue::RunQueue::new(config.max_threads),
            departures: Lock::default(),
            unobserved: Lock::default(),
            detached: Default::default(),
            objects: Objects::default(),
            services: config.services,
            rdma: config.rdma,
            flush_list: FlushList::default(),
            waits: Waits::default(),
            timer: OnceLock::new(),
            usable_pes: num_pes.into(),
            shapes: Shapes::default(),
            host_id: config.host_id,
            closed_with: OnceLock::new(),
            closed: AtomicBool::new(false),
        };
        let engine = Arc::new(engine);
        GroupRef::new(engine.objects.install_world(&engine, world)).expect("the world is a team")
    }

    /// Communicates, and runs a bounded amount of user code. Returns whether anything happened.
    #[inline]
    pub(crate) fn step(&self, world: &GroupRef) -> bool {
        // A batch that finds the queue empty need not pass through it.
        let mut first = None;
        let received = inbox::receive(self, Some(&mut first));
        let communicated = received | link::retry_backlogs(self);
        let worked = (first.is_some() || run_queue::queued_work(self) > 0)
            && run_queue::run_work(self, world, &mut first);
        if worked || !received && self.router.take_relayed() {
            self.flush_if_idle();
        }
        communicated | worked
    }

    #[inline]
    pub(crate) fn flush_if_idle(&self) {
        if run_queue::queued_work(self) == 0 {
            self.flush();
        }
    }

    /// The part of a step that runs no user code.
    #[inline]
    pub(crate) fn communicate(&self) -> bool {
        inbox::receive(self, None) | link::retry_backlogs(self)
    }

    /// Flushes overdue batches, shares out slow ones and runs expired grace timers. Runs no user
    /// code.
    pub(crate) fn tick(&self, now: Instant) {
        outbox::flush_overdue(self);
        run_queue::share_slow_batches(self);
        departure::tick_grace(self, now);
    }

    pub(crate) fn needs_tick(&self) -> bool {
        !self.unflushed.is_empty()
            || !self.flush_list.is_empty()
            || self.router.has_receipts_due()
            || run_queue::queued_work(self) > 0
            || run_queue::has_work_to_share(self)
            || departure::is_in_grace(self)
    }

    /// Sends every batch that is not being written to at this moment.
    #[inline]
    pub(crate) fn flush(&self) {
        self.flush_list.flush_paused();
        outbox::for_each_unflushed(self, |pe| outbox::try_flush(self, pe, false));
    }

    #[inline]
    pub(crate) fn usable_pes(&self) -> usize {
        self.usable_pes.load(Relaxed)
    }

    /// Marks this engine as a forked child's copy.
    pub(crate) fn mark_forked(&self) {
        self.usable_pes.store(0, Relaxed);
    }

    /// Whether this is a forked child's copy, in which none of the engine's locks may be taken.
    #[inline]
    pub(crate) fn is_forked(&self) -> bool {
        self.usable_pes() == 0
    }

    /// Fails in a forked child.
    #[inline]
    pub(crate) fn check_process(&self) -> Result<()> {
        if self.is_forked() { Err(forked_error().clone()) } else { Ok(()) }
    }

    /// The reason why `pe` is unreachable, if it is.
    #[inline]
    pub(crate) fn departure(&self, pe: usize) -> Option<&Error> {
        if self.is_forked() {
            return Some(forked_error());
        }
        self.peers.get(pe).and_then(|peer| peer.departure.get()).or_else(|| self.closed_with.get())
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.closed.load(SeqCst) || self.is_forked()
    }

    pub(crate) fn closed_error(&self) -> Error {
        let message = format!("PE {} has shut down, or dropped its `World`", self.my_pe);
        Error::on_pe(ErrorKind::PeerFailed, self.my_pe, message)
    }

    /// Calls `poll` until it is ready or nothing more [arrives at once](Driver::busy_poll), and then a
    /// last time with `waker`. The earlier calls need register nothing.
    #[inline(always)]
    pub(crate) fn poll_busily<'a, T>(
        &self,
        waker: &'a Waker,
        awaited: &dyn Awaited,
        mut poll: impl FnMut(Option<&'a Waker>) -> Poll<T>,
    ) -> Poll<T> {
        let mut last_waker = None;
        loop {
            let outcome = poll(last_waker);
            if outcome.is_ready() || last_waker.is_some() {
                return outcome;
            }
            last_waker = (!self.driver.busy_poll(self, 1, awaited)).then_some(waker);
        }
    }

    /// A future must call this, with no lock held, before it returns `Pending`.
    #[inline]
    pub(crate) fn about_to_wait(&self) {
        if !self.driver.is_current() {
            self.flush();
            self.driver.listen();
        }
    }
}
