//! The memory behind regions. A long block is a segment of its own; short ones share slabs, so that
//! they cost no system call.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use lamellae::fork;
use lamellae::memory::{Exposed, Memory, Pages, Window};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::part::LARGEST_ALIGNMENT;
use super::service::RegionService;
use crate::base::IdMap;
use crate::base::error::forked_error;
use crate::engine::Engine;
use crate::{Error, ErrorKind, Result};

const SLAB: usize = 1 << 20;
/// A cache line, so that two regions never share one.
const SHORTEST_BLOCK: usize = 64;
pub(super) const LONGEST_IN_SLAB: usize = SLAB / 8;

/// Segments of other PEs that stay mapped although no region uses them just now.
const RECENT_WINDOWS: usize = 64;

/// Where a block lies in its owner's exposed memory.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Address {
    /// Never reused by one PE.
    segment: u64,
    key: Vec<u8>,
    pub(super) offset: usize,
}

#[derive(Default)]
pub(crate) struct Heap {
    open_slabs: Arc<OpenSlabs>,
    segments_made: AtomicU64,
    windows: Mutex<Windows>,
    pub(super) owner_process: OwnerProcess,
    is_vouched: AtomicBool,
}

impl Heap {
    pub(crate) fn of(engine: &Engine) -> &Self {
        &engine.services.get::<RegionService>().heap
    }

    /// Whether every PE's transport is known to write regions only as the runtime asks.
    pub(super) fn is_vouched(&self) -> bool {
        self.is_vouched.load(Relaxed)
    }

    pub(crate) fn set_vouched(&self, is_vouched: bool) {
        self.is_vouched.store(is_vouched, Relaxed);
    }

    /// Takes no more blocks from the slabs made so far. A PE that has failed may be only stopped
    /// or cut off, so its accesses to them may yet land.
    pub(crate) fn retire_slabs(&self) {
        // This runs within the transport's poll, which dropping a slab could call back into.
        self.open_slabs.first_serial.store(self.segments_made.load(Relaxed), Relaxed);
    }
}

/// The process that made a heap. A forked child shares the heap's memory, and must not use it, even
/// if the engine had shut down before the fork.
#[derive(Clone, Copy)]
pub(super) struct OwnerProcess {
    generation: u32,
}

impl Default for OwnerProcess {
    fn default() -> Self {
        fork::watch();
        Self { generation: fork::generation() }
    }
}

impl OwnerProcess {
    /// Fails in a forked child.
    #[inline]
    pub(super) fn check(self) -> Result<()> {
        if self.generation == fork::generation() { Ok(()) } else { Err(forked_error().clone()) }
    }
}

/// The slabs that have a vacancy.
#[derive(Default)]
struct OpenSlabs {
    /// By block length, and then in the order of their serial numbers.
    by_len: Mutex<IdMap<usize, Vec<Slab>>>,
    /// Slabs with a lower serial number are retired.
    first_serial: AtomicU64,
}

impl OpenSlabs {
    fn is_retired(&self, serial: u64) -> bool {
        serial < self.first_serial.load(Relaxed)
    }
}

struct Segment {
    serial: u64,
    pages: Pages,
    /// `None` if peers must send messages.
    exposed: Option<Box<dyn Exposed>>,
}

struct Slab {
    segment: Arc<Segment>,
    /// Offsets. What is there reads as zero.
    vacant: Vec<usize>,
    /// How many blocks at its end have never been used. They are not in `vacant`.
    unused: usize,
}

impl Slab {
    fn vacancies(&self) -> usize {
        self.vacant.len() + self.unused
    }
}

#[derive(Default)]
struct Windows {
    /// By world rank and segment.
    known: IdMap<(usize, u64), Weak<dyn Window>>,
    recent: VecDeque<Arc<dyn Window>>,
    /// The size of `known` at which its dead entries are next removed.
    sweep_at: usize,
}

/// Zeroed memory, aligned to its length rounded up to a power of two, or to a page.
pub(super) struct Block {
    pub(super) pages: Pages,
    segment: Arc<Segment>,
    offset: usize,
    slabs: Option<Arc<OpenSlabs>>,
    owner_process: OwnerProcess,
}

impl Block {
    pub(super) fn address(&self) -> Option<Address> {
        let key = self.segment.exposed.as_ref()?.key();
        Some(Address { segment: self.segment.serial, key, offset: self.offset })
    }
}

fn exposable_memory(engine: &Engine) -> Option<&dyn Memory> {
    engine.transport.memory().filter(|_| engine.rdma)
}

fn new_segment(engine: &Engine, len: usize) -> Result<Arc<Segment>> {
    Pages::check_headroom(len)?;
    let exposed = exposable_memory(engine).map(|memory| memory.expose(len)).transpose()?;
    let pages = exposed
        .as_ref()
        .map_or_else(|| Pages::zeroed(len), |exposed| Ok(exposed.pages().clone()))?;
    if pages.len() < len || !pages.as_ptr().addr().is_multiple_of(LARGEST_ALIGNMENT) {
        let name = engine.transport.name();
        let message = format!("the transport `{name}` must expose {len} bytes, aligned to a page");
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(Arc::new(Segment {
        serial: Heap::of(engine).segments_made.fetch_add(1, Relaxed),
        pages,
        exposed,
    }))
}

pub(super) fn allocate(engine: &Engine, len: usize) -> Result<Block> {
    let owner_process = Heap::of(engine).owner_process;
    owner_process.check()?;
    if len > LONGEST_IN_SLAB {
        let segment = new_segment(engine, len)?;
        segment.pages.commit()?;
        return Ok(Block {
            pages: segment.pages.clone(),
            segment,
            offset: 0,
            slabs: None,
            owner_process,
        });
    }
    let len = len.max(SHORTEST_BLOCK).next_power_of_two();
    let mut by_len = Heap::of(engine).open_slabs.by_len.lock();
    let slabs = by_len.entry(len).or_default();
    let retired =
        slabs.partition_point(|slab| Heap::of(engine).open_slabs.is_retired(slab.segment.serial));
    slabs.drain(..retired);
    if slabs.is_empty() {
        let segment = new_segment(engine, SLAB)?;
        slabs.push(Slab { segment, vacant: Vec::new(), unused: SLAB / len });
    }
    // Filling the oldest lets the others empty.
    let slab = &mut slabs[0];
    let segment = slab.segment.clone();
    let offset = slab.vacant.pop().unwrap_or_else(|| {
        slab.unused -= 1;
        SLAB - (slab.unused + 1) * len
    });
    if slab.vacancies() == 0 {
        slabs.remove(0);
    }
    Ok(Block {
        pages: segment.pages.slice(offset, len)?,
        segment,
        offset,
        slabs: Some(Heap::of(engine).open_slabs.clone()),
        owner_process,
    })
}

/// A window on the segment of `pe`'s block of `len` bytes, which others share for as long as
/// it is kept. Without one, messages still work.
pub(super) fn attach(
    engine: &Engine,
    pe: usize,
    address: &Address,
    len: usize,
) -> Option<Arc<dyn Window>> {
    let (windows, name) = (&mut *Heap::of(engine).windows.lock(), (pe, address.segment));
    windows.known.get(&name).and_then(Weak::upgrade).or_else(|| {
        let window = exposable_memory(engine)?.attach(pe, &address.key).ok()?.into();
        windows.remember(name, &window, len <= LONGEST_IN_SLAB);
        Some(window)
    })
}

impl Windows {
    fn remember(&mut self, name: (usize, u64), segment: &Arc<dyn Window>, is_slab: bool) {
        if self.known.len() >= self.sweep_at {
            self.known.retain(|_, segment| segment.strong_count() > 0);
            self.sweep_at = 2 * self.known.len() + RECENT_WINDOWS;
        }
        self.known.insert(name, Arc::downgrade(segment));
        // Any other segment serves one region only.
        if is_slab {
            self.recent.truncate(RECENT_WINDOWS - 1);
            self.recent.push_front(segment.clone());
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let Some(open) = &self.slabs else { return };
        if self.owner_process.check().is_err() {
            return;
        }
        let len = self.pages.len();
        for at in (0..len).step_by(4096) {
            self.pages
                .write(at, &[0; 4096][..len.min(4096)])
                .expect("the block is whole pages, or less than one");
        }
        let mut by_len = open.by_len.lock();
        let slabs = by_len.entry(len).or_default();
        let index = slabs
            .binary_search_by_key(&self.segment.serial, |slab| slab.segment.serial)
            .unwrap_or_else(|index| {
                slabs.insert(
                    index,
                    Slab { segment: self.segment.clone(), vacant: Vec::new(), unused: 0 },
                );
                index
            });
        slabs[index].vacant.push(self.offset);
        // The last is kept, so that making and dropping one region in a loop maps nothing.
        let is_spare = slabs[index].vacancies() == SLAB / len && slabs.len() > 1;
        if is_spare || open.is_retired(self.segment.serial) {
            slabs.remove(index);
        }
    }
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use crate::{Backend, OneSidedMemoryRegion, World};

    #[test]
    fn a_forked_child_leaves_its_parents_memory_alone() {
        let world = World::builder().backend(Backend::Local).pes(1).rdma(true).build().unwrap();
        let region = OneSidedMemoryRegion::<u8>::new(&world, 1).unwrap();
        let block = super::allocate(world.engine(), 1).unwrap();
        block.pages.write(0, &[7]).unwrap();
        // SAFETY: the child takes no lock that another thread could hold, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            drop(block);
            let have_failed =
                region.write_local(0, &[1]).is_err() && super::allocate(world.engine(), 1).is_err();
            // SAFETY: it only ends this process.
            unsafe { libc::_exit((!have_failed).into()) };
        }
        let (mut status, mut byte) = (-1, [0]);
        // SAFETY: the status outlives the call.
        unsafe { libc::waitpid(child, &mut status, 0) };
        block.pages.read(0, &mut byte).unwrap();
        assert_eq!((status, byte, region.read_local(..).unwrap()), (0, [7], vec![0]));
        world.shutdown().unwrap();
    }
}
