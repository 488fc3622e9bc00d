//! Puts, gets and atomics by messages, for a block that this process cannot map.
//!
//! Requests are batched like any other message. The owner serves them as they arrive, with no user
//! code and no seat, so a blocked handler delays none.

use std::collections::VecDeque;
use std::ops::Range;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::access::{Destination, Origin, Runs};
use super::atomics::Update;
use super::part::Part;
use crate::engine::frame::{self, Header, Kind, PREFIX, RequestId, Tag};
use crate::engine::{Engine, REQUEST_WEIGHT, Route};
use crate::transfer::pieces;
use crate::{Reply, Result, Value};

/// The most data in one record.
pub(super) const PIECE: usize = 16 << 10;

/// What one call keeps in flight, counting each record's weight.
const IN_FLIGHT: usize = 512 << 10;

const PUT: u64 = 0;
const GET: u64 = 1;
const UPDATE: u64 = 2;

/// Leads a request. A put's data or an `Update` follows.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Access {
    region: u64,
    offset: usize,
    /// What to do, below the length of a get.
    action: u64,
}

fn request<T: Value>(part: &Part, pe: usize, access: Access, body: &[u8]) -> Reply<T> {
    let route =
        Route { pe, team: &part.team, tag: Tag::new(Kind::Access, 0), weight: REQUEST_WEIGHT };
    Reply::of_request(part.team.engine(), pe, |id| {
        part.team.engine().append_bytes(route, id, [bytes_of(&access), body])
    })
}

/// Each piece's offset in the block, and its place at the local end.
fn pieces_of(runs: Runs) -> impl Iterator<Item = (usize, Range<usize>)> + Send {
    runs.iter().flat_map(|(at, run)| {
        pieces(run.clone(), PIECE, 1).map(move |piece| (at + piece.start - run.start, piece))
    })
}

/// Requests that await their answers, oldest first, each with its place at the local end.
struct Flights<T> {
    queue: VecDeque<(Reply<T>, Range<usize>)>,
    weight: usize,
}

impl<T> Flights<T> {
    fn new() -> Self {
        Self { queue: VecDeque::new(), weight: 0 }
    }

    fn push(&mut self, reply: Reply<T>, place: Range<usize>) {
        self.weight += place.len() + REQUEST_WEIGHT as usize;
        self.queue.push_back((reply, place));
    }

    /// The oldest, while more than `weight` is in flight.
    fn pop_above(&mut self, weight: usize) -> Option<(Reply<T>, Range<usize>)> {
        let (reply, place) = self.queue.pop_front_if(|_| self.weight > weight)?;
        self.weight -= place.len() + REQUEST_WEIGHT as usize;
        Some((reply, place))
    }
}

impl Flights<()> {
    async fn land(&mut self, until: usize) -> Result<()> {
        while let Some((reply, _)) = self.pop_above(until) {
            reply.await?;
        }
        Ok(())
    }
}

impl Flights<Vec<u8>> {
    async fn land_in(&mut self, until: usize, destination: &mut Destination<'_>) -> Result<()> {
        while let Some((reply, place)) = self.pop_above(until) {
            destination.fill(place, Origin::Private(&reply.await?))?;
        }
        Ok(())
    }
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
    let (mut flights, mut staged) = (Flights::new(), Vec::new());
    for (offset, place) in pieces_of(runs).take_while(|_| !pes.is_empty()) {
        let bytes = match origin {
            Origin::Private(bytes) => &bytes[place.clone()],
            Origin::Mapped(pages, start) => {
                staged.resize(place.len(), 0);
                pages.read(start + place.start, &mut staged)?;
                &staged
            }
        };
        for &pe in &pes {
            flights.push(put_piece(region, part, pe, offset, bytes), place.clone());
        }
        flights.land(IN_FLIGHT).await?;
    }
    flights.land(0).await
}

pub(super) async fn get(
    region: u64,
    part: &Part,
    pe: usize,
    runs: Runs,
    mut destination: Destination<'_>,
) -> Result<()> {
    let mut flights = Flights::new();
    for (offset, place) in pieces_of(runs) {
        let action = (place.len() as u64) << 8 | GET;
        flights.push(request(part, pe, Access { region, offset, action }, &[]), place);
        flights.land_in(IN_FLIGHT, &mut destination).await?;
    }
    flights.land_in(0, &mut destination).await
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
pub(crate) fn serve_accesses(engine: &Engine, source: usize, mut records: &[u8]) {
    let mut answers = engine.pool.take(2 * PIECE);
    let send = |answers: &mut Vec<u8>| {
        engine.transmit(source, &[Header::alone(Kind::Outcome, 0, 0).as_bytes(), answers]);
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
        if answers.len() >= PIECE - PIECE / 8 || records.is_empty() {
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
    let (site, pages) = part.local().ok()?;
    match action & 0xff {
        PUT => pages.write(offset, body).ok().map(|()| part.after_copy(site, pages)),
        GET => {
            answer.extend((action >> 8).to_le_bytes());
            let start = answer.len();
            answer.resize(start + (action >> 8) as usize, 0);
            pages.read(offset, &mut answer[start..]).ok()
        }
        _ => {
            let previous = part
                .update_directly(site, pages, offset, bytemuck::pod_read_unaligned(body))
                .ok()?;
            answer.extend(previous.to_le_bytes());
            Some(())
        }
    }
}
