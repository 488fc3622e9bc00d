//! A packet: updates, requests or responses for one actor or asker, under one header. A frame of the
//! actors' service is a series of packets.

use bytemuck::{Pod, Zeroable};

use super::cell::{self, Packet};
use super::framing::{Framing, Layout};
use super::group_state::{ActorGroupState, Hop, PacketInfo};
use super::service::PACKETS;
use super::{forwarder, pending_asks};
use crate::Team;
use crate::base::completion::{Key, NO_KEY};
use crate::engine::credit;
use crate::engine::frame::{self, CreditClass, Header, Record, Tag};
use crate::engine::objects::{Handle, lifecycle};
use crate::engine::outbox::{self, Route};
use crate::engine::received::{self, RecvBuf};
use crate::engine::work_counts::CountPath;

/// About what a queued packet takes besides its bytes.
const WEIGHT: u64 = 192;

pub(super) const HEADER_LEN: usize = size_of::<PacketHeader>();

/// Matches responses to the call that asked for them.
pub(super) type AskId = Key;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Updates,
    Requests(AskId),
    Responses(AskId),
    /// An error in place of one response.
    Failure(AskId),
    /// A [container's](super::container) updates. Each failure is sent back, and then one empty response.
    ConfirmedUpdates(AskId),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct PacketHeader {
    group: u64,
    len: usize,
    /// World ranks.
    pub(super) source: u32,
    pub(super) target: u32,
    pub(super) actor: u32,
    pub(super) count: u32,
    ask: AskId,
    purpose: u8,
    framing: u8,
}

impl PacketHeader {
    pub(super) fn new(
        group: u64,
        (source, target): (usize, usize),
        what: PacketInfo,
        len: usize,
    ) -> Self {
        let (purpose, ask) = match what.purpose {
            Purpose::Updates => (0, NO_KEY),
            Purpose::Requests(ask) => (1, ask),
            Purpose::Responses(ask) => (2, ask),
            Purpose::Failure(ask) => (3, ask),
            Purpose::ConfirmedUpdates(ask) => (4, ask),
        };
        Self {
            group,
            len,
            source: source as u32,
            target: target as u32,
            actor: what.actor as u32,
            count: what.count,
            ask,
            purpose,
            framing: what.framing as u8,
        }
    }

    fn framing(self) -> Framing {
        Framing::ALL[usize::from(self.framing)]
    }

    /// `body` is this packet's.
    pub(super) fn layout(self, body: &RecvBuf) -> Layout {
        Layout::new(self.framing(), body.format(), self.count, body.len())
    }

    pub(super) fn purpose(self) -> Purpose {
        match self.purpose {
            0 => Purpose::Updates,
            1 => Purpose::Requests(self.ask),
            2 => Purpose::Responses(self.ask),
            3 => Purpose::Failure(self.ask),
            _ => Purpose::ConfirmedUpdates(self.ask),
        }
    }
}

/// Returns a packet's credit when it is dropped, and counts the packet as finished work.
pub(super) struct CreditGuard {
    pub(super) team: Team,
    from: Hop,
    cost: u64,
}

impl Drop for CreditGuard {
    fn drop(&mut self) {
        credit::release(self.team.engine(), self.from.pe, self.from.class, self.cost);
        self.team.group().count_finished(1);
    }
}

/// Adds a packet to the hop's outbox. `parts` begin with its header. Statistics show its records
/// under `name`.
pub(super) fn append(
    team: &Team,
    Hop { pe, class }: Hop,
    name: &'static str,
    parts: [&[u8]; 2],
    is_deferrable: bool,
) {
    let count = frame::read::<PacketHeader>(&parts[0][..HEADER_LEN]).count;
    let route =
        Route::new(team.group_ref(), pe, Tag::new(PACKETS.with_class(class), 0), WEIGHT, None);
    // If the PE has gone, every later call on the group says so.
    let _ = outbox::append_packet(team.engine(), route, (name, count), parts, is_deferrable);
}

/// Queues or forwards the packets of one frame from the PE `from`. No user code runs here.
pub(super) fn accept_packets(team: &Team, from: usize, header: Header, mut body: &[u8]) {
    let (engine, from) = (team.engine(), Hop { pe: from, class: header.tag.kind().class() });
    team.group().count_arrived(from.pe, CountPath::Batched, header.count);
    while let Some(packet_header) = body.get(..HEADER_LEN).map(frame::read::<PacketHeader>) {
        let whole = body.split_off(..HEADER_LEN + packet_header.len).expect("the packet is whole");
        let credit = CreditGuard { team: team.clone(), from, cost: whole.len() as u64 + WEIGHT };
        if matches!(from.class, CreditClass::FirstHop) {
            // Nobody waits for one of a stream of updates, so it can wait here for others.
            let is_deferrable = header.count > 1
                && matches!(
                    packet_header.purpose(),
                    Purpose::Updates | Purpose::ConfirmedUpdates(_)
                );
            forwarder::forward(engine, packet_header.target as usize, whole, credit, is_deferrable);
            continue;
        }
        let source = packet_header.source as usize;
        let Some(object_ref) = lifecycle::adopt(engine, packet_header.group, source) else {
            continue;
        };
        let Some(group_state) = object_ref.part::<ActorGroupState>() else { continue };
        let group = Handle::new(group_state, object_ref);
        let has_trailer = packet_header.framing() == Framing::WithTrailer;
        let record = Record { bytes: &whole[HEADER_LEN..], has_trailer };
        let bytes = received::copy_record(engine, record, source);
        match packet_header.purpose() {
            Purpose::Updates | Purpose::Requests(_) | Purpose::ConfirmedUpdates(_) => {
                cell::deliver(&group, Packet { packet_header, bytes, group: group.clone(), credit })
            }
            Purpose::Responses(_) | Purpose::Failure(_) => {
                pending_asks::accept_responses(&group.part, packet_header, bytes)
            }
        }
    }
}
