//! Detecting and describing waits and handlers that take too long.

use std::fmt::{self, Write};
use std::time::{Duration, Instant};

use crate::base::log::warn;
use crate::base::pe_list::list_pes;
use crate::base::records::{Age, Place, RunningJob, Subject};
use crate::collective::arrival_probe;
use crate::collective::signature::{CallId, Collective, Signature};
use crate::engine::{Engine, credit, run_queue};
use crate::recovery::membership::{self, AgreementId};

/// Checks per stall limit. In the second half of the limit, they probe which PEs a collective lacks.
pub(crate) const CHECKS_PER_LIMIT: u32 = 8;

const MAX_LINES: usize = 16;

/// A wait or running job that may be stalled.
#[derive(Clone, Copy)]
enum Candidate {
    Wait(Subject, Place),
    Running(RunningJob),
}

fn visit_candidates(engine: &Engine, mut visit: impl FnMut(Candidate, &mut Age)) {
    run_queue::visit_running_jobs(engine, |job, age| visit(Candidate::Running(job), age));
    engine.waits.visit(|subject, site, age| visit(Candidate::Wait(subject, site), age));
}

/// Returns a report if a wait or job has lasted `limit`, or twice as long as when it was last
/// reported. Call this [`CHECKS_PER_LIMIT`] times per `limit`. It runs no user code.
fn find_stalls(engine: &Engine, now: Instant, limit: Duration) -> Option<String> {
    let (mut candidates, mut longest, mut is_due) = (Vec::new(), Duration::ZERO, false);
    visit_candidates(engine, |candidate, age| {
        let seen = now - *age.first_seen.get_or_insert(now);
        is_due |= seen >= limit.max(2 * age.reported_at);
        longest = longest.max(seen);
        if seen >= limit / 2 {
            candidates.push(candidate);
        }
    });
    probe_collectives(engine, &candidates);
    if !is_due {
        return None;
    }
    visit_candidates(engine, |_, age| {
        age.reported_at = age.first_seen.map_or(Duration::ZERO, |first| now - first);
    });
    let lines = describe(engine, &candidates);
    Some(format!(
        "PE {} has been stalled for {longest:.1?} (LAMELLAR_STALL_SECONDS):{lines}",
        engine.my_pe
    ))
}

/// Probes which PEs are missing from each collective that this PE waits in, for `describe_waits`.
pub(crate) fn prepare_to_describe_waits(engine: &Engine) {
    probe_collectives(engine, &all_candidates(engine));
}

/// A line for each wait, whatever its age.
pub(crate) fn describe_waits(engine: &Engine) -> String {
    describe(engine, &all_candidates(engine))
}

fn all_candidates(engine: &Engine) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    visit_candidates(engine, |candidate, _| candidates.push(candidate));
    candidates
}

fn probe_collectives(engine: &Engine, candidates: &[Candidate]) {
    for &candidate in candidates {
        if let Candidate::Wait(Subject::Collective { team, call_id }, _) = candidate
            && let Some(team) = engine.objects.find(team)
        {
            arrival_probe::probe(&team.members, engine, bytemuck::cast(call_id));
        }
    }
}

/// One line per candidate, each preceded by a newline. Duplicates are merged, and running jobs come
/// first.
fn describe(engine: &Engine, candidates: &[Candidate]) -> String {
    let mut lines = Vec::from_iter(candidates.iter().map(|&candidate| match candidate {
        Candidate::Running(job) => (0, format!("{job} is stuck: it holds a thread")),
        Candidate::Wait(subject, site) => (1, describe_wait(engine, subject, site)),
    }));
    lines.sort_unstable();
    let lines = Vec::from_iter(lines.chunk_by(PartialEq::eq));
    let mut text = String::new();
    for equal in lines.iter().take(MAX_LINES) {
        let ((_, line), count) = (&equal[0], equal.len());
        let _ = match count {
            1 => write!(text, "\n  {line}"),
            _ => write!(text, "\n  {line} ({count} times)"),
        };
    }
    if lines.len() > MAX_LINES {
        let _ = write!(text, "\n  and {} more", lines.len() - MAX_LINES);
    }
    text
}

fn describe_wait(engine: &Engine, subject: Subject, site: Place) -> String {
    let what = match subject {
        Subject::Handler { handler, source } => {
            let handler = RunningJob::Handler(handler);
            return format!("{handler} has not finished a message from PE {source}");
        }
        Subject::Collective { team, call_id } => {
            let (team, call_id) = (engine.objects.find(team), bytemuck::cast::<_, CallId>(call_id));
            let missing = team.map(|team| arrival_probe::describe(&team.members, engine, call_id));
            let call = call_id.signature();
            // The runtime makes the shutdown call, so it has no useful source location.
            let has_site = call != Signature::of(Collective::Shutdown);
            let place = if has_site { format!(" at {site}") } else { String::new() };
            return format!("{call}{place} waits{}", missing.unwrap_or_default());
        }
        // The location at which a task is awaited is unknown.
        Subject::Task(_) => return format!("{subject} is awaited, and has not ended"),
        Subject::DetachedWork(_) => return format!("shutting down waits for {subject}"),
        Subject::Membership { team, number } => {
            let awaited = membership::awaited_pes(engine, AgreementId { team, number });
            format!("{} to agree on who is alive", list_pes(awaited))
        }
        Subject::Credit { .. } if credit::is_overflowing(engine) => {
            format!("{subject}, until what handlers sent has been taken up")
        }
        Subject::Credit { .. } => format!("{subject}, whose handlers have not caught up"),
        _ => subject.to_string(),
    };
    format!("the call at {site} waits for {what}")
}

/// Completes the phrase "waits for ...".
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handler { handler, .. } => RunningJob::Handler(*handler).fmt(f),
            Self::Collective { call_id, .. } => {
                bytemuck::cast::<_, CallId>(*call_id).signature().fmt(f)
            }
            Self::Membership { .. } => f.write_str("the members to agree on who is alive"),
            Self::Reply { from } => write!(f, "a reply from PE {from}"),
            Self::Credit { on } => write!(f, "room on PE {on}"),
            Self::TaggedMsg { from: Some(pe), tag } => write!(f, "PE {pe} to send with tag {tag}"),
            Self::TaggedMsg { from: None, tag } => write!(f, "any PE to send with tag {tag}"),
            Self::Transfer { with } => write!(f, "PE {with} to take its part in a transfer"),
            Self::Access { on } => write!(f, "an access to memory on PE {on}"),
            Self::Item { at } => write!(f, "item {at} of a region to meet its condition"),
            Self::Response { from } => write!(f, "an answer from an actor on PE {from}"),
            Self::Task(site) => RunningJob::Task(site).fmt(f),
            Self::DetachedWork(site) => write!(f, "the blocking work spawned at {site}"),
            Self::Actor(name) => write!(f, "the actor `{name}` to be free"),
        }
    }
}

/// Checks for stalls periodically.
pub(crate) struct StallDetector {
    limit: Duration,
    last_check: Instant,
}

impl StallDetector {
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, last_check: Instant::now() }
    }

    /// Warns of stalls if a check is due, and returns the time until the next check.
    pub(crate) fn look(&mut self, engine: &Engine, now: Instant) -> Duration {
        if now - self.last_check >= self.limit / CHECKS_PER_LIMIT {
            self.last_check = now;
            if let Some(report) = find_stalls(engine, now, self.limit) {
                warn(&report);
            }
        }
        (self.limit / CHECKS_PER_LIMIT).saturating_sub(now - self.last_check)
    }
}
