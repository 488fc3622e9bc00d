//! The dissemination barrier with which every collective begins.
//!
//! All calls begin with the same pattern of barrier steps, and the first round leaves when the call is
//! made. So if any two members' calls differ, two neighbours' do, and one of them sees it at once.
//! No member gets further until all have made the same call with good arguments. Later rounds
//! leave as barrier steps arrive, whether or not the call's future is being polled.
//!
//! The barrier steps can carry a little inline data, which makes a small collective no slower than a barrier.
//!
//! Where hosts have several members, only their leaders [disseminate](hierarchical).

mod hierarchical;

use super::service::BARRIER_STEP;
use super::signature::CallId;
use crate::Error;
use crate::base::codec;
use crate::engine::frame::{Header, Tag};
use crate::engine::group::Group;
use crate::engine::{Engine, link};

/// A round hears from one PE fewer than 2 to this power. With a high radix, PEs that share a core
/// each need it only once or twice.
const RADIX_BITS: u32 = 3;
const RADIX: usize = 1 << RADIX_BITS;

/// Enough for any team.
const ROUNDS: usize = 8;

/// The bit of a barrier step's tag that says that it carries an error in place of inline data. Below it are the
/// round and the sender's place in it. Above it are the bits of a [hierarchical] barrier.
const HAS_ERROR: u32 = 1 << 8;

/// A longer inline data buffer is not kept for the next call.
const KEPT_INLINE: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(super) enum Inline<'a> {
    None,
    /// Every member's block reaches all (Bruck's all-gather), and they lie from this member's
    /// backwards.
    Block(&'a [u8]),
    /// What one member gives reaches all. The others give nothing.
    Broadcast(&'a [u8]),
}

/// One PE's progress through a call's barrier, and through a second if the call has one.
#[derive(Default)]
pub(super) struct SignatureBarrier {
    /// For each round of both barriers, a bit for each partner heard.
    received: [u8; 2 * ROUNDS],
    /// The round whose barrier steps this PE has sent, while it is in a barrier.
    round: Option<usize>,
    /// The length of each member's block, or 0.
    block_len: usize,
    pub(super) inline: Vec<u8>,
    /// Some member's bad arguments, this one's for preference.
    pub(super) argument_error: Option<Error>,
    host: Box<hierarchical::Host>,
}

/// The call that an barrier belongs to.
#[derive(Clone, Copy)]
pub(super) struct CallContext<'a> {
    pub(super) engine: &'a Engine,
    pub(super) team: &'a Group,
    pub(super) call_id: CallId,
}

impl CallContext<'_> {
    #[inline]
    fn send_step(self, to: usize, code: u32, at: usize, bytes: &[u8]) {
        let header = Header::new(Tag::new(BARRIER_STEP, code), self.team.id, at as u32, usize::MAX);
        let head = self.call_id.after(header);
        let parts = [bytemuck::bytes_of(&head), bytes];
        link::transmit(
            self.engine,
            self.team.pe_of(to),
            &parts[..2 - usize::from(bytes.is_empty())],
        );
    }
}

/// The members that disseminate, as one of them sees them.
trait Ring: Copy {
    fn size(self) -> usize;

    /// The rank of the one `distance` places on, going round. `distance` is at most the size.
    fn rank_after(self, distance: usize) -> usize;

    /// What goes `distance` places on, in a round with this `reach`.
    fn share(self, barrier: &SignatureBarrier, reach: usize, distance: usize) -> Share;

    /// The places of the partners of `round`. Each is as many reaches away.
    #[inline]
    fn places(self, round: usize) -> std::ops::Range<usize> {
        1..RADIX.min(((self.size() - 1) >> reach(round).trailing_zeros()) + 1)
    }
}

/// The inline data of one barrier step.
struct Share {
    /// For the barrier step's tag.
    bits: u32,
    /// Where it belongs.
    at: usize,
    /// How much of the front of the sender's inline data it is.
    len: usize,
}

/// The PEs heard from before `round`, this one included.
#[inline]
fn reach(round: usize) -> usize {
    1 << ((round % ROUNDS) as u32 * RADIX_BITS)
}

impl Ring for &Group {
    #[inline]
    fn size(self) -> usize {
        Group::size(self)
    }

    #[inline]
    fn rank_after(self, distance: usize) -> usize {
        Group::rank_after(self, distance)
    }

    #[inline]
    fn share(self, barrier: &SignatureBarrier, reach: usize, distance: usize) -> Share {
        match barrier.block_len {
            0 => Share { bits: 0, at: 0, len: barrier.inline.len() },
            len => {
                Share { bits: 0, at: distance * len, len: len * reach.min(self.size() - distance) }
            }
        }
    }
}

impl SignatureBarrier {
    #[inline]
    pub(super) fn begin(
        &mut self,
        context: CallContext<'_>,
        argument_error: Option<Error>,
        inline: Inline<'_>,
    ) {
        if argument_error.is_some() {
            self.argument_error = argument_error;
        }
        if let Inline::Block(mine) | Inline::Broadcast(mine) = inline {
            self.block_len = if matches!(inline, Inline::Block(_)) { mine.len() } else { 0 };
            self.load(0, mine);
        }
        self.start(context, 0);
    }

    pub(super) fn begin_again(&mut self, context: CallContext<'_>) {
        self.block_len = 0;
        self.start(context, ROUNDS);
    }

    #[inline]
    pub(super) fn is_reached(&self) -> bool {
        self.round.is_none()
    }

    /// The world rank of a member that this PE waits for, but that has gone.
    pub(super) fn departed_partner(
        &self,
        CallContext { engine, team, .. }: CallContext<'_>,
    ) -> Option<usize> {
        let has_gone = |&rank: &usize| engine.departure(team.pe_of(rank)).is_some();
        let rank = match team.hierarchy() {
            None => self.missing_partners(team, self.round?).find(has_gone),
            Some(_) => hierarchical::find_awaited(self, team, self.round?, has_gone),
        };
        rank.map(|rank| team.pe_of(rank))
    }

    /// Takes a barrier step, and returns whether it has completed the barrier.
    #[inline]
    pub(super) fn receive_step(
        &mut self,
        context: CallContext<'_>,
        header: Header,
        bytes: &[u8],
    ) -> bool {
        let (code, at) = (header.tag.operand() as u32, header.count as usize);
        if code >= HAS_ERROR << 1 {
            return hierarchical::receive_step(self, context, code, at, bytes);
        }
        self.unpack(code, at, bytes);
        self.note(code).is_some_and(|round| self.advance(context, context.team, round))
    }

    /// Makes it ready for another call, and takes back the inline data's buffer.
    #[inline]
    pub(super) fn reset(&mut self, inline: &mut Vec<u8>) {
        (self.received, self.round, self.block_len, self.argument_error) = ([0; _], None, 0, None);
        if (1..=KEPT_INLINE).contains(&inline.capacity()) {
            std::mem::swap(&mut self.inline, inline);
        }
        self.inline.clear();
    }

    #[inline]
    fn start(&mut self, context: CallContext<'_>, first_round: usize) {
        match context.team.hierarchy() {
            None => self.enter(context, context.team, first_round),
            Some(_) => hierarchical::start(self, context, first_round),
        }
    }

    /// Records a partner's barrier step, and gives its round if this PE is in it.
    #[inline]
    fn note(&mut self, code: u32) -> Option<usize> {
        let round = (code % HAS_ERROR) as usize / RADIX;
        self.received[round] |= 1 << (code as usize % RADIX);
        self.round.filter(|&current| current == round)
    }

    /// Goes on from `round` if it is complete, and returns whether the last one is.
    #[inline]
    fn advance(&mut self, context: CallContext<'_>, ring: impl Ring, round: usize) -> bool {
        if !self.has_received_all(ring, round) {
            return false;
        }
        self.enter(context, ring, round + 1);
        self.is_reached()
    }

    #[inline]
    fn has_received_all(&self, ring: impl Ring, round: usize) -> bool {
        self.received[round].count_ones() as usize == ring.places(round).len()
    }

    /// The ranks whose barrier steps of `round` have yet to come.
    fn missing_partners(&self, ring: impl Ring, round: usize) -> impl Iterator<Item = usize> {
        let missing =
            ring.places(round).filter(move |place| self.received[round] & 1 << place == 0);
        missing.map(move |place| ring.rank_after(ring.size() - place * reach(round)))
    }

    #[inline]
    fn unpack(&mut self, code: u32, at: usize, bytes: &[u8]) {
        if code & HAS_ERROR != 0 {
            self.argument_error
                .get_or_insert_with(|| codec::decode(bytes).unwrap_or_else(|error| error));
        } else if !bytes.is_empty() {
            self.load(at, bytes);
        }
    }

    #[inline]
    fn load(&mut self, at: usize, bytes: &[u8]) {
        if self.inline.len() == at {
            return self.inline.extend_from_slice(bytes);
        }
        self.inline.resize(self.inline.len().max(at + bytes.len()), 0);
        self.inline[at..][..bytes.len()].copy_from_slice(bytes);
    }

    /// Sends the barrier steps of `round`, and of each later one whose turn has already come.
    #[inline]
    fn enter(&mut self, context: CallContext<'_>, ring: impl Ring, mut round: usize) {
        while reach(round) < ring.size() {
            for place in ring.places(round) {
                let distance = place * reach(round);
                let mut share = ring.share(self, reach(round), distance);
                share.bits |= (round * RADIX + place) as u32;
                self.send_step(context, ring.rank_after(distance), share);
            }
            if !self.has_received_all(ring, round) {
                self.round = Some(round);
                return;
            }
            round += 1;
        }
        self.round = None;
    }

    /// Sends the share, or else the argument error.
    #[inline]
    fn send_step(&self, context: CallContext<'_>, to: usize, Share { bits, at, len }: Share) {
        match &self.argument_error {
            None => context.send_step(to, bits, at, &self.inline[..len]),
            Some(argument_error) => {
                let reason = codec::to_bytes(argument_error).expect("an error can be encoded");
                context.send_step(to, bits | HAS_ERROR, at, &reason);
            }
        }
    }
}
