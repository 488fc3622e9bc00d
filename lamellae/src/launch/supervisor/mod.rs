//! The launcher's main loop: starts a job, then sleeps until something needs a decision.

mod ending;
mod exit_probe;

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::events::{EventQueue, LaunchEvent, Poller, Token};
use super::job_outcome::{JobOutcome, Stop};
use super::local_procs::{HostCommand, HostStatus, LocalProcs};
use super::output::{Forwarder, Output, Sinks};
use super::remote::{RemoteEvent, RemoteHosts};
use super::signals::{Received, Signals};
use super::{Captured, Job, MAX_PES, Role, processes};
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::control::{Gather, Reply};
use ending::Phase;
use exit_probe::ExitProbe;

const SET_UP: &str = "set up the launcher";

/// Runs `job` to its end. An owner forwards the output, and so returns none.
pub(super) fn supervise(job: &Job, role: Role) -> Result<Captured> {
    if !(1..=MAX_PES).contains(&job.num_pes) {
        let message = format!("a job needs from 1 to {MAX_PES} PEs, not {}", job.num_pes);
        return Err(Error::new(ErrorKind::Config, message));
    }
    let poller = Poller::new().cannot(SET_UP)?;
    let mut supervisor = Supervisor::start(job, role, &poller)?;
    supervisor.watch().cannot("watch the job")?;
    supervisor.finish().cannot("forward the job's output")
}

struct Supervisor<'a> {
    job: &'a Job,
    poller: &'a Poller,
    events: EventQueue<LaunchEvent>,
    signals: Option<Signals>,
    // Dropped before the crew, which would take the agents for orphans.
    remotes: RemoteHosts<'a>,
    procs: LocalProcs<'a>,
    output: Output,
    output_has_finished: bool,
    gather: Gather,
    probe: Option<ExitProbe>,
    outcome: JobOutcome,
    timeout: Option<(Instant, Duration)>,
    phase: Phase,
}

impl<'a> Supervisor<'a> {
    fn start(job: &'a Job, role: Role, poller: &'a Poller) -> Result<Self> {
        let events = EventQueue::new().cannot(SET_UP)?;
        poller.add(&events, Token::EventQueue).cannot(SET_UP)?;
        let signals =
            (role == Role::Standalone).then(Signals::take_over).transpose().cannot(SET_UP)?;
        if let Some(signals) = &signals {
            poller.add(signals, Token::Signals).cannot(SET_UP)?;
        }
        let timeout =
            job.timeout.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        let (input, sinks) = match role {
            Role::Standalone => (Stdio::inherit(), Sinks::standard()),
            Role::Embedded => (Stdio::null(), Sinks::in_memory()),
        };
        let mut procs = LocalProcs::new(job, job.local_processes(), role, poller).cannot(SET_UP)?;
        let mut forwarder =
            Forwarder::new(sinks, events.sender()).cannot("set up the job's output")?;
        let status = procs.start(job, input, &mut forwarder, &events)?;
        let mut remotes = RemoteHosts::new(job, role, poller);
        remotes.start(job, &mut forwarder, &events)?;

        let mut supervisor = Self {
            output: forwarder.start().cannot("start the thread that forwards output")?,
            output_has_finished: false,
            gather: Gather::new(job.num_processes()),
            probe: None,
            outcome: JobOutcome::new(job),
            phase: Phase::Running,
            job,
            poller,
            events,
            signals,
            remotes,
            procs,
            timeout,
        };
        supervisor.on_status(status);
        Ok(supervisor)
    }

    /// Returns once every PE has been reaped, or lost with its host.
    fn watch(&mut self) -> io::Result<()> {
        while self.running().next().is_some() {
            let probe = self.probe.as_ref().map(|probe| probe.deadline);
            self.sleep(
                [self.next_deadline(), self.gather.deadline(), probe].into_iter().flatten().min(),
            )?;
            if self.output_has_finished {
                return Err(io::Error::other("output has stopped"));
            }
            let now = Instant::now();
            self.advance_probe(now);
            if let Some((pes, reply)) = self.gather.settle(now) {
                self.reply(pes, &reply);
            }
            if let Some(lines) = self.outcome.take_new_failures() {
                self.output.print(lines);
            }
            self.advance(now);
        }
        self.finish_probe();
        Ok(())
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        self.procs.running().chain(self.remotes.running())
    }

    /// Waits for something to happen, and takes note of it.
    fn sleep(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let mut signalled = false;
        for token in self.poller.wait(deadline.into_iter().chain(self.remotes.deadline()).min())? {
            match token {
                Token::EventQueue => self.read_events()?,
                // Later, since SIGCHLD does not say in which order children died.
                Token::Signals => signalled = true,
                token => self.on_ready(token)?,
            }
        }
        if signalled {
            self.read_signals();
        }
        let failures = self.remotes.settle(Instant::now());
        self.lose_hosts(failures);
        Ok(())
    }

    fn on_ready(&mut self, token: Token) -> io::Result<()> {
        if let Token::Exit(id) = token {
            self.remotes.reap(id as usize)?;
        }
        let status = self.procs.on_ready(token)?;
        self.on_status(status);
        Ok(())
    }

    fn read_events(&mut self) -> io::Result<()> {
        for event in self.events.take_all() {
            match event {
                LaunchEvent::Exited { id } => self.on_ready(Token::Exit(id as u32))?,
                LaunchEvent::Frame { link, frame } => {
                    match self.remotes.on_frame(link, frame, &self.output)? {
                        Some(RemoteEvent::Status(status)) => self.on_status(Some(status)),
                        Some(RemoteEvent::Failure(failure)) => self.lose_hosts(vec![failure]),
                        None => {}
                    }
                }
                LaunchEvent::OutputFailed(error) => self.stop(Stop::Output(error)),
                LaunchEvent::OutputFinished => self.output_has_finished = true,
            }
        }
        Ok(())
    }

    fn read_signals(&mut self) {
        while let Some(received) = self.signals.as_ref().and_then(Signals::receive) {
            match received {
                Received::ChildExited => {
                    while let Some((pid, exit)) = processes::reap_any() {
                        self.remotes.mark_reaped(pid, exit);
                        let status = self.procs.mark_reaped(pid, exit);
                        self.on_status(status);
                    }
                }
                Received::Stop { signal, pes_have_it } => {
                    self.outcome.stop(Stop::Signal(signal.as_raw()));
                    if !pes_have_it {
                        self.procs.execute(&HostCommand::Signal(signal));
                    }
                    self.remotes.send_command(&HostCommand::Signal(signal));
                }
            }
        }
    }

    /// Takes note of what has happened to a PE, on whichever host.
    fn on_status(&mut self, status: Option<HostStatus>) {
        let Some(status) = status else { return };
        match status {
            HostStatus::CannotRun { pe, is_missing, why } => {
                self.stop(Stop::CannotRun {
                    program: self.job.program.clone(),
                    pe,
                    is_missing,
                    why,
                });
            }
            HostStatus::Joined { pe, mine, limit } => {
                self.gather.join(pe, mine, limit, Instant::now())
            }
            HostStatus::Announced { pe, reason } => self.hold_announcement(pe, reason),
            HostStatus::HungUp { pe } => {
                self.outcome.ending(pe);
                self.gather.leave(pe);
            }
            HostStatus::Dying(pes) => pes.into_iter().for_each(|pe| self.outcome.ending(pe)),
            HostStatus::Exited { pe, exit } => {
                self.outcome.exited(pe, exit);
                self.gather.leave(pe);
            }
        }
    }

    /// Gives `command` to the crew of every host.
    fn send_command(&mut self, command: &HostCommand) {
        self.remotes.send_command(command);
        let status = self.procs.execute(command);
        self.on_status(status);
    }

    fn signal_all(&mut self, signal: Signal) {
        self.send_command(&HostCommand::Signal(signal));
    }

    fn reply(&mut self, pes: Vec<usize>, reply: &Reply) {
        self.send_command(&HostCommand::Reply { pes, frame: reply.to_frame() });
    }
}
