//! One PE's part of an actor group, apart from the actors' type.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use super::Actor;
use super::bundle::{LABEL, Label, Purpose};
use super::framing::Framing;
use super::grid::{Grid, Routing};
use super::inquiries::Inquiries;
use super::shard::Shard;
use crate::engine::{Engine, Lane, Occupant, Reporter, Responder};
use crate::objects::Handle;
use crate::{Error, ErrorKind, Result, Team, codec};

/// Below this, two hops save a team nothing.
const FEWEST_ROUTED: usize = 17;
const SHORTEST_TAPE: usize = 128;

pub(super) type Group = Arc<Handle<Hub>>;

pub(super) struct Hub {
    pub(super) team: Team,
    pub(super) actor_type: TypeId,
    pub(super) actor_name: &'static str,
    /// If the replies are `Result`s.
    pub(super) report_err: Option<Reporter>,
    pub(super) shards: Box<[Shard]>,
    pub(super) inquiries: Inquiries,
    pub(super) longest_tape: usize,
    grid: Option<Grid>,
}

/// Where a bundle goes next, and under which credit.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    /// A world rank.
    pub(super) pe: usize,
    pub(super) lane: Lane,
}

impl Hub {
    pub(super) fn new<A: Actor>(team: &Team, actors: Vec<A>) -> Self {
        let (engine, size) = (team.engine(), team.num_pes());
        let is_routed = match engine.routing {
            Routing::Auto => size >= FEWEST_ROUTED && engine.gains_by_routing(),
            choice => choice == Routing::TwoHop,
        };
        let grid = is_routed.then(|| Grid::new(team.state().hosts(), team.my_pe()));
        // One sender's tapes for one hop fill half of its window.
        let (lane, pes_a_hop) = match &grid {
            Some(grid) => (Lane::FirstHop, size.div_ceil(grid.row_len)),
            None => (Lane::Credited, 1),
        };
        let share = engine.window(lane) as usize / 2 / pes_a_hop / actors.len().max(1);
        Self {
            team: team.clone(),
            actor_type: TypeId::of::<A>(),
            actor_name: type_name::<A>(),
            report_err: codec::is_result::<A::Reply>()
                .then_some(Engine::report_encoded_err::<A::Reply>),
            shards: actors.into_iter().map(Shard::new).collect(),
            inquiries: Inquiries::default(),
            longest_tape: share.min(engine.batch_len(lane) - 2 * LABEL).max(SHORTEST_TAPE),
            grid,
        }
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.team.engine()
    }

    #[inline]
    pub(super) fn num_actors(&self) -> usize {
        self.team.num_pes() * self.shards.len()
    }

    /// The rank of the PE that has `actor`.
    pub(super) fn rank_of(&self, actor: usize) -> Result<usize> {
        if actor >= self.num_actors() {
            let last = self.num_actors() - 1;
            let message = format!("there is no actor {actor}: the group's are 0 to {last}");
            return Err(Error::new(ErrorKind::InvalidPe, message));
        }
        Ok(actor / self.shards.len())
    }

    /// The actor with index `actor`, as the source of a reply.
    #[inline]
    pub(super) fn responder(&self, actor: usize) -> Responder {
        let pe = self.team.state().pe_of(actor / self.shards.len());
        Responder { code: Occupant::Actor(self.actor_name), pe }
    }

    /// Any member's failure ends the group, since it may have been passing others' updates on.
    pub(super) fn check_members(&self) -> Result<()> {
        self.team.state().mailbox.failed_member().map_or(Ok(()), Err)
    }

    /// `is_free` says that the sender is a handler, which never waits.
    pub(super) fn hop_to(&self, rank: usize, is_free: bool) -> Hop {
        let (next, lane) = match self.grid.as_ref().map(|grid| grid.relay_to(rank)) {
            None => (rank, if is_free { Lane::Free } else { Lane::Credited }),
            Some(relay) if relay == rank || relay == self.team.my_pe() => (rank, Lane::LastHop),
            Some(relay) => (relay, Lane::FirstHop),
        };
        Hop { pe: self.team.state().pe_of(next), lane }
    }
}

/// What one bundle is, apart from its bytes.
#[derive(Clone, Copy)]
pub(super) struct Consignment {
    pub(super) rank: usize,
    /// The actor that is addressed, or that answers.
    pub(super) actor: usize,
    pub(super) purpose: Purpose,
    pub(super) count: u32,
    pub(super) framing: Framing,
    pub(super) is_free: bool,
}

impl Handle<Hub> {
    /// Sends a bundle. It never waits, and the bundle counts as a handle to the group.
    pub(super) fn ship(&self, consignment: Consignment, bytes: &[u8]) {
        let Hub { team, .. } = &*self.part;
        let target = team.state().pe_of(consignment.rank);
        let label =
            Label::new(self.hold.id, (team.engine().my_pe, target), consignment, bytes.len());
        self.hold.lend(target);
        let hop = self.part.hop_to(consignment.rank, consignment.is_free);
        let name = match consignment.purpose {
            Purpose::Updates | Purpose::Questions(_) => self.part.actor_name,
            Purpose::Answers(_) | Purpose::Failure(_) => "(replies)",
        };
        super::bundle::append(team, hop, name, [bytemuck::bytes_of(&label), bytes]);
    }
}
