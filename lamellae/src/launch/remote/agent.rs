//! The command that reaches another host.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use crate::contract::Config;
use crate::launch::spawn;

/// One task on one node, with all that the job has there, whose streams pass unchanged.
const SRUN_OPTIONS: &str = "--nodes=1 --ntasks=1 --ntasks-per-node=1 --whole --overlap --cpu-bind=none \
    --mpi=none --unbuffered --quiet --export=ALL --job-name=lamrun";

/// How to start PEs on another host: by running `PROGRAM [ARGS] HOST DAEMON...` on this one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Agent {
    pub(super) program: OsString,
    args: Vec<OsString>,
    pub(super) daemon: Vec<OsString>,
    pub(super) start_timeout: Duration,
    pub(super) peer_timeout: Duration,
    pub(in crate::launch) is_srun: bool,
}

impl Agent {
    /// `program` is `ssh`, or one that is called like it. `daemon` is the command line, on the other
    /// host, of a program that calls [`serve_host`](super::serve_host).
    ///
    /// A host must answer within the `start_timeout` of `config`, and is lost after a silence longer
    /// than its `peer_timeout`.
    pub fn new(
        program: impl Into<OsString>,
        daemon: impl IntoIterator<Item: Into<OsString>>,
        config: &Config,
    ) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            daemon: daemon.into_iter().map(Into::into).collect(),
            start_timeout: config.start_timeout,
            peer_timeout: config.peer_timeout,
            is_srun: false,
        }
    }

    /// Starts a step of this Slurm job on each host, this one included, so that Slurm signals and counts all
    /// PEs alike.
    pub fn srun(daemon: impl IntoIterator<Item: Into<OsString>>, config: &Config) -> Self {
        Self { is_srun: true, ..Self::new("srun", daemon, config).args(SRUN_OPTIONS.split(' ')) }
    }

    /// Adds arguments that come before the host.
    pub fn args(mut self, args: impl IntoIterator<Item: Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub(super) fn command(&self, host: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.args);
        if self.is_srun {
            command
                .arg(format!("--nodelist={host}"))
                .args(&self.daemon)
                .env_remove("SLURM_LABELIO");
            // It asks for no password, and would act on a Ctrl-C even if that is ignored.
            command.process_group(0);
        } else {
            command.arg(host).args(self.daemon.iter().map(|word| for_shell(word)));
        }
        spawn::prepare_agent(&mut command);
        command
    }
}

/// Quotes only where a shell needs it, so that an agent that uses no shell usually works too.
fn for_shell(word: &OsStr) -> OsString {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/._-+".contains(byte);
    if !word.is_empty() && word.as_bytes().iter().all(is_plain) {
        return word.to_owned();
    }
    let pieces: Vec<_> = word.as_bytes().split(|&byte| byte == b'\'').collect();
    OsString::from_vec([b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat())
}
