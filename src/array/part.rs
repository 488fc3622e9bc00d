//! One PE's elements, as bytes, and the locks that make each operation on them atomic.

#![allow(unsafe_code)]

use std::any::TypeId;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};
use std::time::Duration;

use lamellae::memory::Pages;
use memmap2::{MmapMut, MmapRaw};
use parking_lot::{Mutex, RwLock};

use super::arithmetic::{Arithmetic, Job, Loops, loops_for};
use super::layout::{Layout, Segments};
use crate::{Error, ErrorKind, Remote, Result};

/// The smallest page size.
const LARGEST_ALIGNMENT: usize = 4096;
/// Below this size, checking the free memory would cost more than the array.
const CHECKED_BYTES: usize = 1 << 20;

pub(super) struct Part {
    /// `None` only in an array whose constructor is failing.
    memory: Option<MmapRaw>,
    pub(super) item_size: usize,
    pub(super) item_type: TypeId,
    loops: Loops,
    /// Set before the constructor ends on any PE.
    division: Arc<OnceLock<Division>>,
    borrower: Mutex<Option<ThreadId>>,
}

/// How the array is divided, which is known once its members have agreed.
pub(super) struct Division {
    layout: Layout,
    segments: Segments,
    /// One for each segment of this part. Several are taken in ascending order.
    locks: Box<[RwLock<()>]>,
}

impl Division {
    pub(super) fn new(layout: Layout, threads: usize) -> Self {
        let segments = Segments::new(&layout, threads);
        Self { layout, segments, locks: (0..segments.per_pe).map(|_| RwLock::new(())).collect() }
    }
}

/// Zeroed memory for `len` items, on huge pages where the kernel grants them.
pub(super) fn allocate<T: Remote>(len: usize) -> Result<MmapMut> {
    if size_of::<T>() == 0 || align_of::<T>() > LARGEST_ALIGNMENT {
        let message = format!(
            "an array's items must have a size, and an alignment of at most {LARGEST_ALIGNMENT}"
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    let bytes = len.checked_mul(size_of::<T>()).ok_or_else(|| {
        let message = format!("{len} items of {} bytes fit in no memory", size_of::<T>());
        Error::new(ErrorKind::OutOfMemory, message)
    })?;
    if bytes >= CHECKED_BYTES {
        Pages::check_headroom(bytes)?;
    }
    let memory = MmapMut::map_anon(bytes).map_err(|cause| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("cannot map {bytes} bytes for an array: {cause}"),
        )
    })?;
    // Huge pages save a third of the time of random updates, but the array works without them.
    lamellae::platform::advise_huge_pages(memory.as_ptr().addr(), memory.len());
    Ok(memory)
}

/// The first guard and the rest, so that only a second one allocates.
type Guards<G> = (G, Vec<G>);

impl Part {
    pub(super) fn new<T: Remote>(
        memory: Option<MmapMut>,
        division: Arc<OnceLock<Division>>,
    ) -> Self {
        Self {
            memory: memory.map(MmapRaw::from),
            item_size: size_of::<T>(),
            item_type: TypeId::of::<T>(),
            loops: loops_for::<T>(),
            division,
            borrower: Mutex::new(None),
        }
    }

    #[inline]
    fn division(&self) -> &Division {
        self.division.get().expect("the array has been made")
    }

    #[inline]
    pub(super) fn layout(&self) -> &Layout {
        &self.division().layout
    }

    pub(super) fn segments(&self) -> Segments {
        self.division().segments
    }

    /// Runs `job` on numbers of this part's type.
    pub(super) fn compute(&self, arithmetic: Arithmetic, job: Job<'_>) -> Vec<u8> {
        (self.loops)(arithmetic, job)
    }

    /// Takes the locks of `places`, of which those past the end are ignored. Returns where their bytes
    /// start, their length, and the guards.
    fn lock<'a, G>(
        &'a self,
        places: Range<usize>,
        limit: Duration,
        lock: fn(&'a RwLock<()>, Duration) -> Option<G>,
    ) -> Option<(*mut u8, usize, Guards<G>)> {
        let (memory, size) =
            (self.memory.as_ref().expect("the array has been made"), self.item_size);
        let Division { segments, locks, .. } = self.division();
        let end = places.end.min(memory.len() / size);
        let start = places.start.min(end.saturating_sub(1));
        let (first, last) = (start >> segments.bits, end.saturating_sub(1) >> segments.bits);
        let mut guards = (lock(&locks[first], limit)?, Vec::new());
        for later in &locks[first + 1..last + 1] {
            guards.1.push(lock(later, limit)?);
        }
        let len = end.saturating_sub(places.start) * size;
        Some((memory.as_mut_ptr().wrapping_add(start * size), len, guards))
    }

    /// Runs `read` on the bytes of `places`, unless a lock is not free within `limit`.
    pub(super) fn read<R>(
        &self,
        places: Range<usize>,
        limit: Duration,
        read: impl FnOnce(&[u8]) -> R,
    ) -> Option<R> {
        let (start, len, _guards) = self.lock(places, limit, RwLock::try_read_for)?;
        // SAFETY: the bytes are in the mapping, and the guards keep writers from all of their segments.
        Some(read(unsafe { std::slice::from_raw_parts(start, len) }))
    }

    /// As `read`, to change them.
    pub(super) fn write<R>(
        &self,
        places: Range<usize>,
        limit: Duration,
        write: impl FnOnce(&mut [u8]) -> R,
    ) -> Option<R> {
        let (start, len, _guards) = self.lock(places, limit, RwLock::try_write_for)?;
        // SAFETY: the bytes are in the mapping, and the guards keep all others from all of their segments.
        Some(write(unsafe { std::slice::from_raw_parts_mut(start, len) }))
    }

    /// Runs user code on all the bytes. A nested call fails instead of deadlocking.
    pub(super) fn lend<R>(&self, borrow: impl FnOnce(&mut [u8]) -> R) -> Result<R> {
        struct Loan<'a>(&'a Mutex<Option<ThreadId>>);

        impl Drop for Loan<'_> {
            fn drop(&mut self) {
                *self.0.lock() = None;
            }
        }

        let me = Some(thread::current().id());
        if *self.borrower.lock() == me {
            let message = "this array's local part is already borrowed by the same thread";
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let output = self.write(0..usize::MAX, Duration::MAX, |bytes| {
            *self.borrower.lock() = me;
            let _loan = Loan(&self.borrower);
            borrow(bytes)
        });
        Ok(output.expect("the wait has no limit"))
    }
}
