//! Destroying an object after some of its members have failed.
//!
//! References acquired for a failed PE are written off, and every later release lists the failed PEs.
//! But a failed PE may have passed handles on. Each of its children is now the root of a separate
//! tree, so the original root's count reaching zero proves nothing.
//!
//! The *coordinator* is the original root, or the first living member if the root has failed. It
//! sends the set of failed PEs that it knows to every living member. A member replies once it has
//! seen all of those depart and is not the root of any tree, and adds the failures that it knows. If
//! a reply or a new failure changes the set, the coordinator starts another round. Otherwise no tree
//! is left, and it destroys the object.
//!
//! No new tree can appear on a member that has replied, because a PE without a parent refuses a
//! handle from a departed PE.
//!
//! A PE that fails while it sends `DESTROY` may reach the next coordinator and miss other members. So
//! each member without a parent sends a *reminder* to the new coordinator, which answers with
//! `DESTROY` if its own part is already gone.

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
    failed: Pes,
    awaited: Pes,
}

/// A request or reminder that this PE cannot answer yet.
#[derive(Clone)]
pub(super) struct ScanRequest {
    object: u64,
    requester: usize,
    failed: Pes,
    is_reminder: bool,
}

#[derive(Serialize, Deserialize)]
enum Step {
    ScanRequest { failed: Pes, is_reminder: bool },
    Reply { asked: Pes, known: Pes },
}

/// Replies to the scan requests that are ready. If this PE has no parent and the set of failed PEs
/// has changed, it then starts a round (as the coordinator) or sends a reminder.
pub(super) fn review_scan(object: &Object, engine: &Engine) {
    answer_scan_requests(engine);
    let mut counts = object.counts.lock();
    let living = || object.members.pes().filter(|pe| !counts.failed.contains(pe));
    let coordinator = match counts.failed.contains(&object.root()) {
        false => Some(object.root()),
        true => living().next().filter(|_| !object.is_single_owner()),
    };
    let is_under_way = counts.orphan_scan.as_ref().is_some_and(|scan| scan.failed == counts.failed);
    let is_due = !is_under_way && matches!(counts.parent, Parent::None);
    let Some(coordinator) = coordinator.filter(|_| is_due) else { return };
    let is_reminder = coordinator != engine.my_pe;
    if is_reminder && coordinator == object.root() {
        return;
    }
    let (failed, awaited): (_, Pes) =
        (counts.failed.clone(), living().filter(|_| !is_reminder).collect());
    counts.orphan_scan = Some(OrphanScan { failed: failed.clone(), awaited: awaited.clone() });
    drop(counts);
    let request = Step::ScanRequest { failed, is_reminder };
    for pe in awaited.into_iter().chain(is_reminder.then_some(coordinator)) {
        send_scan_step(engine, pe, object.id, &request);
    }
}

fn accept_reply(object: &Object, engine: &Engine, source: usize, asked: &Pes, known: Pes) {
    let mut is_over = false;
    object.update(|counts| {
        counts.failed.extend(known);
        if let Some(OrphanScan { failed, awaited }) = &mut counts.orphan_scan
            && (asked, &counts.failed) == (failed, failed)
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
        Step::ScanRequest { failed, is_reminder } => {
            let request = ScanRequest { object, requester: source, failed, is_reminder };
            engine.objects.scan_requests.lock().push(request);
            answer_scan_requests(engine);
        }
        Step::Reply { asked, known } => {
            if let Some(object) = engine.objects.find(object) {
                accept_reply(&object, engine, source, &asked, known);
            }
        }
    }
    engine.world.count_consumed(source, CountPath::Direct, 1);
}

/// Replies to the pending scan requests that are ready.
pub(crate) fn answer_scan_requests(engine: &Engine) {
    let mut replies = Vec::new();
    engine.objects.scan_requests.lock().retain(|request| {
        let Some(known) = failures_if_ready(engine, request) else { return true };
        replies.push((request.clone(), known));
        false
    });
    for (ScanRequest { object, requester, failed, is_reminder }, known) in replies {
        if !is_reminder {
            send_scan_step(engine, requester, object, &Step::Reply { asked: failed, known });
        } else if engine.objects.find(object).is_none() {
            engine.world.count_sent(requester, CountPath::Direct, 1);
            link::transmit(engine, requester, &[Header::alone(DESTROY, object, 0).as_bytes()]);
        }
    }
}

/// The failures to report, or `None` while this PE is the root of a tree or has not yet seen every PE
/// in the request depart.
fn failures_if_ready(engine: &Engine, request: &ScanRequest) -> Option<Pes> {
    let is_gone = |pe| engine.departure(pe).is_some();
    if !request.failed.iter().copied().all(is_gone) {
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
