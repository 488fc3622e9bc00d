//! What `#[lamellar::test]` calls.

use std::env;
use std::process::{self, ExitCode, Termination};
use std::time::Duration;

use super::program::{Main, erase, run_threads, this_program};
use super::{Backend, World, WorldBuilder};
use crate::Result;

/// Names the test of which this process is a PE.
const TEST_VARIABLE: &str = "LAMELLAR_TEST_PE_OF";

/// Runs `test` as a job of each size in `pes`.
///
/// # Panics
/// If a job fails, or is not over within `limit`.
pub fn run_test<F>(
    module: &str,
    function: &str,
    pes: &[usize],
    limit: Duration,
    builder: impl Fn() -> WorldBuilder,
    test: impl Fn(World) -> F + Send + Sync + 'static,
) where
    F: Future<Output: Termination>,
{
    run_erased(module, function, pes, limit, &builder, &erase(test));
}

fn run_erased(
    module: &str,
    function: &str,
    pes: &[usize],
    limit: Duration,
    builder: &dyn Fn() -> WorldBuilder,
    test: &Main,
) {
    // The harness leaves the crate out of a test's name.
    let name = module.split("::").skip(1).chain([function]).collect::<Vec<_>>().join("::");
    if env::var_os(TEST_VARIABLE).is_some_and(|test| test == *name) {
        // Exiting here keeps the harness, which may expect a panic, from judging a single PE.
        let code = builder().run_erased(test).unwrap_or_else(|error| Err::<(), _>(error).report());
        process::exit((code != ExitCode::SUCCESS).into());
    }
    for &num_pes in pes {
        match run_job(&name, num_pes, limit, &builder(), test) {
            Ok(None) => {}
            Ok(Some(failure)) => panic!("with {num_pes} PEs: {failure}"),
            Err(error) => panic!("with {num_pes} PEs: {error}"),
        }
    }
}

/// Returns what went wrong in the job, if anything.
fn run_job(
    name: &str,
    num_pes: usize,
    limit: Duration,
    builder: &WorldBuilder,
    test: &Main,
) -> Result<Option<String>> {
    let settings = builder.choices.resolve()?;
    if matches!(settings.backend, None | Some(Backend::Local)) {
        return Ok(run_threads(num_pes, &settings, test, limit)?.map(|failure| failure.to_string()));
    }
    let job = this_program(num_pes)?.env(TEST_VARIABLE, name).timeout(limit).tag_output(true);
    let ended =
        job.args([name, "--exact", "--include-ignored", "--nocapture", "--quiet"]).capture()?;
    print!("{}", ended.stdout);
    if ended.code != 0 {
        return Ok(Some(format!("the job's exit code is {}\n{}", ended.code, ended.stderr)));
    }
    eprint!("{}", ended.stderr);
    Ok(None)
}
