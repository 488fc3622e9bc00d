//! What `#[lamellar::test]` calls.

use std::env;
use std::ops::Range;
use std::process::{self, ExitCode, Termination};
use std::time::Duration;

use super::builder::WorldBuilder;
use super::main_run::{Main, erase};
use super::program::{self, run_threads};
use super::settings::{Backend, Settings};
use super::simulation::simulate;
use super::{World, processes};
use crate::Result;

/// Names the test of which this process is a PE.
const TEST_VARIABLE: &str = "LAMELLAR_TEST_PE_OF";

/// The arguments of `#[lamellar::test]`.
#[expect(missing_docs, reason = "only the macro uses it")]
pub struct Test<'a> {
    pub module: &'a str,
    pub function: &'a str,
    pub pes: &'a [usize],
    /// If set, the test is simulated whatever the backend.
    pub seeds: Option<Range<u64>>,
    /// The time limit of each job.
    pub limit: Duration,
    pub builder: &'a dyn Fn() -> WorldBuilder,
}

impl Test<'_> {
    /// Runs `test` as a job of each size.
    ///
    /// # Panics
    /// If a job fails, or is not over in time.
    pub fn run<F>(self, test: impl FnOnce(World) -> F + Clone + Send + Sync + 'static)
    where
        F: Future<Output: Termination> + 'static,
    {
        self.run_erased(&erase(test));
    }

    fn run_erased(&self, test: &Main) {
        // The harness leaves the crate out of a test's name.
        let name = self.module.split("::").skip(1).chain([self.function]);
        let name = name.collect::<Vec<_>>().join("::");
        if env::var_os(TEST_VARIABLE).is_some_and(|test| test == *name) {
            // Exit here, so that the harness, which may expect a panic, does not judge a single PE.
            let code = program::run_erased((self.builder)(), test);
            let code = code.unwrap_or_else(|error| Err::<(), _>(error).report());
            process::exit((code != ExitCode::SUCCESS).into());
        }
        assert!(!self.seeds.as_ref().is_some_and(Range::is_empty), "`seeds` is an empty range");
        for &num_pes in self.pes {
            match self.run_job(&name, num_pes, test) {
                Ok(None) => {}
                Ok(Some(failure)) => panic!("with {num_pes} PEs: {failure}"),
                Err(error) => panic!("with {num_pes} PEs: {error}"),
            }
        }
    }

    /// Returns what went wrong in the job, if anything.
    fn run_job(&self, name: &str, num_pes: usize, test: &Main) -> Result<Option<String>> {
        let settings = (self.builder)().choices.resolve()?;
        if self.seeds.is_some() || settings.backend == Some(Backend::Sim) {
            return Ok(self.sweep(num_pes, &settings, test));
        }
        let backend =
            settings.backend.map(|it| if it == Backend::Auto { processes::DEFAULT } else { it });
        if matches!(backend, None | Some(Backend::Local)) {
            let failure = run_threads(num_pes, &settings, test, self.limit)?;
            return Ok(failure.map(|failure| failure.to_string()));
        }
        processes::run_test(name, TEST_VARIABLE, num_pes, &settings, self.limit)
    }

    /// Simulates the job for each seed. An explicit seed replaces the sweep, to replay one run.
    fn sweep(&self, num_pes: usize, settings: &Settings, test: &Main) -> Option<String> {
        let swept = self.seeds.clone().unwrap_or(0..1).filter(|_| settings.seed.is_none());
        let failure = |seed| simulate(num_pes, seed, settings, test, self.limit).err();
        settings.seed.into_iter().chain(swept).find_map(failure).map(|(_, report)| report)
    }
}
