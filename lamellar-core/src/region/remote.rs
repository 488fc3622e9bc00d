//! Puts, gets and atomics by messages, for a block that this process cannot map.
//!
//! Requests are batched like any other message. The owner serves them as they arrive, with no user
//! code and no worker permit, so a blocked handler delays none.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::atomics::{self, Update};
use super::part::Part;
use super::runs::{Destination, Origin, Runs, pieces_for_each, pieces_of};
use super::service::ACCESS;
use crate::engine::credit::REQUEST_WEIGHT;
use crate::engine::frame::{self, DIRECT_REPLY, Header, PREFIX, RequestId, Tag};
use crate::engine::outbox::{self, Admission, Route};
use crate::engine::requests::OutputType;
use crate::engine::{Engine, link};
use crate::transfer::pipeline;
use crate::{Reply, Result, Value};

/// The most data in one record.
pub(super) const PIECE: usize = 16 << 10;

/// What one call keeps in flight, counting each record's weight.
const IN_FLIGHT: usize = 512 << 10;

const PUT: u64 = 0;
const GET: u64 = 1;
const UPDATE: u64 = 2;

/// In place of the number of a request that wants no answer.
const UNANSWERED: RequestId = RequestId(u32::MAX);

/// Leads a request. A put's data or an `Update` follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Access {
    region: u64,
    offset: usize,
    /// The operation in the low byte, and the length of a get above it.
    action: u64,
}

fn append(part: &Part, pe: usize, id: RequestId, access: Access, body: &[u8]) -> Result<Admission> {
    let name = || "(accesses to memory)";
    let route =
        Route::new(part.team.group_ref(), pe, Tag::new(ACCESS, 0), REQUEST_WEIGHT, Some(name));
    outbox::append_bytes(part.team.engine(), route, id, [bytes_of(&access), body])
}

fn request<T: Value>(part: &Part, pe: usize, access: Access, body: &[u8]) -> Reply<T> {
    let (team, send) = (&part.team, |id| append(part, pe, id, access, body));
    Reply::of_request(team, (pe, team.group_ref().peer(pe)), OutputType::own(), send)
}

/// An empty put, which only wakes the block's owner.
pub(super) fn wake_owner(region: u64, part: &Part, pe: usize) {
    // An owner that has gone needs no waking.
    let _ = append(part, pe, UNANSWERED, Access { region, offset: 0, action: PUT }, &[]);
}

/// Puts at most [`PIECE`] bytes, and allocates nothing.
pub(super) fn put_piece(
    region: u64,
    part: &Part,
    pe: usize,
    offset: usize,
    bytes: &[u8],
) -> Reply<()> {
    request(part, pe, Access { region, offset, action: PUT }, bytes)
}

pub(super) async fn put(
    region: u64,
    part: &Part,
    pes: Vec<usize>,
    runs: Runs,
    origin: Origin<'_>,
) -> Result<()> {
    let mut staged = Vec::new();
    let pieces = pieces_for_each(runs, PIECE, pes.len());
    let start = |(target, offset): (usize, usize), place: Range<usize>| {
        let bytes = match origin {
            Origin::Private(bytes) => &bytes[place],
            Origin::Mapped(pages, start) => {
                // Each piece is read once, for the first of the PEs.
                if target == 0 {
                    staged.resize(place.len(), 0);
                    pages.read(start + place.start, &mut staged)?;
                }
                &staged
            }
        };
        Ok(put_piece(region, part, pes[target], offset, bytes))
    };
    pipeline::run(pieces, IN_FLIGHT, start, |(), _| Ok(())).await
}

pub(super) async fn get(
    region: u64,
    part: &Part,
    pe: usize,
    runs: Runs,
    mut destination: Destination<'_>,
) -> Result<()> {
    let start = |offset, place: Range<usize>| {
        let action = (place.len() as u64) << 8 | GET;
        Ok(request(part, pe, Access { region, offset, action }, &[]))
    };
    let unload = |bytes: Vec<u8>, place| destination.fill(place, Origin::Private(&bytes));
    pipeline::run(pieces_of(runs, PIECE), IN_FLIGHT, start, unload).await
}

pub(super) fn update(
    region: u64,
    part: &Part,
    pe: usize,
    offset: usize,
    update: Update,
) -> Reply<u64> {
    request(part, pe, Access { region, offset, action: UPDATE }, bytes_of(&update))
}

/// Serves a run of requests from `source`, and answers at once.
pub(super) fn serve_accesses(engine: &Engine, source: usize, mut records: &[u8]) {
    let mut answers = engine.pool.take(2 * PIECE);
    let send = |answers: &mut Vec<u8>| {
        link::transmit(engine, source, &[Header::alone(DIRECT_REPLY, 0, 0).as_bytes(), answers]);
        answers.clear();
    };
    while let Some((record, rest)) = frame::split_record(records) {
        records = rest;
        let (id, record) = RequestId::split(record);
        let start = answers.len();
        answers.extend([0; PREFIX].into_iter().chain(id.0.to_ne_bytes()));
        // A region can have ended only if the request's future was dropped, so any answer will do.
        let _ = serve(engine, record.bytes, &mut answers);
        let (prefix, answer) = answers[start..].split_at_mut(PREFIX);
        prefix.copy_from_slice(&frame::prefix(answer.len(), false));
        if id.0 == UNANSWERED.0 {
            answers.truncate(start);
        }
        if answers.len() >= PIECE - PIECE / 8 || records.is_empty() && !answers.is_empty() {
            send(&mut answers);
        }
    }
    engine.pool.give(answers);
}

/// Appends the answer, encoded as the `()`, `Vec<u8>` or `u64` that the requester expects.
fn serve(engine: &Engine, request: &[u8], answer: &mut Vec<u8>) -> Option<()> {
    let (access, body) = request.split_at(size_of::<Access>());
    let Access { region, offset, action } = bytemuck::pod_read_unaligned(access);
    let part = engine.objects.find(region)?.part::<Part>()?;
    let (member, pages) = part.local().ok()?;
    match action & 0xff {
        PUT => pages.write(offset, body).ok().map(|()| part.after_copy(member, pages)),
        GET if action >> 8 > PIECE as u64 => None,
        GET => {
            answer.extend((action >> 8).to_le_bytes());
            let start = answer.len();
            answer.resize(start + (action >> 8) as usize, 0);
            pages.read(offset, &mut answer[start..]).ok()
        }
        _ => {
            let previous = atomics::update_directly(
                &part,
                member,
                pages,
                offset,
                bytemuck::pod_read_unaligned(body),
            )
            .ok()?;
            answer.extend(previous.to_le_bytes());
            Some(())
        }
    }
}
