//! The engine's view of senders' tapes, from which it takes what their owners have written.
//!
//! # Why nothing is left on a tape
//!
//! After each write, a sender looks at `is_watched`, and if that is clear it puts its spool on the
//! engine's list. A fence in between would cost more than the write. So a tick that finds nothing
//! only clears the flag, and the spool stays listed until a later tick finds nothing too. A write
//! whose look still saw the flag is visible long before that.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::bundle::{InquiryId, Purpose};
use super::hub::{Consignment, Group};
use super::tape::Tapes;
use crate::Result;
use crate::lock::Lock;

pub(super) struct Spool {
    pub(super) group: Group,
    tapes: Arc<Tapes>,
    pub(super) is_watched: AtomicBool,
    /// Whether the owner has paused in mid-stream, and will soon write more.
    pub(super) is_streaming: AtomicBool,
    /// Whether the owner is a handler.
    pub(super) is_free: AtomicBool,
    /// The inquiry that the tapes' records belong to, or more than any if they are updates.
    inquiry: AtomicU64,
}

impl Spool {
    pub(super) fn new(group: &Group, tapes: &Arc<Tapes>) -> Self {
        let [is_watched, is_streaming, is_free] = Default::default();
        let (group, tapes, inquiry) = (group.clone(), tapes.clone(), AtomicU64::new(u64::MAX));
        Self { group, tapes, is_watched, is_streaming, is_free, inquiry }
    }

    pub(super) fn ship(&self, actor: usize, count: u32, has_handles: bool, bytes: &[u8]) {
        let purpose =
            self.inquiry.load(Relaxed).try_into().map_or(Purpose::Updates, Purpose::Questions);
        let (rank, is_free) = (actor / self.group.part.shards.len(), self.is_free.load(Relaxed));
        self.group.ship(Consignment { rank, actor, purpose, count, has_handles, is_free }, bytes);
    }

    /// Ships what is on the tapes, and returns whether there was any.
    pub(super) fn flush(&self) -> bool {
        self.tapes.take(&|actor, count, bytes| self.ship(actor, count, false, bytes))
    }

    /// Makes what is written from now on questions of `inquiry`, or else updates.
    pub(super) fn turn_to(&self, inquiry: Option<InquiryId>) {
        self.flush();
        self.inquiry.store(inquiry.map_or(u64::MAX, u64::from), Relaxed);
    }

    /// Lists this spool. It fails if the group has, and then will again after the next write.
    #[cold]
    pub(super) fn watch(self: &Arc<Self>) -> Result<()> {
        let hub = &self.group.part;
        hub.engine().spools.change(|list| {
            self.is_watched.store(true, SeqCst);
            if !list.iter().any(|listed| Arc::ptr_eq(listed, self)) {
                list.push(self.clone());
            }
        });
        hub.engine().driver.tick_soon();
        hub.check_members().inspect_err(|_| self.is_watched.store(false, SeqCst))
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
    /// Whether each sender must look at its group's members again.
    is_alerted: AtomicBool,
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
                spool.flush();
            }
        }
    }

    pub(crate) fn flush_all(&self) {
        self.list.lock().iter().for_each(|spool| _ = spool.flush());
    }

    pub(crate) fn tick(&self) {
        if self.is_empty() {
            return;
        }
        let is_alerted = self.is_alerted.swap(false, SeqCst);
        self.change(|list| {
            list.retain(|spool| {
                let has_written = spool.flush();
                let was_watched =
                    (is_alerted || !has_written) && spool.is_watched.swap(false, SeqCst);
                has_written || was_watched
            });
        });
    }

    /// Makes every sender notice a failure by the next tick.
    pub(super) fn alert(&self) {
        self.is_alerted.store(true, SeqCst);
    }

    /// After shutdown, when no tick will come.
    pub(crate) fn discard(&self) {
        self.change(|list| list.drain(..).for_each(|spool| spool.is_watched.store(false, SeqCst)));
    }
}
