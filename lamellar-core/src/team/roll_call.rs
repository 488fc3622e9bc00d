//! Agreeing on which members of a team are alive, while more of them may die.
//!
//! The *chair* is the first member that has not departed. Each member answers to it, and again to
//! the next if it departs. Once all the living have answered, the chair proposes a team of them.
//! Each installs that and says so, and then the chair commits. A death before that makes it propose
//! afresh.
//!
//! # Why all get the same team
//!
//! A departure is reported after the last batch from that PE. So an answer to a new chair comes
//! after all that the old one sent, and says so if that included a commit. The new chair hears every
//! living member before it proposes, and commits that verdict instead if any has one. If none has,
//! no living PE has returned with a team, and it is free to propose another.
//!
//! A member must answer new chairs even after its call has returned, so the engine does all this as
//! frames arrive, and keeps each verdict for good.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::task::{Poll, Waker};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{Team, TeamState};
use crate::engine::Engine;
use crate::engine::frame::{Header, Kind};
use crate::objects::WORLD;
use crate::wakers::remember;
use crate::{Error, ErrorKind, IdMap, Result, codec};

/// The same on every member.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RollId {
    /// The team that shrinks, or none for the world as it shuts down.
    team: Option<u64>,
    number: u32,
}

/// PEs are world ranks throughout.
#[derive(Clone, Serialize, Deserialize)]
enum Verdict {
    Team(u64),
    /// This PE has left `main` and will never make the call.
    Declined(usize),
}

#[derive(Clone, Serialize, Deserialize)]
enum Step {
    /// From a chair, so that a member that has left `main` finds out.
    Summons,
    Present,
    Declining,
    Proposal(u64, Vec<usize>),
    Installed(u64),
    Commit(Verdict),
}

#[derive(Default)]
pub(crate) struct RollCalls(Mutex<Register>);

#[derive(Default)]
struct Register {
    rolls: BTreeMap<RollId, Roll>,
    /// How many this PE has joined, by team.
    joined: IdMap<Option<u64>, u32>,
    is_declining: bool,
    acknowledged: BTreeSet<usize>,
}

#[derive(Default)]
struct Roll {
    pes: Vec<usize>,
    /// This PE's answer, once it has joined.
    answer: Option<Step>,
    answered_to: Option<usize>,
    /// The latest proposal, unless nobody waits for it any more.
    team: Option<Team>,
    is_awaited: bool,
    waker: Option<Waker>,
    verdict: Option<Verdict>,
    chair: Chair,
}

#[derive(Default)]
struct Chair {
    /// Whether each member that has answered is present.
    answers: IdMap<usize, bool>,
    proposal: Option<Proposal>,
    has_committed: bool,
}

struct Proposal {
    id: u64,
    pes: Vec<usize>,
    unconfirmed: BTreeSet<usize>,
}

type Outgoing = VecDeque<(usize, Step)>;

impl Roll {
    fn living(&self, engine: &Engine) -> impl Iterator<Item = usize> {
        self.pes.iter().copied().filter(|&pe| engine.departure(pe).is_none())
    }

    /// Takes `step`, and whatever steps to this PE itself follow from it. Only then do the others
    /// hear, so a chair has installed its team before any member can repay it.
    fn run(&mut self, engine: &Arc<Engine>, id: RollId, mut step: Option<(usize, Step)>) {
        let mut outgoing = Outgoing::new();
        loop {
            step.into_iter().for_each(|(from, step)| self.hear(engine, from, step, &mut outgoing));
            self.act(engine, &mut outgoing);
            let own = outgoing.iter().position(|&(to, _)| to == engine.my_pe);
            step = own.and_then(|index| outgoing.remove(index));
            if step.is_none() {
                break;
            }
        }
        for (to, step) in outgoing {
            engine.transmit_value(to, Header::alone(Kind::RollCall, WORLD, 0), &(id, step));
        }
    }

    fn hear(&mut self, engine: &Arc<Engine>, from: usize, step: Step, outgoing: &mut Outgoing) {
        match step {
            _ if self.verdict.is_some() => {}
            Step::Summons => {}
            Step::Present => _ = self.chair.answers.insert(from, true),
            Step::Declining => _ = self.chair.answers.insert(from, false),
            Step::Proposal(id, pes) => {
                self.team = Some(engine.install_team(id, &pes)).filter(|_| self.is_awaited);
                outgoing.push_back((from, Step::Installed(id)));
            }
            Step::Installed(id) => {
                let proposal = self.chair.proposal.iter_mut().filter(|latest| latest.id == id);
                proposal.for_each(|proposal| _ = proposal.unconfirmed.remove(&from));
            }
            Step::Commit(verdict) => self.settle(verdict),
        }
    }

    fn settle(&mut self, verdict: Verdict) {
        (self.answer, self.verdict) = (Some(Step::Commit(verdict.clone())), Some(verdict));
        self.chair = Chair::default();
        self.waker.take().into_iter().for_each(Waker::wake);
    }

    /// Does whatever has become due.
    fn act(&mut self, engine: &Engine, outgoing: &mut Outgoing) {
        let (Some(answer), Some(chair)) = (&self.answer, self.living(engine).next()) else {
            return;
        };
        if self.answered_to.replace(chair) != Some(chair) {
            outgoing.push_back((chair, answer.clone()));
            if chair == engine.my_pe && self.verdict.is_none() {
                let silent = self.living(engine).filter(|pe| !self.chair.answers.contains_key(pe));
                outgoing.extend(silent.map(|pe| (pe, Step::Summons)));
            }
        }
        if chair == engine.my_pe && !self.chair.has_committed {
            self.preside(engine, outgoing);
        }
    }

    fn preside(&mut self, engine: &Engine, outgoing: &mut Outgoing) {
        let living: Vec<_> = self.living(engine).collect();
        if self.verdict.is_none() {
            if !living.iter().all(|pe| self.chair.answers.contains_key(pe)) {
                return;
            }
            match (living.iter().find(|pe| !self.chair.answers[pe]), &self.chair.proposal) {
                (Some(&pe), _) => self.settle(Verdict::Declined(pe)),
                (None, Some(proposal)) if proposal.pes == living => {
                    if proposal.unconfirmed.is_empty() {
                        self.settle(Verdict::Team(proposal.id));
                    }
                }
                (None, _) => {
                    let (id, unconfirmed) = (engine.fresh_object_id(), living.iter().copied());
                    outgoing
                        .extend(living.iter().map(|&pe| (pe, Step::Proposal(id, living.clone()))));
                    let (pes, unconfirmed) = (living.clone(), unconfirmed.collect());
                    self.chair.proposal = Some(Proposal { id, pes, unconfirmed });
                }
            }
        }
        if let Some(verdict) = &self.verdict {
            self.chair.has_committed = true;
            outgoing.extend(living.into_iter().map(|pe| (pe, Step::Commit(verdict.clone()))));
        }
    }
}

impl RollCalls {
    /// After shutdown. The teams in it would keep the engine alive.
    pub(crate) fn discard(&self) {
        let rolls = std::mem::take(&mut self.0.lock().rolls);
        rolls.into_values().filter_map(|roll| roll.waker).for_each(Waker::wake);
    }
}

impl Engine {
    /// Runs `change` on the register, unless this PE has shut down.
    fn with_register(&self, change: impl FnOnce(&Arc<Self>, &mut Register)) {
        if let Some(world) = self.objects.hold_world().filter(|_| !self.is_closed()) {
            change(&world.engine(), &mut self.roll_calls.0.lock());
        }
    }

    /// Joins the next roll call of `team`, or of the world as it shuts down.
    pub(super) fn join_roll_call(&self, team: Option<&Arc<TeamState>>) -> RollId {
        let mut id = RollId { team: team.map(|team| team.id), number: 0 };
        self.with_register(|engine, Register { rolls, joined, .. }| {
            let joined = joined.entry(id.team).or_default();
            id.number = std::mem::replace(joined, *joined + 1);
            let roll = rolls.entry(id).or_default();
            roll.pes = team.unwrap_or(&self.world).pes().collect();
            roll.is_awaited = true;
            roll.answer.get_or_insert(Step::Present);
            roll.run(engine, id, None);
        });
        id
    }

    pub(super) fn poll_roll_call(&self, id: RollId, waker: &Waker) -> Poll<Result<Team>> {
        let mut register = self.roll_calls.0.lock();
        let Some(roll) = register.rolls.get_mut(&id).filter(|_| !self.is_closed()) else {
            return Poll::Ready(Err(self.closed_error()));
        };
        Poll::Ready(match roll.verdict {
            None => {
                remember(&mut roll.waker, waker);
                return Poll::Pending;
            }
            Some(Verdict::Team(id)) => roll.team.take_if(|team| team.id() == id).ok_or_else(|| {
                let message =
                    format!("PE {} was cut off, and others went on without it", self.my_pe);
                Error::on_pe(ErrorKind::PeerFailed, self.my_pe, message)
            }),
            Some(Verdict::Declined(pe)) => {
                let message = format!("PE {pe} left `main` without calling `shrink`");
                Err(Error::on_pe(ErrorKind::Mismatch, pe, message))
            }
        })
    }

    pub(super) fn abandon_roll_call(&self, id: RollId) {
        let _unwanted = self.roll_calls.0.lock().rolls.get_mut(&id).map(|roll| {
            roll.is_awaited = false;
            (roll.team.take(), roll.waker.take())
        });
    }

    /// Whom this PE has yet to hear from.
    pub(crate) fn awaited_in_roll_call(&self, id: RollId) -> Vec<usize> {
        let register = self.roll_calls.0.lock();
        let Some(roll) = register.rolls.get(&id) else { return Vec::new() };
        match (roll.answered_to, &roll.chair.proposal) {
            (Some(chair), _) if chair != self.my_pe => vec![chair],
            (_, Some(proposal)) => proposal.unconfirmed.iter().copied().collect(),
            (_, None) => {
                roll.living(self).filter(|pe| !roll.chair.answers.contains_key(pe)).collect()
            }
        }
    }

    #[cold]
    pub(crate) fn accept_roll_call(&self, source: usize, body: &[u8]) {
        let (id, step): (RollId, Step) = codec::decode_own(body);
        self.with_register(|engine, register| {
            let roll = register.rolls.entry(id).or_default();
            if roll.pes.is_empty() {
                let team = self.objects.find(id.team.unwrap_or(WORLD));
                roll.pes.extend(team.iter().flat_map(|team| team.members.pes()));
            }
            if register.is_declining && id.team.is_some() {
                roll.answer.get_or_insert(Step::Declining);
            }
            roll.run(engine, id, Some((source, step)));
        });
    }

    /// After a departure. A chair that left in order had told everyone its verdict.
    pub(crate) fn review_roll_calls(&self, settled_too: bool) {
        self.with_register(|engine, register| {
            let open = register.rolls.iter_mut();
            open.filter(|(_, roll)| settled_too || roll.verdict.is_none())
                .for_each(|(&id, roll)| roll.run(engine, id, None));
        });
    }

    /// From now on, a `shrink` that waits for this PE fails.
    pub(crate) fn decline_roll_calls(&self) {
        self.with_register(|engine, register| {
            register.is_declining = true;
            for (&id, roll) in register.rolls.iter_mut().filter(|(id, _)| id.team.is_some()) {
                roll.answer.get_or_insert(Step::Declining);
                roll.run(engine, id, None);
            }
        });
    }

    pub(super) fn acknowledge(&self, failed: impl Iterator<Item = usize>) {
        self.roll_calls.0.lock().acknowledged.extend(failed);
    }

    /// The PEs that a `shrink` has left out here.
    pub(crate) fn acknowledged(&self) -> BTreeSet<usize> {
        self.roll_calls.0.lock().acknowledged.clone()
    }
}
