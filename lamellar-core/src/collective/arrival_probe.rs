//! Finding which members have not made a call that others are stalled in.
//!
//! A barrier shows a PE only its few partners, which may be waiting too. So a stalled PE asks the
//! team's first member, which polls the rest for all who ask. That takes a few messages a member,
//! and opens no connection between any other two.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::signature::{CallId, CallNumber};
use crate::codec;
use crate::engine::Engine;
use crate::engine::frame::{Header, Kind};
use crate::lock::Lock;
use crate::stall::list_pes;
use crate::team::Group;

/// The calls of one team about which anything is kept.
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
pub(crate) struct ArrivalProbe(Lock<BTreeMap<u32, Record>>);

/// What is known about one call.
#[derive(Default)]
struct Record {
    /// On the first member: who has not answered a poll, and who has asked since the latest.
    unanswered: Option<BTreeSet<usize>>,
    askers: BTreeSet<usize>,
    /// Its latest answer to this PE.
    absent: Option<BTreeSet<usize>>,
}

impl ArrivalProbe {
    fn with<T>(&self, call: u32, access: impl FnOnce(&mut Record) -> T) -> T {
        let records = &mut *self.0.lock();
        if records.len() == MOST_CALLS && !records.contains_key(&call) {
            records.pop_first();
        }
        access(records.entry(call).or_default())
    }
}

impl Group {
    /// The answer to the first question comes with the second.
    pub(crate) fn probe_arrivals(&self, engine: &Engine, call_id: CallId) {
        self.tell(engine, self.pe_of(0), call_id.number().0, &Step::Ask);
    }

    /// What follows "waits" in a report.
    pub(crate) fn describe_arrivals(&self, engine: &Engine, call_id: CallId) -> String {
        match self.arrival_probe.with(call_id.number().0, |record| record.absent.clone()) {
            None => format!(" for members that PE {} has not named", self.pe_of(0)),
            Some(absent) if absent.is_empty() => match self.work_counts.unfinished() {
                0 => " for another member's part, though all have arrived".into(),
                count => format!(" for {count} unfinished messages on PE {}", engine.my_pe),
            },
            Some(absent) => format!(" for {} to arrive", list_pes(absent.into_iter().collect())),
        }
    }

    fn tell(&self, engine: &Engine, pe: usize, call: u32, step: &Step) {
        engine.transmit_value(pe, Header::alone(Kind::ArrivalProbe, self.id, call), step);
    }

    #[cold]
    pub(crate) fn accept_probe(&self, engine: &Engine, from: usize, head: Header, body: &[u8]) {
        let call = head.count;
        match codec::decode_own(body) {
            Step::Ask => {
                let (is_new, is_due, absent) = self.arrival_probe.with(call, |record| {
                    let is_new = record.unanswered.is_none();
                    // All who are stalled ask once in each look, and one poll serves them.
                    let is_due = is_new || !record.askers.insert(from);
                    if is_due {
                        record.askers = [from].into();
                    }
                    (
                        is_new,
                        is_due,
                        record.unanswered.get_or_insert_with(|| self.pes().collect()).clone(),
                    )
                });
                if is_due {
                    absent.iter().for_each(|&pe| self.tell(engine, pe, call, &Step::Poll));
                }
                if !is_new {
                    self.tell(engine, from, call, &Step::Absent(absent));
                }
            }
            Step::Poll if self.call_table.has_begun(CallNumber(call)) => {
                self.tell(engine, from, call, &Step::Arrived);
            }
            Step::Poll => {}
            Step::Arrived => self.arrival_probe.with(call, |record| {
                record.unanswered.iter_mut().for_each(|absent| _ = absent.remove(&from));
            }),
            Step::Absent(absent) => {
                self.arrival_probe.with(call, |record| record.absent = Some(absent))
            }
        }
    }
}
