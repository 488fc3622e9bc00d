//! One PE's run of a program's `main`, from the init exchange to shutdown.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::process::{ExitCode, Termination};
use std::sync::Arc;
use std::task::Poll;

use lamellae::Departure;

use super::exit::Exit;
use super::settings::Settings;
use super::{World, leaving};
use crate::Error;
use crate::base::error::{catch, panic_text};
use crate::base::log::print_error;

/// A program's `main`, with its types erased so that the rest is compiled once.
pub(super) type Main = Arc<dyn Fn(World) -> Pin<Box<dyn Future<Output = Exit>>> + Send + Sync>;

pub(super) fn erase<F>(main: impl FnOnce(World) -> F + Clone + Send + Sync + 'static) -> Main
where
    F: Future<Output: Termination> + 'static,
{
    Arc::new(move |world| {
        let main = main.clone();
        Box::pin(async move { Exit::of(main(world).await) })
    })
}

/// The exit code of a Rust program that panics.
const PANICKED: u8 = 101;

/// If the PE fails, `announce` is called before the other PEs can find out. It gets the reason, or an
/// empty string if the cause is printed here.
pub(super) async fn run_main(
    world: &World,
    settings: &Settings,
    main: &Main,
    announce: &dyn Fn(&str),
) -> ExitCode {
    let report = |error: &Error| {
        announce("");
        print_error(&format_args!("PE {}: {error}", world.my_pe()));
    };
    if let Err(error) = world.join_peers(settings).await {
        announce("");
        print_error(&error);
        return ExitCode::FAILURE;
    }
    let mut running = main(world.clone());
    let poll = poll_fn(|cx| match catch(|| running.as_mut().poll(cx)) {
        Ok(poll) => poll.map(Ok),
        Err(panic) => Poll::Ready(Err(panic)),
    });
    match poll.await {
        // A child that `main` has forked only exits.
        ended if world.engine().is_forked() => ended.map_or(PANICKED.into(), |exit| exit.code),
        Ok(exit) if exit.code == ExitCode::SUCCESS => leaving::shut_down(world, &report)
            .await
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS),
        Ok(exit) => {
            announce("");
            leaving::shut_down_after_failure(world, exit.reason()).await;
            exit.code
        }
        Err(panic) => {
            let reason = format!("panicked: {}", panic_text(panic));
            announce(&reason);
            leaving::leave(&world.membership, &Departure::Failed(reason));
            leaving::print_last_failures(&world.membership, None);
            PANICKED.into()
        }
    }
}

/// The first failure among the PEs of one process.
#[derive(Default)]
pub(super) struct FirstFailure(pub(super) Option<Failure>);

pub(super) struct Failure {
    pe: usize,
    /// Empty if the cause has been printed.
    pub(super) reason: String,
    pub(super) code: ExitCode,
}

impl FirstFailure {
    pub(super) fn note_announcement(&mut self, pe: usize, reason: &str) {
        self.0.get_or_insert_with(|| Failure {
            pe,
            reason: reason.into(),
            code: ExitCode::FAILURE,
        });
    }

    pub(super) fn note_end(&mut self, pe: usize, code: ExitCode) {
        if code != ExitCode::SUCCESS {
            self.note_announcement(pe, "");
            if let Some(first) = &mut self.0
                && first.pe == pe
            {
                first.code = code;
            }
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PE {} {}", self.pe, if self.reason.is_empty() { "failed" } else { &self.reason })
    }
}
