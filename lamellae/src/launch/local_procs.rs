//! The PE processes of one host. They are run by commands, and the supervisor makes all decisions.

use std::io;
use std::ops::Range;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal};

use super::events::{EventQueue, LaunchEvent, Poller, Token};
use super::job_outcome::Exit;
use super::orphans::Orphans;
use super::output::Forwarder;
use super::pe_server::PeServer;
use super::processes::Processes;
use super::spawn::{Spawner, is_fault_of_program};
use super::{Job, Role};
use crate::contract::{Context, Result};
use crate::sys::procfs;

/// From the supervisor to the [`LocalProcs`] of every host.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum HostCommand {
    /// Signals every PE that still runs.
    Signal(Signal),
    /// Sends an encoded reply to those of `pes` that are on this host.
    Reply { pes: Vec<usize>, frame: Vec<u8> },
    /// Asks for [`HostStatus::Dying`].
    FindDying,
}

/// From a host's [`LocalProcs`] to the supervisor.
#[derive(Debug, PartialEq)]
pub(super) enum HostStatus {
    /// Neither `pe` nor the later PEs of its host have started.
    CannotRun { pe: usize, is_missing: bool, why: String },
    /// The PE waits for the reply to a gather.
    Joined { pe: usize, mine: Vec<u8>, limit: Duration },
    /// The PE waits for an acknowledgement.
    Announced { pe: usize, reason: String },
    /// The PE's connection to the launcher has closed.
    HungUp { pe: usize },
    /// PEs whose deaths the kernel has yet to report.
    Dying(Vec<usize>),
    /// The PE has been reaped.
    Exited { pe: usize, exit: Exit },
    /// The batch system has sent SIGTERM to the host's daemon.
    Terminated,
}

pub(super) struct LocalProcs<'a> {
    pes: Range<usize>,
    role: Role,
    // Dropped in this order: the PEs die, their connections close, and then orphans are killed.
    processes: Processes<'a>,
    pe_server: PeServer<'a>,
    orphans: Option<Orphans>,
}

impl<'a> LocalProcs<'a> {
    pub(super) fn new(
        job: &Job,
        pes: Range<usize>,
        role: Role,
        poller: &'a Poller,
    ) -> io::Result<Self> {
        Ok(Self {
            processes: Processes::new(poller, pes.start),
            pe_server: PeServer::bind(poller, pes.clone(), job.num_processes())?,
            orphans: (role == Role::Standalone).then(Orphans::adopt).transpose()?,
            pes,
            role,
        })
    }

    /// Starts the PEs. `input` is for PE 0.
    pub(super) fn start(
        &mut self,
        job: &Job,
        input: Stdio,
        forwarder: &mut Forwarder,
        events: &EventQueue<LaunchEvent>,
    ) -> Result<Option<HostStatus>> {
        let spawner = Spawner::new(job, self.pes.clone(), self.pe_server.name())
            .cannot("find the usable cores")?;
        if self.role == Role::Standalone {
            spawner.raise_descriptor_limit();
        }
        let (mut input, mut status) = (Some(input), None);
        for pe in self.pes.clone() {
            let tagged = job.tag_output && !job.pes_as_threads;
            let [stdout, stderr] =
                forwarder.connect(pe, tagged).cannot(format_args!("start PE {pe}"))?;
            let stdin = input.take_if(|_| pe == 0).unwrap_or_else(Stdio::null);
            match spawner.command(pe).stdin(stdin).stdout(stdout).stderr(stderr).spawn() {
                Ok(child) => self.processes.push(&child),
                Err(error) if is_fault_of_program(&error) => {
                    let is_missing = error.kind() == io::ErrorKind::NotFound;
                    status = Some(HostStatus::CannotRun { pe, is_missing, why: error.to_string() });
                    break;
                }
                Err(error) => return Err(error).cannot(format_args!("start PE {pe}")),
            }
        }
        // Start threads last, since they make each fork slower.
        self.processes.watch(events).cannot("watch the PEs")?;
        Ok(status)
    }

    /// The PEs that have not been reaped.
    pub(super) fn running(&self) -> impl Iterator<Item = usize> {
        self.processes.running().map(|(pe, _)| pe)
    }

    /// Handles a ready descriptor, if it is a pidfd or a socket of this host's PEs.
    pub(super) fn on_ready(&mut self, token: Token) -> io::Result<Option<HostStatus>> {
        Ok(match token {
            Token::Exit(id) => self.processes.reap(id as usize)?.map(exited),
            Token::Listener => self.pe_server.accept().map(|()| None)?,
            Token::Connection(id) => self.pe_server.serve(id),
            Token::EventQueue | Token::Signals | Token::Output(_) => None,
        })
    }

    /// Records the exit of a child that the caller has reaped, if it was a PE.
    pub(super) fn mark_reaped(&mut self, pid: Pid, exit: Exit) -> Option<HostStatus> {
        self.processes.mark_reaped(pid).map(|pe| exited((pe, exit)))
    }

    pub(super) fn execute(&mut self, command: &HostCommand) -> Option<HostStatus> {
        match command {
            HostCommand::Signal(signal) => self.processes.signal_all(*signal),
            HostCommand::Reply { pes, frame } => self.pe_server.reply(pes, frame),
            HostCommand::FindDying => {
                let dying = self.processes.running().filter(|&(pe, pid)| {
                    procfs::is_exiting(self.pe_server.claimant(pe).unwrap_or(pid))
                });
                return Some(HostStatus::Dying(dying.map(|(pe, _)| pe).collect()));
            }
        }
        None
    }

    /// Kills the remaining PEs and their orphaned descendants.
    pub(super) fn shut_down(&mut self) {
        self.processes.kill_all();
        self.pe_server.close_all();
        self.orphans = None;
    }
}

fn exited((pe, exit): (usize, Exit)) -> HostStatus {
    HostStatus::Exited { pe, exit }
}
