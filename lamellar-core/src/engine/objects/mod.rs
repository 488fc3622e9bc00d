//! Distributed objects: the object table and distributed reference counting.
//!
//! An object has a part on each member of a team, and is destroyed after its last handle on any PE is
//! dropped. The counts form a Dijkstra-Scholten tree, rooted at the object's first member:
//!
//! - A PE that sends a handle first *acquires* a reference for the receiver, which must later
//!   *release* it. A receiver that has no *parent* takes the sender as its parent.
//! - A PE with no local handle left releases all its references except the one from its parent. It
//!   releases that one once every reference that it acquired for others has been released too.
//! - At creation, the root has acquired one reference for every other member.
//!
//! So a chain of unreleased references links every handle, held or in flight, to the root. When the
//! root has no handle and no outstanding reference, it tells the members to drop their parts. All
//! these frames count as work, so `quiesce` waits for them.
//!
//! A *single-owner* object has a part on its root only. Another member creates a table entry from the
//! description that comes with a handle, and removes the entry when it releases its last reference.
//!
//! A failed member breaks the tree. An [orphan scan](orphan_scan) then decides, in place of the root,
//! when to destroy the object.
//!
//! No handle can arrive for a part that does not exist yet, because constructors install their part
//! and then synchronise. If a constructor fails halfway, its parts may stay until shutdown.

pub(crate) mod handles;
pub(crate) mod lifecycle;
pub(super) mod orphan_scan;
pub(crate) mod trailer;

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use lamellae::{fork, sort_by_number};

use super::frame::{DESTROY, Header, Kind, RELEASE};
use super::group::Group;
use super::work_counts::CountPath;
use super::{Engine, link};
use crate::base::IdMap;
use crate::base::lock::{Guard, Lock};

/// The id of the world team.
pub(crate) const WORLD: u64 = 0;

/// An object id is the root's world rank, followed by a serial number of this many bits.
const SERIAL_BITS: u32 = 44;

pub(crate) type Part = Arc<dyn Any + Send + Sync>;

#[derive(Default)]
pub(crate) struct Objects {
    table: Lock<IdMap<u64, Arc<Object>>>,
    last_serial: AtomicU64,
    scan_requests: Lock<Vec<orphan_scan::ScanRequest>>,
}

pub(crate) struct Object {
    pub(crate) id: u64,
    /// The PEs that may have a handle. The object is itself a team if `id == members.id`.
    pub(crate) members: Arc<Group>,
    /// Empty unless the object is single-owner.
    pub(crate) description: Box<[u8]>,
    engine: Weak<Engine>,
    /// The [`fork::generation`] of the creating process. A forked child leaves the counts alone.
    generation: u32,
    part: Lock<Option<Part>>,
    counts: Lock<RefCounts>,
}

/// Counts are kept for each PE, by world rank, so that a dead one can be left out.
#[derive(Default)]
struct RefCounts {
    /// Live `ObjectRef`s on this PE.
    refs: usize,
    /// References acquired for each PE that it has not yet released.
    acquired_for: IdMap<usize, u64>,
    /// References to release to each PE, besides the parent's, when `refs` reaches 0.
    to_release: IdMap<usize, u64>,
    parent: Parent,
    /// Members known to have failed, seen by this PE or reported to it by another.
    failed: BTreeSet<usize>,
    orphan_scan: Option<orphan_scan::OrphanScan>,
}

/// This PE's position in the reference tree.
#[derive(Clone, Copy, Default)]
enum Parent {
    /// Not in the tree: this PE has no handle and no outstanding reference.
    #[default]
    None,
    Root,
    /// The PE whose reference is released last.
    Pe(usize),
}

/// A counted reference to an object. Every handle contains one.
pub(crate) struct ObjectRef(Arc<Object>);

impl ObjectRef {
    /// Counts a handle that is about to be sent to `pe`, which must [adopt](lifecycle::adopt) it.
    pub(crate) fn acquire_for(&self, pe: usize) {
        *self.0.counts.lock().acquired_for.entry(pe).or_default() += 1;
    }

    pub(crate) fn engine(&self) -> Arc<Engine> {
        self.0.engine.upgrade().expect("handles are made only while their engine runs")
    }

    fn belongs_to(&self, engine: &Engine) -> bool {
        std::ptr::eq(self.0.engine.as_ptr(), engine)
    }
}

/// What a user's handle points to.
pub(crate) struct Handle<P> {
    /// Dropped before `object_ref`, so that the table holds the last reference to the part.
    pub(crate) part: Arc<P>,
    pub(crate) object_ref: ObjectRef,
}

impl<P> Handle<P> {
    pub(crate) fn new(part: Arc<P>, object_ref: ObjectRef) -> Arc<Self> {
        Arc::new(Self { part, object_ref })
    }
}

impl std::ops::Deref for ObjectRef {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}

impl Clone for ObjectRef {
    fn clone(&self) -> Self {
        if self.generation == fork::generation() {
            self.0.counts.lock().refs += 1;
        }
        Self(self.0.clone())
    }
}

impl Drop for ObjectRef {
    fn drop(&mut self) {
        if self.generation == fork::generation() {
            self.0.update(|counts| counts.refs -= 1);
        }
    }
}

impl Object {
    fn new(engine: Weak<Engine>, id: u64, members: Arc<Group>) -> Self {
        Self {
            id,
            members,
            description: Box::default(),
            engine,
            generation: fork::generation(),
            part: Lock::default(),
            counts: Lock::default(),
        }
    }

    /// This PE's part, if there is one and its type is `P`.
    pub(crate) fn part<P: Send + Sync + 'static>(&self) -> Option<Arc<P>> {
        let part = self.part.lock().clone();
        part?.downcast().ok()
    }

    pub(super) fn mark_failed(&self, pe: usize) {
        if self.members.find_rank(pe).is_some() {
            self.update(|counts| _ = counts.failed.insert(pe));
        }
    }

    fn is_single_owner(&self) -> bool {
        !self.description.is_empty()
    }

    /// Applies `change`, and then sends any release, destroy or scan frames that have become due.
    fn update(&self, change: impl FnOnce(&mut RefCounts)) {
        let mut counts = self.counts.lock();
        change(&mut counts);
        if counts.refs == 0 {
            self.release_unused(counts);
        }
    }

    fn release_unused(&self, mut counts: Guard<'_, RefCounts>) {
        let RefCounts { acquired_for, failed, .. } = &mut *counts;
        for pe in &*failed {
            acquired_for.remove(pe);
        }
        let mut due = std::mem::take(&mut counts.to_release);
        let released = if counts.acquired_for.is_empty() {
            std::mem::take(&mut counts.parent)
        } else {
            Parent::None
        };
        let failed: Vec<_> = counts.failed.iter().map(|&pe| pe as u64).collect();
        drop(counts);

        let Some(engine) = self.engine.upgrade().filter(|engine| !engine.is_closed()) else {
            return;
        };
        match released {
            Parent::None => {}
            Parent::Pe(pe) => *due.entry(pe).or_default() += 1,
            Parent::Root if failed.is_empty() => self.destroy(&engine),
            Parent::Root => {}
        }
        for (pe, count) in due {
            self.send_frame(&engine, pe, RELEASE, &[&[count][..], &failed].concat());
        }
        if !failed.is_empty() {
            orphan_scan::review_scan(self, &engine);
        }
        if matches!(released, Parent::Pe(_))
            && self.is_single_owner()
            && self.root() != engine.my_pe
        {
            engine.objects.forget_if_unused(self.id);
        }
    }

    fn root(&self) -> usize {
        (self.id >> SERIAL_BITS) as usize
    }

    fn destroy(&self, engine: &Engine) {
        if self.is_single_owner() {
            self.send_frame(engine, engine.my_pe, DESTROY, &[]);
        } else {
            for pe in self.members.pes() {
                self.send_frame(engine, pe, DESTROY, &[]);
            }
        }
    }

    fn send_frame(&self, engine: &Engine, pe: usize, kind: Kind, words: &[u64]) {
        self.members.count_sent(pe, CountPath::Direct, 1);
        let header = Header::alone(kind, self.id, 0);
        link::transmit(engine, pe, &[header.as_bytes(), bytemuck::cast_slice(words)]);
    }
}

impl Objects {
    /// Registers the world as an object that is never destroyed, so its handles travel like any
    /// other.
    pub(crate) fn install_world(&self, engine: &Arc<Engine>, world: Arc<Group>) -> ObjectRef {
        let counts = RefCounts { refs: 2, parent: Parent::Root, ..RefCounts::default() };
        self.insert(Object {
            counts: Lock::new(counts),
            ..Object::new(Arc::downgrade(engine), WORLD, world)
        })
    }

    /// A new reference to the world, unless this PE has shut down.
    pub(crate) fn world_ref(&self) -> Option<ObjectRef> {
        let world = self.find(WORLD)?;
        world.counts.lock().refs += 1;
        Some(ObjectRef(world))
    }

    fn insert(&self, object: Object) -> ObjectRef {
        let object = Arc::new(object);
        self.table.lock().insert(object.id, object.clone());
        ObjectRef(object)
    }

    /// Holds the table's lock, as `adopt` does, so the object cannot be adopted between the check and
    /// the removal.
    fn forget_if_unused(&self, id: u64) {
        let mut table = self.table.lock();
        if table.get(&id).is_some_and(|object| matches!(object.counts.lock().parent, Parent::None))
        {
            table.remove(&id);
        }
    }

    pub(crate) fn find(&self, id: u64) -> Option<Arc<Object>> {
        self.table.lock().get(&id).cloned()
    }

    pub(crate) fn groups(&self) -> Vec<Arc<Group>> {
        let table = self.table.lock();
        table
            .values()
            .filter(|object| object.id == object.members.id)
            .map(|team| team.members.clone())
            .collect()
    }

    /// Marks `pe` as failed in every object. Its departure must already be recorded.
    pub(crate) fn mark_failed(&self, pe: usize) {
        let objects: Vec<_> = self.table.lock().values().cloned().collect();
        for object in &objects {
            object.mark_failed(pe);
        }
    }

    /// This PE's parts of all objects of one kind.
    pub(crate) fn parts<P: Send + Sync + 'static>(&self) -> Vec<Arc<P>> {
        self.table.lock().values().filter_map(|object| object.part()).collect()
    }

    /// Empties the table and drops its parts. Surviving handles keep their own part alive.
    pub(crate) fn clear(&self) {
        let table = std::mem::take(&mut *self.table.lock());
        let mut objects = Vec::from_iter(table.into_values());
        sort_by_number(&mut objects, |object| object.id);
        for object in objects {
            let _part = object.part.lock().take();
        }
    }
}
