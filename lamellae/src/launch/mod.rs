//! Starts the processes of a job, and watches them to its end.
//!
//! ```
//! use lamellae::launch::Job;
//!
//! let job = Job::new("sh", 2).args(["-c", "echo hello"]).tag_output(true).capture()?;
//! assert_eq!(job.code, 0);
//! assert!(job.stdout.contains("[1] hello\n"));
//! # Ok::<(), lamellae::Error>(())
//! ```

#![cfg_attr(
    not(feature = "remote-hosts"),
    allow(dead_code, unused_imports, reason = "`remote/` is left out")
)]

mod cores;
mod events;
pub(crate) mod hosts;
mod job_outcome;
mod local_procs;
mod orphans;
mod output;
mod pe_server;
mod processes;
mod programs;
#[cfg_attr(not(feature = "remote-hosts"), path = "one_host.rs")]
mod remote;
#[allow(unsafe_code)]
mod signals;
#[allow(unsafe_code)]
mod spawn;
mod supervisor;

use std::ffi::OsString;
use std::ops::Range;
use std::process::ExitCode;
use std::time::Duration;

use hosts::Share;
#[doc(hidden)] // Not stable: only for `lamrun`.
pub use hosts::{Allocation, Hosts};
#[cfg(feature = "remote-hosts")]
#[doc(hidden)] // Not stable: only for `lamrun`.
pub use remote::{Agent, serve_host};
use supervisor::supervise;

use crate::contract::{Error, Result};
#[doc(hidden)] // Not stable: only for the runtime.
pub use crate::control::GRACE;

/// The kernel's `PID_MAX_LIMIT`: no host runs more processes.
const MAX_PES: usize = 1 << 22;

/// The time to save after SIGTERM, unless another is set. Slurm and Kubernetes give as much.
const TERM_GRACE: Duration = Duration::from_secs(30);
/// Short enough that an `Instant` cannot overflow.
const LONGEST_GRACE: Duration = Duration::from_secs(u32::MAX as u64);

/// How much of its process's state the launcher may change.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    /// It owns the standard streams, signals, limits and all children.
    Standalone,
    /// It runs inside another program, and changes no process-wide state.
    Embedded,
}

/// A program to run as several PEs on this host. For several hosts, run `lamrun`.
///
/// The job's exit code is that of the PE that failed first, or 128 plus the signal that killed it.
/// It is 124 after a [timeout](Self::timeout), 127 if the program does not exist, and 126 if it
/// cannot be run.
#[derive(Clone, Debug)]
#[must_use = "a job does nothing until `run` or `capture` is called"]
pub struct Job {
    program: OsString,
    num_pes: usize,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    bind: bool,
    tag_output: bool,
    pes_as_threads: bool,
    /// Whether the one process is another launcher, whose ranks must not take this one for theirs.
    is_launcher: bool,
    keep_going: bool,
    has_stdin: bool,
    timeout: Option<Duration>,
    grace: Duration,
    shares: Vec<Share>,
    #[cfg(feature = "remote-hosts")]
    agent: Option<Agent>,
}

/// How a job ended, and what it wrote. Bytes that are not UTF-8 become U+FFFD.
#[non_exhaustive]
#[derive(Clone, Debug)]
pub struct Captured {
    /// The job's exit code.
    pub code: u8,
    /// The standard output of all PEs.
    pub stdout: String,
    /// The standard error of all PEs, then the launcher's account of a failure.
    pub stderr: String,
}

impl Job {
    /// A job of `num_pes` copies of `program`, which is looked up in `PATH` if it has no slash.
    pub fn new(program: impl Into<OsString>, num_pes: usize) -> Self {
        Self {
            program: program.into(),
            num_pes,
            args: Vec::new(),
            env: Vec::new(),
            bind: false,
            tag_output: false,
            pes_as_threads: false,
            is_launcher: false,
            keep_going: false,
            has_stdin: true,
            timeout: None,
            grace: TERM_GRACE,
            shares: Vec::new(),
            #[cfg(feature = "remote-hosts")]
            agent: None,
        }
    }

    /// Adds arguments for the program.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets a variable in every PE, on top of this process's environment.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Gives each PE its own share of the usable cores, or one in turn if PEs outnumber them.
    pub fn bind(self, on: bool) -> Self {
        Self { bind: on, ..self }
    }

    /// Starts each line of output with its PE, as in `[3] line`.
    pub fn tag_output(self, on: bool) -> Self {
        Self { tag_output: on, ..self }
    }

    /// Starts one process that runs the PEs as its threads: it gets `LAMELLAR_BACKEND=local` and
    /// `LAMELLAR_PES`, and no rank. Such PEs cannot be bound, tagged or put on other hosts.
    #[doc(hidden)] // Not stable: only for `lamrun`.
    pub fn pes_as_threads(self, on: bool) -> Self {
        Self { pes_as_threads: on, ..self }
    }

    /// Has an MPI's launcher start the PEs. `command` is split at spaces, and is given `-n` and the program.
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn through(mut self, command: &str) -> Self {
        let mut words = command.split_whitespace().map(OsString::from);
        let program = words.next().unwrap_or_default();
        let mut args = Vec::from_iter(words);
        args.append(&mut vec!["-n".into(), self.num_pes.to_string().into(), self.program]);
        args.append(&mut self.args);
        Self { program, args, num_pes: 1, is_launcher: true, ..self }
    }

    /// Lets the other PEs run on when one fails, and says at once on stderr which and how. The exit
    /// code is still the first failure's, unless a signal or the [timeout](Self::timeout) ends the
    /// job.
    pub fn keep_going(self, on: bool) -> Self {
        Self { keep_going: on, ..self }
    }

    /// Ends the job after `limit`, with SIGTERM and, after the [grace period](Self::grace), SIGKILL.
    pub fn timeout(self, limit: Duration) -> Self {
        Self { timeout: Some(limit), ..self }
    }

    /// Sets how long the PEs have to save their work after SIGTERM, which is otherwise 30 s.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace: grace.min(LONGEST_GRACE), ..self }
    }

    /// Whether PE 0 gets this process's standard input, as it does unless this is off.
    pub fn stdin(self, on: bool) -> Self {
        Self { has_stdin: on, ..self }
    }

    /// Gives consecutive PEs to each of `hosts`. `agent` reaches each host but this one.
    ///
    /// PEs on other hosts start in this process's directory. Of its environment they get only the
    /// variables that start with `LAMELLAR_`, `RUST_` or `FI_`. A lost host gives exit code 125.
    ///
    /// # Errors
    /// The PEs do not fit, or are [threads](Self::pes_as_threads) and would need another host.
    #[doc(hidden)] // Not stable: only for `lamrun`.
    #[cfg(feature = "remote-hosts")]
    pub fn across(self, hosts: &Hosts, agent: Agent) -> Result<Self> {
        let this_host = hosts::ThisHost::new();
        let hosts = hosts.clone().with_local(|name| !agent.is_srun && this_host.is_called(name));
        let shares = hosts.place(self.num_pes)?;
        if let Some(other) = shares.iter().find(|share| self.pes_as_threads && !share.is_local) {
            let message = format!("the local backend cannot put PEs on host {}", other.host);
            return Err(Error::config(message));
        }
        Ok(Self { shares, agent: Some(agent), ..self })
    }

    /// Runs the job from a process that does nothing but launch, and has no other thread.
    ///
    /// Forwards output and stdin, relays SIGINT, SIGTERM, SIGHUP, SIGUSR1 and SIGUSR2, reaps and ends orphaned
    /// descendants, and explains a failure on stderr. Those signals stay blocked afterwards, so
    /// that the caller gets to exit with the job's code.
    ///
    /// # Errors
    /// The job has no PEs, or the system refused a process, a descriptor or a thread.
    pub fn run(self) -> Result<ExitCode> {
        if let (true, Ok(Some(allocation))) =
            (self.shares.is_empty() && self.num_pes > 1, Allocation::detect())
            && let hosts @ 2.. = allocation.num_hosts()
        {
            let system = allocation.system;
            eprintln!(
                "lamellar: all PEs run on this host, of the {hosts} that {system} has given: `lamrun PROGRAM` uses all"
            );
        }
        Ok(supervise(&self, Role::Standalone)?.code.into())
    }

    /// Runs the job from inside a larger program, and collects its output.
    ///
    /// Touches no process-wide state, so several threads may call it at once. Stdin is `/dev/null`.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn capture(self) -> Result<Captured> {
        supervise(&self, Role::Embedded)
    }

    fn num_processes(&self) -> usize {
        if self.pes_as_threads { 1 } else { self.num_pes }
    }

    /// Empty for a job that names no hosts.
    fn shares(&self) -> &[Share] {
        if self.pes_as_threads { &[] } else { &self.shares }
    }

    fn local_processes(&self) -> Range<usize> {
        match self.shares() {
            [] => 0..self.num_processes(),
            shares => shares.iter().find(|one| one.is_local).map_or(0..0, |one| one.pes.clone()),
        }
    }
}
