//! The report and the exit code of a job, for which PE 0 speaks so that nothing is repeated.

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use lamellar::{ErrorKind, Team};

/// A `lamellar::Error`, or else something that went wrong alike on every PE.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Runs `work`, and prints the report that it returns on PE 0.
pub async fn run<A: Parser>(
    team: &Team,
    arguments: A,
    work: impl AsyncFnOnce(&Team, A) -> Result<String, Failure>,
) -> ExitCode {
    let speaks = team.my_pe() == 0;
    let failure: Failure = match work(team, arguments).await {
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
    matches!(kind, None | Some(ErrorKind::Io | ErrorKind::InvalidData | ErrorKind::Other))
}
