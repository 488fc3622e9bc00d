//! Ending an object after some of its members have died.
//!
//! What was lent to the dead is written off, and every later repayment says so. But the dead may
//! have lent in turn, so each of their debtors is now the root of a tree of its own, and the first
//! root's being repaid proves nothing. Instead the *heir*, which is that root or else the first
//! living member, asks every living member about the set of dead that it knows. A member answers
//! once it has seen those depart and is the root of no tree, and adds the deaths that it knows. If
//! that or a new death changes the set, the heir asks again. Otherwise no tree is left.
//!
//! No new tree can start behind the census, because a PE that has no debt refuses a handle from one
//! that has departed.
//!
//! A PE that dies as it announces the end may reach the next heir and miss others. So each member
//! that has no debt reminds the heir, which repeats the announcement if its own part has gone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Anchor, Object, Objects};
use crate::codec;
use crate::engine::Engine;
use crate::engine::frame::{Header, Kind};
use crate::team::Way;

type Pes = BTreeSet<usize>;

/// The heir's latest round, or another member's latest reminder.
pub(super) struct Census {
    dead: Pes,
    silent: Pes,
}

/// One that this PE cannot answer yet.
#[derive(Clone)]
pub(super) struct Question {
    object: u64,
    asker: usize,
    dead: Pes,
    is_reminder: bool,
}

#[derive(Serialize, Deserialize)]
enum Step {
    Question { dead: Pes, is_reminder: bool },
    Answer { asked: Pes, known: Pes },
}

impl Objects {
    /// After the departure of `pe` has been recorded.
    pub(crate) fn mourn(&self, pe: usize) {
        let objects: Vec<_> = self.table.lock().values().cloned().collect();
        objects.iter().for_each(|object| object.mourn(pe));
    }
}

impl Object {
    pub(super) fn mourn(&self, pe: usize) {
        if self.members.find_rank(pe).is_some() {
            self.update(|debts| _ = debts.mourned.insert(pe));
        }
    }

    /// Answers what it now can, and as the heir goes on to the next round or the end.
    pub(super) fn review_census(&self, engine: &Engine) {
        engine.review_censuses();
        let mut debts = self.debts.lock();
        let living = || self.members.pes().filter(|pe| !debts.mourned.contains(pe));
        let heir = match debts.mourned.contains(&self.root()) {
            false => Some(self.root()),
            true => living().next().filter(|_| !self.is_solitary()),
        };
        let is_under_way = debts.census.as_ref().is_some_and(|census| census.dead == debts.mourned);
        let is_due = !is_under_way && matches!(debts.anchor, Anchor::None);
        let Some(heir) = heir.filter(|_| is_due) else { return };
        let is_reminder = heir != engine.my_pe;
        if is_reminder && heir == self.root() {
            return;
        }
        let (dead, silent): (_, Pes) =
            (debts.mourned.clone(), living().filter(|_| !is_reminder).collect());
        debts.census = Some(Census { dead: dead.clone(), silent: silent.clone() });
        drop(debts);
        let question = Step::Question { dead, is_reminder };
        for pe in silent.into_iter().chain(is_reminder.then_some(heir)) {
            engine.tell_census(pe, self.id, &question);
        }
    }

    fn accept_answer(&self, engine: &Engine, source: usize, asked: &Pes, known: Pes) {
        let mut is_over = false;
        self.update(|debts| {
            debts.mourned.extend(known);
            if let Some(Census { dead, silent }) = &mut debts.census
                && (asked, &debts.mourned) == (dead, dead)
            {
                is_over = silent.remove(&source) && silent.is_empty();
            }
        });
        if is_over {
            self.destroy(engine);
        }
    }
}

impl Engine {
    fn tell_census(&self, pe: usize, object: u64, step: &Step) {
        self.world.count_sent(pe, Way::Direct, 1);
        self.transmit_value(pe, Header::alone(Kind::Census, object, 0), step);
    }

    #[cold]
    pub(crate) fn accept_census(&self, source: usize, object: u64, body: &[u8]) {
        match codec::decode_own(body) {
            Step::Question { dead, is_reminder } => {
                let question = Question { object, asker: source, dead, is_reminder };
                self.objects.questions.lock().push(question);
                self.review_censuses();
            }
            Step::Answer { asked, known } => {
                let object = self.objects.find(object);
                object
                    .into_iter()
                    .for_each(|it| it.accept_answer(self, source, &asked, known.clone()));
            }
        }
        self.world.count_consumed(source, Way::Direct, 1);
    }

    /// Answers the questions that can now be answered.
    pub(crate) fn review_censuses(&self) {
        let mut answers = Vec::new();
        self.objects.questions.lock().retain(|question| {
            let known = self.deaths_known_if_rootless(question);
            known.map(|known| answers.push((question.clone(), known))).is_none()
        });
        for (Question { object, asker, dead, is_reminder }, known) in answers {
            if !is_reminder {
                self.tell_census(asker, object, &Step::Answer { asked: dead, known });
            } else if self.objects.find(object).is_none() {
                self.world.count_sent(asker, Way::Direct, 1);
                self.transmit(asker, &[Header::alone(Kind::Destroy, object, 0).as_bytes()]);
            }
        }
    }

    fn deaths_known_if_rootless(&self, question: &Question) -> Option<Pes> {
        let is_gone = |pe| self.departure(pe).is_some();
        if !question.dead.iter().copied().all(is_gone) {
            return None;
        }
        let Some(object) = self.objects.find(question.object) else {
            return Some(self.failed_pes().into_iter().map(|(pe, _)| pe).collect());
        };
        let debts = object.debts.lock();
        match debts.anchor {
            Anchor::Root => None,
            Anchor::Creditor(pe) if is_gone(pe) => None,
            Anchor::Creditor(_) | Anchor::None => Some(debts.mourned.clone()),
        }
    }
}
