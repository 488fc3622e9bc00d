//! The dissemination barrier with which every collective begins.
//!
//! All calls begin with the same pattern of signals, and the first round leaves when the call is
//! made. So if any two members' calls differ, two neighbours' do, and one of them sees it at once.
//! No member gets further until all have made the same call with good arguments. Later rounds
//! leave as signals arrive, whether or not the call's future is being polled.
//!
//! The signals can carry a little cargo, which makes a small collective no slower than a barrier.
//!
//! Where hosts have several members, only their leaders [disseminate](tiered).

mod tiered;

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
/// round and the sender's place in it. Above it are the bits of a [tiered] barrier.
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
    host: Box<tiered::Host>,
}

/// The call that an agreement belongs to.
#[derive(Clone, Copy)]
pub(super) struct Party<'a> {
    pub(super) engine: &'a Engine,
    pub(super) team: &'a TeamState,
    pub(super) label: Label,
}

impl Party<'_> {
    #[inline]
    fn signal(self, to: usize, code: u32, at: usize, bytes: &[u8]) {
        let header = Header::new(Tag::new(Kind::Signal, code), self.team.id, at as u32, usize::MAX);
        let head = self.label.after(header);
        let parts = [bytemuck::bytes_of(&head), bytes];
        self.engine.transmit(self.team.pe_of(to), &parts[..2 - usize::from(bytes.is_empty())]);
    }
}

/// The members that disseminate, as one of them sees them.
trait Ring: Copy {
    fn size(self) -> usize;

    /// The rank of the one `distance` places on, going round. `distance` is at most the size.
    fn rank_after(self, distance: usize) -> usize;

    /// What goes `distance` places on, in a round with this `reach`.
    fn share(self, agreement: &Agreement, reach: usize, distance: usize) -> Share;

    /// The places of the partners of `round`. Each is as many reaches away.
    #[inline]
    fn places(self, round: usize) -> std::ops::Range<usize> {
        1..RADIX.min(((self.size() - 1) >> reach(round).trailing_zeros()) + 1)
    }
}

/// The cargo of one signal.
struct Share {
    /// For the signal's tag.
    bits: u32,
    /// Where it belongs.
    at: usize,
    /// How much of the front of the sender's cargo it is.
    len: usize,
}

/// The PEs heard from before `round`, this one included.
#[inline]
fn reach(round: usize) -> usize {
    1 << ((round % ROUNDS) as u32 * RADIX_BITS)
}

impl Ring for &TeamState {
    #[inline]
    fn size(self) -> usize {
        TeamState::size(self)
    }

    #[inline]
    fn rank_after(self, distance: usize) -> usize {
        TeamState::rank_after(self, distance)
    }

    #[inline]
    fn share(self, agreement: &Agreement, reach: usize, distance: usize) -> Share {
        match agreement.block_len {
            0 => Share { bits: 0, at: 0, len: agreement.cargo.len() },
            len => {
                Share { bits: 0, at: distance * len, len: len * reach.min(self.size() - distance) }
            }
        }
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
        self.start(party, 0);
    }

    pub(super) fn begin_again(&mut self, party: Party<'_>) {
        self.block_len = 0;
        self.start(party, ROUNDS);
    }

    #[inline]
    pub(super) fn is_reached(&self) -> bool {
        self.round.is_none()
    }

    /// The world rank of a member that this PE waits for, but that has gone.
    pub(super) fn deserter(&self, Party { engine, team, .. }: Party<'_>) -> Option<usize> {
        let has_gone = |&rank: &usize| engine.departure(team.pe_of(rank)).is_some();
        let rank = match team.tiers() {
            None => self.unheard(team, self.round?).find(has_gone),
            Some(_) => self.find_awaited_in_tiers(team, self.round?, has_gone),
        };
        rank.map(|rank| team.pe_of(rank))
    }

    /// Takes a signal, and returns whether it has completed the barrier.
    #[inline]
    pub(super) fn hear(&mut self, party: Party<'_>, header: Header, bytes: &[u8]) -> bool {
        let (code, at) = (header.tag.handler() as u32, header.count as usize);
        if code >= OBJECTS << 1 {
            return self.hear_in_tiers(party, code, at, bytes);
        }
        self.unpack(code, at, bytes);
        self.note(code).is_some_and(|round| self.advance(party, party.team, round))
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
    fn start(&mut self, party: Party<'_>, first_round: usize) {
        match party.team.tiers() {
            None => self.enter(party, party.team, first_round),
            Some(_) => self.start_in_tiers(party, first_round),
        }
    }

    /// Records a partner's signal, and gives its round if this PE is in it.
    #[inline]
    fn note(&mut self, code: u32) -> Option<usize> {
        let round = (code % OBJECTS) as usize / RADIX;
        self.heard[round] |= 1 << (code as usize % RADIX);
        self.round.filter(|&current| current == round)
    }

    /// Goes on from `round` if it is complete, and returns whether the last one is.
    #[inline]
    fn advance(&mut self, party: Party<'_>, ring: impl Ring, round: usize) -> bool {
        if !self.has_heard_all(ring, round) {
            return false;
        }
        self.enter(party, ring, round + 1);
        self.is_reached()
    }

    #[inline]
    fn has_heard_all(&self, ring: impl Ring, round: usize) -> bool {
        self.heard[round].count_ones() as usize == ring.places(round).len()
    }

    /// The ranks whose signals of `round` have yet to come.
    fn unheard(&self, ring: impl Ring, round: usize) -> impl Iterator<Item = usize> {
        let missing = ring.places(round).filter(move |place| self.heard[round] & 1 << place == 0);
        missing.map(move |place| ring.rank_after(ring.size() - place * reach(round)))
    }

    #[inline]
    fn unpack(&mut self, code: u32, at: usize, bytes: &[u8]) {
        if code & OBJECTS != 0 {
            self.objection
                .get_or_insert_with(|| codec::decode(bytes).unwrap_or_else(|error| error));
        } else if !bytes.is_empty() {
            self.load(at, bytes);
        }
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
    fn enter(&mut self, party: Party<'_>, ring: impl Ring, mut round: usize) {
        while reach(round) < ring.size() {
            for place in ring.places(round) {
                let distance = place * reach(round);
                let mut share = ring.share(self, reach(round), distance);
                share.bits |= (round * RADIX + place) as u32;
                self.signal(party, ring.rank_after(distance), share);
            }
            if !self.has_heard_all(ring, round) {
                self.round = Some(round);
                return;
            }
            round += 1;
        }
        self.round = None;
    }

    /// Sends the share, or else the objection.
    #[inline]
    fn signal(&self, party: Party<'_>, to: usize, Share { bits, at, len }: Share) {
        match &self.objection {
            None => party.signal(to, bits, at, &self.cargo[..len]),
            Some(objection) => {
                let reason = codec::to_bytes(objection).expect("an error can be encoded");
                party.signal(to, bits | OBJECTS, at, &reason);
            }
        }
    }
}
