//! `lamrun`: starts the PEs of a job, and watches them to its end.

use std::env;
use std::process::ExitCode;

fn main() -> ExitCode {
    lamrun::main(env::args_os().collect(), env::current_exe())
}
