//! The options that spread a job over hosts.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use lamellae::Config;
use lamellae::launch::{Agent, Hosts};

/// The only argument of the `lamrun` that an agent starts on another host.
pub(crate) const SERVE_HOST: &str = "--serve-host";
const MAX_FILE_BYTES: usize = 64 << 20;

#[derive(Args)]
pub(crate) struct HostOptions {
    /// Hosts and their slots, as in a:2,b:2; may be repeated
    #[arg(short = 'H', long, value_name = "LIST", conflicts_with = "hostfile")]
    host: Vec<String>,

    /// A file with "host", "host:N" or "host slots=N" on each line
    #[arg(long, value_name = "FILE")]
    hostfile: Option<PathBuf>,

    /// The command that reaches another host, split at spaces
    #[arg(long, value_name = "COMMAND", default_value = "ssh")]
    launch_agent: String,

    /// Where lamrun is on the other hosts [default: where it is here]
    #[arg(long, value_name = "PATH")]
    remote_lamrun: Option<PathBuf>,
}

impl HostOptions {
    /// The hosts, if any are named.
    pub(crate) fn read(&self) -> Result<Option<Hosts>, String> {
        let hosts = match &self.hostfile {
            Some(path) => read_file(path).map_err(|why| format!("{}: {why}", path.display())),
            None if self.host.is_empty() => return Ok(None),
            None => Hosts::from_list(&self.host.join(",")).map_err(|why| format!("--host: {why}")),
        };
        hosts.map(Some)
    }

    pub(crate) fn agent(
        &self,
        own_path: io::Result<PathBuf>,
        limits: &Config,
    ) -> Result<Agent, String> {
        let lamrun = self.remote_lamrun.clone().map_or(own_path, Ok);
        let lamrun = lamrun.map_err(|why| format!("cannot find lamrun itself: {why}"))?;
        let mut words = self.launch_agent.split_whitespace();
        let program = words.next().ok_or("--launch-agent names no command")?;
        Ok(Agent::new(program, [lamrun, SERVE_HOST.into()], limits).args(words))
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
