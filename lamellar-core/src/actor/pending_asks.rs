//! Responses that have arrived, and wait for their asker.

use std::task::{Poll, Waker};

use super::framing::Layout;
use super::group_state::ActorGroupState;
use super::packet::{AskId, PacketHeader, Purpose};
use crate::base::codec;
use crate::base::completion::KeyedCompletions;
use crate::base::lock::Lock;
use crate::base::wakers::WakeOnDrop;
use crate::engine::received::{self, RecvBuf};
use crate::engine::{returned_errors, unobserved};
use crate::{Error, Result};

/// One actor's responses to `left` requests in a row.
pub(super) struct Responses {
    pub(super) actor: usize,
    pub(super) left: u32,
    /// The encoded replies, or the error that one request met.
    pub(super) body: Result<RecvBuf>,
    pub(super) layout: Layout,
    /// How much of the body has been read.
    pub(super) at: usize,
}

/// For each call that asks, the responses that it has not taken yet.
#[derive(Default)]
pub(super) struct PendingAsks(Lock<KeyedCompletions<Vec<Responses>>>);

pub(super) fn open_ask(state: &ActorGroupState) -> AskId {
    state.pending_asks.0.lock().open(Vec::new())
}

/// Failures among the responses that nobody has read, now or later, go to `quiesce`.
pub(super) fn close_ask(
    state: &ActorGroupState,
    id: AskId,
    unread: impl Iterator<Item = Responses>,
) {
    let ask = state.pending_asks.0.lock().close(id);
    for responses in unread.chain(ask.state) {
        discard(state, responses);
    }
}

fn discard(state: &ActorGroupState, Responses { actor, left, body, layout, at }: Responses) {
    let (body, report) = match (body, state.report_err) {
        (Ok(body), Some(report)) => (body, report),
        (Ok(body), None) => return received::recycle(state.engine(), body),
        (Err(error), _) => {
            return unobserved::note_failure(state.engine(), state.team.group(), error);
        }
    };
    let from = state.responder(actor);
    returned_errors::report_later(
        state.engine(),
        state.team.group().clone(),
        move |engine, team| {
            let (bytes, _handles) = body.open();
            let mut unread = &bytes[at..];
            for _ in 0..left {
                let (format, reply) = layout.take(&mut unread);
                if codec::is_encoded_err(format, reply) {
                    report(engine, team, from, format, reply);
                }
            }
        },
    );
}

pub(super) fn accept_responses(
    state: &ActorGroupState,
    packet_header: PacketHeader,
    bytes: RecvBuf,
) {
    let layout = packet_header.layout(&bytes);
    let (id, body) = match packet_header.purpose() {
        Purpose::Failure(id) => {
            (id, Err(codec::decode::<Error>(&bytes).unwrap_or_else(|error| error)))
        }
        Purpose::Responses(id) => (id, Ok(bytes)),
        _ => unreachable!("those go to an actor"),
    };
    let responses = Responses {
        actor: packet_header.actor as usize,
        left: packet_header.count,
        body,
        layout,
        at: 0,
    };
    let mut table = state.pending_asks.0.lock();
    let Some(ask) = table.get(id) else {
        drop(table);
        return discard(state, responses);
    };
    ask.state.push(responses);
    let asker = ask.take_waker();
    drop(table);
    if let Some(asker) = asker {
        asker.wake();
    }
}

pub(super) fn wake_askers(state: &ActorGroupState) {
    let mut woken = WakeOnDrop::default();
    state.pending_asks.0.lock().wake_all(&mut woken);
}

/// Takes what has arrived, once there is any.
pub(super) fn poll_responses(
    state: &ActorGroupState,
    id: AskId,
    waker: &Waker,
) -> Poll<Result<Vec<Responses>>> {
    let mut table = state.pending_asks.0.lock();
    let ask = table.get(id).expect("the ask is open");
    if !ask.state.is_empty() {
        return Poll::Ready(Ok(std::mem::take(&mut ask.state)));
    }
    ask.register(waker);
    drop(table);
    state.check_members()?;
    state.engine().about_to_wait();
    Poll::Pending
}
