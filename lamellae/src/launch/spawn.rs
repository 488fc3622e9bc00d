//! What a child of the launcher starts with: its variables, cores, limits and signals.

use std::io;
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::Errno;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getppid, getrlimit, set_parent_process_death_signal,
    setrlimit,
};
use rustix::thread::{CpuSet, sched_setaffinity};

use super::{Job, cores, signals};
use crate::control::{LAUNCHER_VARIABLE, MY_PE_VARIABLE, NO_LAUNCHER, NUM_PES_VARIABLE};
use crate::sys::libfabric_env;

/// Tells a program to start that many PEs itself.
const PES_VARIABLE: &str = "LAMELLAR_PES";

pub(super) struct Spawner<'a> {
    job: &'a Job,
    socket: &'a str,
    pes: Range<usize>,
    /// One for each of `pes`. Empty unless PEs are bound.
    cores: Vec<CpuSet>,
    /// The limit from before the launcher raised its own.
    descriptor_limit: Rlimit,
}

impl<'a> Spawner<'a> {
    /// `pes` are those of this host.
    pub(super) fn new(job: &'a Job, pes: Range<usize>, socket: &'a str) -> io::Result<Self> {
        let cores = if job.bind { cores::divide(pes.len())? } else { Vec::new() };
        let descriptor_limit = getrlimit(Resource::Nofile);
        Ok(Self { job, socket, pes, cores, descriptor_limit })
    }

    /// Lets this process, but not the PEs, open as many descriptors as the hard limit allows.
    pub(super) fn raise_descriptor_limit(&self) {
        let maximum = self.descriptor_limit.maximum;
        // Most jobs fit without it, and one that does not will say so.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    }

    /// The PE dies with the thread that spawns this command, so that thread must outlive the job.
    pub(super) fn command(&self, pe: usize) -> Command {
        let job = self.job;
        let mut command = Command::new(&job.program);
        command.args(&job.args).envs(libfabric_env::missing_variables());
        command.envs(job.env.iter().map(|(name, value)| (name, value)));
        if job.pes_as_threads {
            command.env(PES_VARIABLE, job.num_pes.to_string()).env("LAMELLAR_BACKEND", "local");
            command.env(LAUNCHER_VARIABLE, NO_LAUNCHER);
            command.env_remove(MY_PE_VARIABLE).env_remove(NUM_PES_VARIABLE);
        } else if job.is_launcher {
            command.env_remove(PES_VARIABLE).env_remove(LAUNCHER_VARIABLE);
            command.env_remove(MY_PE_VARIABLE).env_remove(NUM_PES_VARIABLE);
        } else {
            command
                .env_remove(PES_VARIABLE)
                .env(LAUNCHER_VARIABLE, self.socket)
                .env(MY_PE_VARIABLE, pe.to_string())
                .env(NUM_PES_VARIABLE, job.num_pes.to_string())
                .env("LAMELLAR_LOCAL_PE", (pe - self.pes.start).to_string())
                .env("LAMELLAR_NUM_LOCAL_PES", self.pes.len().to_string());
        }

        let (launcher, cores, limit) =
            (getpid(), self.cores.get(pe - self.pes.start).copied(), self.descriptor_limit);
        let prepare = move || {
            die_with(launcher, Signal::KILL)?;
            if let Some(cores) = &cores {
                sched_setaffinity(None, cores)?;
            }
            setrlimit(Resource::Nofile, limit)?;
            signals::unblock_all();
            Ok(())
        };
        // SAFETY: `prepare` makes only system calls; it neither allocates nor locks.
        unsafe { command.pre_exec(prepare) };
        command
    }
}

/// Makes a launch agent end with the thread that spawns it, and not with a Ctrl-C.
pub(super) fn prepare_agent(command: &mut Command) {
    let launcher = getpid();
    let prepare = move || {
        // Not SIGKILL: the agent may have exec'd the host daemon, which must kill its orphans.
        die_with(launcher, Signal::TERM)?;
        // It stays in the terminal's process group, so that it can ask for a password, but must
        // outlive a Ctrl-C to carry that to the PEs.
        signals::ignore_group_signals(true);
        signals::unblock_all();
        Ok(())
    };
    // SAFETY: `prepare` makes only system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
}

/// Has this new child get `signal` when `launcher` dies. Safe to call between fork and exec.
fn die_with(launcher: Pid, signal: Signal) -> io::Result<()> {
    set_parent_process_death_signal(Some(signal))?;
    // The launcher may have died before that took effect.
    if getppid() == Some(launcher) { Ok(()) } else { Err(Errno::SRCH.into()) }
}

/// Whether a failed spawn is due to the program, and not to a lack of resources.
pub(super) fn is_fault_of_program(error: &io::Error) -> bool {
    let lack = [Errno::AGAIN, Errno::NOMEM, Errno::MFILE, Errno::NFILE];
    !Errno::from_io_error(error).is_some_and(|errno| lack.contains(&errno))
}
