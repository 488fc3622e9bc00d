//! The dissemination barrier with which every collective begins.
//!
//! All collectives begin with the same pattern of messages, and the first round is sent when the call
//! is made. If any two members' calls differ, so do those of two neighbours, and one of those detects
//! it at once. No member proceeds until all have made the same call with valid arguments. Later
//! rounds are sent as steps arrive, whether or not the call's future is being polled.
//!
//! Steps can carry a little inline data, so a small collective costs no more than a barrier. In a small
//! team every member is a partner, and each step can carry a longer block [directly](direct).
//!
//! Where hosts have several members, only their leaders [disseminate](hierarchical).

pub(super) mod direct;
mod hierarchical;
pub(super) mod multicast;

use self::multicast::Multicasts;
use super::service::BARRIER_STEP;
use super::signature::CallId;
use crate::Error;
use crate::base::codec;
use crate::engine::frame::{Header, Tag};
use crate::engine::group::Group;
use crate::engine::{Engine, link};

/// A PE has up to `RADIX - 1` partners per round. A high radix means few rounds, so PEs that share a
/// core each need to be scheduled only once or twice.
const RADIX_BITS: u32 = 3;
const RADIX: usize = 1 << RADIX_BITS;

/// Enough for any team.
const ROUNDS: usize = 8;

/// Set in a step's tag if it carries an argument error instead of inline data. The lower bits hold
/// the round and the partner number, and the higher bits are the flags of a [hierarchical] barrier.
const HAS_ERROR: u32 = 1 << 8;

/// The largest capacity at which the inline buffer is reused for the next call.
const KEPT_INLINE: usize = 4 << 10;

#[derive(Clone, Copy)]
pub(super) enum Inline<'a> {
    None,
    /// Every member's block reaches all (Bruck's all-gather). The blocks are stored in descending
    /// rank order, starting with this member's and wrapping around.
    Block(&'a [u8]),
    /// The root's bytes reach all. The other members pass `None`.
    Broadcast(&'a [u8]),
    /// Only for a team that [has one round](direct::suits).
    Direct(direct::Sends<'a>),
}

/// One PE's progress through a call's barrier, and through a second if the call has one.
#[derive(Default)]
pub(super) struct SignatureBarrier {
    /// For each round of both barriers, one bit per partner whose step has arrived.
    received: [u8; 2 * ROUNDS],
    /// The last round that this PE has sent, or `None` outside a barrier.
    round: Option<usize>,
    /// The length of each member's block, or 0.
    block_len: usize,
    pub(super) inline: Vec<u8>,
    pub(super) blocks: direct::Blocks,
    /// An error in some member's arguments. This member's own takes precedence.
    pub(super) argument_error: Option<Error>,
    host: Box<hierarchical::HostState>,
}

/// The call that a barrier belongs to.
#[derive(Clone, Copy)]
pub(super) struct CallContext<'a> {
    pub(super) engine: &'a Engine,
    pub(super) team: &'a Group,
    pub(super) call_id: CallId,
}

impl CallContext<'_> {
    /// Each send waits for its cache miss, so those of the later ones start now.
    #[inline]
    fn prepare_sends(self) {
        for partner in 2..RADIX.min(self.team.size()) {
            link::prepare(self.engine, self.team.pe_of(self.team.rank_after(partner)));
        }
    }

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

/// The PEs that run the dissemination barrier, as seen from one of them.
trait Ring: Copy {
    fn size(self) -> usize;

    /// The rank `distance` positions ahead, wrapping around. `distance` is at most the size.
    fn rank_after(self, distance: usize) -> usize;

    /// The inline data for the PE `distance` positions ahead, in a round with this `stride`.
    fn payload(self, barrier: &SignatureBarrier, stride: usize, distance: usize) -> Payload;

    /// The partner numbers of `round`. Partner `n` is `n` strides away.
    #[inline]
    fn partners(self, round: usize) -> std::ops::Range<usize> {
        1..RADIX.min(((self.size() - 1) >> stride(round).trailing_zeros()) + 1)
    }
}

/// The inline data of one barrier step.
struct Payload {
    /// Flags for the step's tag.
    bits: u32,
    /// The offset in the receiver's inline data, unless the flags give it another meaning.
    at: usize,
    /// The length of the prefix of the sender's inline data that is sent.
    len: usize,
}

/// The distance between the partners of `round`, which is also how many PEs earlier rounds cover.
#[inline]
fn stride(round: usize) -> usize {
    1 << ((round % ROUNDS) as u32 * RADIX_BITS)
}

/// The ranks of the partners in `round` that have no bit in `received`.
#[inline]
fn missing_partners(ring: impl Ring, round: usize, received: u8) -> impl Iterator<Item = usize> {
    let missing = ring.partners(round).filter(move |partner| received & 1 << partner == 0);
    missing.map(move |partner| ring.rank_after(ring.size() - partner * stride(round)))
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
    fn payload(self, barrier: &SignatureBarrier, stride: usize, distance: usize) -> Payload {
        match barrier.block_len {
            0 => Payload { bits: 0, at: 0, len: barrier.inline.len() },
            len => Payload {
                bits: 0,
                at: distance * len,
                len: len * stride.min(self.size() - distance),
            },
        }
    }
}

impl SignatureBarrier {
    /// Returns whether the steps were multicast.
    #[inline]
    pub(super) fn begin(
        &mut self,
        context: CallContext<'_>,
        argument_error: Option<Error>,
        inline: &Inline<'_>,
        multicasts: Option<Multicasts<'_>>,
    ) -> bool {
        if argument_error.is_some() {
            self.argument_error = argument_error;
        }
        if let (&Inline::Direct(sends), None) = (inline, &self.argument_error) {
            return direct::begin(self, context, sends, multicasts);
        }
        context.prepare_sends();
        if let Inline::Block(mine) | Inline::Broadcast(mine) = inline {
            self.block_len = if matches!(inline, Inline::Block(_)) { mine.len() } else { 0 };
            self.load(0, mine);
        }
        self.start(context, 0);
        false
    }

    pub(super) fn begin_second(&mut self, context: CallContext<'_>) {
        self.block_len = 0;
        self.start(context, ROUNDS);
    }

    #[inline]
    pub(super) fn is_complete(&self) -> bool {
        self.round.is_none()
    }

    /// The world rank of a member that this PE waits for and that has left the job.
    pub(super) fn departed_partner(
        &self,
        CallContext { engine, team, .. }: CallContext<'_>,
    ) -> Option<usize> {
        self.find_awaited(team, |pe| engine.departure(pe).is_some())
    }

    /// The first world rank that `is_wanted`, among the members that this PE waits for.
    pub(super) fn find_awaited(
        &self,
        team: &Group,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Option<usize> {
        let is_wanted = |&rank: &usize| is_wanted(team.pe_of(rank));
        let rank = match team.hierarchy() {
            None => self.missing_partners(team, self.round?).find(is_wanted),
            Some(_) => hierarchical::find_awaited(self, team, self.round?, is_wanted),
        };
        rank.map(|rank| team.pe_of(rank))
    }

    /// The ranks whose steps of the first round are awaited, in a team with no hierarchy.
    #[inline]
    pub(super) fn first_awaited<'a>(
        &self,
        team: &'a Group,
    ) -> impl Iterator<Item = usize> + use<'a> {
        let received = if self.round == Some(0) { self.received[0] } else { u8::MAX };
        missing_partners(team, 0, received)
    }

    /// Handles a step, and returns whether it completed the barrier.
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
        self.record_step(code).is_some_and(|round| self.advance(context, context.team, round))
    }

    /// Prepares for another call, and takes `inline` back as its buffer if that is worth reusing.
    #[inline]
    pub(super) fn reset(&mut self, engine: &Engine, inline: &mut Vec<u8>) {
        (self.received, self.round, self.block_len, self.argument_error) = ([0; _], None, 0, None);
        if (1..=KEPT_INLINE).contains(&inline.capacity()) {
            std::mem::swap(&mut self.inline, inline);
        }
        self.inline.clear();
        self.blocks.clear(engine);
    }

    #[inline]
    fn start(&mut self, context: CallContext<'_>, first_round: usize) {
        match context.team.hierarchy() {
            None => self.enter(context, context.team, first_round),
            Some(_) => hierarchical::start(self, context, first_round),
        }
    }

    /// Records a partner's step, and returns its round if that is this PE's current round.
    #[inline]
    fn record_step(&mut self, code: u32) -> Option<usize> {
        let round = (code % HAS_ERROR) as usize / RADIX;
        self.received[round] |= 1 << (code as usize % RADIX);
        self.round.filter(|&current| current == round)
    }

    /// Moves past `round` if all its steps have arrived. Returns whether the barrier is complete.
    #[inline]
    fn advance(&mut self, context: CallContext<'_>, ring: impl Ring, round: usize) -> bool {
        if !self.has_received_all(ring, round) {
            return false;
        }
        self.enter(context, ring, round + 1);
        self.is_complete()
    }

    #[inline]
    fn has_received_all(&self, ring: impl Ring, round: usize) -> bool {
        // Partner 0 would be this PE.
        usize::from(self.received[round]) + 2 == 1 << ring.partners(round).end
    }

    /// The ranks whose steps of `round` have not arrived.
    fn missing_partners(&self, ring: impl Ring, round: usize) -> impl Iterator<Item = usize> {
        missing_partners(ring, round, self.received[round])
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

    /// Sends the steps of `round`, and continues through later rounds until one has to wait.
    #[inline]
    fn enter(&mut self, context: CallContext<'_>, ring: impl Ring, mut round: usize) {
        while stride(round) < ring.size() {
            for partner in ring.partners(round) {
                let distance = partner * stride(round);
                let mut payload = ring.payload(self, stride(round), distance);
                payload.bits |= (round * RADIX + partner) as u32;
                self.send_step(context, ring.rank_after(distance), payload);
            }
            if !self.has_received_all(ring, round) {
                self.round = Some(round);
                return;
            }
            round += 1;
        }
        self.round = None;
    }

    /// Sends the payload, or the argument error if there is one.
    #[inline]
    fn send_step(&self, context: CallContext<'_>, to: usize, Payload { bits, at, len }: Payload) {
        match &self.argument_error {
            None => context.send_step(to, bits, at, &self.inline[..len]),
            Some(argument_error) => {
                let reason = codec::encode_own(argument_error);
                context.send_step(to, bits | HAS_ERROR, at, &reason);
            }
        }
    }
}
