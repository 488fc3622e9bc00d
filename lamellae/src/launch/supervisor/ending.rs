//! Bringing a job to its end: first the PEs, then what they left behind, and last the output.

use std::io;
use std::time::Instant;

use rustix::process::Signal;

use super::Supervisor;
use crate::control::GRACE;
use crate::launch::job_outcome::Stop;
use crate::launch::local_procs::HostCommand;
use crate::launch::remote::HostFailure;
use crate::launch::{Captured, output};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Running,
    Grace {
        until: Instant,
    },
    /// Other hosts have so long to show that they got the order.
    Killing {
        until: Instant,
    },
    Killed,
}

impl Supervisor<'_> {
    /// Asks the PEs to end, unless their grace period has already begun.
    pub(super) fn stop(&mut self, stop: Stop) {
        if !self.outcome.ends_job() {
            self.outcome.stop(stop);
            self.signal_all(Signal::TERM);
            self.phase = Phase::Grace { until: Instant::now() + GRACE };
        }
    }

    /// The loss of a host is the cause of the job's end, or else is mentioned after the cause. A
    /// job that keeps going outlives it, once every host has been reached.
    pub(super) fn lose_hosts(&mut self, failures: Vec<HostFailure>) {
        for HostFailure { line, was_reached, lost } in failures {
            if self.outcome.ends_job() {
                self.outcome.add_note(line);
            } else if self.job.keep_going && was_reached && !self.remotes.are_connecting() {
                lost.iter().for_each(|&pe| self.gather.leave(pe));
                self.output.print(self.outcome.lose_host(line, &lost));
            } else {
                self.stop(Stop::Host(line));
            }
        }
    }

    /// When to call [`advance`](Self::advance) even if nothing happens.
    pub(super) fn next_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running => self.timeout.map(|(at, _)| at),
            Phase::Grace { until } | Phase::Killing { until } => Some(until),
            Phase::Killed => None,
        }
    }

    pub(super) fn advance(&mut self, now: Instant) {
        if self.phase == Phase::Running && self.outcome.ends_job() {
            self.phase = Phase::Grace { until: now + GRACE };
        }
        if self.next_deadline().is_none_or(|at| now < at) || self.running().next().is_none() {
            return;
        }
        let mut running = Vec::from_iter(self.running());
        running.sort_unstable();
        let mut failures = self.remotes.abandon_unreached();
        match (self.phase, self.timeout) {
            (Phase::Running, Some((_, limit))) => self.stop(Stop::Timeout { limit, running }),
            (Phase::Grace { .. }, _) => {
                running.into_iter().for_each(|pe| self.outcome.killing(pe));
                self.signal_all(Signal::KILL);
                // A killed PE may take long to give back its memory, but a host daemon answers at once.
                self.remotes.send_command(&HostCommand::FindDying);
                self.phase = Phase::Killing { until: now + GRACE };
            }
            _ => {
                failures.extend(self.remotes.abandon_silent());
                self.phase = Phase::Killed;
            }
        }
        self.lose_hosts(failures);
    }

    /// Ends what the PEs left behind, and waits for their last output and our report to be read.
    pub(super) fn finish(mut self) -> io::Result<Captured> {
        let mut give_up = None;
        self.remotes.finish();
        self.wait_until(&mut give_up, |job| job.remotes.are_over())?;
        self.remotes.shut_down();
        self.procs.shut_down();

        let (_, mut message) = self.outcome.summary();
        self.output.finish(message.clone());
        // A guest's output goes to memory, and so cannot be held up.
        let is_embedded = self.signals.is_none();
        let [stdout, stderr] =
            if is_embedded || self.wait_until(&mut give_up, |job| job.output_has_finished)? {
                self.output.join()?
            } else {
                message.clear();
                Default::default()
            };

        let (code, final_message) = self.outcome.summary();
        if final_message != message && !is_embedded {
            output::report_without_waiting(&final_message);
        }
        Ok(Captured { code, stdout, stderr })
    }

    /// Waits until `is_done`, and says whether it is. Only a signal or the timeout cuts that short.
    fn wait_until(
        &mut self,
        give_up: &mut Option<Instant>,
        is_done: fn(&Self) -> bool,
    ) -> io::Result<bool> {
        let after_grace = |at: Instant| at.max(Instant::now()).checked_add(GRACE);
        while !is_done(self) {
            let stopped = self.outcome.was_signalled().then(Instant::now);
            let limits = stopped.into_iter().chain(self.timeout.map(|(at, _)| at));
            *give_up = limits.filter_map(after_grace).chain(*give_up).min();
            if give_up.is_some_and(|at| at <= Instant::now()) {
                if let Some((_, limit)) = self.timeout {
                    self.outcome.stop(Stop::Timeout { limit, running: Vec::new() });
                }
                return Ok(false);
            }
            self.sleep(*give_up)?;
        }
        Ok(true)
    }
}
