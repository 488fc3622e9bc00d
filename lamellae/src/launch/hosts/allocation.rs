//! The hosts that a batch system has given to the job that this process is in.

use std::{env, fs};

use super::{Fit, Hosts, ranges};
use crate::contract::{Error, Result};
use crate::sys::procfs;

/// A process that has any of these is one of several, and the allocation is not its own to use.
const RANK_VARIABLES: [&str; 5] =
    ["LAMELLAR_MY_PE", "PMIX_RANK", "PMI_RANK", "PALS_RANKID", "SLURM_STEP_NUM_TASKS"];

/// The hosts of a job of Slurm, PBS, LSF or Grid Engine.
#[derive(Debug)]
pub struct Allocation {
    /// The batch system's name.
    pub system: &'static str,
    /// Each has a slot for each of its tasks.
    pub hosts: Hosts,
}

impl Allocation {
    /// The allocation of this process, if it is a batch script's or has been typed in a job's shell.
    ///
    /// # Errors
    /// Names a variable or a file that cannot be read.
    pub fn detect() -> Result<Option<Self>> {
        let variable = |name: &str| env::var(name).ok().filter(|value| !value.trim().is_empty());
        let is_in_shell = variable("SLURM_PTY_PORT").is_some()
            && variable("LAMELLAR_MY_PE").is_none()
            && procfs::is_typed_command();
        if !is_in_shell && RANK_VARIABLES.iter().any(|name| variable(name).is_some()) {
            return Ok(None);
        }
        Self::from_variables(variable)
    }

    pub(super) fn from_variables(
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Option<Self>> {
        let read =
            |path: String| fs::read_to_string(&path).map_err(|cause| format!("{path}: {cause}"));
        let (system, source, lines) = if let Some(nodes) = variable("SLURM_JOB_NODELIST") {
            ("Slurm", "SLURM_JOB_NODELIST", slurm_lines(&nodes, variable("SLURM_TASKS_PER_NODE")))
        } else if let Some(path) = variable("PBS_NODEFILE") {
            ("PBS", "PBS_NODEFILE", read(path))
        } else if let Some(pairs) = variable("LSB_MCPU_HOSTS") {
            let words = Vec::from_iter(pairs.split_whitespace());
            (
                "LSF",
                "LSB_MCPU_HOSTS",
                Ok(words.chunks(2).map(|pair| pair.join(" ") + "\n").collect()),
            )
        } else if let Some(path) = variable("PE_HOSTFILE") {
            ("Grid Engine", "PE_HOSTFILE", read(path))
        } else {
            return Ok(None);
        };
        let hosts =
            lines.and_then(|lines| Hosts::from_lines(&lines).map_err(|error| error.to_string()));
        let mut hosts = hosts.map_err(|cause| {
            Error::config(format!("{source}: {cause} (--host names hosts in its place)"))
        })?;
        if system == "Slurm" {
            // To Slurm, the case of a name counts.
            let names = slurm_names(&variable(source).unwrap_or_default()).unwrap_or_default();
            for (entry, name) in hosts.slots.iter_mut().zip(names) {
                entry.0 = name;
            }
        }
        Ok(Some(Self { system, hosts: Hosts { fit: Fit::Spread, ..hosts } }))
    }

    /// Whether the job is Slurm's.
    pub fn is_slurm(&self) -> bool {
        self.system == "Slurm"
    }

    /// The number of hosts.
    pub fn num_hosts(&self) -> usize {
        self.hosts.slots.len()
    }
}

fn slurm_names(nodes: &str) -> Result<Vec<String>, String> {
    let mut names = Vec::new();
    for pattern in ranges::split_list(nodes.trim()) {
        names.append(&mut ranges::expand(pattern)?);
    }
    Ok(names)
}

/// `tasks` is as in `2(x3),1`.
fn slurm_lines(nodes: &str, tasks: Option<String>) -> Result<String, String> {
    let names = slurm_names(nodes)?;
    let tasks = tasks.unwrap_or_else(|| format!("1(x{})", names.len()));
    let unfit =
        || format!("its {} nodes do not fit SLURM_TASKS_PER_NODE, which is {tasks:?}", names.len());
    let mut counts = Vec::new();
    for run in tasks.trim().split(',') {
        let (count, times) =
            run.strip_suffix(')').and_then(|run| run.split_once("(x")).unwrap_or((run, "1"));
        let times = times.parse().ok().filter(|&times| times <= names.len()).ok_or_else(unfit)?;
        counts.extend(std::iter::repeat_n(count, times));
    }
    // In the shell of a step, the counts are those of the step's own nodes.
    if counts.len() > names.len() {
        return Err(unfit());
    }
    counts.resize(names.len(), "1");
    Ok(names.iter().zip(counts).map(|(name, count)| format!("{name} {count}\n")).collect())
}
