//! Runs a command line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use lamellae::launch::serve_host;

use crate::options::Options;
use crate::{command_line, hosts};

/// The launcher itself failed. `env` and `timeout` use this code too.
const LAUNCH_FAILED: u8 = 125;

/// Runs the command line `words`, in a process that has no other thread. `own_path` runs this command too.
pub fn main(words: Vec<OsString>, own_path: io::Result<PathBuf>) -> ExitCode {
    let is_daemon = words.iter().skip(1).eq([hosts::SERVE_HOST]);
    let outcome = if is_daemon { serve_host() } else { run_command_line(words, own_path) };
    outcome.unwrap_or_else(|error| {
        eprintln!("lamrun: {error}");
        LAUNCH_FAILED.into()
    })
}

fn run_command_line(
    words: Vec<OsString>,
    own_path: io::Result<PathBuf>,
) -> lamellae::Result<ExitCode> {
    let options = Options::parse_from(or_exit(command_line::normalize(&Options::command(), words)));
    if !options.info {
        return or_exit(options.into_job(own_path)).run();
    }
    let printed = io::stdout().write_all(or_exit(options.describe()).as_bytes());
    Ok(printed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn or_exit<T>(outcome: Result<T, String>) -> T {
    outcome
        .unwrap_or_else(|problem| Options::command().error(ErrorKind::InvalidValue, problem).exit())
}
