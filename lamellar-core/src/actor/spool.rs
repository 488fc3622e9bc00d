//! The engine's view of senders' tapes, from which it takes what their owners have written.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::bundle::{InquiryId, Purpose};
use super::flush_list::{Buffered, Flag, FlushList};
use super::framing::Framing;
use super::hub::{Consignment, Group, Hop};
use super::tape::Tapes;
use crate::Result;
use crate::lock::Lock;

pub(super) struct Spool {
    pub(super) group: Group,
    tapes: Arc<Tapes>,
    pub(super) flag: Flag,
    /// A hop that a flush has left with no credit.
    congested: Lock<Option<Hop>>,
    /// Whether the owner has paused in mid-stream, and will soon write more.
    pub(super) is_streaming: AtomicBool,
    /// Whether the owner is a handler.
    pub(super) is_free: AtomicBool,
    /// Whether the tapes' records have prefixes.
    is_prefixed: AtomicBool,
    /// The inquiry that the tapes' records belong to, or more than any if they are updates.
    inquiry: AtomicU64,
}

impl Spool {
    pub(super) fn new(group: &Group, tapes: &Arc<Tapes>) -> Self {
        Self {
            group: group.clone(),
            tapes: tapes.clone(),
            flag: Flag::new(),
            congested: Lock::default(),
            is_streaming: AtomicBool::new(false),
            is_free: AtomicBool::new(false),
            is_prefixed: AtomicBool::new(false),
            inquiry: AtomicU64::new(u64::MAX),
        }
    }

    pub(super) fn hop_to(&self, actor: usize) -> Hop {
        let hub = &self.group.part;
        hub.hop_to(actor / hub.shards.len(), self.is_free.load(Relaxed))
    }

    /// Sends records that are framed as the tapes' are.
    pub(super) fn ship(&self, actor: usize, count: u32, bytes: &[u8]) {
        let is_prefixed = self.is_prefixed.load(Relaxed);
        let framing = if is_prefixed { Framing::Prefixed } else { Framing::Uniform };
        self.ship_as(framing, actor, count, bytes);
    }

    pub(super) fn ship_as(&self, framing: Framing, actor: usize, count: u32, bytes: &[u8]) {
        let purpose =
            self.inquiry.load(Relaxed).try_into().map_or(Purpose::Updates, Purpose::Questions);
        let (rank, is_free) = (actor / self.group.part.shards.len(), self.is_free.load(Relaxed));
        self.group.ship(Consignment { rank, actor, purpose, count, framing, is_free }, bytes);
    }

    /// Makes what is written from now on questions of `inquiry`, or else updates.
    pub(super) fn turn_to(&self, inquiry: Option<InquiryId>) {
        self.flush();
        self.inquiry.store(inquiry.map_or(u64::MAX, u64::from), Relaxed);
    }

    /// The owner will write a prefix before each record from now on.
    pub(super) fn begin_prefixes(&self) {
        self.flush();
        self.is_prefixed.store(true, Relaxed);
    }

    /// Lists this spool, and gives a hop that its owner should wait for. It fails if the group has,
    /// and then will again after the next write.
    #[cold]
    pub(super) fn watch(self: &Arc<Self>) -> Result<Option<Hop>> {
        let hub = &self.group.part;
        hub.engine().spools.list.add(self);
        hub.engine().driver.tick_soon();
        hub.check_members().inspect_err(|_| self.flag.alert())?;
        Ok(self.congested.lock().take())
    }

    pub(super) fn unlist(self: &Arc<Self>) {
        self.group.part.engine().spools.list.remove(self);
    }
}

impl Buffered for Spool {
    fn flag(&self) -> &Flag {
        &self.flag
    }

    fn flush(&self) -> bool {
        self.tapes.take(&|actor, count, bytes| {
            self.ship(actor, count, bytes);
            // A slow writer's many short bundles use up credit long before its tape is full.
            let hop = self.hop_to(actor);
            if self.group.part.engine().room(hop.pe, hop.lane) == 0 {
                *self.congested.lock() = Some(hop);
                self.flag.alert();
            }
        })
    }
}

/// The spools of one PE that may hold something.
#[derive(Default)]
pub(crate) struct Spools {
    list: FlushList<Spool>,
    /// The capacity of all senders' tapes.
    pub(super) bytes: AtomicUsize,
}

impl Spools {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// For a thread that is about to wait.
    #[inline]
    pub(crate) fn flush(&self) {
        if !self.is_empty() {
            self.flush_paused();
        }
    }

    fn flush_paused(&self) {
        self.list.try_visit(|spool| {
            if !spool.is_streaming.load(Relaxed) {
                spool.flush();
            }
        });
    }

    pub(crate) fn flush_all(&self) {
        self.list.visit(|spool| _ = spool.flush());
    }

    pub(crate) fn tick(&self) {
        if !self.is_empty() {
            self.list.tick();
        }
    }

    /// Makes every sender look at its group's members after its next write.
    pub(super) fn alert(&self) {
        self.list.visit(|spool| spool.flag.alert());
    }

    /// After shutdown, when no tick will come.
    pub(crate) fn discard(&self) {
        self.list.clear();
    }
}
