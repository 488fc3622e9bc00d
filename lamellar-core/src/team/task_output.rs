//! The output of a task, which reports its failure if nobody takes it.

use std::sync::Arc;

use super::Team;
use crate::base::error::catch;
use crate::base::failures::reworded;
use crate::base::records::Site;
use crate::base::returned::Returned;
use crate::engine::group::Group;
use crate::engine::{Engine, unobserved};
use crate::{Error, ErrorKind, Result};

/// Where a task was spawned, and the team to which its failure is reported.
pub(super) struct Origin {
    engine: Arc<Engine>,
    /// Not a `GroupRef`, which would keep the team alive.
    team: Arc<Group>,
    site: Site,
}

impl Origin {
    pub(super) fn new(team: &Team, site: Site) -> Self {
        Self { engine: team.engine().clone(), team: team.group().clone(), site }
    }

    pub(super) fn output<T: 'static>(self, result: Result<T>) -> Output<T> {
        Output { result: Some(result), error_in: |value| Returned::error_in(value), origin: self }
    }

    fn report(&self, failure: Returned<'_>) {
        let (site, pe) = (self.site, self.engine.my_pe);
        let describe =
            |text| format!("nobody awaited the task spawned at {site} on PE {pe}: {text}");
        let error = match failure {
            Returned::Own(error) if error.is_departure() => return,
            Returned::Own(error) => reworded(error, describe(error.to_string())),
            Returned::Other(text) => Error::on_pe(ErrorKind::HandlerFailed, pe, describe(text)),
        };
        unobserved::note_failure(&self.engine, &self.team, error);
    }
}

pub(super) struct Output<T> {
    result: Option<Result<T>>,
    /// A function pointer, so that `Task<T>` needs no bound on `T`.
    error_in: fn(&T) -> Option<Returned<'_>>,
    origin: Origin,
}

impl<T> Output<T> {
    pub(super) fn take(mut self) -> Result<T> {
        self.result.take().expect("an output is taken once")
    }
}

impl<T> Drop for Output<T> {
    fn drop(&mut self) {
        let Some(result) = self.result.take() else { return };
        // The value's `Display` and `Drop` are user code.
        let discarded = catch(|| match result {
            Err(error) => self.origin.report(Returned::Own(&error)),
            Ok(value) => {
                if let Some(failure) = (self.error_in)(&value) {
                    self.origin.report(failure);
                }
            }
        });
        if let Err(panic) = discarded {
            let error = Error::panicked("dropping its output", self.origin.engine.my_pe, panic);
            self.origin.report(Returned::Own(&error));
        }
    }
}
