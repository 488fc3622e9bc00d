//! The options that spread a job over hosts.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use clap::Args;
use lamellae::Config;
use lamellae::launch::{Agent, Allocation, Hosts};

use crate::options::parse_count;

/// The only argument of the `lamrun` that an agent starts on another host.
pub(crate) const SERVE_HOST: &str = "--serve-host";
const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(Args)]
pub(crate) struct HostOptions {
    /// Hosts and their slots, as in a:2,n[1-4]:8; may be repeated [default: those of the batch job]
    #[arg(short = 'H', long, value_name = "LIST", conflicts_with = "hostfile")]
    host: Vec<String>,

    /// A file with "host", "host:N" or "host slots=N" on each line
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,

    /// PEs on each host, in place of its slots; also -ppn
    #[arg(short = 'N', long, value_name = "N", value_parser = parse_count)]
    pes_per_host: Option<NonZeroUsize>,

    /// Let the hosts take more PEs than they have slots
    #[arg(long)]
    oversubscribe: bool,

    /// As for mpirun: slot, core or ppr:N:node
    #[arg(long, value_name = "HOW", value_parser = parse_mapping)]
    map_by: Option<Mapping>,

    /// The command that reaches another host, split at spaces [default: srun in a Slurm job, else ssh]
    #[arg(long, value_name = "COMMAND")]
    launch_agent: Option<String>,

    /// Where lamrun is on the other hosts [default: where it is here]
    #[arg(long, value_name = "PATH")]
    remote_lamrun: Option<PathBuf>,
}

#[derive(Clone, Copy, Default)]
struct Mapping {
    pes_per_host: Option<NonZeroUsize>,
    oversubscribe: bool,
}

fn parse_mapping(text: &str) -> Result<Mapping, String> {
    let text = text.to_ascii_lowercase();
    let (policy, oversubscribe) =
        text.strip_suffix(":oversubscribe").map_or((&*text, false), |it| (it, true));
    let pes_per_host = match Vec::from_iter(policy.split(':'))[..] {
        ["" | "slot" | "core"] => None,
        ["ppr", count, "node"] => Some(parse_count(count)?),
        _ => {
            return Err(
                "each host gets consecutive PEs, so expected slot, core or ppr:N:node".into()
            );
        }
    };
    Ok(Mapping { pes_per_host, oversubscribe })
}

/// Where the PEs go.
pub(crate) struct Placement {
    pub(crate) hosts: Hosts,
    is_slurm: bool,
}

impl HostOptions {
    /// The hosts that are named, or else those of the batch job if they may be used.
    pub(crate) fn read(&self, may_use_allocation: bool) -> Result<Option<Placement>, String> {
        let Mapping { pes_per_host, oversubscribe } = self.map_by.unwrap_or_default();
        let pes_per_host = self.pes_per_host.or(pes_per_host);
        let named = |list: &str| Hosts::from_list(list).map_err(|why| format!("--host: {why}"));
        let mut is_slurm = false;
        let mut hosts = if let Some(path) = &self.hostfile {
            read_file(path).map_err(|why| format!("{}: {why}", path.display()))?
        } else if !self.host.is_empty() {
            named(&self.host.join(","))?
        } else if may_use_allocation
            && let Some(allocation) = Allocation::detect().map_err(|why| why.to_string())?
        {
            is_slurm = allocation.is_slurm();
            allocation.hosts
        } else if pes_per_host.is_some() {
            named("localhost")?
        } else {
            return Ok(None);
        };
        if let Some(slots) = pes_per_host {
            hosts = hosts.with_slots(slots);
        }
        if self.oversubscribe || oversubscribe {
            hosts = hosts.oversubscribed();
        }
        Ok(Some(Placement { hosts, is_slurm }))
    }

    pub(crate) fn agent(
        &self,
        placement: &Placement,
        own_path: io::Result<PathBuf>,
        limits: &Config,
    ) -> Result<Agent, String> {
        let lamrun = self.remote_lamrun.clone().map_or(own_path, Ok);
        let daemon =
            [lamrun.map_err(|why| format!("cannot find lamrun itself: {why}"))?, SERVE_HOST.into()];
        if placement.is_slurm && self.launch_agent.is_none() {
            return Ok(Agent::srun(daemon, limits));
        }
        let mut words = self.launch_agent.as_deref().unwrap_or("ssh").split_whitespace();
        let program = words.next().ok_or("--launch-agent names no command")?;
        Ok(Agent::new(program, daemon, limits).args(words))
    }
}

fn read_file(path: &Path) -> Result<Hosts, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err("too long for a host file".into());
    }
    // Only a comment may hold more than ASCII, so its encoding does not matter.
    Ok(Hosts::from_lines(&String::from_utf8_lossy(&bytes))?)
}
