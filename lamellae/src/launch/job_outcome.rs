//! Decides why a job ended, and so its exit code and the launcher's message. It does no I/O.
//!
//! A failing PE takes its peers down, and they may exit first. So PEs are ordered by the first sign
//! that they are ending, not by their exits, and the earliest that failed is the cause.

use std::ffi::OsString;
use std::time::Duration;
use std::{fmt, io};

use super::Job;
use super::hosts::Share;
use crate::control::{name_pes, name_signal};

const HOST_LOST: u8 = 125;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Exit {
    Code(u8),
    Signal(i32),
}

impl Exit {
    fn code(self) -> u8 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal as u8,
        }
    }
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Signal(signal) => write!(f, "was killed by {}", name_signal(signal)),
        }
    }
}

/// A reason to end the job that is no PE's failure.
pub(super) enum Stop {
    CannotRun { program: OsString, pe: usize, is_missing: bool, why: String },
    Host(String),
    Signal(i32),
    Timeout { limit: Duration, running: Vec<usize> },
    Output(io::Error),
}

#[derive(Clone, Default)]
struct PeRecord {
    announced: Option<String>,
    /// Whether it is in `end_order`.
    is_ending: bool,
    /// Whether its latest program has ended.
    has_hung_up: bool,
    killed_by_us: bool,
    exit: Option<Exit>,
}

impl PeRecord {
    fn was_ended(&self) -> bool {
        self.killed_by_us && self.exit == Some(Exit::Signal(libc::SIGKILL))
    }

    /// The reason that the PE announced, unless it printed that itself.
    fn reason(&self) -> Option<&str> {
        self.announced.as_deref().filter(|reason| !reason.is_empty()).map(str::trim_end)
    }

    fn own_failure(&self) -> Option<Exit> {
        self.exit.filter(|&exit| exit != Exit::Code(0) && !self.was_ended())
    }
}

pub(super) struct JobOutcome {
    records: Vec<PeRecord>,
    /// The PEs, ordered by the first sign that they were ending.
    end_order: Vec<usize>,
    stop: Option<Stop>,
    /// Messages about hosts that were lost after the job had failed.
    notes: Vec<String>,
    shares: Vec<Share>,
    signalled: bool,
    /// One process holds all PEs, and has no connection on which to announce a failure.
    pes_as_threads: bool,
    keep_going: bool,
    /// The failed PEs that have been reported while the job kept going, in that order.
    reported: Vec<usize>,
    has_outlived_host: bool,
    /// Whether any PE has failed by itself. It is asked at each event of a job that may be large.
    has_failed_pe: bool,
}

impl JobOutcome {
    pub(super) fn new(job: &Job) -> Self {
        Self {
            records: vec![PeRecord::default(); job.num_processes()],
            end_order: Vec::new(),
            stop: None,
            notes: Vec::new(),
            shares: job.shares().to_vec(),
            signalled: false,
            pes_as_threads: job.pes_as_threads,
            keep_going: job.keep_going && !job.pes_as_threads,
            reported: Vec::new(),
            has_outlived_host: false,
            has_failed_pe: false,
        }
    }

    /// Records that `pe` is about to exit, successfully or not.
    pub(super) fn ending(&mut self, pe: usize) {
        if !std::mem::replace(&mut self.records[pe].is_ending, true) {
            self.end_order.push(pe);
        }
    }

    pub(super) fn hung_up(&mut self, pe: usize) {
        self.ending(pe);
        self.records[pe].has_hung_up = true;
    }

    /// Records that `pe` is at work. If it had seemed to end, its script has gone on to another program.
    pub(super) fn resumed(&mut self, pe: usize) {
        let record = &mut self.records[pe];
        if std::mem::take(&mut record.has_hung_up) && record.exit.is_none() {
            (record.is_ending, record.announced) = (false, None);
            self.end_order.retain(|&other| other != pe);
        }
    }

    pub(super) fn announced(&mut self, pe: usize, reason: String) {
        self.ending(pe);
        self.records[pe].announced.get_or_insert(reason);
    }

    pub(super) fn exited(&mut self, pe: usize, exit: Exit) {
        self.ending(pe);
        self.records[pe].exit = Some(exit);
        self.has_failed_pe |= self.records[pe].own_failure().is_some();
    }

    pub(super) fn killing(&mut self, pe: usize) {
        self.records[pe].killed_by_us = true;
    }

    /// Adds a line after the cause.
    pub(super) fn add_note(&mut self, line: String) {
        self.notes.push(line);
    }

    /// Whether the job can no longer succeed.
    pub(super) fn has_failed(&self) -> bool {
        self.stop.is_some() || self.has_failed_pe
    }

    /// Whether the PEs that still run must be ended.
    pub(super) fn ends_job(&self) -> bool {
        if self.keep_going { self.stop.is_some() } else { self.has_failed() }
    }

    /// In a job that keeps going, the messages about PEs that have failed since the last call.
    pub(super) fn take_new_failures(&mut self) -> Option<String> {
        if !self.keep_going || !self.has_failed_pe || self.ends_job() {
            return None;
        }
        let mut lines = Vec::new();
        for &pe in &self.end_order {
            let Some(exit) = self.records[pe].own_failure() else { continue };
            if !self.reported.contains(&pe) {
                self.reported.push(pe);
                let what =
                    self.records[pe].reason().map_or_else(|| exit.to_string(), str::to_owned);
                lines.push(self.sentence(pe, &what));
            }
        }
        (!lines.is_empty()).then(|| format_lines(lines))
    }

    /// Records that the job goes on without a host and its `pes`. Returns the message to print.
    pub(super) fn lose_host(&mut self, mut failure: String, pes: &[usize]) -> String {
        let earlier = self.take_new_failures().unwrap_or_default();
        self.has_outlived_host = true;
        for &pe in pes {
            self.exited(pe, Exit::Code(HOST_LOST));
        }
        self.reported.extend(pes);
        if !pes.is_empty() {
            failure += &format!("; {} ran there", name_pes(pes));
        }
        earlier + &format_lines([failure])
    }

    pub(super) fn was_signalled(&self) -> bool {
        self.signalled
    }

    /// Takes `stop` as the cause unless there is one. A signal counts even after a PE's failure,
    /// since the same Ctrl-C may have reached that PE first.
    pub(super) fn stop(&mut self, stop: Stop) {
        let is_signal = matches!(stop, Stop::Signal(_));
        self.signalled |= is_signal;
        if is_signal || !self.ends_job() {
            self.stop.get_or_insert(stop);
        }
    }

    /// The job's exit code, and the lines that explain it.
    pub(super) fn summary(&self) -> (u8, String) {
        let (code, cause) = match &self.stop {
            Some(stop) => self.explain(stop),
            None if self.keep_going => self.first_reported(),
            None => self.first_failure().unwrap_or((0, None)),
        };
        let ended: Vec<_> =
            (0..self.records.len()).filter(|&pe| self.records[pe].was_ended()).collect();
        let ended = (!ended.is_empty()).then(|| format!("had to end {}", self.name(&ended)));
        let lines = cause.into_iter().chain(self.notes.clone()).chain(ended);
        (code, format_lines(lines))
    }

    fn explain(&self, stop: &Stop) -> (u8, Option<String>) {
        match stop {
            Stop::CannotRun { program, pe, is_missing, why } => {
                let line = format!("cannot run {}{}: {why}", program.display(), self.place(*pe));
                (if *is_missing { 127 } else { 126 }, Some(line))
            }
            Stop::Host(failure) => (HOST_LOST, Some(failure.clone())),
            Stop::Signal(signal) => {
                let line = format!("stopped by {}", name_signal(*signal));
                (Exit::Signal(*signal).code(), Some(line))
            }
            Stop::Timeout { limit, running } => {
                let unfinished = match running[..] {
                    [] => "output still unread".to_owned(),
                    _ => format!("{} still running", self.name(running)),
                };
                (124, Some(format!("timed out after {limit:?} with {unfinished}")))
            }
            // Like any other program in front of `| head`.
            Stop::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                (Exit::Signal(libc::SIGPIPE).code(), None)
            }
            Stop::Output(error) => (1, Some(format!("cannot forward output: {error}"))),
        }
    }

    fn first_failure(&self) -> Option<(u8, Option<String>)> {
        let mut records = self.end_order.iter().map(|&pe| (pe, &self.records[pe]));
        let code = records.clone().find_map(|(_, record)| record.own_failure())?.code();
        // A PE that announced a failure and then hung is still the cause, but has no exit code.
        let (pe, record) = records.find(|(_, record)| {
            record.own_failure().is_some() || (record.was_ended() && record.announced.is_some())
        })?;
        let what = match (record.reason(), record.own_failure()) {
            (Some(reason), _) => Some(reason.to_owned()),
            (_, Some(exit @ Exit::Signal(_))) => Some(exit.to_string()),
            _ if record.announced.is_none() && !self.pes_as_threads => {
                Some(Exit::Code(code).to_string())
            }
            _ => None,
        };
        Some((code, what.map(|what| self.sentence(pe, &what))))
    }

    /// All failures have been reported, so the cause gets a line only if another came before it.
    fn first_reported(&self) -> (u8, Option<String>) {
        match self.end_order.iter().find_map(|&pe| Some((pe, self.records[pe].own_failure()?))) {
            Some((pe, exit)) => {
                let is_hidden = self.reported.first() != Some(&pe);
                (exit.code(), is_hidden.then(|| self.sentence(pe, "was the first to fail")))
            }
            None => (if self.has_outlived_host { HOST_LOST } else { 0 }, None),
        }
    }

    fn sentence(&self, pe: usize, what: &str) -> String {
        format!("{}{} {what}", self.name(&[pe]), self.place(pe))
    }

    /// " on b", or nothing in a job that names no hosts.
    fn place(&self, pe: usize) -> String {
        let share = self.shares.iter().find(|share| share.pes.contains(&pe));
        share.map(|share| format!(" on {}", share.host)).unwrap_or_default()
    }

    fn name(&self, pes: &[usize]) -> String {
        if self.pes_as_threads { "the program".to_owned() } else { name_pes(pes) }
    }
}

fn format_lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| format!("lamrun: {line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cause_that_hangs_is_named_and_a_victim_gives_the_code() {
        let mut outcome = JobOutcome::new(&Job::new("true", 2));
        outcome.announced(1, "panicked: boom".into());
        outcome.exited(0, Exit::Code(3));
        outcome.killing(1);
        outcome.exited(1, Exit::Signal(libc::SIGKILL));
        let message = "lamrun: PE 1 panicked: boom\nlamrun: had to end PE 1\n";
        assert_eq!(outcome.summary(), (3, message.into()));
    }

    #[test]
    fn a_signal_overrides_a_failure_but_a_timeout_does_not() {
        let mut outcome = JobOutcome::new(&Job::new("true", 2));
        outcome.exited(0, Exit::Code(3));
        outcome.stop(Stop::Timeout { limit: Duration::ZERO, running: vec![1] });
        assert_eq!(outcome.summary().0, 3);
        outcome.stop(Stop::Signal(libc::SIGINT));
        assert_eq!(outcome.summary().0, 130);
    }
}
