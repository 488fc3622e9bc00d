//! All other hosts of a job, and the agents that lead to them.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::assignment::Assignment;
use super::flow;
use super::link::{Break, Inbox, Outbox};
use super::messages::{FromDeputy, ToDeputy};
use super::outpost::{Outpost, Stage, Trouble};
use crate::Result;
use crate::channel::Sender;
use crate::error::Context;
use crate::launch::crew::{Order, Report};
use crate::launch::events::{Mailbox, Notice, Poller};
use crate::launch::output::{Output, Pump};
use crate::launch::processes::Processes;
use crate::launch::verdict::Exit;
use crate::launch::{Job, Role};

/// What the supervisor must act on.
pub(in crate::launch) enum News {
    Report(Report),
    /// A host has failed, and its PEs will not be heard of again.
    Trouble(Trouble),
}

/// Kills the agents when it is dropped.
pub(in crate::launch) struct Outposts<'a> {
    outposts: Vec<Outpost<'a>>,
    /// Numbered after the PEs, from `first_id`.
    agents: Processes<'a>,
    first_id: usize,
    role: Role,
    input: Input,
}

/// The stdin of a PE 0 on another host.
enum Input {
    /// An agent that is still calling may be asking for a password on the same terminal.
    Waiting,
    Flowing {
        taken: Sender<usize>,
    },
    None,
}

impl<'a> Outposts<'a> {
    pub(crate) fn new(job: &Job, role: Role, poller: &'a Poller) -> Self {
        let first_id = job.num_processes();
        let agents = Processes::new(poller, first_id);
        Self { outposts: Vec::new(), agents, first_id, role, input: Input::None }
    }

    /// Starts an agent for each other host.
    pub(crate) fn call(
        &mut self,
        job: &'a Job,
        pump: &mut Pump,
        mailbox: &Mailbox<Notice>,
    ) -> Result<()> {
        let Some(agent) = &job.agent else { return Ok(()) };
        for share in job.shares().iter().filter(|share| !share.is_local()) {
            let assignment = Assignment::new(job, share.pes.clone(), pump.terminals())
                .cannot("find the working directory")?;
            let index = self.outposts.len();
            let mut start = || {
                let stderr = pump.connect_agent(self.first_id + index, &share.host)?;
                let ((stdin, down), (up, stdout)) = (io::pipe()?, io::pipe()?);
                let mut command = agent.command(&share.host);
                self.agents.push(&command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?);
                let inbox = Inbox::new(up, agent.start_timeout);
                inbox.forward(index, Outpost::silence_limit(agent), mailbox.address())?;
                Outbox::open(down, Duration::MAX)
            };
            let (program, host) = (agent.program.display(), &share.host);
            let (outbox, _) =
                start().cannot(format_args!("run the launch agent {program} for host {host}"))?;
            self.outposts.push(Outpost::new(agent, share, outbox, assignment.encode()));
            if share.pes.contains(&0) {
                self.input = Input::Waiting;
            }
        }
        self.agents.watch(mailbox).cannot("watch the launch agents")
    }

    /// The PEs that may still run.
    pub(crate) fn running(&self) -> impl Iterator<Item = usize> {
        self.outposts.iter().flat_map(|outpost| outpost.running.iter().copied())
    }

    /// A host that has not answered yet has no PEs to signal, and is called off.
    pub(crate) fn order(&mut self, order: &Order) {
        for index in 0..self.outposts.len() {
            match (self.outposts[index].stage, order) {
                (Stage::Calling, Order::Signal(_)) => self.abandon(index),
                _ => self.outposts[index].order(order),
            }
        }
    }

    /// Whether each has answered every [`Order::FindDying`].
    pub(crate) fn have_answered(&self) -> bool {
        self.outposts.iter().all(|outpost| outpost.open_questions == 0)
    }

    /// Whether a host has yet to answer for the first time.
    pub(crate) fn are_calling(&self) -> bool {
        self.outposts.iter().any(|outpost| outpost.stage == Stage::Calling)
    }

    /// Gives up the hosts that have never answered.
    pub(crate) fn abandon_unreached(&mut self) -> Vec<Trouble> {
        self.abandon_if(|outpost| outpost.stage == Stage::Calling)
    }

    /// Gives up the hosts that owe an answer.
    pub(crate) fn abandon_silent(&mut self) -> Vec<Trouble> {
        self.abandon_if(|outpost| outpost.open_questions > 0)
    }

    fn abandon_if(&mut self, condition: fn(&Outpost<'_>) -> bool) -> Vec<Trouble> {
        let mut troubles = Vec::new();
        for index in 0..self.outposts.len() {
            if condition(&self.outposts[index]) {
                troubles.push(self.outposts[index].trouble("no answer by the end of the job"));
                self.abandon(index);
            }
        }
        troubles
    }

    fn abandon(&mut self, index: usize) {
        self.outposts[index].close();
        self.agents.signal(self.first_id + index, Signal::TERM);
    }

    /// Acts on what has come over a link. The PEs' own bytes go to `output`.
    pub(crate) fn hear(
        &mut self,
        link: usize,
        frame: Result<Vec<u8>, Break>,
        output: &Output,
    ) -> io::Result<Option<News>> {
        match self.outposts[link].hear(frame) {
            Ok(Some(FromDeputy::Report(report))) => return Ok(Some(News::Report(report))),
            Ok(Some(FromDeputy::Output(writer, bytes))) => {
                let (deputy, count) = (self.outposts[link].outbox.clone(), bytes.len());
                output.write(writer, bytes, move || {
                    deputy.send(ToDeputy::OutputTaken(count).encode());
                });
            }
            Ok(Some(FromDeputy::InputTaken(count))) => {
                if let Input::Flowing { taken } = &self.input {
                    let _ = taken.send(count);
                }
            }
            Ok(_) => self.start_input()?,
            Err(trouble) => {
                self.abandon(link);
                return Ok(Some(News::Trouble(trouble)));
            }
        }
        Ok(None)
    }

    fn start_input(&mut self) -> io::Result<()> {
        let is_serving = |outpost: &Outpost<'_>| outpost.stage == Stage::Serving;
        if matches!(self.input, Input::Waiting) && self.outposts.iter().all(is_serving) {
            let deputy = self.outposts[0].outbox.clone();
            self.input = match self.role {
                Role::Owner => Input::Flowing { taken: flow::send_input(deputy)? },
                Role::Guest => {
                    deputy.send(ToDeputy::Input(Vec::new()).encode());
                    Input::None
                }
            };
        }
        Ok(())
    }

    /// Reaps the process `id`, if it is an agent.
    pub(crate) fn reap(&mut self, id: usize) -> io::Result<()> {
        if let Some((id, exit)) = self.agents.reap(id)? {
            self.outposts[id - self.first_id].agent_exited(exit);
        }
        Ok(())
    }

    /// Takes note of a child that the caller has reaped, if it was an agent.
    pub(crate) fn bury(&mut self, pid: Pid, exit: Exit) {
        if let Some(id) = self.agents.bury(pid) {
            self.outposts[id - self.first_id].agent_exited(exit);
        }
    }

    /// When to call [`settle`](Self::settle) even if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.outposts.iter().filter_map(|outpost| outpost.deadline).min()
    }

    /// Gives up the hosts whose agents have gone.
    pub(crate) fn settle(&mut self, now: Instant) -> Vec<Trouble> {
        let mut troubles = Vec::new();
        for index in 0..self.outposts.len() {
            if let Err(trouble) = self.outposts[index].settle(now) {
                troubles.push(trouble);
                self.abandon(index);
            }
        }
        troubles
    }

    /// Has each host end what its PEs left behind, and send their last output.
    pub(crate) fn finish(&self) {
        self.outposts.iter().for_each(|outpost| outpost.outbox.send(ToDeputy::Finish.encode()));
    }

    /// Whether there is nothing left to wait for.
    pub(crate) fn are_over(&self) -> bool {
        self.deadline().is_none() && self.outposts.iter().all(|one| one.stage == Stage::Over)
    }

    /// Kills the agents that still run.
    pub(crate) fn disband(&mut self) {
        self.outposts.iter_mut().for_each(Outpost::close);
        self.agents.kill_all();
    }
}
