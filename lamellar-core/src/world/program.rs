//! Running one `main` on every PE.

use std::process::ExitCode;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use lamellae::bootstrap;
use lamellae::channel;

use super::builder::{WorldBuilder, start, thread_transports};
use super::main_run::{Failure, FirstFailure, Main, run_main};
use super::settings::{Backend, Settings};
use super::simulation::simulate;
use super::{World, processes};
use crate::base::log::print_error;
use crate::base::spawn::spawn_thread;

use crate::{Error, ErrorKind, Result};

/// How long the other threads get to report, once a PE has failed.
const GRACE: Duration = Duration::from_secs(2);

pub(super) fn run_erased(builder: WorldBuilder, main: &Main) -> Result<ExitCode> {
    // Before the bootstrap or the PEs start any thread, while this is quick.
    lamellae::membarrier::register();
    let settings = builder.choices.resolve()?;
    let has_peers = builder.transport.is_some()
        || settings.communicator.is_some()
        || bootstrap::detect(&settings.joining)?.is_some();
    if settings.backend == Some(Backend::Sim) && !has_peers {
        let seed = settings.seed.unwrap_or_default();
        let failure = simulate(settings.pes, seed, &settings, main, Duration::MAX).err();
        return Ok(failure.map_or(ExitCode::SUCCESS, |(code, report)| {
            print_error(&report);
            code
        }));
    }
    if has_peers || settings.pes == 1 {
        let world = start(builder.transport, &settings, true);
        return Ok(run_pe(world, &settings, main, &bootstrap::announce_failure));
    }
    if settings.backend.filter(|&it| it != Backend::Auto).unwrap_or(processes::DEFAULT)
        != Backend::Local
    {
        return processes::run(&settings);
    }

    let Some(failure) = run_threads(settings.pes, &settings, main, Duration::MAX)? else {
        return Ok(ExitCode::SUCCESS);
    };
    if !failure.reason.is_empty() {
        print_error(&failure);
    }
    Ok(failure.code)
}

/// Runs one PE from start to end. `announce` is as for [`run_main`].
fn run_pe(
    started: Result<World>,
    settings: &Settings,
    main: &Main,
    announce: &dyn Fn(&str),
) -> ExitCode {
    match started {
        Ok(world) => world.block_on(run_main(&world, settings, main, announce)),
        Err(error) => {
            announce("");
            print_error(&error);
            ExitCode::FAILURE
        }
    }
}

enum PeEvent {
    Failing(String),
    Ended(ExitCode),
}

/// Runs PEs as threads until all have ended, or one has failed and the grace period has passed.
pub(super) fn run_threads(
    num_pes: usize,
    settings: &Settings,
    main: &Main,
    limit: Duration,
) -> Result<Option<Failure>> {
    let (sender, events) = channel::channel();
    for (pe, transport) in thread_transports(num_pes)?.into_iter().enumerate() {
        let (settings, main, sender) = (settings.clone(), main.clone(), sender.clone());
        let run = move || {
            let announce = |reason: &str| drop(sender.send((pe, PeEvent::Failing(reason.into()))));
            // No check at exit: the caller reports a PE that has not ended.
            let world = start(Some(transport), &settings, false);
            let code = run_pe(world, &settings, &main, &announce);
            drop(sender.send((pe, PeEvent::Ended(code))));
        };

        spawn_thread(&format!("PE {pe}"), Box::new(run)).map_err(|cause| {
            Error::on_pe(ErrorKind::Config, pe, format!("cannot start PE {pe}: {cause}"))
        })?;
    }
    drop(sender);

    let mut first = FirstFailure::default();
    let (mut since, mut limit) = (Instant::now(), limit);
    let mut in_grace = false;
    loop {
        match events.recv_timeout(limit.saturating_sub(since.elapsed())) {
            Ok((pe, PeEvent::Failing(reason))) => first.note_announcement(pe, &reason),
            Ok((pe, PeEvent::Ended(code))) => {
                first.note_end(pe, code);
                if code != ExitCode::SUCCESS && !settings.keep_going && !in_grace {
                    (since, limit, in_grace) = (Instant::now(), GRACE, true);
                }
            }
            Err(RecvTimeoutError::Timeout) if first.0.is_none() => {
                return Err(Error::new(
                    ErrorKind::Timeout,
                    format!("the PEs did not end within {limit:?}"),
                ));
            }
            Err(_) => return Ok(first.0),
        }
    }
}
