//! Reporting the `Err` that a handler returned, when nobody takes its output.

use std::fmt;
use std::sync::Arc;

use super::{Engine, RunningJob};
use crate::codec::{self, Format, ReturnedError};
use crate::error::catch;
use crate::objects::handles::Scope;
use crate::team::{CountPath, Group};
use crate::{Error, ErrorKind, Value};

/// The handler or actor that returned an output.
#[derive(Clone, Copy)]
pub(crate) struct Responder {
    pub(crate) code: RunningJob,
    /// A world rank.
    pub(crate) pe: usize,
}

impl fmt::Display for Responder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on PE {}", self.code, self.pe)
    }
}

/// [`Engine::report_encoded_err`], for one type of output.
pub(crate) type Reporter = fn(&Engine, &Group, Responder, Format, &[u8]);

impl Engine {
    /// Fails `team`'s next `quiesce` if `output` is an `Err`.
    #[inline(always)]
    pub(crate) fn report_if_err<T: Value>(&self, team: &Group, from: Responder, output: &T) {
        if codec::is_err(output) {
            self.report_err(team, from, output);
        }
    }

    #[cold]
    pub(crate) fn report_err<T: Value>(&self, team: &Group, from: Responder, output: &T) {
        let _handles = Scope::encoding();
        let text = match codec::returned_error(output) {
            ReturnedError::Own(error) if self.is_known_death(&error) => return,
            ReturnedError::Own(error) => error.to_string(),
            ReturnedError::Text(text) => text,
        };
        let message = format!("{from} returned an error that nobody awaited: {text}");
        self.note_failure(team, Error::on_pe(ErrorKind::HandlerFailed, from.pe, message));
    }

    /// Takes the error that a dropped future would have given.
    #[cold]
    pub(crate) fn note_unawaited(&self, team: &Group, error: Error) {
        if !self.is_known_death(&error) {
            self.note_failure(team, error);
        }
    }

    /// Whether `error` only tells of a death. Every survivor hears of that anyway, and a second
    /// report would fail a job that has recovered.
    fn is_known_death(&self, error: &Error) -> bool {
        error.kind() == ErrorKind::PeerFailed && !self.failed_pes().is_empty()
    }

    pub(crate) fn report_encoded_err<T: Value>(
        &self,
        team: &Group,
        from: Responder,
        format: Format,
        bytes: &[u8],
    ) {
        if codec::is_result::<T>() {
            match self.decode_bytes::<T>(format, bytes) {
                Ok(output) => self.report_if_err(team, from, &output),
                Err(error) => self.note_failed_message(team, from.pe, error),
            }
        }
    }

    /// Runs `report`, which decodes outputs and so is user code, as work that `quiesce` waits for.
    pub(crate) fn report_later(
        &self,
        team: Arc<Group>,
        report: impl FnOnce(&Engine, &Group) + Send + 'static,
    ) {
        let Some(world) = self.objects.world_ref().and_then(crate::Team::from_ref) else {
            return;
        };
        team.count_sent(self.my_pe, CountPath::Direct, 1);
        team.count_arrived(self.my_pe, CountPath::Direct, 1);
        let (what, engine) = (RunningJob::Runtime("dropping an output"), world.engine().clone());
        let task = async move {
            if let Err(panic) = catch(|| report(&engine, &team)) {
                engine.note_failure(&team, Error::panicked(what, engine.my_pe, panic));
            }
            team.count_finished(1);
        };
        world.engine().spawn(what, task).detach();
    }
}
