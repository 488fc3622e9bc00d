//! A barrier of one round, whose steps carry all the data of a call.
//!
//! A member with data for only one partner sends the others an ordinary step.
//! Short steps may be [multicast](super::multicast).

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::multicast::Multicasts;
use super::{CallContext, RADIX, SignatureBarrier};
use crate::Team;
use crate::collective::service::{CollectiveService, DIRECT_STEP};
use crate::engine::frame::Header;
use crate::engine::group::Group;
use crate::engine::received::{self, RecvBuf};
use crate::engine::{Engine, link};

/// A step carries a block up to this length, or a longer one that needs no cutting into chunks.
const LONGEST_BLOCK: usize = 32 << 10;
/// The most that the steps for one member carry, whatever the transport.
const MOST_BYTES: usize = 1 << 20;

/// Whether the barrier of `team` can carry blocks of `len` bytes.
#[inline]
pub(in crate::collective) fn suits(team: &Team, len: usize) -> bool {
    let is_one_chunk = || {
        let service = team.engine().services.get::<CollectiveService>();
        len <= service.common_staged_len.load(Relaxed).min(MOST_BYTES / RADIX)
    };
    (len <= LONGEST_BLOCK || is_one_chunk())
        && team.num_pes() <= RADIX
        && team.group().hierarchy().is_none()
}

/// What a member's steps carry.
#[derive(Clone, Copy)]
pub(in crate::collective) enum Sends<'a> {
    /// The same bytes to all.
    Same(&'a [u8]),
    /// Blocks of this length, in rank order.
    Blocks(&'a [u8], usize),
    /// Items of this size, of which each rank gets its [share](share_of).
    Shares(&'a [u8], usize),
    /// Bytes for this rank, and nothing for the others.
    Only(&'a [u8], usize),
}

impl Sends<'_> {
    pub(in crate::collective) const NOTHING: Self = Self::Same(&[]);
}

/// The bytes of `rank`, if `len` bytes of whole items are divided among `size` ranks. The last ranks get one more.
pub(in crate::collective) fn share_of(
    len: usize,
    item_size: usize,
    size: usize,
    rank: usize,
) -> Range<usize> {
    let items = len / item_size;
    let start = |rank: usize| rank * (items / size) + rank.saturating_sub(size - items % size);
    start(rank) * item_size..start(rank + 1) * item_size
}

/// The blocks that have arrived, by their sender's rank.
#[derive(Default)]
pub(in crate::collective) struct Blocks(Vec<RecvBuf>);

impl Blocks {
    /// The block from `rank`, which is empty if it sent none.
    #[inline]
    pub(in crate::collective) fn from(&self, rank: usize) -> &[u8] {
        self.0.get(rank).map_or(&[], |block| block)
    }

    #[inline]
    pub(in crate::collective) fn clear(&mut self, engine: &Engine) {
        for block in &mut self.0 {
            match block {
                RecvBuf::Inline(len, _) => *len = 0,
                _ => received::recycle(engine, std::mem::replace(block, RecvBuf::EMPTY)),
            }
        }
    }
}

/// Returns whether the steps were multicast.
#[inline]
pub(super) fn begin(
    barrier: &mut SignatureBarrier,
    context: CallContext<'_>,
    sends: Sends<'_>,
    mut multicasts: Option<Multicasts<'_>>,
) -> bool {
    let team = context.team;
    let multicast = multicasts.take_if(|multicasts| multicasts.try_send(context, sends));
    let distances = match &multicast {
        Some(Multicasts { ring, number }) => (1..team.size())
            .filter(|&distance| ring.has_asked(team.rank_after(distance), *number))
            .map(|distance| 1 << distance)
            .sum(),
        None => {
            context.prepare_sends();
            (1 << team.size()) - 2
        }
    };
    if distances != 0 {
        send_steps(context, sends, distances);
    }
    barrier.round = (!barrier.has_received_all(team, 0)).then_some(0);
    multicast.is_some()
}

/// `distances` has a bit for each partner that gets a message.
#[inline]
fn send_steps(context: CallContext<'_>, sends: Sends<'_>, distances: u32) {
    let CallContext { engine, team, call_id } = context;
    let head = call_id.after(Header::alone(DIRECT_STEP, team.id, 0));
    let send =
        |pes: &[usize], bytes| link::transmit_data(engine, pes, bytemuck::bytes_of(&head), bytes);

    let mut pes = [0; RADIX];
    let wanted = (1..team.size()).filter(|distance| distances & 1 << distance != 0);
    for (distance, pe) in wanted.zip(&mut pes) {
        let rank = team.rank_after(distance);
        *pe = team.pe_of(rank);
        match sends {
            Sends::Same(_) => {}
            Sends::Blocks(all, len) => send(&[*pe], &all[rank * len..][..len]),
            Sends::Shares(all, item_size) => {
                send(&[*pe], &all[share_of(all.len(), item_size, team.size(), rank)]);
            }
            Sends::Only(bytes, to) if to == rank => send(&[*pe], bytes),
            Sends::Only(..) => context.send_step(rank, distance as u32, 0, &[]),
        }
    }
    if let Sends::Same(bytes) = sends {
        send(&pes[..distances.count_ones() as usize], bytes);
    }
}

/// Handles the step from `rank`, and returns whether it completed the barrier.
#[inline]
pub(in crate::collective) fn receive_step(
    barrier: &mut SignatureBarrier,
    team: &Group,
    rank: usize,
    keep: impl FnOnce(&mut RecvBuf),
) -> bool {
    if barrier.blocks.0.is_empty() {
        barrier.blocks.0.resize_with(team.size(), || RecvBuf::EMPTY);
    }
    keep(&mut barrier.blocks.0[rank]);
    let is_complete = barrier.record_step(team.rank_before(rank) as u32).is_some()
        && barrier.has_received_all(team, 0);
    if is_complete {
        barrier.round = None;
    }
    is_complete
}
