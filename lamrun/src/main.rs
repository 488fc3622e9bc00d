//! `lamrun`: starts the PEs of a job, and watches them to its end.

#![forbid(unsafe_code)]

mod command_line;
mod hosts;
mod options;

use std::env;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use lamellae::launch::serve_host;

use options::Options;

/// The launcher itself failed. `env` and `timeout` use this code too.
const LAUNCH_FAILED: u8 = 125;

fn main() -> ExitCode {
    let is_daemon = env::args_os().skip(1).eq([hosts::SERVE_HOST]);
    let outcome = if is_daemon { serve_host() } else { run_command_line() };
    outcome.unwrap_or_else(|error| {
        eprintln!("lamrun: {error}");
        LAUNCH_FAILED.into()
    })
}

fn run_command_line() -> lamellae::Result<ExitCode> {
    let options = Options::parse_from(command_line::normalize(&Options::command(), env::args_os()));
    if !options.info {
        return or_exit(options.into_job()).run();
    }
    let printed = io::stdout().write_all(or_exit(options.describe()).as_bytes());
    Ok(printed.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn or_exit<T>(outcome: Result<T, String>) -> T {
    outcome
        .unwrap_or_else(|problem| Options::command().error(ErrorKind::InvalidValue, problem).exit())
}
