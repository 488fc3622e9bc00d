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

use super::{Object, Parent};
use crate::base::codec;
use crate::engine::frame::{DESTROY, Header, ORPHAN_SCAN};
use crate::engine::work_counts::CountPath;
use crate::engine::{Engine, departure, link};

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

/// Answers what it now can, and as the coordinator goes on to the next round or the end.
pub(super) fn review_scan(object: &Object, engine: &Engine) {
    answer_scan_requests(engine);
    let mut counts = object.counts.lock();
    let living = || object.members.pes().filter(|pe| !counts.failed.contains(pe));
    let coordinator = match counts.failed.contains(&object.root()) {
        false => Some(object.root()),
        true => living().next().filter(|_| !object.is_single_owner()),
    };
    let is_under_way =
        counts.orphan_scan.as_ref().is_some_and(|orphan_scan| orphan_scan.dead == counts.failed);
    let is_due = !is_under_way && matches!(counts.parent, Parent::None);
    let Some(coordinator) = coordinator.filter(|_| is_due) else { return };
    let is_reminder = coordinator != engine.my_pe;
    if is_reminder && coordinator == object.root() {
        return;
    }
    let (dead, awaited): (_, Pes) =
        (counts.failed.clone(), living().filter(|_| !is_reminder).collect());
    counts.orphan_scan = Some(OrphanScan { dead: dead.clone(), awaited: awaited.clone() });
    drop(counts);
    let request = Step::ScanRequest { dead, is_reminder };
    for pe in awaited.into_iter().chain(is_reminder.then_some(coordinator)) {
        send_scan_step(engine, pe, object.id, &request);
    }
}

fn accept_reply(object: &Object, engine: &Engine, source: usize, asked: &Pes, known: Pes) {
    let mut is_over = false;
    object.update(|counts| {
        counts.failed.extend(known);
        if let Some(OrphanScan { dead, awaited }) = &mut counts.orphan_scan
            && (asked, &counts.failed) == (dead, dead)
        {
            is_over = awaited.remove(&source) && awaited.is_empty();
        }
    });
    if is_over {
        object.destroy(engine);
    }
}

fn send_scan_step(engine: &Engine, pe: usize, object: u64, step: &Step) {
    engine.world.count_sent(pe, CountPath::Direct, 1);
    link::transmit_value(engine, pe, Header::alone(ORPHAN_SCAN, object, 0), step);
}

#[cold]
pub(crate) fn accept_scan_step(engine: &Engine, source: usize, object: u64, body: &[u8]) {
    match codec::decode_own(body) {
        Step::ScanRequest { dead, is_reminder } => {
            let request = ScanRequest { object, asker: source, dead, is_reminder };
            engine.objects.scan_requests.lock().push(request);
            answer_scan_requests(engine);
        }
        Step::Reply { asked, known } => {
            let object = engine.objects.find(object);
            object
                .into_iter()
                .for_each(|it| accept_reply(&it, engine, source, &asked, known.clone()));
        }
    }
    engine.world.count_consumed(source, CountPath::Direct, 1);
}

/// Answers the questions that can now be answered.
pub(crate) fn answer_scan_requests(engine: &Engine) {
    let mut replies = Vec::new();
    engine.objects.scan_requests.lock().retain(|request| {
        let known = deaths_known_if_rootless(engine, request);
        known.map(|known| replies.push((request.clone(), known))).is_none()
    });
    for (ScanRequest { object, asker, dead, is_reminder }, known) in replies {
        if !is_reminder {
            send_scan_step(engine, asker, object, &Step::Reply { asked: dead, known });
        } else if engine.objects.find(object).is_none() {
            engine.world.count_sent(asker, CountPath::Direct, 1);
            link::transmit(engine, asker, &[Header::alone(DESTROY, object, 0).as_bytes()]);
        }
    }
}

fn deaths_known_if_rootless(engine: &Engine, request: &ScanRequest) -> Option<Pes> {
    let is_gone = |pe| engine.departure(pe).is_some();
    if !request.dead.iter().copied().all(is_gone) {
        return None;
    }
    let Some(object) = engine.objects.find(request.object) else {
        return Some(departure::failed_pes(engine).into_iter().map(|(pe, _)| pe).collect());
    };
    let counts = object.counts.lock();
    match counts.parent {
        Parent::Root => None,
        Parent::Pe(pe) if is_gone(pe) => None,
        Parent::Pe(_) | Parent::None => Some(counts.failed.clone()),
    }
}
