//! Creating objects, adopting incoming references, and handling `RELEASE` and `DESTROY` frames.

use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Object, ObjectRef, Parent, Part, RefCounts, SERIAL_BITS};
use crate::Error;
use crate::base::error::catch;
use crate::base::lock::Lock;
use crate::base::records::RunningJob;
use crate::engine::group::Group;
use crate::engine::work_counts::CountPath;
use crate::engine::{Engine, departure, run_queue, unobserved};

/// An id for an object whose root is this PE.
pub(crate) fn fresh_object_id(engine: &Engine) -> u64 {
    (engine.my_pe as u64) << SERIAL_BITS | (engine.objects.last_serial.fetch_add(1, Relaxed) + 1)
}

/// Adds this PE's part of an object. The members must synchronise before any uses the handle.
pub(crate) fn install(
    engine: &Arc<Engine>,
    id: u64,
    members: Arc<Group>,
    part: Option<Part>,
) -> ObjectRef {
    let mut counts = RefCounts {
        refs: 1,
        parent: Parent::Pe((id >> SERIAL_BITS) as usize),
        ..RefCounts::default()
    };
    if matches!(counts.parent, Parent::Pe(root) if root == engine.my_pe) {
        counts.parent = Parent::Root;
        counts.acquired_for =
            members.pes().filter(|&pe| pe != engine.my_pe).map(|pe| (pe, 1)).collect();
    }
    let object_ref = engine.objects.insert(Object {
        part: Lock::new(part),
        counts: Lock::new(counts),
        ..Object::new(Arc::downgrade(engine), id, members)
    });
    mark_earlier_failures(engine, object_ref)
}

/// Tells a newly inserted object about the PEs that failed before it was in the table.
fn mark_earlier_failures(engine: &Engine, object_ref: ObjectRef) -> ObjectRef {
    for (pe, _) in departure::failed_pes(engine) {
        object_ref.mark_failed(pe);
    }
    object_ref
}

/// Creates an object that has a part on this PE only. `description` must not be empty.
pub(crate) fn install_single_owner(
    engine: &Arc<Engine>,
    members: Arc<Group>,
    part: Part,
    description: Vec<u8>,
) -> ObjectRef {
    let object_ref = engine.objects.insert(Object {
        description: description.into(),
        part: Lock::new(Some(part)),
        counts: Lock::new(RefCounts { refs: 1, parent: Parent::Root, ..RefCounts::default() }),
        ..Object::new(Arc::downgrade(engine), fresh_object_id(engine), members)
    });
    mark_earlier_failures(engine, object_ref)
}

/// Takes over a reference that `source` acquired for this PE. Returns `None` after this PE has shut
/// down, and may do so after `source` has departed.
pub(crate) fn adopt(engine: &Engine, id: u64, source: usize) -> Option<ObjectRef> {
    adopt_described(engine, id, id, &[], source)
}

/// Like `adopt`, for an object of `team`. A non-empty `description` marks a single-owner object.
pub(super) fn adopt_described(
    engine: &Engine,
    id: u64,
    team: u64,
    description: &[u8],
    source: usize,
) -> Option<ObjectRef> {
    let mut table = engine.objects.table.lock();
    // A departed PE must not become a parent: an orphan scan may rely on this PE having none.
    let source_departed = engine.departure(source).is_some();
    let is_new = !description.is_empty() && !table.contains_key(&id) && !source_departed;
    if is_new {
        // The root's part keeps the team alive.
        let team = table.get(&team)?;
        let object = Object::new(team.engine.clone(), id, team.members.clone());
        table.insert(id, Arc::new(Object { description: description.into(), ..object }));
    }
    let object = table.get(&id)?.clone();
    let mut counts = object.counts.lock();
    match counts.parent {
        Parent::None if source_departed => return None,
        Parent::None => counts.parent = Parent::Pe(source),
        _ => *counts.to_release.entry(source).or_default() += 1,
    }
    counts.refs += 1;
    drop((counts, table));
    Some(if is_new { mark_earlier_failures(engine, ObjectRef(object)) } else { ObjectRef(object) })
}

pub(crate) fn accept_release(engine: &Engine, source: usize, id: u64, body: &[u8]) {
    let Some(object) = engine.objects.find(id) else {
        return engine.world.count_consumed(source, CountPath::Direct, 1);
    };
    let mut words = body.chunks(size_of::<u64>()).map(bytemuck::pod_read_unaligned::<u64>);
    let count = words.next().expect("a release starts with its count");
    object.update(|counts| {
        // The entry may be gone already, if another PE has reported `source` as failed.
        if let Entry::Occupied(mut acquired_for) = counts.acquired_for.entry(source) {
            *acquired_for.get_mut() = acquired_for.get().saturating_sub(count);
            if *acquired_for.get() == 0 {
                acquired_for.remove();
            }
        }
        counts.failed.extend(words.map(|pe| pe as usize));
    });
    object.members.count_consumed(source, CountPath::Direct, 1);
}

pub(crate) fn accept_destruction(engine: &Engine, source: usize, id: u64) {
    let removed = engine.objects.table.lock().remove(&id);
    let Some(object) = removed else {
        return engine.world.count_consumed(source, CountPath::Direct, 1);
    };
    let (members, part) = (object.members.clone(), object.part.lock().take());
    if id == members.id {
        for service in engine.services.iter() {
            service.on_group_ended(engine, &members);
        }
    }
    let (Some(part), Some(engine)) = (part, object.engine.upgrade()) else {
        return members.count_consumed(source, CountPath::Direct, 1);
    };
    // Dropping a part runs user code, so it happens in a task.
    members.count_arrived(source, CountPath::Direct, 1);
    let what = RunningJob::Runtime("dropping a distributed value");
    run_queue::spawn_detached(
        &engine.clone(),
        what,
        Box::pin(async move {
            if let Err(panic) = catch(|| drop(part)) {
                unobserved::note_failure(
                    &engine,
                    &members,
                    Error::panicked(what, engine.my_pe, panic),
                );
            }
            members.count_finished(1);
        }),
    );
}
