//! One other host, as the supervisor sees it.

use std::ops::Range;
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::link::{FrameSender, HEARTBEAT};
use super::messages::{FromDaemon, GREETING, ToDaemon};
use crate::control::{GRACE, quote};
use crate::launch::events::{HostFailure, LinkError};
use crate::launch::hosts::Share;
use crate::launch::job_outcome::Exit;
use crate::launch::local_procs::{HostCommand, HostStatus};

/// An agent's end of output and its exit together explain a failure. This is the wait for both.
const AGENT_EXIT_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The daemon's greeting has not arrived, so it has been sent nothing.
    Connecting,
    Serving,
    /// The link is closed, and further frames are ignored.
    Over,
}

pub(super) struct RemoteHost<'a> {
    agent: &'a Agent,
    host: &'a str,
    pub(super) pes: Range<usize>,
    pub(super) sender: FrameSender,
    assignment: Vec<u8>,
    pub(super) stage: Stage,
    pub(super) running: Vec<usize>,
    /// The `FindDying` commands that the host has yet to answer.
    pub(super) open_probes: usize,
    has_hung_up: bool,
    agent_exit: Option<Exit>,
    /// When to stop waiting for the agent to exit.
    pub(super) deadline: Option<Instant>,
}

impl<'a> RemoteHost<'a> {
    pub(super) fn new(
        agent: &'a Agent,
        share: &'a Share,
        sender: FrameSender,
        assignment: Vec<u8>,
    ) -> Self {
        Self {
            agent,
            host: &share.host,
            pes: share.pes.clone(),
            sender,
            assignment,
            stage: Stage::Connecting,
            running: share.pes.clone().collect(),
            open_probes: 0,
            has_hung_up: false,
            agent_exit: None,
            deadline: None,
        }
    }

    /// The longest silence of a host daemon that has answered.
    pub(super) fn silence_limit(agent: &Agent) -> Duration {
        agent.peer_timeout.saturating_add(2 * HEARTBEAT)
    }

    pub(super) fn send_command(&mut self, command: &HostCommand) {
        if self.stage != Stage::Serving {
            return;
        }
        let command = match command {
            HostCommand::Reply { pes, frame } => {
                let pes = Vec::from_iter(pes.iter().copied().filter(|pe| self.pes.contains(pe)));
                if pes.is_empty() {
                    return;
                }
                HostCommand::Reply { pes, frame: frame.clone() }
            }
            other => other.clone(),
        };
        self.open_probes += usize::from(command == HostCommand::FindDying);
        self.sender.send(ToDaemon::Command(command).encode());
    }

    /// Handles a frame or an error from the link, and returns a message that the caller must handle.
    pub(super) fn on_frame(
        &mut self,
        frame: Result<Vec<u8>, LinkError>,
    ) -> Result<Option<FromDaemon>, HostFailure> {
        let why = match (self.stage, frame) {
            (Stage::Over, _) => return Ok(None),
            (Stage::Connecting, Ok(body)) if body == GREETING.as_bytes() => {
                self.stage = Stage::Serving;
                self.sender.send(std::mem::take(&mut self.assignment));
                return Ok(None);
            }
            (Stage::Connecting, Ok(body)) => {
                let theirs = quote(&String::from_utf8_lossy(&body));
                format!("its lamrun is version {theirs}, but this one is {GREETING:?}")
            }
            (Stage::Serving, Ok(body)) => match FromDaemon::parse(&body, &self.pes) {
                Some(FromDaemon::Failed(why)) => {
                    return Err(self.failure_with_message(format!("host {}: {why}", self.host)));
                }
                Some(message) => {
                    self.track(&message);
                    return Ok(Some(message));
                }
                None => "it sent a malformed message".to_owned(),
            },
            (_, Err(LinkError::Closed)) => {
                self.has_hung_up = true;
                self.await_agent_exit();
                return Ok(None);
            }
            (_, Err(LinkError::Noise(text))) => format!(
                "something there wrote {} to stdout, where a login must print nothing",
                quote(text.lines().find(|line| !line.trim().is_empty()).unwrap_or(&text))
            ),
            (Stage::Connecting, Err(LinkError::Silent)) => {
                format!("no answer within {:?} (LAMELLAR_START_SECONDS)", self.agent.start_timeout)
            }
            (Stage::Serving, Err(LinkError::Silent)) => {
                format!("silent for over {:?} (LAMELLAR_PEER_SECONDS)", self.agent.peer_timeout)
            }
        };
        Err(self.failure(&why))
    }

    fn track(&mut self, message: &FromDaemon) {
        match message {
            FromDaemon::Status(HostStatus::Exited { pe, .. }) => {
                self.running.retain(|other| other != pe)
            }
            FromDaemon::Status(HostStatus::CannotRun { pe, .. }) => {
                self.running.retain(|other| other < pe)
            }
            FromDaemon::Status(HostStatus::Dying(_)) => {
                self.open_probes = self.open_probes.saturating_sub(1);
            }
            FromDaemon::Finished => self.close(),
            _ => {}
        }
    }

    pub(super) fn agent_exited(&mut self, exit: Exit) {
        self.agent_exit = Some(exit);
        match self.stage {
            Stage::Over => self.deadline = None,
            // After a good exit, the last frames may still be on their way.
            _ if exit == Exit::Code(0) => {}
            _ => self.await_agent_exit(),
        }
    }

    fn await_agent_exit(&mut self) {
        self.deadline.get_or_insert_with(|| Instant::now() + AGENT_EXIT_LIMIT);
    }

    /// Fails once the agent is known to have exited or hung up too early.
    pub(super) fn settle(&mut self, now: Instant) -> Result<(), HostFailure> {
        let is_due = self.deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_clear = is_due || (self.has_hung_up && self.agent_exit.is_some());
        if self.stage == Stage::Over || !is_clear {
            return Ok(());
        }
        let how = self.agent_exit.map_or("closed its output".to_owned(), |exit| exit.to_string());
        let mut why = format!("the launch agent {how}");
        // 127 is the shell's code for a command that was not found.
        if let (Stage::Connecting, Some(Exit::Code(127)), Some(daemon)) =
            (self.stage, self.agent_exit, self.agent.daemon.first())
        {
            why += &format!("; does that host have {}?", daemon.display());
        }
        Err(self.failure(&why))
    }

    pub(super) fn failure(&self, why: &str) -> HostFailure {
        let verb = if self.stage == Stage::Connecting { "cannot reach" } else { "lost" };
        self.failure_with_message(format!("{verb} host {}: {why}", self.host))
    }

    fn failure_with_message(&self, line: String) -> HostFailure {
        let lost = self.running.clone();
        HostFailure { line, was_reached: self.stage != Stage::Connecting, lost }
    }

    /// Closes the host daemon's stdin, at which it kills any PEs, and gives the agent time to exit.
    pub(super) fn close(&mut self) {
        self.sender.close();
        self.stage = Stage::Over;
        self.running.clear();
        self.open_probes = 0;
        self.deadline = self.agent_exit.is_none().then(|| Instant::now() + GRACE);
    }
}

impl Drop for RemoteHost<'_> {
    fn drop(&mut self) {
        self.sender.close();
    }
}
