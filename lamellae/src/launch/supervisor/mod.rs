//! The launcher's main loop: starts a job, then sleeps until something needs a decision.

mod ending;
mod inquiry;

use std::io;
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::crew::{Crew, Order, Report};
use super::events::{Mailbox, Notice, Poller, Token};
use super::gather::Gather;
use super::output::{Output, Pump, Sinks};
use super::remote::{News, Outposts};
use super::signals::{Received, Signals};
use super::verdict::{Stop, Verdict};
use super::{Captured, Job, MAX_PES, Role, processes};
use crate::bootstrap::protocol::Reply;
use crate::error::Context;
use crate::{Error, ErrorKind, Result};
use ending::Phase;
use inquiry::Inquiry;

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
    mailbox: Mailbox<Notice>,
    signals: Option<Signals>,
    // Dropped before the crew, which would take the agents for orphans.
    outposts: Outposts<'a>,
    crew: Crew<'a>,
    output: Output,
    output_has_finished: bool,
    gather: Gather,
    inquiry: Option<Inquiry>,
    verdict: Verdict,
    timeout: Option<(Instant, Duration)>,
    phase: Phase,
}

impl<'a> Supervisor<'a> {
    fn start(job: &'a Job, role: Role, poller: &'a Poller) -> Result<Self> {
        let mailbox = Mailbox::new().cannot(SET_UP)?;
        poller.add(&mailbox, Token::Mailbox).cannot(SET_UP)?;
        let signals = (role == Role::Owner).then(Signals::take_over).transpose().cannot(SET_UP)?;
        if let Some(signals) = &signals {
            poller.add(signals, Token::Signals).cannot(SET_UP)?;
        }
        let timeout =
            job.timeout.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        let (input, sinks) = match role {
            Role::Owner => (Stdio::inherit(), Sinks::standard()),
            Role::Guest => (Stdio::null(), Sinks::in_memory()),
        };
        let mut crew = Crew::new(job, job.local_processes(), role, poller).cannot(SET_UP)?;
        let mut pump = Pump::new(sinks, mailbox.address()).cannot("set up the job's output")?;
        let report = crew.start(job, input, &mut pump, &mailbox)?;
        let mut outposts = Outposts::new(job, role, poller);
        outposts.call(job, &mut pump, &mailbox)?;

        let mut supervisor = Self {
            output: pump.start().cannot("start the thread that forwards output")?,
            output_has_finished: false,
            gather: Gather::new(job.num_processes()),
            inquiry: None,
            verdict: Verdict::new(job),
            phase: Phase::Running,
            job,
            poller,
            mailbox,
            signals,
            outposts,
            crew,
            timeout,
        };
        supervisor.take(report);
        Ok(supervisor)
    }

    /// Returns once every PE has been reaped, or lost with its host.
    fn watch(&mut self) -> io::Result<()> {
        while self.running().next().is_some() {
            let inquiry = self.inquiry.as_ref().map(|inquiry| inquiry.deadline);
            self.sleep(
                [self.alarm(), self.gather.deadline(), inquiry].into_iter().flatten().min(),
            )?;
            if self.output_has_finished {
                return Err(io::Error::other("output has stopped"));
            }
            let now = Instant::now();
            self.inquire(now);
            if let Some((pes, reply)) = self.gather.settle(now) {
                self.reply(pes, &reply);
            }
            if let Some(lines) = self.verdict.take_news() {
                self.output.tell(lines);
            }
            self.advance(now);
        }
        self.close_inquiry();
        Ok(())
    }

    fn running(&self) -> impl Iterator<Item = usize> {
        self.crew.running().chain(self.outposts.running())
    }

    /// Waits for something to happen, and takes note of it.
    fn sleep(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let mut signalled = false;
        for token in self.poller.wait(deadline.into_iter().chain(self.outposts.deadline()).min())? {
            match token {
                Token::Mailbox => self.read_mailbox()?,
                // Later, since SIGCHLD does not say in which order children died.
                Token::Signals => signalled = true,
                token => self.attend(token)?,
            }
        }
        if signalled {
            self.read_signals();
        }
        let troubles = self.outposts.settle(Instant::now());
        self.lose_hosts(troubles);
        Ok(())
    }

    fn attend(&mut self, token: Token) -> io::Result<()> {
        if let Token::Exit(id) = token {
            self.outposts.reap(id as usize)?;
        }
        let report = self.crew.attend(token)?;
        self.take(report);
        Ok(())
    }

    fn read_mailbox(&mut self) -> io::Result<()> {
        for notice in self.mailbox.take_all() {
            match notice {
                Notice::Exited { id } => self.attend(Token::Exit(id as u32))?,
                Notice::Heard { link, frame } => {
                    match self.outposts.hear(link, frame, &self.output)? {
                        Some(News::Report(report)) => self.take(Some(report)),
                        Some(News::Trouble(trouble)) => self.lose_hosts(vec![trouble]),
                        None => {}
                    }
                }
                Notice::OutputFailed(error) => self.stop(Stop::Output(error)),
                Notice::OutputFinished => self.output_has_finished = true,
            }
        }
        Ok(())
    }

    fn read_signals(&mut self) {
        while let Some(received) = self.signals.as_ref().and_then(Signals::receive) {
            match received {
                Received::ChildExited => {
                    while let Some((pid, exit)) = processes::reap_any() {
                        self.outposts.bury(pid, exit);
                        let report = self.crew.bury(pid, exit);
                        self.take(report);
                    }
                }
                Received::Stop { signal, pes_have_it } => {
                    self.verdict.stop(Stop::Signal(signal.as_raw()));
                    if !pes_have_it {
                        self.crew.obey(&Order::Signal(signal));
                    }
                    self.outposts.order(&Order::Signal(signal));
                }
            }
        }
    }

    /// Takes note of what has happened to a PE, on whichever host.
    fn take(&mut self, report: Option<Report>) {
        let Some(report) = report else { return };
        match report {
            Report::CannotRun { pe, is_missing, why } => {
                self.stop(Stop::CannotRun {
                    program: self.job.program.clone(),
                    pe,
                    is_missing,
                    why,
                });
            }
            Report::Joined { pe, mine, limit } => self.gather.join(pe, mine, limit, Instant::now()),
            Report::Announced { pe, reason } => self.hold_announcement(pe, reason),
            Report::HungUp { pe } => {
                self.verdict.ending(pe);
                self.gather.leave(pe);
            }
            Report::Dying(pes) => pes.into_iter().for_each(|pe| self.verdict.ending(pe)),
            Report::Exited { pe, exit } => {
                self.verdict.exited(pe, exit);
                self.gather.leave(pe);
            }
        }
    }

    /// Gives `order` to the crew of every host.
    fn order(&mut self, order: &Order) {
        self.outposts.order(order);
        let report = self.crew.obey(order);
        self.take(report);
    }

    fn signal_all(&mut self, signal: Signal) {
        self.order(&Order::Signal(signal));
    }

    fn reply(&mut self, pes: Vec<usize>, reply: &Reply) {
        self.order(&Order::Reply { pes, frame: reply.to_frame() });
    }
}
