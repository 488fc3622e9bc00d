//! `lamrun`: starts the PEs of a job, and watches them to its end.

mod command_line;
mod hosts;
mod options;

use std::env;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use lamellae::launch::{Job, serve_host};

use options::Options;

/// The launcher itself failed. `env` and `timeout` use this code too.
const LAUNCH_FAILED: u8 = 125;

fn main() -> ExitCode {
    let is_deputy = env::args_os().skip(1).eq([hosts::SERVE_HOST]);
    let outcome = if is_deputy { serve_host() } else { job_from_arguments().run() };
    outcome.unwrap_or_else(|error| {
        eprintln!("lamrun: {error}");
        LAUNCH_FAILED.into()
    })
}

fn job_from_arguments() -> Job {
    let arguments = command_line::normalize(&Options::command(), env::args_os());
    Options::parse_from(arguments)
        .into_job()
        .unwrap_or_else(|problem| Options::command().error(ErrorKind::InvalidValue, problem).exit())
}
