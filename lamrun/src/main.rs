//! `lamrun`: starts the PEs of a job on this host, and watches them to its end.

mod command_line;
mod options;

use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};

use options::Options;

/// The launcher itself failed. `env` and `timeout` use this code too.
const LAUNCH_FAILED: u8 = 125;

fn main() -> ExitCode {
    let arguments = command_line::normalize(&Options::command(), std::env::args_os());
    let job = Options::parse_from(arguments).into_job().unwrap_or_else(|problem| {
        Options::command().error(ErrorKind::InvalidValue, problem).exit()
    });
    job.run().unwrap_or_else(|error| {
        eprintln!("lamrun: {error}");
        LAUNCH_FAILED.into()
    })
}
