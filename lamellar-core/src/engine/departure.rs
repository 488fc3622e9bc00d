//! Handling the departure of a peer, and closing this PE's engine.

use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use lamellae::Departure;

use super::group::Group;
use super::objects::orphan_scan;
use super::router::relaying;
use super::{Engine, credit, link, offers, outbox, requests, run_queue};
use crate::Error;

/// How long collectives in flight may go on after a member fails. One that the member had already
/// completed should succeed everywhere, and usually needs only a moment to do so.
const GRACE: Duration = Duration::from_millis(250);

type Action = Box<dyn FnOnce(&Engine) + Send>;

#[derive(Default)]
pub(super) struct Departures {
    /// In the order in which they failed.
    failed_pes: Vec<(usize, Error)>,
    /// The failed PEs that may still be running.
    unreachable: Vec<usize>,
    /// The PEs whose `main` has failed, though their handlers may still run.
    failed_mains: Vec<(usize, Error)>,
    /// Deferred actions, each with a deadline that the next tick sets.
    after_grace: Vec<(Option<Instant>, Action)>,
}

/// The reason why the program on `pe` will make no more calls, if it has departed or its `main` has
/// failed.
pub(crate) fn failure_of(engine: &Engine, pe: usize) -> Option<Error> {
    engine.departure(pe).cloned().or_else(|| {
        let mains = &engine.departures.lock().failed_mains;
        mains.iter().find(|(failed, _)| *failed == pe).map(|(_, error)| error.clone())
    })
}

/// Fails whatever waits for the program on `pe`, whose handlers go on running.
pub(crate) fn note_failed_main(engine: &Engine, pe: usize, error: Error) {
    engine.departures.lock().failed_mains.push((pe, error));
    wake_waiters(engine);
}

#[cold]
pub(super) fn accept_departure(engine: &Engine, pe: usize, how: &Departure) {
    let error: Error = how.as_error(pe).into();
    let has_failed = *how != Departure::Goodbye;
    if matches!(how, Departure::Unreachable(_)) {
        engine.departures.lock().unreachable.push(pe);
    }
    if has_failed {
        tracing::info!(target: "lamellar", pe = engine.my_pe, "{error}");
        note_failed_pe(engine, pe, &error);
        for service in engine.services.iter() {
            service.on_peer_failed(engine);
        }
    }
    engine.peers[pe].departure.get_or_init(|| error);
    disconnect(engine, pe);
    relaying::on_departure(engine, pe);
    offers::on_departure(engine, pe);
    if has_failed {
        engine.objects.mark_failed(pe);
        orphan_scan::answer_scan_requests(engine);
    }
    for service in engine.services.iter() {
        service.on_peer_left(engine, how);
    }
    wake_waiters(engine);
}

/// The PEs that are known to have failed, in order, each with its error.
pub(crate) fn failed_pes(engine: &Engine) -> Vec<(usize, Error)> {
    engine.departures.lock().failed_pes.clone()
}

/// The PEs that have departed but may still be running, as on the far side of a network split.
pub(crate) fn unreachable_pes(engine: &Engine) -> Vec<usize> {
    engine.departures.lock().unreachable.clone()
}

fn note_failed_pe(engine: &Engine, pe: usize, error: &Error) {
    engine.departures.lock().failed_pes.push((pe, error.clone()));
    for team in &engine.objects.groups() {
        propagate_first_failure(engine, team);
    }
}

/// Records in `team` its first member to have failed, if any. Call it for a new team after inserting
/// the team in the object table, so that no failure is missed.
pub(super) fn propagate_first_failure(engine: &Engine, team: &Group) {
    let first = engine
        .departures
        .lock()
        .failed_pes
        .iter()
        .find(|(pe, _)| team.find_rank(*pe).is_some())
        .cloned();
    if let Some((_, error)) = first {
        team.note_failed_member(&error);
    }
}

/// Ends what is under way with `pe`, whose departure has been recorded.
fn disconnect(engine: &Engine, pe: usize) {
    outbox::try_flush(engine, pe, false);
    requests::wake_requests(engine, pe);
}

fn wake_waiters(engine: &Engine) {
    engine.flush_list.alert();
    credit::review_flow(engine);
    for service in engine.services.iter() {
        service.wake_waiters(engine);
    }
}

/// Runs `action` from a tick, after [`GRACE`]. `action` must not run user code.
pub(crate) fn after_grace(engine: &Engine, action: impl FnOnce(&Engine) + Send + 'static) {
    if engine.is_forked() {
        return;
    }
    engine.departures.lock().after_grace.push((None, Box::new(action)));
    std::sync::atomic::fence(SeqCst);
    engine.driver.tick_soon();
}

pub(super) fn is_in_grace(engine: &Engine) -> bool {
    !engine.departures.lock().after_grace.is_empty()
}

pub(super) fn tick_grace(engine: &Engine, now: Instant) {
    let is_due = |(time, _): &mut (Option<Instant>, _)| *time.get_or_insert(now + GRACE) <= now;
    let due: Vec<_> = engine.departures.lock().after_grace.extract_if(.., is_due).collect();
    for (_, action) in due {
        action(engine);
    }
}

/// Leaves the job. Whatever is pending here fails, and queued work is dropped.
pub(crate) fn close(engine: &Engine, how: &Departure) {
    if engine.is_forked() || engine.closed.swap(true, SeqCst) {
        return;
    }
    engine.flush();
    link::retry_backlogs(engine);
    engine.transport.close(how);
    let error = engine.closed_error();
    note_failed_pe(engine, engine.my_pe, &error);

    engine.closed_with.get_or_init(|| error);
    for (pe, _) in engine.peers.iter() {
        disconnect(engine, pe);
    }
    wake_waiters(engine);
    credit::discard_held_back(engine);
    engine.flush_list.clear();
    for group in engine.objects.groups() {
        group.wake_idle_waiters();
    }
    for service in engine.services.iter() {
        service.on_close(engine);
    }
    run_queue::discard_work(engine);
    engine.objects.clear();
}
