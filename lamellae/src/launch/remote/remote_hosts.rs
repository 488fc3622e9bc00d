//! All other hosts of a job, and the agents that lead to them.

use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::assignment::Assignment;
use super::flow;
use super::link::{FrameReceiver, FrameSender};
use super::messages::{FromDaemon, ToDaemon};
use super::remote_host::{RemoteHost, Stage};
use crate::contract::{Context, Result};
use crate::launch::events::{EventQueue, HostFailure, LaunchEvent, LinkError, Poller, RemoteEvent};
use crate::launch::job_outcome::Exit;
use crate::launch::local_procs::HostCommand;
use crate::launch::output::{Forwarder, Output};
use crate::launch::processes::Processes;
use crate::launch::signals::is_warning;
use crate::launch::{Job, Role};
use crate::sys::Sender;

/// Kills the agents when it is dropped.
pub(in crate::launch) struct RemoteHosts<'a> {
    remotes: Vec<RemoteHost<'a>>,
    /// Numbered after the PEs, from `first_id`.
    agents: Processes<'a>,
    first_id: usize,
    /// Whether PE 0 gets this process's stdin.
    has_stdin: bool,
    input: Input,
}

/// The stdin of a PE 0 on another host.
enum Input {
    /// An agent that is still connecting may be reading a password from the same terminal.
    Waiting,
    Flowing {
        taken: Sender<usize>,
    },
    None,
}

impl<'a> RemoteHosts<'a> {
    pub(crate) fn new(job: &Job, role: Role, poller: &'a Poller) -> Self {
        let first_id = job.num_processes();
        let agents = Processes::new(poller, first_id);
        Self {
            remotes: Vec::new(),
            agents,
            first_id,
            has_stdin: job.has_stdin && role == Role::Standalone,
            input: Input::None,
        }
    }

    /// Starts an agent for each other host.
    pub(crate) fn start(
        &mut self,
        job: &'a Job,
        forwarder: &mut Forwarder,
        events: &EventQueue<LaunchEvent>,
    ) -> Result<()> {
        let Some(agent) = &job.agent else { return Ok(()) };
        for share in job.shares().iter().filter(|share| !share.is_local) {
            let assignment = Assignment::new(job, share.pes.clone(), forwarder.terminals())
                .cannot("find the working directory")?;
            let index = self.remotes.len();
            let mut start = || {
                let stderr = forwarder.connect_agent(self.first_id + index, &share.host)?;
                let ((stdin, down), (up, stdout)) = (io::pipe()?, io::pipe()?);
                let mut command = agent.command(&share.host);
                self.agents.push(&command.stdin(stdin).stdout(stdout).stderr(stderr).spawn()?);
                let receiver = FrameReceiver::new(up, agent.start_timeout);
                receiver.forward(index, RemoteHost::silence_limit(agent), events.sender())?;
                FrameSender::open(down, Duration::MAX)
            };
            let (program, host) = (agent.program.display(), &share.host);
            let (sender, _) =
                start().cannot(format_args!("run the launch agent {program} for host {host}"))?;
            self.remotes.push(RemoteHost::new(agent, share, sender, assignment.encode()));
            if share.pes.contains(&0) {
                self.input = Input::Waiting;
            }
        }
        self.agents.watch(events).cannot("watch the launch agents")
    }

    /// The PEs that may still run.
    pub(crate) fn running(&self) -> impl Iterator<Item = usize> {
        self.remotes.iter().flat_map(|remote| remote.running.iter().copied())
    }

    /// Sends `command` to every host. A signal that ends the job abandons a host that is still connecting.
    pub(crate) fn send_command(&mut self, command: &HostCommand) {
        for index in 0..self.remotes.len() {
            match (self.remotes[index].stage, command) {
                (Stage::Connecting, &HostCommand::Signal(signal)) if !is_warning(signal) => {
                    self.abandon(index)
                }
                _ => self.remotes[index].send_command(command),
            }
        }
    }

    /// Whether each has answered every [`HostCommand::FindDying`].
    pub(crate) fn have_answered(&self) -> bool {
        self.remotes.iter().all(|remote| remote.open_probes == 0)
    }

    /// Whether a host has yet to answer for the first time.
    pub(crate) fn are_connecting(&self) -> bool {
        self.remotes.iter().any(|remote| remote.stage == Stage::Connecting)
    }

    /// Gives up the hosts that have never answered.
    pub(crate) fn abandon_unreached(&mut self) -> Vec<HostFailure> {
        self.abandon_if(|remote| (remote.stage == Stage::Connecting).then(|| no_answer(remote)))
    }

    /// Gives up the hosts that have not answered a `FindDying`.
    pub(crate) fn abandon_silent(&mut self) -> Vec<HostFailure> {
        self.abandon_if(|remote| (remote.open_probes > 0).then(|| no_answer(remote)))
    }

    fn abandon_if(
        &mut self,
        find_failure: impl Fn(&mut RemoteHost<'_>) -> Option<HostFailure>,
    ) -> Vec<HostFailure> {
        let mut failures = Vec::new();
        for index in 0..self.remotes.len() {
            if let Some(failure) = find_failure(&mut self.remotes[index]) {
                failures.push(failure);
                self.abandon(index);
            }
        }
        failures
    }

    fn abandon(&mut self, index: usize) {
        self.remotes[index].close();
        self.agents.signal(self.first_id + index, Signal::TERM);
    }

    /// Handles a frame or an error from a link. The PEs' output goes to `output`.
    pub(crate) fn on_frame(
        &mut self,
        link: usize,
        frame: Result<Vec<u8>, LinkError>,
        output: &Output,
    ) -> io::Result<Option<RemoteEvent>> {
        match self.remotes[link].on_frame(frame) {
            Ok(Some(FromDaemon::Status(status))) => return Ok(Some(RemoteEvent::Status(status))),
            Ok(Some(FromDaemon::Output(writer, bytes))) => {
                let (daemon, count) = (self.remotes[link].sender.clone(), bytes.len());
                output.write(writer, bytes, move || {
                    daemon.send(ToDaemon::OutputTaken(count).encode());
                });
            }
            Ok(Some(FromDaemon::InputTaken(count))) => {
                if let Input::Flowing { taken } = &self.input {
                    let _ = taken.send(count);
                }
            }
            Ok(_) => self.start_input()?,
            Err(failure) => {
                self.abandon(link);
                return Ok(Some(RemoteEvent::Failure(failure)));
            }
        }
        Ok(None)
    }

    fn start_input(&mut self) -> io::Result<()> {
        let is_serving = |remote: &RemoteHost<'_>| remote.stage == Stage::Serving;
        if matches!(self.input, Input::Waiting) && self.remotes.iter().all(is_serving) {
            let daemon = self.remotes[0].sender.clone();
            self.input = if self.has_stdin {
                Input::Flowing { taken: flow::send_input(daemon)? }
            } else {
                daemon.send(ToDaemon::Input(Vec::new()).encode());
                Input::None
            };
        }
        Ok(())
    }

    /// Reaps the process `id`, if it is an agent.
    pub(crate) fn reap(&mut self, id: usize) -> io::Result<()> {
        if let Some((id, exit)) = self.agents.reap(id)? {
            self.remotes[id - self.first_id].agent_exited(exit);
        }
        Ok(())
    }

    /// Records the exit of a child that the caller has reaped, if it was an agent.
    pub(crate) fn mark_reaped(&mut self, pid: Pid, exit: Exit) {
        if let Some(id) = self.agents.mark_reaped(pid) {
            self.remotes[id - self.first_id].agent_exited(exit);
        }
    }

    /// When to call [`settle`](Self::settle) even if nothing happens.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.remotes.iter().filter_map(|remote| remote.deadline).min()
    }

    /// Gives up the hosts whose agents have gone.
    pub(crate) fn settle(&mut self, now: Instant) -> Vec<HostFailure> {
        self.abandon_if(|remote| remote.settle(now).err())
    }

    /// Tells each host to kill its orphans and send its remaining output.
    pub(crate) fn finish(&self) {
        for remote in &self.remotes {
            remote.sender.send(ToDaemon::Finish.encode());
        }
    }

    /// Whether there is nothing left to wait for.
    pub(crate) fn are_over(&self) -> bool {
        self.deadline().is_none() && self.remotes.iter().all(|one| one.stage == Stage::Over)
    }

    /// Kills the agents that still run.
    pub(crate) fn shut_down(&mut self) {
        for remote in &mut self.remotes {
            remote.close();
        }
        self.agents.kill_all();
    }
}

fn no_answer(remote: &RemoteHost<'_>) -> HostFailure {
    remote.failure("no answer by the end of the job")
}
