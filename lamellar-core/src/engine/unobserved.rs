//! Collects failures that nobody awaits, for `quiesce` or shutdown to report.

use std::fmt;

use super::Engine;
use super::group::Group;
use super::objects::WORLD;
use crate::base::failures::Failures;
use crate::base::log::print_error;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Unobserved {
    by_team: Vec<(u64, Failures)>,
    stage: Stage,
}

/// Prints a failure, and makes the process fail.
pub(crate) type LateReport = fn(&dyn fmt::Display);

#[derive(Clone, Copy, Default)]
enum Stage {
    /// A `quiesce` or the shutdown is still to come.
    #[default]
    Running,
    /// The PE has shut down cleanly, so only the exit code can report a later failure.
    Succeeded(LateReport),
    Failed,
}

impl Unobserved {
    fn of(&mut self, team: &Group) -> &mut Failures {
        let index = self.by_team.iter().position(|(id, _)| *id == team.id).unwrap_or_else(|| {
            self.by_team.push((team.id, Failures::default()));
            self.by_team.len() - 1
        });
        &mut self.by_team[index].1
    }

    fn take(&mut self, team: &Group) -> Failures {
        let mut all = Failures::default();
        for (_, failures) in self.by_team.extract_if(.., |(id, _)| covers(team, *id)) {
            all.append(failures);
        }
        all
    }
}

/// Whether a `quiesce` of `team` reports the failures of the team with `id`.
fn covers(team: &Group, id: u64) -> bool {
    team.id == WORLD || team.id == id
}

/// Records `error` for the next `quiesce` of `team` or of the world, or else for shutdown. After
/// shutdown, prints it and makes the process fail.
#[cold]
pub(crate) fn note_failure(engine: &Engine, team: &Group, error: Error) {
    // Closing the engine fails everything pending, which is not worth reporting.
    if engine.is_forked() || engine.is_closed() && error.kind() == ErrorKind::PeerFailed {
        return;
    }
    let mut unobserved = engine.unobserved.lock();
    let report = match unobserved.stage {
        Stage::Running => return unobserved.of(team).add(error),
        Stage::Succeeded(fail_process) => fail_process,
        Stage::Failed => print_error,
    };
    drop(unobserved);
    report(&format_args!("PE {}: {error}", engine.my_pe));
}

/// Like `note_failure`, for a message from `source`. A codec error is ignored if `source` has
/// departed, because the handles in the message may have been refused.
#[cold]
pub(crate) fn note_failed_message(engine: &Engine, team: &Group, source: usize, error: Error) {
    if error.kind() != ErrorKind::Codec || engine.departure(source).is_none() {
        note_failure(engine, team, error);
    }
}

pub(crate) fn has_failures(engine: &Engine, team: &Group) -> bool {
    engine.unobserved.lock().by_team.iter().any(|(id, _)| covers(team, *id))
}

pub(crate) fn take_failures(engine: &Engine, team: &Group) -> Failures {
    engine.unobserved.lock().take(team)
}

/// Restores failures that were taken but could not be reported.
pub(crate) fn put_back(engine: &Engine, team: &Group, failures: Failures) {
    engine.unobserved.lock().of(team).append(failures);
}

/// Takes the remaining failures after this PE has left. Later ones are printed, through
/// `fail_process` unless the PE `has_failed` or this call returns an error.
pub(crate) fn take_last_failures(
    engine: &Engine,
    has_failed: bool,
    fail_process: LateReport,
) -> Option<Error> {
    let unobserved = &mut *engine.unobserved.lock();
    let last = unobserved.take(&engine.world).into_error();
    unobserved.stage =
        if has_failed || last.is_some() { Stage::Failed } else { Stage::Succeeded(fail_process) };
    last
}
