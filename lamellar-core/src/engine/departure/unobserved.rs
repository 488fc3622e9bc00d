//! Where failures go that nobody awaits.

use crate::engine::Engine;
use crate::failures::Failures;
use crate::log::complain;
use crate::objects::WORLD;
use crate::process::fail_at_exit;
use crate::team::Group;
use crate::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Unobserved {
    by_team: Vec<(u64, Failures)>,
    stage: Stage,
}

#[derive(Clone, Copy, Default)]
enum Stage {
    /// A `quiesce` or the shutdown is still to come.
    #[default]
    Running,
    /// The PE has left with no error, so only the exit code can tell of one.
    Succeeded,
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

impl Engine {
    /// Fails the next `quiesce` of `team` or of the world, whichever comes first, or else the
    /// shutdown or the process.
    #[cold]
    pub(crate) fn note_failure(&self, team: &Group, error: Error) {
        // Closing fails whatever is pending, which is no news.
        if self.is_forked() || self.is_closed() && error.kind() == ErrorKind::PeerFailed {
            return;
        }
        let mut failures = self.failures.lock();
        let tell = match failures.unobserved.stage {
            Stage::Running => return failures.unobserved.of(team).add(error),
            Stage::Succeeded => fail_at_exit,
            Stage::Failed => complain,
        };
        drop(failures);
        tell(&format_args!("PE {}: {error}", self.my_pe));
    }

    /// As `note_failure`, for a message from `source`. One that outlived its sender may have lost
    /// its handles, and then it is only dropped.
    #[cold]
    pub(crate) fn note_failed_message(&self, team: &Group, source: usize, error: Error) {
        if error.kind() != ErrorKind::Codec || self.departure(source).is_none() {
            self.note_failure(team, error);
        }
    }

    pub(crate) fn has_failures(&self, team: &Group) -> bool {
        self.failures.lock().unobserved.by_team.iter().any(|(id, _)| covers(team, *id))
    }

    pub(crate) fn take_failures(&self, team: &Group) -> Failures {
        self.failures.lock().unobserved.take(team)
    }

    /// For failures that were taken, and could not be reported.
    pub(crate) fn put_back(&self, team: &Group, failures: Failures) {
        self.failures.lock().unobserved.of(team).append(failures);
    }

    /// For a PE that has left. Later failures are printed, and fail the process unless the PE
    /// `has_failed` or does so by these.
    pub(crate) fn take_last_failures(&self, has_failed: bool) -> Option<Error> {
        let unobserved = &mut self.failures.lock().unobserved;
        let last = unobserved.take(&self.world).into_error();
        unobserved.stage =
            if has_failed || last.is_some() { Stage::Failed } else { Stage::Succeeded };
        last
    }
}
