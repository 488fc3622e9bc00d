//! Finding the waits and handlers that have gone on too long, and saying what they are.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use super::{Entry, Site, Subject};
use crate::collective::{Collective, Signature};
use crate::engine::{Engine, RunningJob};

/// How many times to look within the limit. Those of its second half ask who is missing.
pub(crate) const LOOKS: u32 = 8;

const MOST_LINES: usize = 16;
const MOST_RANGES: usize = 16;

/// How long something has been seen.
#[derive(Clone, Copy, Default)]
pub(crate) struct Age {
    first_seen: Option<Instant>,
    /// Its age at the last report. The next comes at twice that.
    reported_at: Duration,
}

/// What has been seen for half of the limit.
#[derive(Clone, Copy)]
enum Candidate {
    Wait(Subject, Site),
    Running(RunningJob),
}

impl Engine {
    fn visit_candidates(&self, mut visit: impl FnMut(Candidate, &mut Age)) {
        self.visit_running_jobs(|job, age| visit(Candidate::Running(job), age));
        for Entry { subject, site, age, .. } in self.waits.0.lock().entries.iter_mut().flatten() {
            visit(Candidate::Wait(*subject, site), age);
        }
    }

    /// A report, if something has gone on for `limit` that was not reported lately. Call it
    /// [`LOOKS`] times in each `limit`. It runs no user code.
    pub(crate) fn look_for_stalls(&self, now: Instant, limit: Duration) -> Option<String> {
        let (mut candidates, mut is_due) = (Vec::new(), false);
        self.visit_candidates(|candidate, age| {
            let seen = now - *age.first_seen.get_or_insert(now);
            is_due |= seen >= limit.max(2 * age.reported_at);
            candidates.extend((seen >= limit / 2).then_some((candidate, seen)));
        });
        self.ask_who_is_missing(candidates.iter().map(|&(candidate, _)| candidate));
        if !is_due {
            return None;
        }
        self.visit_candidates(|_, age| {
            age.reported_at = age.first_seen.map_or(Duration::ZERO, |first| now - first);
        });
        let longest = candidates.iter().map(|&(_, seen)| seen).max()?;
        let lines = self.describe(candidates.into_iter().map(|(candidate, _)| candidate));
        Some(format!(
            "PE {} has been stalled for {longest:.1?} (LAMELLAR_STALL_SECONDS):{lines}",
            self.my_pe
        ))
    }

    /// Asks who is missing from each collective that this PE waits in, for `describe_waits`.
    pub(crate) fn prepare_to_describe_waits(&self) {
        self.ask_who_is_missing(self.all_candidates());
    }

    /// A line for each wait, whatever its age.
    pub(crate) fn describe_waits(&self) -> String {
        self.describe(self.all_candidates())
    }

    fn all_candidates(&self) -> impl Iterator<Item = Candidate> {
        let mut candidates = Vec::new();
        self.visit_candidates(|candidate, _| candidates.push(candidate));
        candidates.into_iter()
    }

    fn ask_who_is_missing(&self, candidates: impl Iterator<Item = Candidate>) {
        for candidate in candidates {
            if let Candidate::Wait(Subject::Collective { team, call_id }, _) = candidate
                && let Some(team) = self.objects.find(team)
            {
                team.members.probe_arrivals(self, call_id);
            }
        }
    }

    /// Each line starts with its break. Equal ones are counted, and what is running comes first.
    fn describe(&self, candidates: impl Iterator<Item = Candidate>) -> String {
        let mut lines = BTreeMap::<_, usize>::new();
        for candidate in candidates {
            let line = match candidate {
                Candidate::Running(job) => (0, format!("{job} is stuck: it holds a thread")),
                Candidate::Wait(subject, site) => (1, self.describe_wait(subject, site)),
            };
            *lines.entry(line).or_default() += 1;
        }
        let mut text = String::new();
        for ((_, line), count) in lines.iter().take(MOST_LINES) {
            let _ = match count {
                1 => write!(text, "\n  {line}"),
                _ => write!(text, "\n  {line} ({count} times)"),
            };
        }
        if lines.len() > MOST_LINES {
            let _ = write!(text, "\n  and {} more", lines.len() - MOST_LINES);
        }
        text
    }

    fn describe_wait(&self, subject: Subject, site: Site) -> String {
        let what = match subject {
            Subject::Handler { handler, source } => {
                let handler = RunningJob::Handler(handler);
                return format!("{handler} has not finished a message from PE {source}");
            }
            Subject::Collective { team, call_id } => {
                let team = self.objects.find(team);
                let whom = team.map(|team| team.members.describe_arrivals(self, call_id));
                let call = call_id.signature();
                // The runtime makes that call.
                let is_placed = call != Signature::of(Collective::Shutdown);
                let place = if is_placed { format!(" at {site}") } else { String::new() };
                return format!("{call}{place} waits{}", whom.unwrap_or_default());
            }
            // Nothing tells where a future is awaited.
            Subject::Task(_) => return format!("{subject} is awaited, and has not ended"),
            Subject::DetachedWork(_) => return format!("shutting down waits for {subject}"),
            Subject::Membership(id) => {
                format!("{} to agree on who is alive", list_pes(self.awaited_in_agreement(id)))
            }
            Subject::Room { .. } if self.is_overflowing() => {
                format!("{subject}, until what handlers sent has been taken up")
            }
            Subject::Room { .. } => format!("{subject}, whose handlers have not caught up"),
            _ => subject.to_string(),
        };
        format!("the call at {site} waits for {what}")
    }
}

/// What follows "waits for".
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handler { handler, .. } => RunningJob::Handler(handler).fmt(f),
            Self::Collective { call_id, .. } => call_id.signature().fmt(f),
            Self::Membership(_) => f.write_str("the members to agree on who is alive"),
            Self::Reply { from } => write!(f, "a reply from PE {from}"),
            Self::Room { on } => write!(f, "room on PE {on}"),
            Self::TaggedMsg { from: Some(pe), tag } => write!(f, "PE {pe} to send with tag {tag}"),
            Self::TaggedMsg { from: None, tag } => write!(f, "any PE to send with tag {tag}"),
            Self::Transfer { with } => write!(f, "PE {with} to take its part in a transfer"),
            Self::Access { on } => write!(f, "an access to memory on PE {on}"),
            Self::Item { at } => write!(f, "item {at} of a region to meet its condition"),
            Self::Answer { from } => write!(f, "an answer from an actor on PE {from}"),
            Self::Task(site) => RunningJob::Task(site).fmt(f),
            Self::DetachedWork(site) => write!(f, "the blocking work spawned at {site}"),
            Self::Actor(name) => write!(f, "the actor `{name}` to be free"),
        }
    }
}

/// As in "PE 3" or "PEs 0-2, 7".
pub(crate) fn list_pes(mut pes: Vec<usize>) -> String {
    pes.sort_unstable();
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    let mut ranges: Vec<_> = pes.chunk_by(|a, b| a + 1 == *b).map(range).collect();
    if ranges.len() > MOST_RANGES {
        ranges.truncate(MOST_RANGES);
        ranges.push(format!("... ({} in all)", pes.len()));
    }
    format!("PE{} {}", if pes.len() == 1 { "" } else { "s" }, ranges.join(", "))
}
