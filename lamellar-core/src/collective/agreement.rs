//! The dissemination barrier with which every collective begins.
//!
//! All calls begin with the same pattern of signals, and the first round leaves when the call is
//! made. So if any two members' calls differ, two neighbours' do, and one of them sees it at once.
//! No member gets further until all have made the same call with good arguments. Later rounds
//! leave as signals arrive, whether or not the call's future is being polled.
//!
//! The signals can carry a little cargo, which makes a small collective no slower than a barrier.

use super::signature::Label;
use crate::engine::Engine;
use crate::engine::frame::{Header, Kind, Tag};
use crate::team::TeamState;
use crate::{Error, codec};

/// A round hears from one PE fewer than 2 to this power. With a high radix, PEs that share a core
/// each need it only once or twice.
const RADIX_BITS: u32 = 3;
const RADIX: usize = 1 << RADIX_BITS;

/// Enough for any team.
const ROUNDS: usize = 8;

/// The bit of a signal's tag that says that it carries an error in place of cargo. Below it are the
/// round and the sender's place in it.
const OBJECTS: u32 = 1 << 8;

/// A longer cargo buffer is not kept for the next call.
const KEPT_CARGO: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(super) enum Cargo<'a> {
    None,
    /// Every member's block reaches all (Bruck's all-gather), and they lie from this member's
    /// backwards.
    Block(&'a [u8]),
    /// What one member gives reaches all. The others give nothing.
    Rumour(&'a [u8]),
}

/// One PE's progress through a call's barrier, and through a second if the call has one.
#[derive(Default)]
pub(super) struct Agreement {
    /// For each round of both barriers, a bit for each partner heard.
    heard: [u8; 2 * ROUNDS],
    /// The round whose signals this PE has sent, while it is in a barrier.
    round: Option<usize>,
    /// The length of each member's block, or 0.
    block_len: usize,
    pub(super) cargo: Vec<u8>,
    /// Some member's bad arguments, this one's for preference.
    pub(super) objection: Option<Error>,
}

/// The call that an agreement belongs to.
#[derive(Clone, Copy)]
pub(super) struct Party<'a> {
    pub(super) engine: &'a Engine,
    pub(super) team: &'a TeamState,
    pub(super) label: Label,
}

impl Party<'_> {
    /// The PEs heard from before `round`, this one included.
    #[inline]
    fn reach(round: usize) -> usize {
        1 << ((round % ROUNDS) as u32 * RADIX_BITS)
    }

    /// The places of the partners of `round`. Each is as many reaches away.
    #[inline]
    fn places(&self, round: usize) -> std::ops::Range<usize> {
        1..RADIX.min(((self.team.size() - 1) >> Self::reach(round).trailing_zeros()) + 1)
    }
}

impl Agreement {
    #[inline]
    pub(super) fn begin(&mut self, party: Party<'_>, objection: Option<Error>, cargo: Cargo<'_>) {
        if objection.is_some() {
            self.objection = objection;
        }
        if let Cargo::Block(mine) | Cargo::Rumour(mine) = cargo {
            self.block_len = if matches!(cargo, Cargo::Block(_)) { mine.len() } else { 0 };
            self.load(0, mine);
        }
        self.enter(party, 0);
    }

    pub(super) fn begin_again(&mut self, party: Party<'_>) {
        self.block_len = 0;
        self.enter(party, ROUNDS);
    }

    #[inline]
    pub(super) fn is_reached(&self) -> bool {
        self.round.is_none()
    }

    /// The world ranks of the members that this PE waits for.
    pub(super) fn awaited(&self, party: Party<'_>) -> impl Iterator<Item = usize> {
        self.round.into_iter().flat_map(move |round| {
            let missing =
                party.places(round).filter(move |place| self.heard[round] & 1 << place == 0);
            missing.map(move |place| {
                party.team.pe_of(party.team.rank_before(place * Party::reach(round)))
            })
        })
    }

    /// Takes a signal, and returns whether it has completed the barrier.
    #[inline]
    pub(super) fn hear(&mut self, party: Party<'_>, header: Header, bytes: &[u8]) -> bool {
        let code = header.tag.handler() as u32;
        if code & OBJECTS != 0 {
            self.objection
                .get_or_insert_with(|| codec::decode(bytes).unwrap_or_else(|error| error));
        } else if !bytes.is_empty() {
            self.load(header.count as usize, bytes);
        }
        let round = ((code & !OBJECTS) >> RADIX_BITS) as usize;
        self.heard[round] |= 1 << (code as usize % RADIX);
        if self.round != Some(round) || !self.has_heard_all(party, round) {
            return false;
        }
        self.enter(party, round + 1);
        self.is_reached()
    }

    /// Makes it ready for another call, and takes back the cargo's buffer.
    #[inline]
    pub(super) fn reset(&mut self, cargo: &mut Vec<u8>) {
        (self.heard, self.round, self.block_len, self.objection) = ([0; _], None, 0, None);
        if (1..=KEPT_CARGO).contains(&cargo.capacity()) {
            std::mem::swap(&mut self.cargo, cargo);
        }
        self.cargo.clear();
    }

    #[inline]
    fn has_heard_all(&self, party: Party<'_>, round: usize) -> bool {
        self.heard[round].count_ones() as usize == party.places(round).len()
    }

    #[inline]
    fn load(&mut self, at: usize, bytes: &[u8]) {
        if self.cargo.len() == at {
            return self.cargo.extend_from_slice(bytes);
        }
        self.cargo.resize(self.cargo.len().max(at + bytes.len()), 0);
        self.cargo[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Sends the signals of `round`, and of each later one whose turn has already come.
    #[inline]
    fn enter(&mut self, party: Party<'_>, mut round: usize) {
        while Party::reach(round) < party.team.size() {
            party.places(round).for_each(|place| self.signal(party, round, place));
            if !self.has_heard_all(party, round) {
                self.round = Some(round);
                return;
            }
            round += 1;
        }
        self.round = None;
    }

    #[inline]
    fn signal(&self, Party { engine, team, label }: Party<'_>, round: usize, place: usize) {
        let (reach, code) = (Party::reach(round), (round * RADIX + place) as u32);
        let distance = place * reach;
        let send = |code, at: usize, bytes: &[u8]| {
            let header = Header::new(Tag::new(Kind::Signal, code), team.id, at as u32, usize::MAX);
            let head = label.after(header);
            let parts = [bytemuck::bytes_of(&head), bytes];
            engine.transmit(
                team.pe_of(team.rank_after(distance)),
                &parts[..2 - usize::from(bytes.is_empty())],
            );
        };
        match (&self.objection, self.block_len) {
            (Some(objection), _) => send(
                code | OBJECTS,
                0,
                &codec::to_bytes(objection).expect("an error can be encoded"),
            ),
            (None, 0) => send(code, 0, &self.cargo),
            (None, len) => {
                send(code, distance * len, &self.cargo[..len * reach.min(team.size() - distance)])
            }
        }
    }
}
