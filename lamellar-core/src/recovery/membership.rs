//! Agreeing on the surviving members of a team, while more of them may fail or be cut off.
//!
//! The *coordinator* is the first member that has not departed. Each member sends it an *answer*, and
//! answers again to the next coordinator if it departs. Once all living members have answered, the
//! coordinator proposes a team to them, the *voters*. A voter installs the team and votes once its
//! own view of the living members is exactly the voters. With every vote in, the coordinator commits
//! the team if the voters [have a quorum](has_quorum). A departure before then makes it propose
//! again.
//!
//! # Why at most one side of a split continues
//!
//! A voter has declared every non-voter departed, and a transport never reports a PE as exited to a
//! peer that the PE had declared departed. So any other side counts the voters as *silent*
//! (unreachable, but possibly running), and the two sides cannot both have a quorum.
//!
//! # Why all members get the same team
//!
//! A departure is reported after the last batch from that PE. So a member answers a new coordinator
//! only after receiving all that the old one sent, and the answer carries the old commit if that
//! arrived. The old coordinator may also have committed on the far side of a split. In that case,
//! every later voter's last vote was for the committed team. So a coordinator proposes a team again
//! if all voters last voted for it, and is otherwise free to create a new one.
//!
//! A member must answer new coordinators even after its own call has returned. So the protocol runs
//! as frames arrive, not in the caller's future, and every decision is kept until shutdown.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::service::{MEMBERSHIP, RecoveryService};
use crate::base::pe_list::list_pes;
use crate::base::wakers::register_waker;
use crate::base::{IdMap, codec};
use crate::engine::frame::Header;
use crate::engine::group::{Group, GroupRef};
use crate::engine::members::Members;
use crate::engine::objects::{WORLD, lifecycle};
use crate::engine::{Engine, departure, link};
use crate::team::Team;
use crate::{Error, ErrorKind, Result};

/// The same on every member.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct AgreementId {
    /// The team that shrinks, or none for the world as it shuts down.
    pub(crate) team: Option<u64>,
    pub(crate) number: u32,
}

/// PEs are world ranks throughout.
#[derive(Clone, Serialize, Deserialize)]
enum Decision {
    Team(u64),
    /// The given PE has left `main` and will never make the call.
    Declined(usize),
    NoQuorum {
        voters: Vec<usize>,
        silent: Vec<usize>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
enum Step {
    /// The coordinator asks for an answer, so that a member that has left `main` can decline.
    Request,
    /// The member takes part. Carries the team that it last voted for.
    Present(Option<u64>),
    Declining,
    Proposal(Proposal),
    /// Carries the departed members that may still be running, as far as the voter knows.
    Vote(Proposal, Vec<usize>),
    Commit(Decision),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Proposal {
    /// A new team's members are the voters. A team that is proposed again has more members.
    team: u64,
    voters: Vec<usize>,
}

#[derive(Default)]
pub(crate) struct Agreements(Mutex<State>);

#[derive(Default)]
struct State {
    agreements: IdMap<AgreementId, Agreement>,
    /// How many agreements this PE has joined, by team.
    joined: IdMap<Option<u64>, u32>,
    is_declining: bool,
    /// By team: the PEs that a `shrink` of it has left out.
    acknowledged: IdMap<u64, BTreeSet<usize>>,
    /// Whether a `shrink` has replaced the world after its collectives had failed.
    is_world_replaced: bool,
}

#[derive(Default)]
struct Agreement {
    pes: Vec<usize>,
    /// Members whose silence does not count against a quorum.
    uncounted: BTreeSet<usize>,
    /// This PE's answer, once it has joined.
    answer: Option<Step>,
    answered_to: Option<usize>,
    /// The latest proposal, until this PE has voted for it.
    proposal: Option<Proposal>,
    /// Every team that this PE has voted for, with a handle while the call may need it.
    teams: IdMap<u64, Option<Team>>,
    is_awaited: bool,
    waker: Option<Waker>,
    decision: Option<Decision>,
    coordinator: Coordinator,
}

#[derive(Default)]
struct Coordinator {
    /// What each member that is present has last voted for.
    present: IdMap<usize, Option<u64>>,
    declining: BTreeSet<usize>,
    ballot: Option<Ballot>,
    has_committed: bool,
}

impl Coordinator {
    fn has_answer_from(&self, pe: usize) -> bool {
        self.present.contains_key(&pe) || self.declining.contains(&pe)
    }
}

struct Ballot {
    proposal: Proposal,
    /// The voters that have yet to vote.
    awaited: BTreeSet<usize>,
    /// The departed members that every vote so far has named.
    silent: Vec<usize>,
}

/// Whether `voters` outnumber `silent`, or tie with them and include whichever of the two groups'
/// members comes first in `pes`.
fn has_quorum(pes: &[usize], voters: &[usize], silent: &[usize]) -> bool {
    if voters.len() != silent.len() {
        return voters.len() > silent.len();
    }
    pes.iter().take_while(|&&pe| pe != voters[0]).all(|pe| !silent.contains(pe))
}

type Outgoing = VecDeque<(usize, Step)>;

impl Agreement {
    fn living(&self, engine: &Engine) -> impl Iterator<Item = usize> {
        self.pes.iter().copied().filter(|&pe| engine.departure(pe).is_none())
    }

    /// Processes `step` and any resulting steps addressed to this PE, and only then sends to other
    /// PEs. So a coordinator has installed its team before any member can release a reference to it.
    fn run(&mut self, engine: &Arc<Engine>, id: AgreementId, mut step: Option<(usize, Step)>) {
        let mut outgoing = Outgoing::new();
        loop {
            if let Some((from, step)) = step {
                self.receive(from, step);
            }
            self.advance(engine, &mut outgoing);
            let own = outgoing.iter().position(|&(to, _)| to == engine.my_pe);
            step = own.and_then(|index| outgoing.remove(index));
            if step.is_none() {
                break;
            }
        }
        for (to, step) in outgoing {
            link::transmit_value(engine, to, Header::alone(MEMBERSHIP, WORLD, 0), &(id, step));
        }
    }

    fn receive(&mut self, from: usize, step: Step) {
        match step {
            _ if self.decision.is_some() => {}
            Step::Request => {}
            Step::Present(last_vote) => _ = self.coordinator.present.insert(from, last_vote),
            Step::Declining => _ = self.coordinator.declining.insert(from),
            Step::Proposal(proposal) => self.proposal = Some(proposal),
            Step::Vote(proposal, silent) => {
                if let Some(ballot) = &mut self.coordinator.ballot
                    && ballot.proposal == proposal
                {
                    let silent = BTreeSet::from_iter(silent);
                    ballot.awaited.remove(&from);
                    ballot.silent.retain(|pe| silent.contains(pe));
                }
            }
            Step::Commit(decision) => {
                // If the commit came from another member, answer again: the coordinator may still be
                // waiting for this PE's vote.
                self.answered_to.take_if(|coordinator| *coordinator != from);
                self.decide(decision);
            }
        }
    }

    fn decide(&mut self, decision: Decision) {
        self.teams.retain(|id, _| matches!(decision, Decision::Team(chosen) if chosen == *id));
        (self.answer, self.decision) = (Some(Step::Commit(decision.clone())), Some(decision));
        (self.proposal, self.coordinator) = Default::default();
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }

    /// Answers, votes and coordinates, as far as the current state allows.
    fn advance(&mut self, engine: &Arc<Engine>, outgoing: &mut Outgoing) {
        let (Some(answer), Some(coordinator)) = (&self.answer, self.living(engine).next()) else {
            return;
        };
        if self.answered_to.replace(coordinator) != Some(coordinator) {
            outgoing.push_back((coordinator, answer.clone()));
            if coordinator == engine.my_pe && self.decision.is_none() {
                let unheard =
                    self.living(engine).filter(|&pe| !self.coordinator.has_answer_from(pe));
                outgoing.extend(unheard.map(|pe| (pe, Step::Request)));
            }
        }
        if let Some(vote) = self.vote(engine) {
            outgoing.push_back((coordinator, vote));
        }
        if coordinator == engine.my_pe && !self.coordinator.has_committed {
            self.coordinate(engine, outgoing);
        }
    }

    /// Installs the proposed team and votes for it, if the voters are exactly the members alive here.
    fn vote(&mut self, engine: &Arc<Engine>) -> Option<Step> {
        if !self.proposal.as_ref()?.voters.iter().copied().eq(self.living(engine)) {
            return None;
        }
        let proposal = self.proposal.take()?;
        self.teams.entry(proposal.team).or_insert_with(|| {
            let team =
                Team::new(GroupRef::install(engine, proposal.team, Members::new(&proposal.voters)));
            self.is_awaited.then_some(team)
        });
        self.answer = Some(Step::Present(Some(proposal.team)));
        let mut silent = departure::unreachable_pes(engine);
        silent.retain(|pe| !self.uncounted.contains(pe));
        Some(Step::Vote(proposal, silent))
    }

    fn coordinate(&mut self, engine: &Engine, outgoing: &mut Outgoing) {
        let living: Vec<_> = self.living(engine).collect();
        if self.decision.is_none() {
            if !living.iter().all(|&pe| self.coordinator.has_answer_from(pe)) {
                return;
            }
            match (
                living.iter().find(|pe| self.coordinator.declining.contains(pe)),
                &self.coordinator.ballot,
            ) {
                (Some(&pe), _) => self.decide(Decision::Declined(pe)),
                (None, Some(ballot)) if ballot.proposal.voters == living => {
                    if ballot.awaited.is_empty() {
                        self.decide(self.outcome_of(ballot));
                    }
                }
                (None, _) => self.propose(engine, &living, outgoing),
            }
        }
        if let Some(decision) = &self.decision {
            self.coordinator.has_committed = true;
            outgoing.extend(living.into_iter().map(|pe| (pe, Step::Commit(decision.clone()))));
        }
    }

    fn propose(&mut self, engine: &Engine, voters: &[usize], outgoing: &mut Outgoing) {
        let last_votes = &self.coordinator.present;
        let team = match last_votes[&engine.my_pe] {
            Some(team) if voters.iter().all(|pe| last_votes[pe] == Some(team)) => team,
            _ => lifecycle::fresh_object_id(engine),
        };
        let proposal = Proposal { team, voters: voters.to_vec() };
        outgoing.extend(voters.iter().map(|&pe| (pe, Step::Proposal(proposal.clone()))));
        let awaited = BTreeSet::from_iter(voters.iter().copied());
        let silent = self.pes.iter().copied().filter(|pe| !awaited.contains(pe)).collect();
        self.coordinator.ballot = Some(Ballot { proposal, awaited, silent });
    }

    fn outcome_of(&self, Ballot { proposal, silent, .. }: &Ballot) -> Decision {
        if has_quorum(&self.pes, &proposal.voters, silent) {
            Decision::Team(proposal.team)
        } else {
            Decision::NoQuorum { voters: proposal.voters.clone(), silent: silent.clone() }
        }
    }
}

impl Agreements {
    fn of(engine: &Engine) -> &Self {
        &engine.services.get::<RecoveryService>().agreements
    }

    /// Drops all agreements at shutdown, since their team handles would keep the engine alive.
    pub(crate) fn discard(&self) {
        let agreements = std::mem::take(&mut self.0.lock().agreements);
        for waker in agreements.into_values().filter_map(|agreement| agreement.waker) {
            waker.wake();
        }
    }
}

/// Runs `change` on the locked state, unless this PE has shut down.
fn with_state(engine: &Engine, change: impl FnOnce(&Arc<Engine>, &mut State)) {
    if !engine.is_closed()
        && let Some(world) = engine.objects.world_ref()
    {
        change(&world.engine(), &mut Agreements::of(engine).0.lock());
    }
}

/// Joins the next agreement of `team`, or with `None` that of the world as it shuts down.
pub(super) fn join(engine: &Engine, team: Option<&Arc<Group>>) -> AgreementId {
    let mut id = AgreementId { team: team.map(|team| team.id), number: 0 };
    with_state(engine, |engine, State { agreements, joined, acknowledged, .. }| {
        let joined = joined.entry(id.team).or_default();
        id.number = std::mem::replace(joined, *joined + 1);
        let agreement = agreements.entry(id).or_default();
        agreement.pes = team.unwrap_or(&engine.world).pes().collect();
        agreement.uncounted = match id.team {
            // Members left out of an earlier `shrink` of this team cannot win a later vote.
            Some(team) => acknowledged.get(&team).cloned().unwrap_or_default(),
            // Shutdown needs no quorum, so every side of a split may finish.
            None => engine.world.pes().collect(),
        };
        agreement.is_awaited = true;
        agreement.answer.get_or_insert(Step::Present(None));
        agreement.run(engine, id, None);
    });
    id
}

pub(super) fn poll_decision(engine: &Engine, id: AgreementId, waker: &Waker) -> Poll<Result<Team>> {
    engine.check_process()?;
    let mut state = Agreements::of(engine).0.lock();
    let Some(agreement) = state.agreements.get_mut(&id).filter(|_| !engine.is_closed()) else {
        return Poll::Ready(Err(engine.closed_error()));
    };
    Poll::Ready(match &agreement.decision {
        None => {
            register_waker(&mut agreement.waker, waker);
            return Poll::Pending;
        }
        Some(Decision::Team(id)) => agreement.teams.remove(id).flatten().ok_or_else(|| {
            let message = format!("PE {} was cut off, and others went on without it", engine.my_pe);
            Error::on_pe(ErrorKind::PeerFailed, engine.my_pe, message)
        }),
        Some(Decision::NoQuorum { voters, silent }) => {
            let message = format!(
                "{} cannot go on without {}, which fell silent and may be going on beyond a \
                 network split",
                list_pes(voters.clone()),
                list_pes(silent.clone()),
            );
            Err(Error::new(ErrorKind::NoQuorum, message))
        }
        &Some(Decision::Declined(pe)) => {
            let message = format!("PE {pe} left `main` without calling `shrink`");
            Err(Error::on_pe(ErrorKind::Mismatch, pe, message))
        }
    })
}

pub(super) fn abandon(engine: &Engine, id: AgreementId) {
    if engine.is_forked() {
        return;
    }
    let _unwanted = Agreements::of(engine).0.lock().agreements.get_mut(&id).map(|agreement| {
        agreement.is_awaited = false;
        (Vec::from_iter(agreement.teams.values_mut().map(Option::take)), agreement.waker.take())
    });
}

/// The PEs that this PE is waiting for in the agreement.
pub(crate) fn awaited_pes(engine: &Engine, id: AgreementId) -> Vec<usize> {
    let state = Agreements::of(engine).0.lock();
    let Some(agreement) = state.agreements.get(&id) else { return Vec::new() };
    match (agreement.answered_to, &agreement.coordinator.ballot) {
        (Some(coordinator), _) if coordinator != engine.my_pe => vec![coordinator],
        (_, Some(ballot)) => ballot.awaited.iter().copied().collect(),
        (_, None) => agreement
            .living(engine)
            .filter(|&pe| !agreement.coordinator.has_answer_from(pe))
            .collect(),
    }
}

#[cold]
pub(super) fn accept_step(engine: &Engine, source: usize, body: &[u8]) {
    let (id, step): (AgreementId, Step) = codec::decode_own(body);
    with_state(engine, |engine, state| {
        let agreement = state.agreements.entry(id).or_default();
        if agreement.pes.is_empty() {
            let team = engine.objects.find(id.team.unwrap_or(WORLD));
            agreement.pes.extend(team.iter().flat_map(|team| team.members.pes()));
        }
        if state.is_declining && id.team.is_some() {
            agreement.answer.get_or_insert(Step::Declining);
        }
        agreement.run(engine, id, Some((source, step)));
    });
}

/// Advances the agreements after a departure. Decided ones matter only after a failure, since a
/// coordinator that shut down cleanly had sent its decision to everyone.
pub(super) fn review(engine: &Engine, include_decided: bool) {
    with_state(engine, |engine, state| {
        for (&id, agreement) in &mut state.agreements {
            if include_decided || agreement.decision.is_none() {
                agreement.run(engine, id, None);
            }
        }
    });
}

/// Whether another member has called a `shrink` that this PE has not answered.
pub(crate) fn is_awaited_in_a_shrink(engine: &Engine) -> bool {
    let state = Agreements::of(engine).0.lock();
    state.agreements.iter().any(|(id, agreement)| id.team.is_some() && agreement.answer.is_none())
}

/// From now on, a `shrink` that waits for this PE fails.
pub(crate) fn decline_all(engine: &Engine) {
    with_state(engine, |engine, state| {
        state.is_declining = true;
        for (&id, agreement) in state.agreements.iter_mut().filter(|(id, _)| id.team.is_some()) {
            agreement.answer.get_or_insert(Step::Declining);
            agreement.run(engine, id, None);
        }
    });
}

pub(super) fn acknowledge(engine: &Engine, team: &Group, failed: impl Iterator<Item = usize>) {
    Agreements::of(engine).0.lock().acknowledged.entry(team.id).or_default().extend(failed);
}

pub(super) fn note_world_replaced(engine: &Engine) {
    Agreements::of(engine).0.lock().is_world_replaced = true;
}

pub(super) fn is_world_replaced(engine: &Engine) -> bool {
    Agreements::of(engine).0.lock().is_world_replaced
}

/// The PEs that a `shrink` has left out here.
pub(super) fn acknowledged(engine: &Engine) -> BTreeSet<usize> {
    Agreements::of(engine).0.lock().acknowledged.values().flatten().copied().collect()
}
