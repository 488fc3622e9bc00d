//! Reporting the `Err` that a handler returned, when nobody takes its output.

use std::fmt;
use std::sync::Arc;

use super::group::Group;
use super::objects::handles::Scope;
use super::work_counts::CountPath;
use super::{Engine, received, run_queue, unobserved};
use crate::base::codec::{self, Format, ReturnedError};
use crate::base::error::catch;
use crate::base::records::RunningJob;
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

/// [`report_encoded_err`], for one type of output.
pub(crate) type Reporter = fn(&Engine, &Group, Responder, Format, &[u8]);

/// Fails `team`'s next `quiesce` if `output` is an `Err`.
#[inline(always)]
pub(crate) fn report_if_err<T: Value>(engine: &Engine, team: &Group, from: Responder, output: &T) {
    if codec::is_err(output) {
        report_err(engine, team, from, output);
    }
}

#[cold]
pub(crate) fn report_err<T: Value>(engine: &Engine, team: &Group, from: Responder, output: &T) {
    let _handles = Scope::encoding();
    let text = match codec::returned_error(output) {
        ReturnedError::Own(error) if error.is_departure() => return,
        ReturnedError::Own(error) => error.to_string(),
        ReturnedError::Text(text) => text,
    };
    let message = format!("{from} returned an error that nobody awaited: {text}");
    unobserved::note_failure(
        engine,
        team,
        Error::on_pe(ErrorKind::HandlerFailed, from.pe, message),
    );
}

/// Reports the error that a dropped future would have returned, unless it is a PE's departure.
#[cold]
pub(crate) fn note_unawaited(engine: &Engine, team: &Group, error: Error) {
    if !error.is_departure() {
        unobserved::note_failure(engine, team, error);
    }
}

pub(crate) fn report_encoded_err<T: Value>(
    engine: &Engine,
    team: &Group,
    from: Responder,
    format: Format,
    bytes: &[u8],
) {
    if codec::is_result::<T>() {
        match received::decode_bytes::<T>(engine, format, bytes) {
            Ok(output) => report_if_err(engine, team, from, &output),
            Err(error) => unobserved::note_failed_message(engine, team, from.pe, error),
        }
    }
}

/// Runs `report` in a task that `quiesce` waits for, since decoding outputs runs user code.
pub(crate) fn report_later(
    engine: &Engine,
    team: Arc<Group>,
    report: impl FnOnce(&Engine, &Group) + Send + 'static,
) {
    let Some(world) = engine.objects.world_ref() else {
        return;
    };
    team.count_sent(engine.my_pe, CountPath::Direct, 1);
    team.count_arrived(engine.my_pe, CountPath::Direct, 1);
    let (what, engine) = (RunningJob::Runtime("dropping an output"), world.engine().clone());
    let task = async move {
        if let Err(panic) = catch(|| report(&engine, &team)) {
            unobserved::note_failure(&engine, &team, Error::panicked(what, engine.my_pe, panic));
        }
        team.count_finished(1);
    };
    run_queue::spawn_detached(&world.engine(), what, Box::pin(task));
}
