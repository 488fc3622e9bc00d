//! The steps of a [direct](super::direct) barrier as multicasts in the transport's [`MulticastRing`].
//!
//! Where a small world shares memory, a member sends one multicast in place of a message to each partner. It chooses
//! anew for each call, so a barrier takes any mixture of the two, and a step that comes both ways does no harm.

use lamellae::MulticastRing;

use super::direct::Sends;
use super::{CallContext, RADIX, SignatureBarrier};
use crate::collective::signature::CallId;
use crate::engine::{Engine, link, received};

/// The world's multicast ring, if it has one round of partners and may use the transport's memory.
pub(in crate::collective) fn ring_of(engine: &Engine) -> Option<MulticastRing> {
    let is_suited =
        (2..=RADIX).contains(&engine.world.size()) && engine.world.hierarchy().is_none();
    let pages = engine.transport.multicast_pages().filter(|_| is_suited && engine.rdma)?;
    Some(MulticastRing::new(pages, engine.my_pe))
}

/// One call's place in the multicast ring. Its members' ranks are those of the world.
pub(in crate::collective) struct Multicasts<'a> {
    pub(in crate::collective) ring: &'a mut MulticastRing,
    pub(in crate::collective) number: u64,
}

/// A partner's step, in which the block of rank `r` has `len` bytes from `r * stride`.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(in crate::collective) struct Step {
    pub(in crate::collective) call_id: CallId,
    stride: u32,
    len: u32,
}

impl Multicasts<'_> {
    #[inline]
    pub(super) fn try_send(
        &mut self,
        CallContext { engine, call_id, .. }: CallContext<'_>,
        sends: Sends<'_>,
    ) -> bool {
        if link::take_order_request(engine) {
            self.ring.pause_from(self.number);
        }
        let (body, stride, len) = match sends {
            Sends::Same(bytes) | Sends::Only(bytes, _) => (bytes, 0, bytes.len()),
            Sends::Blocks(all, len) => (all, len, len),
            Sends::Shares(..) => return false,
        };
        let step = Step { call_id, stride: stride as u32, len: len as u32 };
        self.ring.try_send(self.number, bytemuck::cast(step), body)
    }

    #[inline]
    pub(in crate::collective) fn step_of(&self, rank: usize) -> Option<Step> {
        self.ring.head(rank, self.number).map(bytemuck::cast)
    }

    /// Handles the `step` of `rank`, whose signature has been checked, and returns whether it completed the barrier.
    #[inline]
    pub(in crate::collective) fn receive_step(
        &self,
        barrier: &mut SignatureBarrier,
        CallContext { engine, team, .. }: CallContext<'_>,
        rank: usize,
        step: Step,
    ) -> bool {
        let at = team.my_rank * step.stride as usize;
        super::direct::receive_step(barrier, team, rank, |block| {
            if step.len > 0 {
                let room = received::make_room_in(block, engine, step.len as usize);
                self.ring.read_body(rank, self.number, at, room);
            }
        })
    }
}
