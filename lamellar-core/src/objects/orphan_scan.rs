//! Ending an object after some of its members have died.
//!
//! What was lent to the dead is written off, and every later repayment says so. But the dead may
//! have lent in turn, so each of their debtors is now the root of a tree of its own, and the first
//! root's being repaid proves nothing. Instead the *coordinator*, which is that root or else the first
//! living member, asks every living member about the set of dead that it knows. A member answers
//! once it has seen those depart and is the root of no tree, and adds the deaths that it knows. If
//! that or a new death changes the set, the coordinator asks again. Otherwise no tree is left.
//!
//! No new tree can start behind the orphan scan, because a PE that has no debt refuses a handle from one
//! that has departed.
//!
//! A PE that dies as it announces the end may reach the next coordinator and miss others. So each member
//! that has no debt reminds the coordinator, which repeats the announcement if its own part has gone.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Object, Objects, Parent};
use crate::codec;
use crate::engine::Engine;
use crate::engine::frame::{Header, Kind};
use crate::team::CountPath;

type Pes = BTreeSet<usize>;

/// The coordinator's latest round, or another member's latest reminder.
pub(super) struct OrphanScan {
    dead: Pes,
    awaited: Pes,
}

/// One that this PE cannot answer yet.
#[derive(Clone)]
pub(super) struct ScanRequest {
    object: u64,
    asker: usize,
    dead: Pes,
    is_reminder: bool,
}

#[derive(Serialize, Deserialize)]
enum Step {
    ScanRequest { dead: Pes, is_reminder: bool },
    Reply { asked: Pes, known: Pes },
}

impl Objects {
    /// After the departure of `pe` has been recorded.
    pub(crate) fn mark_failed(&self, pe: usize) {
        let objects: Vec<_> = self.table.lock().values().cloned().collect();
        objects.iter().for_each(|object| object.mark_failed(pe));
    }
}

impl Object {
    pub(super) fn mark_failed(&self, pe: usize) {
        if self.members.find_rank(pe).is_some() {
            self.update(|counts| _ = counts.failed.insert(pe));
        }
    }

    /// Answers what it now can, and as the coordinator goes on to the next round or the end.
    pub(super) fn review_scan(&self, engine: &Engine) {
        engine.answer_scan_requests();
        let mut counts = self.counts.lock();
        let living = || self.members.pes().filter(|pe| !counts.failed.contains(pe));
        let coordinator = match counts.failed.contains(&self.root()) {
            false => Some(self.root()),
            true => living().next().filter(|_| !self.is_single_owner()),
        };
        let is_under_way = counts
            .orphan_scan
            .as_ref()
            .is_some_and(|orphan_scan| orphan_scan.dead == counts.failed);
        let is_due = !is_under_way && matches!(counts.parent, Parent::None);
        let Some(coordinator) = coordinator.filter(|_| is_due) else { return };
        let is_reminder = coordinator != engine.my_pe;
        if is_reminder && coordinator == self.root() {
            return;
        }
        let (dead, awaited): (_, Pes) =
            (counts.failed.clone(), living().filter(|_| !is_reminder).collect());
        counts.orphan_scan = Some(OrphanScan { dead: dead.clone(), awaited: awaited.clone() });
        drop(counts);
        let request = Step::ScanRequest { dead, is_reminder };
        for pe in awaited.into_iter().chain(is_reminder.then_some(coordinator)) {
            engine.send_scan_step(pe, self.id, &request);
        }
    }

    fn accept_reply(&self, engine: &Engine, source: usize, asked: &Pes, known: Pes) {
        let mut is_over = false;
        self.update(|counts| {
            counts.failed.extend(known);
            if let Some(OrphanScan { dead, awaited }) = &mut counts.orphan_scan
                && (asked, &counts.failed) == (dead, dead)
            {
                is_over = awaited.remove(&source) && awaited.is_empty();
            }
        });
        if is_over {
            self.destroy(engine);
        }
    }
}

impl Engine {
    fn send_scan_step(&self, pe: usize, object: u64, step: &Step) {
        self.world.count_sent(pe, CountPath::Direct, 1);
        self.transmit_value(pe, Header::alone(Kind::OrphanScan, object, 0), step);
    }

    #[cold]
    pub(crate) fn accept_scan_step(&self, source: usize, object: u64, body: &[u8]) {
        match codec::decode_own(body) {
            Step::ScanRequest { dead, is_reminder } => {
                let request = ScanRequest { object, asker: source, dead, is_reminder };
                self.objects.scan_requests.lock().push(request);
                self.answer_scan_requests();
            }
            Step::Reply { asked, known } => {
                let object = self.objects.find(object);
                object
                    .into_iter()
                    .for_each(|it| it.accept_reply(self, source, &asked, known.clone()));
            }
        }
        self.world.count_consumed(source, CountPath::Direct, 1);
    }

    /// Answers the questions that can now be answered.
    pub(crate) fn answer_scan_requests(&self) {
        let mut replies = Vec::new();
        self.objects.scan_requests.lock().retain(|request| {
            let known = self.deaths_known_if_rootless(request);
            known.map(|known| replies.push((request.clone(), known))).is_none()
        });
        for (ScanRequest { object, asker, dead, is_reminder }, known) in replies {
            if !is_reminder {
                self.send_scan_step(asker, object, &Step::Reply { asked: dead, known });
            } else if self.objects.find(object).is_none() {
                self.world.count_sent(asker, CountPath::Direct, 1);
                self.transmit(asker, &[Header::alone(Kind::Destroy, object, 0).as_bytes()]);
            }
        }
    }

    fn deaths_known_if_rootless(&self, request: &ScanRequest) -> Option<Pes> {
        let is_gone = |pe| self.departure(pe).is_some();
        if !request.dead.iter().copied().all(is_gone) {
            return None;
        }
        let Some(object) = self.objects.find(request.object) else {
            return Some(self.failed_pes().into_iter().map(|(pe, _)| pe).collect());
        };
        let counts = object.counts.lock();
        match counts.parent {
            Parent::Root => None,
            Parent::Pe(pe) if is_gone(pe) => None,
            Parent::Pe(_) | Parent::None => Some(counts.failed.clone()),
        }
    }
}
