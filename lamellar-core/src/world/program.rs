//! Running one `main` on every PE.

use std::env;
use std::process::{ExitCode, Termination};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use lamellae::launch::{GRACE, Job};
use lamellae::{Departure, Lamellae, bootstrap};

use super::builder::{join, thread_transports};
use super::settings::{Backend, Settings};
use super::{World, WorldBuilder};
use crate::driver::STACK_BYTES;
use crate::error::{catch, panic_text};
use crate::{Error, ErrorKind, Result};

/// A program's `main`, with its types erased so that the rest is compiled once.
pub(super) type Main = Arc<dyn Fn(&World) -> ExitCode + Send + Sync>;

pub(super) fn erase<F>(main: impl Fn(World) -> F + Send + Sync + 'static) -> Main
where
    F: Future<Output: Termination>,
{
    Arc::new(move |world| world.block_on(main(world.clone())).report())
}

/// How long a PE whose `main` has failed waits for the others, which may be waiting for it.
const FAILED_PATIENCE: Duration = Duration::from_secs(5);

/// The exit code of a Rust program that panics.
const PANICKED: u8 = 101;

impl WorldBuilder {
    /// Runs `main` on every PE, shuts down, and returns the exit code. This is what
    /// `#[lamellar::main]` calls.
    ///
    /// Outside a launcher it starts [`pes`](Self::pes) PEs: threads on the `local` backend, and
    /// otherwise new processes of this program, which run it from the top. So call it first thing.
    pub fn run<F>(self, main: impl Fn(World) -> F + Send + Sync + 'static) -> ExitCode
    where
        F: Future<Output: Termination>,
    {
        self.run_erased(&erase(main)).unwrap_or_else(|error| {
            complain(&error);
            ExitCode::FAILURE
        })
    }

    pub(super) fn run_erased(self, main: &Main) -> Result<ExitCode> {
        let settings = self.choices.resolve()?;
        let launcher =
            if self.transport.is_some() { None } else { bootstrap::detect(&settings.joining)? };
        if launcher.is_some() || self.transport.is_some() || settings.pes == 1 {
            let announce =
                |reason: &str| launcher.into_iter().for_each(|job| job.announce_failure(reason));
            return Ok(run_pe(self.transport, &settings, main, &announce));
        }
        if settings.backend != Some(Backend::Local) {
            return Ok(this_program(settings.pes)?.args(env::args_os().skip(1)).run()?);
        }
        let Some(failure) = run_threads(settings.pes, &settings, main, Duration::MAX)? else {
            return Ok(ExitCode::SUCCESS);
        };
        if !failure.reason.is_empty() {
            complain(&failure);
        }
        Ok(failure.code)
    }
}

/// A job of `num_pes` new processes of this program.
pub(super) fn this_program(num_pes: usize) -> Result<Job> {
    let program = env::current_exe().map_err(|cause| {
        Error::new(ErrorKind::Config, format!("cannot find this program's file: {cause}"))
    })?;
    Ok(Job::new(program, num_pes))
}

/// One write, so that PEs that share a process do not mix their lines.
fn complain(about: &dyn std::fmt::Display) {
    let line = format!("lamellar: {about}\n");
    eprint!("{line}");
}

/// Runs one PE from start to end. If it fails, `announce` hears of it before the other PEs can,
/// with a reason, or none if the cause has been printed.
fn run_pe(
    transport: Option<Box<dyn Lamellae>>,
    settings: &Settings,
    main: &Main,
    announce: &dyn Fn(&str),
) -> ExitCode {
    let world = match join(transport, settings) {
        Ok(world) => world,
        Err(error) => {
            announce("");
            complain(&error);
            return ExitCode::FAILURE;
        }
    };
    match catch(|| main(&world)) {
        Ok(code) if code == ExitCode::SUCCESS => {
            let report = |error: &Error| {
                announce("");
                complain(&format_args!("PE {}: {error}", world.my_pe()));
            };
            world.shut_down(Duration::MAX, report).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
        }
        Ok(failure) => {
            announce("");
            // `main` has said what went wrong, and an error here would only follow from that.
            let _ = world.shut_down(FAILED_PATIENCE, |_| {});
            failure
        }
        Err(panic) => {
            let reason = format!("panicked: {}", panic_text(panic));
            announce(&reason);
            world.membership.leave(&Departure::Failed(reason));
            PANICKED.into()
        }
    }
}

/// The first PE of a job of threads to fail.
pub(super) struct Failure {
    pe: usize,
    reason: String,
    code: ExitCode,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PE {} {}", self.pe, if self.reason.is_empty() { "failed" } else { &self.reason })
    }
}

enum News {
    Failing(String),
    Ended(ExitCode),
}

/// Runs PEs as threads, until all have ended, or one has failed and the rest have had their grace.
pub(super) fn run_threads(
    num_pes: usize,
    settings: &Settings,
    main: &Main,
    limit: Duration,
) -> Result<Option<Failure>> {
    let (tell, news) = mpsc::channel();
    for (pe, transport) in thread_transports(num_pes)?.into_iter().enumerate() {
        let (settings, main, tell) = (settings.clone(), main.clone(), tell.clone());
        let run = move || {
            let announce = |reason: &str| drop(tell.send((pe, News::Failing(reason.into()))));
            let code = run_pe(Some(transport), &settings, &main, &announce);
            drop(tell.send((pe, News::Ended(code))));
        };
        let thread = thread::Builder::new().name(format!("PE {pe}")).stack_size(STACK_BYTES);
        thread.spawn(run).map_err(|cause| {
            Error::on_pe(ErrorKind::Config, pe, format!("cannot start PE {pe}: {cause}"))
        })?;
    }
    drop(tell);

    let mut first: Option<Failure> = None;
    let (mut since, mut limit) = (Instant::now(), limit);
    let mut in_grace = false;
    loop {
        match news.recv_timeout(limit.saturating_sub(since.elapsed())) {
            Ok((pe, News::Failing(reason))) => {
                first.get_or_insert(Failure { pe, reason, code: ExitCode::FAILURE });
            }
            Ok((_, News::Ended(code))) if code == ExitCode::SUCCESS => {}
            Ok((pe, News::Ended(code))) => {
                let first = first.get_or_insert(Failure { pe, reason: String::new(), code });
                if first.pe == pe {
                    first.code = code;
                }
                if !std::mem::replace(&mut in_grace, true) {
                    (since, limit) = (Instant::now(), GRACE);
                }
            }
            Err(mpsc::RecvTimeoutError::Timeout) if first.is_none() => {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    format!("the PEs did not end within {limit:?}"),
                ));
            }
            Err(_) => return Ok(first),
        }
    }
}
