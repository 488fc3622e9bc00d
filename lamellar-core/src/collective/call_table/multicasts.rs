//! Takes the steps that partners have [multicast] into a call's slot.

use super::{CallTable, Calls, Slot};
use crate::Result;
use crate::collective::barrier::CallContext;
use crate::collective::barrier::multicast::{self, Multicasts};
use crate::collective::signature::CallNumber;
use crate::engine::Engine;

/// Lets the world's calls use the transport's multicast ring. Every PE does this after the same call.
pub(crate) fn open_ring(engine: &Engine) {
    let calls = &mut *CallTable::of(&engine.world).0.lock();
    calls.ring =
        multicast::ring_of(engine).inspect(|ring| ring.release_before(calls.oldest_multicast));
}

/// Takes the steps that have been multicast for the call's barrier, and returns whether one of them completes it.
#[inline]
pub(in crate::collective) fn receive(table: &CallTable, context: CallContext<'_>) -> Result<bool> {
    receive_into(&mut table.0.lock(), context)
}

/// As [`receive`], for a call that will not look again. Later steps come as messages.
pub(in crate::collective) fn receive_last(
    table: &CallTable,
    context: CallContext<'_>,
) -> Result<bool> {
    let calls = &mut *table.0.lock();
    if receive_into(calls, context)? {
        return Ok(true);
    }
    match slot_and_multicasts(calls, context.call_id.number()) {
        (slot, Some(multicasts)) if slot.barrier.first_awaited(context.team).next().is_some() => {
            multicasts.ring.ask_for_messages(multicasts.number);
            receive_into(calls, context)
        }
        _ => Ok(false),
    }
}

/// The slot of an open call, and its place in the multicast ring if the team has one.
#[inline]
pub(super) fn slot_and_multicasts(
    calls: &mut Calls,
    number: CallNumber,
) -> (&mut Slot, Option<Multicasts<'_>>) {
    let index = calls.index_of(number);
    let number = calls.oldest_multicast + u64::from(number.0.wrapping_sub(calls.oldest.0));
    (&mut calls.slots[index], calls.ring.as_mut().map(|ring| Multicasts { ring, number }))
}

#[inline]
fn receive_into(calls: &mut Calls, context: CallContext<'_>) -> Result<bool> {
    let (slot, Some(multicasts)) = slot_and_multicasts(calls, context.call_id.number()) else {
        return Ok(false);
    };
    let mut is_complete = false;
    for rank in slot.barrier.first_awaited(context.team) {
        if let Some(step) = multicasts.step_of(rank) {
            slot.check(step.call_id.signature(), rank, context.engine.my_pe)?;
            is_complete = multicasts.receive_step(&mut slot.barrier, context, rank, step);
        }
    }
    Ok(is_complete)
}
