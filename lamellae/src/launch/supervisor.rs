//! The launcher's main loop: starts a job, then sleeps until something needs a decision.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::events::{Mailbox, Notice, Poller, Token};
use super::orphans::Orphans;
use super::output::{self, Output, Pump};
use super::processes::Processes;
use super::rendezvous::{News, Rendezvous};
use super::signals::{Received, Signals};
use super::spawn::{Spawner, is_fault_of_program};
use super::verdict::{Exit, Stop, Verdict};
use super::{Captured, GRACE, Job, procfs};
use crate::error::Context;
use crate::{Error, ErrorKind, Result};

/// The kernel's `PID_MAX_LIMIT`: no host runs more processes.
const MAX_PES: usize = 1 << 22;

/// What the launcher may touch in its process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// The standard streams, signals, limits and all children.
    Owner,
    /// Nothing.
    Guest,
}

/// Runs `job` to its end. An owner forwards the output, and so returns none.
pub(super) fn supervise(job: &Job, role: Role) -> Result<Captured> {
    if !(1..=MAX_PES).contains(&job.num_pes) {
        let message = format!("a job needs from 1 to {MAX_PES} PEs, not {}", job.num_pes);
        return Err(Error::new(ErrorKind::Config, message));
    }
    let poller = Poller::new().cannot("set up the launcher")?;
    let mut supervisor = Supervisor::new(job, role, &poller).cannot("set up the launcher")?;
    let output = supervisor.start(job, role)?;
    supervisor.watch().cannot("watch the job")?;
    supervisor.finish(output).cannot("forward the job's output")
}

struct Supervisor<'a> {
    poller: &'a Poller,
    mailbox: Mailbox<Notice>,
    signals: Option<Signals>,
    // Dropped in this order, so that PEs die before their connections close and their orphans go.
    processes: Processes<'a>,
    rendezvous: Rendezvous<'a>,
    orphans: Option<Orphans>,
    verdict: Verdict,
    timeout: Option<(Instant, Duration)>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    Grace { until: Instant },
    Killed,
}

impl<'a> Supervisor<'a> {
    fn new(job: &Job, role: Role, poller: &'a Poller) -> io::Result<Self> {
        let mailbox = Mailbox::new()?;
        poller.add(&mailbox, Token::Mailbox)?;
        let signals = (role == Role::Owner).then(Signals::take_over).transpose()?;
        if let Some(signals) = &signals {
            poller.add(signals, Token::Signals)?;
        }
        Ok(Self {
            poller,
            mailbox,
            signals,
            processes: Processes::new(poller),
            rendezvous: Rendezvous::listen(poller, job.num_processes())?,
            orphans: (role == Role::Owner).then(Orphans::adopt).transpose()?,
            verdict: Verdict::new(job.num_processes(), job.pes_as_threads),
            timeout: job
                .timeout
                .and_then(|limit| Some((Instant::now().checked_add(limit)?, limit))),
            phase: Phase::Running,
        })
    }

    fn start(&mut self, job: &Job, role: Role) -> Result<Output> {
        let spawner = Spawner::new(job, self.rendezvous.name()).cannot("find the usable cores")?;
        let pump = match role {
            Role::Owner => {
                spawner.raise_descriptor_limit();
                Pump::forwarding(self.mailbox.address())
            }
            Role::Guest => Pump::collecting(self.mailbox.address()),
        };
        let mut pump = pump.cannot("set up the job's output")?;

        for pe in 0..job.num_processes() {
            let tag = (job.tag_output && !job.pes_as_threads).then_some(pe);
            let [stdout, stderr] = pump.connect(tag).cannot(format_args!("start PE {pe}"))?;
            let stdin =
                if pe == 0 && role == Role::Owner { Stdio::inherit() } else { Stdio::null() };
            match spawner.command(pe).stdin(stdin).stdout(stdout).stderr(stderr).spawn() {
                Ok(child) => self.processes.push(&child),
                Err(error) if is_fault_of_program(&error) => {
                    self.stop(Stop::CannotRun { program: job.program.clone(), error });
                    break;
                }
                Err(error) => return Err(error).cannot(format_args!("start PE {pe}")),
            }
        }
        // Threads come last, since they make each fork dearer.
        self.processes.watch(&self.mailbox).cannot("watch the PEs")?;
        pump.start().cannot("start the thread that forwards output")
    }

    /// Returns once every PE has been reaped.
    fn watch(&mut self) -> io::Result<()> {
        while self.processes.running().next().is_some() {
            let alarm = match self.phase {
                Phase::Running => self.timeout.map(|(at, _)| at),
                Phase::Grace { until } => Some(until),
                Phase::Killed => None,
            };
            let deadline = alarm.into_iter().chain(self.rendezvous.deadline()).min();
            self.handle(self.poller.wait(deadline)?)?;
            let now = Instant::now();
            self.rendezvous.settle(now);
            self.advance(now);
        }
        Ok(())
    }

    fn handle(&mut self, ready: Vec<Token>) -> io::Result<()> {
        let mut announcements = Vec::new();
        let mut signalled = false;
        for token in ready {
            match token {
                Token::Exit(pe) => self.reap(pe as usize)?,
                Token::Mailbox => self.read_mailbox()?,
                Token::Listener => self.rendezvous.accept()?,
                Token::Connection(id) => match self.rendezvous.serve(id) {
                    Some(News::Announced { pe, reason }) => announcements.push((pe, reason)),
                    Some(News::HungUp { pe }) => self.verdict.ending(pe),
                    None => {}
                },
                // Later, since SIGCHLD does not say in which order children died.
                Token::Signals => signalled = true,
                Token::Output(_) => {}
            }
        }
        if signalled {
            self.read_signals();
        }
        if !announcements.is_empty() && !self.verdict.has_failed() {
            self.find_the_dying();
        }
        for (pe, reason) in announcements {
            self.verdict.announced(pe, reason);
            self.rendezvous.acknowledge(pe);
        }
        Ok(())
    }

    /// An announcement may be about a death that the kernel has yet to report to us.
    fn find_the_dying(&mut self) {
        for (pe, pid) in self.processes.running() {
            let process = self.rendezvous.claimant(pe).unwrap_or(pid);
            if !self.verdict.is_ending(pe) && procfs::is_exiting(process) {
                self.verdict.ending(pe);
            }
        }
    }

    fn read_mailbox(&mut self) -> io::Result<()> {
        for notice in self.mailbox.take_all() {
            match notice {
                Notice::Exited { pe } => self.reap(pe)?,
                Notice::OutputFailed(error) => self.stop(Stop::Output(error)),
                Notice::OutputFinished => return Err(io::Error::other("output has stopped")),
            }
        }
        Ok(())
    }

    fn read_signals(&mut self) {
        while let Some(received) = self.signals.as_ref().and_then(Signals::receive) {
            match received {
                Received::ChildExited => {
                    while let Some((pe, exit)) = self.processes.reap_any() {
                        self.exited(pe, exit);
                    }
                }
                Received::Stop { signal, pes_have_it } => {
                    self.verdict.stop(Stop::Signal(signal.as_raw()));
                    if !pes_have_it {
                        self.processes.signal_all(signal);
                    }
                }
            }
        }
    }

    fn reap(&mut self, pe: usize) -> io::Result<()> {
        if let Some(exit) = self.processes.reap(pe)? {
            self.exited(pe, exit);
        }
        Ok(())
    }

    fn exited(&mut self, pe: usize, exit: Exit) {
        self.verdict.exited(pe, exit);
        self.rendezvous.leave(pe);
    }

    /// Asks the PEs to end, unless their grace period has already begun.
    fn stop(&mut self, stop: Stop) {
        if !self.verdict.has_failed() {
            self.verdict.stop(stop);
            self.processes.signal_all(Signal::TERM);
            self.phase = Phase::Grace { until: Instant::now() + GRACE };
        }
    }

    fn advance(&mut self, now: Instant) {
        let running = || self.processes.running().map(|(pe, _)| pe).collect::<Vec<_>>();
        match (self.phase, self.timeout) {
            (Phase::Running, _) if self.verdict.has_failed() => {
                self.phase = Phase::Grace { until: now + GRACE };
            }
            (Phase::Running, Some((at, limit))) if at <= now && !running().is_empty() => {
                self.stop(Stop::Timeout { limit, running: running() });
            }
            (Phase::Grace { until }, _) if until <= now => {
                running().into_iter().for_each(|pe| self.verdict.killing(pe));
                self.processes.signal_all(Signal::KILL);
                self.phase = Phase::Killed;
            }
            _ => {}
        }
    }

    /// Ends what the PEs left behind, and waits for their last output and our report to be read.
    /// Only a signal or the timeout cuts that short.
    fn finish(self, output: Output) -> io::Result<Captured> {
        let Self { poller, mailbox, signals, mut verdict, timeout, .. } = self;
        drop((self.rendezvous, self.orphans));

        let (_, mut report) = verdict.outcome();
        output.finish(report.clone());
        let after_grace = |at: Instant| at.max(Instant::now()).checked_add(GRACE);
        let mut give_up = None;
        let [stdout, stderr] = loop {
            while let Some(received) = signals.as_ref().and_then(Signals::receive) {
                if let Received::Stop { signal, .. } = received {
                    verdict.stop(Stop::Signal(signal.as_raw()));
                }
            }
            let mut finished = false;
            for notice in mailbox.take_all() {
                match notice {
                    Notice::OutputFailed(error) => verdict.stop(Stop::Output(error)),
                    Notice::OutputFinished => finished = true,
                    Notice::Exited { .. } => {}
                }
            }
            // A guest's output goes to memory, and so cannot be held up.
            if finished || signals.is_none() {
                break output.join()?;
            }

            let stopped = verdict.was_signalled().then(Instant::now);
            let limits = stopped.into_iter().chain(timeout.map(|(at, _)| at));
            give_up = limits.filter_map(after_grace).chain(give_up).min();
            if give_up.is_some_and(|at| at <= Instant::now()) {
                if let Some((_, limit)) = timeout {
                    verdict.stop(Stop::Timeout { limit, running: Vec::new() });
                }
                report.clear();
                break Default::default();
            }
            poller.wait(give_up)?;
        };

        let (code, final_report) = verdict.outcome();
        if final_report != report && signals.is_some() {
            output::report_without_waiting(&final_report);
        }
        Ok(Captured { code, stdout, stderr })
    }
}
