//! Taking in what the transport delivers. No user code runs here.

use std::sync::Arc;

use lamellae::Event;

use super::departure::MAIN_FAILED;
use super::frame::{self, Header, Kind};
use super::work::Batch;
use super::{CreditClass, Engine, REQUEST_WEIGHT};
use crate::objects::WORLD;
use crate::team::{CountPath, Group};
use crate::{Team, actor, p2p, region};

/// For each peer, the long batch whose pieces are arriving.
pub(super) type Assemblies = Box<[Vec<u8>]>;

impl Engine {
    /// Polls the transport, unless another thread is doing so, and returns whether it had anything.
    /// Batches of messages go to `take`.
    #[inline]
    pub(super) fn receive(&self, mut take: impl FnMut(Batch)) -> bool {
        let Some(mut assemblies) = self.receiving.try_lock() else { return false };
        let mut received = false;
        self.transport.poll(&mut |event| {
            received = true;
            match event {
                Event::Batch { source, bytes } => match frame::runs(bytes).next() {
                    Some((header, piece)) if header.tag.kind() == Kind::Piece => {
                        self.assemble(
                            source,
                            &mut assemblies[source],
                            header.object as usize,
                            &bytes[piece],
                        );
                    }
                    _ => self.accept(source, bytes, &mut take),
                },
                Event::Departed { pe, how } => {
                    assemblies[pe] = Vec::new();
                    self.accept_departure(pe, &how);
                }
                _ => {}
            }
        });
        received
    }

    fn assemble(&self, source: usize, whole: &mut Vec<u8>, len: usize, piece: &[u8]) {
        if whole.is_empty() {
            // Past this, it grows only as the bytes come.
            *whole = self.pool.take(len.min(self.limits.max_message));
        }
        whole.extend_from_slice(piece);
        if whole.len() == len {
            self.accept_owned(source, std::mem::take(whole));
        }
    }

    /// Handlers run from a copy, so that one that blocks holds up nothing in the transport.
    #[inline]
    pub(super) fn accept(&self, source: usize, bytes: &[u8], take: impl FnOnce(Batch)) {
        let mut teams = Vec::new();
        if let Some(messages @ 1..) = self.dispatch_frames(source, bytes, &mut teams) {
            take(Batch::new(source, self.pool.join(&[bytes]), messages, teams));
        }
    }

    pub(super) fn accept_owned(&self, source: usize, bytes: Vec<u8>) {
        let mut teams = Vec::new();
        match self.dispatch_frames(source, &bytes, &mut teams) {
            Some(messages @ 1..) => self.enqueue_batch(Batch::new(source, bytes, messages, teams)),
            _ => self.pool.give(bytes),
        }
    }

    /// Acts on every run that needs no handler. Returns the number of messages that do, and adds
    /// their teams to `teams`, unless this PE has shut down.
    fn dispatch_frames(&self, source: usize, bytes: &[u8], teams: &mut Vec<Team>) -> Option<u32> {
        let mut messages = 0;
        for (header, body) in frame::runs(bytes) {
            let (id, kind, body) = (header.object, header.tag.kind(), &bytes[body]);
            match kind {
                Kind::Send | Kind::Forward | Kind::Request if id == WORLD => {
                    self.world.count_arrived(source, CountPath::Batched, header.count)
                }
                Kind::Send | Kind::Forward | Kind::Request => {
                    let team = Team::from_ref(self.adopt(id, source)?)?;
                    team.state().count_arrived(source, CountPath::Batched, header.count);
                    if !teams.iter().any(|known: &Team| known.id() == id) {
                        teams.push(team);
                    }
                }
                Kind::Packets => {
                    let hold =
                        if id == WORLD { self.objects.world_ref() } else { self.adopt(id, source) };
                    actor::accept_packets(&Team::from_ref(hold?)?, source, header, body);
                }
                Kind::CreditReturn => self.accept_credit_return(source, body),
                Kind::Pause => self.accept_pause(source, header.count == 1),
                Kind::Release => self.accept_release(source, id, body),
                Kind::Destroy => self.accept_destruction(source, id),
                Kind::Broken if header.tag.handler() == MAIN_FAILED as usize => {
                    self.accept_failed_main(source, body);
                }
                Kind::Membership => self.accept_agreement_step(source, body),
                Kind::OrphanScan => self.accept_scan_step(source, id, body),
                _ if id == WORLD => self.deliver(source, Some(&self.world), header, body),
                _ => self.deliver(
                    source,
                    self.objects.find(id).as_ref().map(|team| &team.members),
                    header,
                    body,
                ),
            }
            messages += if kind.runs_handlers() { header.count } else { 0 };
        }
        Some(messages)
    }

    /// Passes a run to its team, which has ended if nobody can want the run any more.
    #[inline]
    fn deliver(&self, source: usize, team: Option<&Arc<Group>>, header: Header, body: &[u8]) {
        match (header.tag.kind(), team) {
            (Kind::Reply | Kind::Failure | Kind::Access, _) => {
                let team = team.unwrap_or(&self.world);
                match header.tag.kind() {
                    Kind::Access => region::serve_accesses(self, source, body),
                    _ => self.accept_replies(source, team, header, body),
                }
                team.count_consumed(source, CountPath::Batched, header.count);
                self.release(
                    source,
                    CreditClass::Free,
                    body.len() as u64 + u64::from(header.count) * REQUEST_WEIGHT,
                );
            }
            (Kind::Outcome, _) => self.accept_replies(source, &self.world, header, body),
            (Kind::Wake, Some(team)) => team.wake_sleepers(),
            (Kind::TaggedMsg, _) => {
                p2p::accept_message(self, team.map(|team| &**team), source, header, body);
                self.count_p2p_arrived(source);
            }
            (Kind::BarrierStep, Some(team)) => team.accept_barrier_step(self, source, header, body),
            (Kind::CollectiveMsg, Some(team)) => team.accept_message(self, source, header, body),
            (Kind::Broken, Some(team)) => team.accept_breakage(header.count, body),
            (Kind::ArrivalProbe, Some(team)) => team.accept_probe(self, source, header, body),
            (Kind::Rendezvous, _) => {
                if let Some(team) = team {
                    team.match_queues.accept_step(self, source, header.count, body);
                }
                self.count_p2p_arrived(source);
            }
            _ => {}
        }
    }
}
