//! The launcher's main loop: starts a job, then sleeps until something needs a decision.

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::events::{EventQueue, HostFailure, LaunchEvent, Poller, RemoteEvent, Token};
use super::job_outcome::{JobOutcome, Stop};
use super::local_procs::{HostCommand, HostStatus, LocalProcs};
use super::output::{self, Forwarder, Output, Sinks};
use super::programs::Programs;
use super::remote::RemoteHosts;
use super::signals::{Received, Signals};
use super::{Captured, Job, MAX_PES, Role, processes};
use crate::contract::{Context, Error, Result};
use crate::control::{GRACE, Reply};
use crate::sys::libfabric_env;

const SET_UP: &str = "set up the launcher";

/// Runs `job` to its end. A standalone launcher forwards the output, and so returns none.
pub(super) fn supervise(job: &Job, role: Role) -> Result<Captured> {
    if !(1..=MAX_PES).contains(&job.num_pes) {
        let message = format!("a job needs from 1 to {MAX_PES} PEs, not {}", job.num_pes);
        return Err(Error::config(message));
    }
    let universe =
        libfabric_env::universe_size(job.num_pes).map(|(name, size)| (name.into(), size.into()));
    let job = &Job { env: universe.into_iter().chain(job.env.clone()).collect(), ..job.clone() };
    let poller = Poller::new().cannot(SET_UP)?;
    let mut supervisor = Supervisor::start(job, role, &poller)?;
    supervisor.watch().cannot("watch the job")?;
    supervisor.finish().cannot("forward the job's output")
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Running,
    /// The PEs may end by themselves until this time.
    Grace(Instant),
    /// SIGKILL has been sent, and other hosts must answer by this time.
    Killing(Instant),
    Killed,
}

/// An announced failure may be the result of a death that the kernel has yet to report. So the
/// announcement is held, and its PE waits, until every host has listed its dying PEs.
struct ExitProbe {
    announcements: Vec<(usize, String)>,
    has_asked: bool,
    /// When to go on without the hosts that have not answered.
    deadline: Instant,
}

struct Supervisor<'a> {
    job: &'a Job,
    poller: &'a Poller,
    events: EventQueue<LaunchEvent>,
    signals: Option<Signals>,
    // Dropped before `procs`, which would kill the agents as orphans.
    remotes: RemoteHosts<'a>,
    procs: LocalProcs<'a>,
    output: Output,
    output_has_finished: bool,
    programs: Programs,
    probe: Option<ExitProbe>,
    outcome: JobOutcome,
    timeout: Option<(Instant, Duration)>,
    phase: Phase,
}

impl<'a> Supervisor<'a> {
    fn start(job: &'a Job, role: Role, poller: &'a Poller) -> Result<Self> {
        let events = EventQueue::new(poller).cannot(SET_UP)?;
        let signals = (role == Role::Standalone).then(|| Signals::take_over(poller));
        let signals = signals.transpose().cannot(SET_UP)?;
        let timeout =
            job.timeout.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        let (input, sinks) = match role {
            Role::Standalone if job.has_stdin => (Stdio::inherit(), Sinks::standard()),
            Role::Standalone => (Stdio::null(), Sinks::standard()),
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
            programs: Programs::new(job.num_processes()),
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
            let deadlines = [self.next_deadline(), self.programs.deadline(), probe];
            self.sleep(deadlines.into_iter().flatten().min())?;
            if self.output_has_finished {
                return Err(io::Error::other("output has stopped"));
            }
            let now = Instant::now();
            self.advance_probe(now);
            for (pes, reply) in self.programs.settle(now) {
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

    /// Waits for events until `deadline`, and handles them.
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
                Received::Stop { signal, pes_have_it } => self.on_stop_signal(signal, pes_have_it),
                Received::Warning(signal) => self.signal_all(signal),
            }
        }
    }

    fn on_stop_signal(&mut self, signal: Signal, pes_have_it: bool) {
        let (is_first, is_term) = (!self.outcome.was_signalled(), signal == Signal::TERM);
        // A batch system sends it to the launcher and to each host's daemon.
        if is_term && !is_first {
            return;
        }
        self.outcome.stop(Stop::Signal(signal.as_raw()));
        if !pes_have_it {
            self.procs.execute(&HostCommand::Signal(signal));
        }
        self.remotes.send_command(&HostCommand::Signal(signal));
        let until = Instant::now() + if is_term { self.job.grace } else { GRACE };
        self.phase = match self.phase {
            Phase::Grace(earlier) if !is_term => Phase::Grace(earlier.min(until)),
            Phase::Running | Phase::Grace(_) => Phase::Grace(until),
            later => later,
        };
    }

    /// Records a change in a PE's status, from any host.
    fn on_status(&mut self, status: Option<HostStatus>) {
        let Some(status) = status else { return };
        match status {
            HostStatus::CannotRun { pe, is_missing, why } => {
                let program = self.job.program.clone();
                self.stop(Stop::CannotRun { program, pe, is_missing, why });
            }
            HostStatus::Joined { pe, mine, limit } => {
                self.outcome.resumed(pe);
                self.programs.join(pe, mine, limit);
            }
            HostStatus::Announced { pe, reason } => self.hold_announcement(pe, reason),
            HostStatus::HungUp { pe } => {
                self.outcome.hung_up(pe);
                self.programs.hang_up(pe);
            }
            HostStatus::Dying(pes) => {
                for pe in pes {
                    self.outcome.ending(pe);
                }
            }
            HostStatus::Exited { pe, exit } => {
                self.outcome.exited(pe, exit);
                self.programs.exit(pe);
            }
            HostStatus::Terminated => self.on_stop_signal(Signal::TERM, false),
        }
    }

    /// Sends `command` to every host, this one included.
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

    /// Asks the PEs to end, unless their grace period has already begun.
    fn stop(&mut self, stop: Stop) {
        if !self.outcome.ends_job() {
            // After any other cause, the PEs could not save their work together.
            let grace = if matches!(stop, Stop::Timeout { .. }) { self.job.grace } else { GRACE };
            self.outcome.stop(stop);
            self.signal_all(Signal::TERM);
            self.phase = Phase::Grace(Instant::now() + grace);
        }
    }

    /// A lost host ends the job, or is noted after the cause if the job is already ending. A job
    /// that keeps going survives it, provided that every host has been reached.
    fn lose_hosts(&mut self, failures: Vec<HostFailure>) {
        for HostFailure { line, was_reached, lost } in failures {
            if self.outcome.ends_job() {
                self.outcome.add_note(line);
            } else if self.job.keep_going && was_reached && !self.remotes.are_connecting() {
                for &pe in &lost {
                    self.programs.exit(pe);
                }
                self.output.print(self.outcome.lose_host(line, &lost));
            } else {
                self.stop(Stop::Host(line));
            }
        }
    }

    /// When to call [`advance`](Self::advance) even if nothing happens.
    fn next_deadline(&self) -> Option<Instant> {
        match self.phase {
            Phase::Running => self.timeout.map(|(at, _)| at),
            Phase::Grace(until) | Phase::Killing(until) => Some(until),
            Phase::Killed => None,
        }
    }

    fn advance(&mut self, now: Instant) {
        if self.phase == Phase::Running && self.outcome.ends_job() {
            self.phase = Phase::Grace(now + GRACE);
        }
        if self.next_deadline().is_none_or(|at| now < at) || self.running().next().is_none() {
            return;
        }
        let mut running = Vec::from_iter(self.running());
        crate::sort_by_number(&mut running, |&pe| pe as u64);
        let mut failures = self.remotes.abandon_unreached();
        match (self.phase, self.timeout) {
            (Phase::Running, Some((_, limit))) => self.stop(Stop::Timeout { limit, running }),
            (Phase::Grace(_), _) => {
                for pe in running {
                    self.outcome.killing(pe);
                }
                self.signal_all(Signal::KILL);
                // A killed PE may be slow to exit, but a live host daemon answers at once.
                self.remotes.send_command(&HostCommand::FindDying);
                self.phase = Phase::Killing(now + GRACE);
            }
            _ => {
                failures.extend(self.remotes.abandon_silent());
                self.phase = Phase::Killed;
            }
        }
        self.lose_hosts(failures);
    }

    /// Kills what the PEs left behind, and waits until their output and the report are written.
    fn finish(mut self) -> io::Result<Captured> {
        let mut give_up = None;
        self.remotes.finish();
        self.wait_until(&mut give_up, |job| job.remotes.are_over())?;
        self.remotes.shut_down();
        self.procs.shut_down();

        let (_, mut message) = self.outcome.summary();
        self.output.finish(message.clone());
        // An embedded launcher writes its output to memory, which cannot block.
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

    /// Waits for `is_done`, and returns `false` if a signal or the timeout came first.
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

    fn hold_announcement(&mut self, pe: usize, reason: String) {
        let deadline = Instant::now() + GRACE;
        let fresh = ExitProbe { announcements: Vec::new(), has_asked: false, deadline };
        self.probe.get_or_insert(fresh).announcements.push((pe, reason));
    }

    /// Asks for the dying PEs, and releases the held announcements once all hosts have answered.
    fn advance_probe(&mut self, now: Instant) {
        let Some(probe) = &mut self.probe else { return };
        let (has_asked, deadline) = (std::mem::replace(&mut probe.has_asked, true), probe.deadline);
        if !has_asked && !self.outcome.has_failed() {
            self.send_command(&HostCommand::FindDying);
        }
        if self.remotes.have_answered() || deadline <= now || self.outcome.has_failed() {
            self.finish_probe();
        }
    }

    fn finish_probe(&mut self) {
        for (pe, reason) in self.probe.take().into_iter().flat_map(|held| held.announcements) {
            self.outcome.announced(pe, reason);
            self.reply(vec![pe], &Reply::Ack);
        }
    }
}
