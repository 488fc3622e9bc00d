//! The engine's view of senders' tapes, from which it takes what their owners have written.
//!
//! # Why nothing is left on a tape
//!
//! After each write, a sender looks at its spool's state, and if that is unwatched puts it on the
//! engine's list. A fence in between would cost more than the write. So a tick that finds nothing
//! only changes the state, and the spool stays listed until a later tick finds nothing too. A write
//! whose look still saw it watched is visible long before that.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, compiler_fence};

use super::bundle::{InquiryId, Purpose};
use super::hub::{Consignment, Group, Hop};
use super::tape::Tapes;
use crate::Result;
use crate::lock::Lock;

/// The spool is listed, and its owner need do nothing after a write.
const WATCHED: u8 = 0;
/// It is listed, but its owner should look for a failure or a lack of credit.
const ALERTED: u8 = 1;
/// It is not listed, or soon will not be.
const UNWATCHED: u8 = 2;

pub(super) struct Spool {
    pub(super) group: Group,
    tapes: Arc<Tapes>,
    state: AtomicU8,
    /// A hop that a flush has left with no credit.
    congested: Lock<Option<Hop>>,
    /// Whether the owner has paused in mid-stream, and will soon write more.
    pub(super) is_streaming: AtomicBool,
    /// Whether the owner is a handler.
    pub(super) is_free: AtomicBool,
    /// The inquiry that the tapes' records belong to, or more than any if they are updates.
    inquiry: AtomicU64,
}

impl Spool {
    pub(super) fn new(group: &Group, tapes: &Arc<Tapes>) -> Self {
        Self {
            group: group.clone(),
            tapes: tapes.clone(),
            state: AtomicU8::new(UNWATCHED),
            congested: Lock::default(),
            is_streaming: AtomicBool::new(false),
            is_free: AtomicBool::new(false),
            inquiry: AtomicU64::new(u64::MAX),
        }
    }

    pub(super) fn hop_to(&self, actor: usize) -> Hop {
        let hub = &self.group.part;
        hub.hop_to(actor / hub.shards.len(), self.is_free.load(Relaxed))
    }

    pub(super) fn ship(&self, actor: usize, count: u32, has_handles: bool, bytes: &[u8]) {
        let purpose =
            self.inquiry.load(Relaxed).try_into().map_or(Purpose::Updates, Purpose::Questions);
        let (rank, is_free) = (actor / self.group.part.shards.len(), self.is_free.load(Relaxed));
        self.group.ship(Consignment { rank, actor, purpose, count, has_handles, is_free }, bytes);
    }

    /// Ships what is on the tapes.
    pub(super) fn flush(&self) {
        self.flush_where(&|_| true);
    }

    /// Leaves out those whose outbox is in use, since its holder may be in a user's `Serialize`.
    /// Returns whether any tape held something.
    fn try_flush(&self) -> bool {
        self.flush_where(&|actor| !self.group.part.engine().is_outbox_in_use(self.hop_to(actor).pe))
    }

    fn flush_where(&self, may_take: &dyn Fn(usize) -> bool) -> bool {
        self.tapes.take(may_take, &|actor, count, bytes| {
            self.ship(actor, count, false, bytes);
            // A slow writer's many short bundles use up credit long before its tape is full.
            let hop = self.hop_to(actor);
            if self.group.part.engine().room(hop.pe, hop.lane) == 0 {
                *self.congested.lock() = Some(hop);
                self.alert();
            }
        })
    }

    fn alert(&self) {
        let _ = self.state.compare_exchange(WATCHED, ALERTED, SeqCst, SeqCst);
    }

    /// Makes what is written from now on questions of `inquiry`, or else updates.
    pub(super) fn turn_to(&self, inquiry: Option<InquiryId>) {
        self.flush();
        self.inquiry.store(inquiry.map_or(u64::MAX, u64::from), Relaxed);
    }

    /// A writer asks this after each write, and if not it calls [`watch`](Self::watch).
    #[inline(always)]
    pub(super) fn is_watched(&self) -> bool {
        compiler_fence(SeqCst);
        self.state.load(Relaxed) == WATCHED
    }

    /// Lists this spool, and gives a hop that its owner should wait for. It fails if the group has,
    /// and then will again after the next write.
    #[cold]
    pub(super) fn watch(self: &Arc<Self>) -> Result<Option<Hop>> {
        let hub = &self.group.part;
        hub.engine().spools.change(|list| {
            self.state.store(WATCHED, SeqCst);
            if !list.iter().any(|listed| Arc::ptr_eq(listed, self)) {
                list.push(self.clone());
            }
        });
        hub.engine().driver.tick_soon();
        hub.check_members().inspect_err(|_| self.alert())?;
        Ok(self.congested.lock().take())
    }

    pub(super) fn unlist(self: &Arc<Self>) {
        self.group
            .part
            .engine()
            .spools
            .change(|list| list.retain(|listed| !Arc::ptr_eq(listed, self)));
    }
}

/// The spools of one PE that may hold something.
#[derive(Default)]
pub(crate) struct Spools {
    /// Locked before any tapes, and those before an outbox.
    list: Lock<Vec<Arc<Spool>>>,
    len: AtomicUsize,
    /// The capacity of all senders' tapes.
    pub(super) bytes: AtomicUsize,
}

impl Spools {
    fn change(&self, change: impl FnOnce(&mut Vec<Arc<Spool>>)) {
        let mut list = self.list.lock();
        change(&mut list);
        self.len.store(list.len(), SeqCst);
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.len.load(SeqCst) == 0
    }

    /// For a thread that is about to wait.
    #[inline]
    pub(crate) fn flush(&self) {
        if !self.is_empty() {
            self.flush_paused();
        }
    }

    fn flush_paused(&self) {
        if let Some(list) = self.list.try_lock() {
            for spool in list.iter().filter(|spool| !spool.is_streaming.load(Relaxed)) {
                spool.try_flush();
            }
        }
    }

    pub(crate) fn flush_all(&self) {
        self.list.lock().iter().for_each(|spool| spool.flush());
    }

    pub(crate) fn tick(&self) {
        if !self.is_empty() {
            let stays = |spool: &Arc<Spool>| {
                spool.try_flush() || spool.state.swap(UNWATCHED, SeqCst) != UNWATCHED
            };
            self.change(|list| list.retain(stays));
        }
    }

    /// Makes every sender look at its group's members after its next write.
    pub(super) fn alert(&self) {
        self.list.lock().iter().for_each(|spool| spool.alert());
    }

    /// After shutdown, when no tick will come.
    pub(crate) fn discard(&self) {
        self.change(Vec::clear);
    }
}
