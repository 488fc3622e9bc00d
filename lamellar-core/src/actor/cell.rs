//! One actor, and the queue of packets that wait for it.
//!
//! Whoever works on the actor takes it out of its cell, so no lock is held while user code runs. A
//! *turn* is a task that handles queued packets. Turns alternate with callers such as `with_local`,
//! so neither starves.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;

use lamellae::newer_std::pop_front_if;

use super::Actor;
use super::group_state::GroupHandle;
use super::packet::{CreditGuard, PacketHeader};
use super::turn::{AnyActor, take_turn};
use crate::base::lock::Lock;
use crate::base::records::{RunningJob, Subject};
use crate::base::wakers::WaitList;
use crate::engine::received::RecvBuf;
use crate::engine::run_queue;
use crate::engine::waits::Waiting;

/// The bytes of packets in one turn, unless the first is longer.
const TURN: usize = 128 << 10;

pub(super) struct Packet {
    pub(super) packet_header: PacketHeader,
    pub(super) bytes: RecvBuf,
    pub(super) group: GroupHandle,
    pub(super) credit: CreditGuard,
}

#[repr(align(128))]
pub(super) struct ActorCell(Lock<State>);

struct State {
    actor: Option<Box<dyn AnyActor>>,
    packets: VecDeque<Packet>,
    callers: usize,
    waiting: WaitList,
}

impl ActorCell {
    pub(super) fn new<A: Actor>(actor: A) -> Self {
        let (packets, waiting) = Default::default();
        Self(Lock::new(State { actor: Some(Box::new(actor)), packets, callers: 0, waiting }))
    }
}

/// Exclusive use of an actor, which goes back to its cell when this is dropped.
pub(super) struct Claim {
    pub(super) group: GroupHandle,
    cell: usize,
    actor: Option<Box<dyn AnyActor>>,
    is_callers: bool,
}

impl Claim {
    pub(super) fn actor(&mut self) -> &mut dyn AnyActor {
        self.actor.as_deref_mut().expect("the claim has been granted")
    }

    pub(super) fn actor_as<A: Actor>(&mut self) -> &mut A {
        (self.actor() as &mut dyn std::any::Any).downcast_mut().expect("the group has this type")
    }

    /// The packets of the next turn.
    pub(super) fn take_packets(&self) -> Vec<Packet> {
        let (packets, mut taken) = (&mut self.group.part.cells[self.cell].0.lock().packets, 0);
        let next = || {
            let packet = pop_front_if(packets, |_| taken < TURN)?;
            taken += packet.bytes.len().max(packet.packet_header.count as usize);
            Some(packet)
        };
        std::iter::from_fn(next).collect()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (actor, is_callers) = (self.actor.take(), self.is_callers);
        let packets_come_first = is_callers && actor.is_some();
        change(&self.group, self.cell, packets_come_first, |state| {
            state.callers -= usize::from(is_callers);
            state.actor = actor.or(state.actor.take());
        });
    }
}

pub(super) fn deliver(group: &GroupHandle, packet: Packet) {
    let cell = packet.packet_header.actor as usize % group.part.cells.len();
    change(group, cell, false, |state| state.packets.push_back(packet));
}

pub(super) async fn claim(group: &GroupHandle, cell: usize) -> Claim {
    let (group_state, ActorCell(state)) = (&group.part, &group.part.cells[cell]);
    state.lock().callers += 1;
    let mut claim = Claim { group: group.clone(), cell, actor: None, is_callers: true };
    let waiting = Waiting::new(&**group_state.engine());
    let granted = poll_fn(|cx| {
        let mut state = state.lock();
        if let Some(actor) = state.actor.take() {
            return Poll::Ready(actor);
        }
        state.waiting.add(cx.waker());
        drop(state);
        waiting.on(Subject::Actor(group_state.actor_name));
        group_state.engine().about_to_wait();
        Poll::Pending
    });
    claim.actor = Some(granted.await);
    claim
}

/// Claims every cell. All callers take them in the same order, so none waits for another in a cycle.
pub(super) async fn claim_all(group: &GroupHandle) -> Vec<Claim> {
    let mut claims = Vec::new();
    for cell in 0..group.part.cells.len() {
        claims.push(claim(group, cell).await);
    }
    claims
}

/// Applies `change`, and then gives the actor, if it is free, to a turn or to the callers.
///
/// Packets wait only while a claim exists. So after shutdown, when each claim that ends drops
/// them, none is left to keep its group alive.
fn change(
    group: &GroupHandle,
    cell: usize,
    packets_come_first: bool,
    change: impl FnOnce(&mut State),
) {
    let engine = group.part.engine();
    let mut state = group.part.cells[cell].0.lock();
    change(&mut state);
    let _discarded = engine.is_closed().then(|| std::mem::take(&mut state.packets));
    let is_turn = !state.packets.is_empty() && (packets_come_first || state.callers == 0);
    let actor = state.actor.take_if(|_| is_turn);
    let _woken = state.actor.is_some().then(|| state.waiting.take());
    drop(state);
    if actor.is_some() {
        let claim = Claim { group: group.clone(), cell, actor, is_callers: false };
        let what = RunningJob::Actor(group.part.actor_name);
        run_queue::spawn_detached(engine, what, Box::pin(async { take_turn(claim) }));
    }
}
