//! One sender's buffers as the engine's flush list sees them: what their records are, and where they
//! go.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};

use super::framing::Framing;
use super::group_state::{self, GroupHandle, Hop, PacketInfo};
use super::packet::{AskId, Purpose};
use super::send_buffer::SendBuffers;
use super::unconfirmed::Unconfirmed;
use crate::Result;
use crate::base::completion::NO_KEY;
use crate::base::lock::Lock;
use crate::engine::credit;
use crate::engine::flush_list::{Buffered, Flag};

pub(super) struct BufferSet {
    pub(super) group: GroupHandle,
    buffers: Arc<SendBuffers>,
    pub(super) flag: Flag,
    /// A hop that a flush has left with no credit.
    congested: Lock<Option<Hop>>,
    /// Whether the owner has paused in mid-stream, and will soon write more.
    pub(super) is_streaming: AtomicBool,
    /// Whether the owner is a handler.
    pub(super) is_free: AtomicBool,
    /// Whether each record has a length prefix.
    is_prefixed: AtomicBool,
    /// The ask that the records belong to, or `NO_KEY` if they are updates.
    ask: AtomicU64,
    /// It is there if the records are a container's updates, which `ask` then confirms.
    pub(super) unconfirmed: OnceLock<Unconfirmed>,
}

impl BufferSet {
    pub(super) fn new(group: &GroupHandle, buffers: &Arc<SendBuffers>) -> Self {
        Self {
            group: group.clone(),
            buffers: buffers.clone(),
            flag: Flag::new(),
            congested: Lock::default(),
            is_streaming: AtomicBool::new(false),
            is_free: AtomicBool::new(false),
            is_prefixed: AtomicBool::new(false),
            ask: AtomicU64::new(NO_KEY),
            unconfirmed: OnceLock::new(),
        }
    }

    pub(super) fn hop_to(&self, actor: usize) -> Hop {
        let group_state = &self.group.part;
        group_state.hop_to(actor / group_state.cells.len(), self.is_free.load(Relaxed))
    }

    /// Sends records that were taken from a buffer, as one packet.
    pub(super) fn send_packet(&self, actor: usize, count: u32, bytes: &[u8]) {
        let is_prefixed = self.is_prefixed.load(Relaxed);
        let framing = if is_prefixed { Framing::Prefixed } else { Framing::Uniform };
        self.send_packet_as(framing, actor, count, bytes);
    }

    pub(super) fn send_packet_as(&self, framing: Framing, actor: usize, count: u32, bytes: &[u8]) {
        let purpose = match (self.ask.load(Relaxed), self.unconfirmed.get()) {
            (NO_KEY, _) => Purpose::Updates,
            (ask, None) => Purpose::Requests(ask),
            (ask, Some(unconfirmed)) => {
                unconfirmed.add(actor);
                Purpose::ConfirmedUpdates(ask)
            }
        };
        let (rank, is_free) = (actor / self.group.part.cells.len(), self.is_free.load(Relaxed));
        group_state::send_packet(
            &self.group,
            PacketInfo { rank, actor, purpose, count, framing, is_free },
            bytes,
        );
    }

    /// Makes the records written from now on requests of `ask`, or else updates.
    pub(super) fn turn_to(&self, ask: Option<AskId>) {
        self.flush();
        self.ask.store(ask.unwrap_or(NO_KEY), Relaxed);
    }

    /// The owner will write a prefix before each record from now on.
    pub(super) fn begin_prefixes(&self) {
        self.flush();
        self.is_prefixed.store(true, Relaxed);
    }

    /// Puts this set on the flush list, and gives any hop whose credit the owner should wait for. It
    /// fails if a member of the group has, and does so again after the next write.
    #[cold]
    pub(super) fn watch(self: &Arc<Self>) -> Result<Option<Hop>> {
        let group_state = &self.group.part;
        group_state.engine().flush_list.add(&(self.clone() as _));
        group_state.engine().driver.tick_soon();
        group_state.check_members().inspect_err(|_| self.flag.alert())?;
        Ok(self.congested.lock().take())
    }

    pub(super) fn unlist(self: &Arc<Self>) {
        self.group.part.engine().flush_list.remove(&(self.clone() as _));
    }
}

impl Buffered for BufferSet {
    fn flag(&self) -> &Flag {
        &self.flag
    }

    fn is_streaming(&self) -> bool {
        self.is_streaming.load(Relaxed)
    }

    fn flush(&self) -> bool {
        self.buffers.take(&|actor, count, bytes| {
            self.send_packet(actor, count, bytes);
            // A slow writer's many short packets use up credit long before its buffer is full.
            let hop = self.hop_to(actor);
            if credit::available(self.group.part.engine(), hop.pe, hop.class) == 0 {
                *self.congested.lock() = Some(hop);
                self.flag.alert();
            }
        })
    }
}
