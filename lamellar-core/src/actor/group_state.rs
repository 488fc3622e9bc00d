//! One PE's part of an actor group, with the actors' type erased.

use std::any::{TypeId, type_name};
use std::sync::Arc;

use super::Actor;
use super::cell::ActorCell;
use super::container::{ApplyUpdates, View};
use super::framing::Framing;
use super::packet::{HEADER_LEN, PacketHeader, Purpose};
use super::pending_asks::PendingAsks;
use crate::base::codec;
use crate::base::records::RunningJob;
use crate::engine::Engine;
use crate::engine::frame::CreditClass;
use crate::engine::objects::Handle;
use crate::engine::returned_errors::{self, Reporter, Responder};
use crate::engine::router::{self, RoutingTable};
use crate::{Error, ErrorKind, Result, Team};

const SHORTEST_BUFFER: usize = 128;

pub(super) type GroupHandle = Arc<Handle<ActorGroupState>>;

pub(super) struct ActorGroupState {
    pub(super) team: Team,
    pub(super) actor_type: TypeId,
    pub(super) actor_name: &'static str,
    /// Reports an `Err` that nobody reads. It is there if the replies are `Result`s.
    pub(super) report_err: Option<Reporter>,
    /// It is there if the actors are those of a container.
    pub(super) apply_updates: Option<ApplyUpdates>,
    /// It is there if the cells are those of another group.
    pub(super) view: Option<View>,
    pub(super) cells: Arc<[ActorCell]>,
    pub(super) pending_asks: PendingAsks,
    pub(super) longest_buffer: usize,
    routing_table: Option<RoutingTable>,
}

/// Where a packet goes next, and under which credit.
#[derive(Clone, Copy)]
pub(super) struct Hop {
    /// A world rank.
    pub(super) pe: usize,
    pub(super) class: CreditClass,
}

impl ActorGroupState {
    pub(super) fn new<A: Actor>(team: &Team, actors: Vec<A>) -> Self {
        Self::with_cells::<A>(team, actors.into_iter().map(ActorCell::new).collect())
    }

    pub(super) fn with_cells<A: Actor>(team: &Team, cells: Arc<[ActorCell]>) -> Self {
        let (engine, size) = (team.engine(), team.num_pes());
        let routing_table = router::table_for(engine, team.group());
        // One sender's buffers for one hop fill half of its window.
        let (class, pes_a_hop) = match &routing_table {
            Some(routing_table) => (CreditClass::FirstHop, size.div_ceil(routing_table.row_len())),
            None => (CreditClass::Credited, 1),
        };
        let share = engine.limits.window(class) as usize / 2 / pes_a_hop / cells.len().max(1);
        Self {
            team: team.clone(),
            actor_type: TypeId::of::<A>(),
            actor_name: type_name::<A>(),
            report_err: codec::is_result::<A::Reply>()
                .then_some(returned_errors::report_encoded_err::<A::Reply>),
            apply_updates: None,
            view: None,
            cells,
            pending_asks: PendingAsks::default(),
            longest_buffer: share
                .min(engine.limits.batch_len(class) - 2 * HEADER_LEN)
                .max(SHORTEST_BUFFER),
            routing_table,
        }
    }

    #[inline]
    pub(super) fn engine(&self) -> &Arc<Engine> {
        self.team.engine()
    }

    #[inline]
    pub(super) fn num_actors(&self) -> usize {
        self.team.num_pes() * self.cells.len()
    }

    /// The rank of the PE that has `actor`.
    pub(super) fn rank_of(&self, actor: usize) -> Result<usize> {
        if actor >= self.num_actors() {
            let last = self.num_actors() - 1;
            let message = format!("there is no actor {actor}: the group's are 0 to {last}");
            return Err(Error::new(ErrorKind::InvalidPe, message));
        }
        Ok(actor / self.cells.len())
    }

    /// The actor with index `actor`, as the source of a reply.
    #[inline]
    pub(super) fn responder(&self, actor: usize) -> Responder {
        let pe = self.team.group().pe_of(actor / self.cells.len());
        Responder { code: RunningJob::Actor(self.actor_name), pe }
    }

    /// Any member's failure ends the group, since that member may have been forwarding updates.
    pub(super) fn check_members(&self) -> Result<()> {
        self.team.group().failed_member().cloned().map_or(Ok(()), Err)
    }

    /// `is_free` says that the sender is a handler, which never waits.
    pub(super) fn hop_to(&self, rank: usize, is_free: bool) -> Hop {
        let first_hop = |table: &RoutingTable| table.first_hop_to(self.team.group().hosts(), rank);
        let (next, class) = match self.routing_table.as_ref().map(first_hop) {
            None => (rank, if is_free { CreditClass::Free } else { CreditClass::Credited }),
            Some(forwarder) if forwarder == rank || forwarder == self.team.my_pe() => {
                (rank, CreditClass::LastHop)
            }
            Some(forwarder) => (forwarder, CreditClass::FirstHop),
        };
        Hop { pe: self.team.group().pe_of(next), class }
    }
}

/// What one packet is, apart from its bytes.
#[derive(Clone, Copy)]
pub(super) struct PacketInfo {
    pub(super) rank: usize,
    /// The actor that is addressed, or that responds.
    pub(super) actor: usize,
    pub(super) purpose: Purpose,
    pub(super) count: u32,
    pub(super) framing: Framing,
    pub(super) is_free: bool,
}

/// Sends a packet. It never waits, and the packet counts as a handle to the group.
pub(super) fn send_packet(group: &Handle<ActorGroupState>, info: PacketInfo, bytes: &[u8]) {
    let ActorGroupState { team, .. } = &*group.part;
    let target = team.group().pe_of(info.rank);
    let packet_header =
        PacketHeader::new(group.object_ref.id, (team.engine().my_pe, target), info, bytes.len());
    group.object_ref.acquire_for(target);
    let hop = group.part.hop_to(info.rank, info.is_free);
    let name = match info.purpose {
        Purpose::Updates | Purpose::Requests(_) | Purpose::ConfirmedUpdates(_) => {
            group.part.actor_name
        }
        Purpose::Responses(_) | Purpose::Failure(_) => "(replies)",
    };
    super::packet::append(team, hop, name, [bytemuck::bytes_of(&packet_header), bytes], false);
}
