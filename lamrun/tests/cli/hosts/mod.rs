//! Jobs on several hosts, which `pretend-ssh` makes of this one.

mod agents;
mod allocations;
mod endings;
mod placement;
mod streams;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, process, thread};

use crate::support::{lamrun, shells};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/hosts");

fn with_agent(mut command: Command) -> Command {
    command.env("PATH", format!("{FOLDER}:{}", env::var("PATH").unwrap()));
    command
}

/// As [`lamrun`], with the agent.
pub fn lamrun_across(options: &str) -> Command {
    with_agent(lamrun(&format!("--launch-agent pretend-ssh {options}")))
}

/// As [`shells`]. On another host, `script` finds its name in `$HOST`, and its agent in `$AGENT`.
pub fn shells_across(options: &str, script: &str) -> Command {
    with_agent(shells(&format!("--launch-agent pretend-ssh {options}"), script))
}

/// An empty folder for the calling test, which goes when this is dropped.
pub struct Scratch(pub PathBuf);

impl Scratch {
    pub fn new() -> Self {
        let name = format!("{}-{:?}", process::id(), thread::current().id());
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        fs::create_dir_all(&path).unwrap();
        Self(path.canonicalize().unwrap())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}
