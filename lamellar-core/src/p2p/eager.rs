//! Sending a slice before any receive has asked for it.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::bytes_of;

use super::service::{FIRST_CHUNK, NEXT_CHUNK, P2pService, WHOLE};
use super::{Envelope, Pair, message};
use crate::Team;
use crate::engine::frame::{CreditClass, Header};
use crate::engine::{credit, link};
use crate::transfer::{self, LOWEST_EAGER_LIMIT};

/// Sends `bytes` to the PE `pe` if they are short and it has room, and returns whether it did.
#[inline(always)]
pub(super) fn try_send(team: &Team, pe: usize, envelope: Envelope, bytes: &[u8]) -> bool {
    let engine = team.engine();

    let limit = transfer::eager_limit(engine.limits.window(CreditClass::Eager) as usize / 4);
    if bytes.len() > limit || !credit::has_eager_credit(engine, pe) {
        return false;
    }
    if bytes.len() <= LOWEST_EAGER_LIMIT {
        send_whole(team, pe, envelope, bytes);
    } else {
        send_chunks(team, pe, envelope, bytes);
    }
    credit::charge_eager(engine, pe, message::cost(bytes.len()));
    true
}

#[inline(always)]
fn send_whole(team: &Team, pe: usize, envelope: Envelope, bytes: &[u8]) {
    let head = Pair(Header::alone(WHOLE, team.id(), 0), envelope);
    link::transmit_data(team.engine(), &[pe], bytes_of(&head), bytes);
}

#[inline(never)]
fn send_chunks(team: &Team, pe: usize, envelope: Envelope, bytes: &[u8]) {
    let engine = team.engine();
    let mut chunks = transfer::chunks(engine, pe, bytes, 1);
    let Some(first) = chunks.next().filter(|first| first.len() < bytes.len()) else {
        return send_whole(team, pe, envelope, bytes);
    };
    let key = P2pService::of(engine).streams.fetch_add(1, Relaxed);
    let header = Header::alone(FIRST_CHUNK, team.id(), bytes.len() as u32);
    let head = Pair(Pair(header, envelope), key);
    link::transmit_data(engine, &[pe], bytes_of(&head), first);
    let head = Pair(Header::alone(NEXT_CHUNK, team.id(), 0), key);
    for chunk in chunks {
        link::transmit_data(engine, &[pe], bytes_of(&head), chunk);
    }
}
