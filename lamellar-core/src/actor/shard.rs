//! One actor, the bundles that wait for it, and who has it now.
//!
//! Whoever works on the actor takes it out of its shard, so no lock is held while user code runs.
//! Turns at the bundles and callers such as `with_local` alternate, and neither starves.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::Poll;

use super::Actor;
use super::bundle::{Label, Ticket};
use super::hub::{Group, Hub};
use super::turn::{AnyActor, take_turn};
use crate::engine::{Held, Occupant};
use crate::lock::Lock;
use crate::stall::{Subject, Waiting};
use crate::wakers::WaitList;

/// The bytes of bundles in one turn, unless the first is longer.
const TURN: usize = 128 << 10;

pub(super) struct Bundle {
    pub(super) label: Label,
    pub(super) bytes: Held,
    pub(super) group: Group,
    pub(super) ticket: Ticket,
}

#[repr(align(128))]
pub(super) struct Shard(Lock<State>);

struct State {
    actor: Option<Box<dyn AnyActor>>,
    bundles: VecDeque<Bundle>,
    callers: usize,
    waiting: WaitList,
}

impl Shard {
    pub(super) fn new<A: Actor>(actor: A) -> Self {
        let (bundles, waiting) = Default::default();
        Self(Lock::new(State { actor: Some(Box::new(actor)), bundles, callers: 0, waiting }))
    }
}

/// The sole use of an actor, which goes back when this is dropped.
pub(super) struct Claim {
    pub(super) group: Group,
    shard: usize,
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

    /// The bundles of the next turn.
    pub(super) fn take_bundles(&self) -> Vec<Bundle> {
        let (bundles, mut taken) = (&mut self.group.part.shards[self.shard].0.lock().bundles, 0);
        let next = || {
            let bundle = bundles.pop_front_if(|_| taken < TURN)?;
            taken += bundle.bytes.len().max(bundle.label.count as usize);
            Some(bundle)
        };
        std::iter::from_fn(next).collect()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let (actor, is_callers) = (self.actor.take(), self.is_callers);
        let bundles_come_first = is_callers && actor.is_some();
        Hub::change(&self.group, self.shard, bundles_come_first, |state| {
            state.callers -= usize::from(is_callers);
            state.actor = actor.or(state.actor.take());
        });
    }
}

impl Hub {
    pub(super) fn deliver(group: &Group, bundle: Bundle) {
        let shard = bundle.label.actor as usize % group.part.shards.len();
        Self::change(group, shard, false, |state| state.bundles.push_back(bundle));
    }

    pub(super) async fn claim(group: &Group, shard: usize) -> Claim {
        let (hub, Shard(state)) = (&group.part, &group.part.shards[shard]);
        state.lock().callers += 1;
        let mut claim = Claim { group: group.clone(), shard, actor: None, is_callers: true };
        let waiting = Waiting::new(&**hub.engine());
        let granted = poll_fn(|cx| {
            let mut state = state.lock();
            if let Some(actor) = state.actor.take() {
                return Poll::Ready(actor);
            }
            state.waiting.add(cx.waker());
            drop(state);
            waiting.on(Subject::Actor(hub.actor_name));
            hub.engine().about_to_wait();
            Poll::Pending
        });
        claim.actor = Some(granted.await);
        claim
    }

    /// Applies `change`, and then gives the actor, if it is free, to a turn or to the callers.
    ///
    /// Bundles wait only while a claim exists. So after shutdown, when each claim that ends drops
    /// them, none is left to keep its group alive.
    fn change(
        group: &Group,
        shard: usize,
        bundles_come_first: bool,
        change: impl FnOnce(&mut State),
    ) {
        let engine = group.part.engine();
        let mut state = group.part.shards[shard].0.lock();
        change(&mut state);
        let _discarded = engine.is_closed().then(|| std::mem::take(&mut state.bundles));
        let is_turn = !state.bundles.is_empty() && (bundles_come_first || state.callers == 0);
        let actor = state.actor.take_if(|_| is_turn);
        let _woken = state.actor.is_some().then(|| state.waiting.take());
        drop(state);
        if actor.is_some() {
            let claim = Claim { group: group.clone(), shard, actor, is_callers: false };
            engine
                .spawn(Occupant::Actor(group.part.actor_name), async { take_turn(claim) })
                .detach();
        }
    }
}
