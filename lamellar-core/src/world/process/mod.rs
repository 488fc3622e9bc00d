//! What a fork or the exit of the process means for the PEs that run in it.

pub(super) mod exit;
mod fork;

use std::sync::{Arc, Weak};

use spin::mutex::SpinMutex;
use spin::relax::Yield;

use crate::engine::Engine;

/// The PEs that run on threads of this process. Nothing may block while holding this lock.
static PES: SpinMutex<Vec<Pe>, Yield> = SpinMutex::new(Vec::new());

struct Pe {
    engine: Weak<Engine>,
    /// Whether the exit hook reports the work that is lost if the process exits while this PE runs.
    is_checked_at_exit: bool,
}

pub(super) fn add_pe(engine: &Arc<Engine>, is_checked_at_exit: bool) {
    fork::add_handlers();
    if is_checked_at_exit {
        exit::add_hook();
    }
    let mut pes = PES.lock();
    pes.retain(|pe| pe.engine.strong_count() > 0);
    pes.push(Pe { engine: Arc::downgrade(engine), is_checked_at_exit });
}

/// The engines of the `wanted` PEs that have not left their jobs.
fn running_engines(wanted: fn(&Pe) -> bool) -> Vec<Arc<Engine>> {
    let mut engines = Vec::from_iter(
        PES.lock().iter().filter(|pe| wanted(pe)).filter_map(|pe| pe.engine.upgrade()),
    );
    engines.retain(|engine| !engine.is_closed());
    engines
}
