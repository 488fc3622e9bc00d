//! The command line and the exit code of a job, for which PE 0 speaks so that nothing is repeated.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use lamellar::{ErrorKind, World};

use crate::command_line;

/// A `lamellar::Error`, or else something that went wrong alike on every PE.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Parses the arguments, runs `work` on them, and prints the report that it returns on PE 0.
pub async fn run<A: Parser, F: Future<Output = Result<String, Failure>>>(
    world: &World,
    work: impl FnOnce(A) -> F,
) -> ExitCode {
    let speaks = world.my_pe() == 0;
    let working = match command_line::parse(world) {
        Ok(arguments) => work(arguments),
        Err(code) => return code,
    };
    let failure: Failure = match working.await {
        Ok(report) if speaks && !report.is_empty() => match writeln!(io::stdout(), "{report}") {
            Ok(()) => return ExitCode::SUCCESS,
            Err(error) => format!("standard output: {error}").into(),
        },
        Err(failure) if speaks || !is_on_every_pe(&failure) => failure,
        _ => return ExitCode::SUCCESS,
    };
    eprintln!("{}: {failure}", A::command().get_name());
    ExitCode::FAILURE
}

/// The examples agree on errors in their input. PE 0 may know nothing of another error of the runtime.
fn is_on_every_pe(failure: &Failure) -> bool {
    let kind = failure.downcast_ref::<lamellar::Error>().map(lamellar::Error::kind);
    matches!(kind, None | Some(ErrorKind::Io | ErrorKind::InvalidData))
}
