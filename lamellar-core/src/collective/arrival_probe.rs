//! Finds the members that have not yet entered a call in which others are stalled.
//!
//! In a barrier a PE sees only its few partners, which may be waiting too. So a stalled PE asks rank
//! 0, which polls the other members on behalf of all askers. That costs a few messages per member,
//! and opens no connection between two other members.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::call_table::CallTable;
use super::service::{ARRIVAL_PROBE, TeamCalls};
use super::signature::{CallId, CallNumber};
use crate::base::IdMap;
use crate::base::codec;
use crate::base::lock::Lock;
use crate::base::pe_list::list_pes;
use crate::engine::frame::Header;
use crate::engine::group::Group;
use crate::engine::{Engine, link};

/// How many calls per team have a record.
const MOST_CALLS: usize = 64;

#[derive(Serialize, Deserialize)]
enum Step {
    Ask,
    Poll,
    Arrived,
    /// World ranks.
    Absent(BTreeSet<usize>),
}

#[derive(Default)]
pub(crate) struct ArrivalProbe(Lock<IdMap<u32, Record>>);

/// The state of the probe for one call.
#[derive(Default)]
struct Record {
    /// On rank 0: the PEs that have not answered a poll, and those that have asked since the last
    /// poll.
    unanswered: Option<BTreeSet<usize>>,
    askers: BTreeSet<usize>,
    /// Rank 0's latest answer to this PE.
    absent: Option<BTreeSet<usize>>,
}

impl ArrivalProbe {
    fn with<T>(&self, call: u32, access: impl FnOnce(&mut Record) -> T) -> T {
        let records = &mut *self.0.lock();
        if records.len() == MOST_CALLS
            && !records.contains_key(&call)
            && let Some(&oldest) = records.keys().min()
        {
            records.remove(&oldest);
        }
        access(records.entry(call).or_default())
    }
}

/// Asks rank 0 who is absent. The first request only starts a poll; later ones are answered.
pub(crate) fn probe(team: &Group, engine: &Engine, call_id: CallId) {
    send_step(team, engine, team.pe_of(0), call_id.number().0, &Step::Ask);
}

/// The text that follows "waits" in a stall report.
pub(crate) fn describe(team: &Group, engine: &Engine, call_id: CallId) -> String {
    match team.slot::<TeamCalls>().probe.with(call_id.number().0, |record| record.absent.clone()) {
        None => format!(" for members that PE {} has not named", team.pe_of(0)),
        Some(absent) if absent.is_empty() => match team.unfinished() {
            0 => " for another member's part, though all have arrived".into(),
            count => format!(" for {count} unfinished messages on PE {}", engine.my_pe),
        },
        Some(absent) => format!(" for {} to arrive", list_pes(absent.into_iter().collect())),
    }
}

fn send_step(team: &Group, engine: &Engine, pe: usize, call: u32, step: &Step) {
    link::transmit_value(engine, pe, Header::alone(ARRIVAL_PROBE, team.id, call), step);
}

#[cold]
pub(super) fn accept_probe(team: &Group, engine: &Engine, from: usize, head: Header, body: &[u8]) {
    let call = head.count;
    match codec::decode_own(body) {
        Step::Ask => {
            let (is_new, is_due, absent) = team.slot::<TeamCalls>().probe.with(call, |record| {
                let is_new = record.unanswered.is_none();
                // Each stalled PE asks once per stall check, so poll again only when one asks twice.
                let is_due = is_new || !record.askers.insert(from);
                if is_due {
                    record.askers = [from].into();
                }
                (
                    is_new,
                    is_due,
                    record.unanswered.get_or_insert_with(|| team.pes().collect()).clone(),
                )
            });
            if is_due {
                for &pe in &absent {
                    send_step(team, engine, pe, call, &Step::Poll);
                }
            }
            if !is_new {
                send_step(team, engine, from, call, &Step::Absent(absent));
            }
        }
        Step::Poll if CallTable::of(team).has_begun(CallNumber(call)) => {
            send_step(team, engine, from, call, &Step::Arrived);
        }
        Step::Poll => {}
        Step::Arrived => team.slot::<TeamCalls>().probe.with(call, |record| {
            if let Some(unanswered) = &mut record.unanswered {
                unanswered.remove(&from);
            }
        }),
        Step::Absent(absent) => {
            team.slot::<TeamCalls>().probe.with(call, |record| record.absent = Some(absent))
        }
    }
}
