//! One PE's elements, as bytes, and the lock that makes each operation on them atomic.

use std::any::TypeId;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};
use std::thread::{self, ThreadId};

use lamellae::memory::Pages;
use memmap2::{Advice, MmapMut};
use parking_lot::{Mutex, RwLock};

use super::layout::Layout;
use crate::{Error, ErrorKind, Remote, Result};

/// The smallest page size.
const LARGEST_ALIGNMENT: usize = 4096;
/// Below this size, checking the free memory would cost more than the array.
const CHECKED_BYTES: usize = 1 << 20;

pub(super) struct Part {
    pub(super) bytes: RwLock<Memory>,
    pub(super) item_size: usize,
    pub(super) item_type: TypeId,
    /// Set before the constructor ends on any PE.
    pub(super) layout: Arc<OnceLock<Layout>>,
    borrower: Mutex<Option<ThreadId>>,
}

/// The mapping is `None` only in an array whose constructor is failing.
pub(super) struct Memory(Option<MmapMut>);

impl Deref for Memory {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        self.0.as_deref().unwrap_or_default()
    }
}

impl DerefMut for Memory {
    fn deref_mut(&mut self) -> &mut [u8] {
        self.0.as_deref_mut().unwrap_or_default()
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
    let _ = memory.advise(Advice::HugePage);
    Ok(memory)
}

impl Part {
    pub(super) fn new<T: Remote>(memory: Option<MmapMut>, layout: Arc<OnceLock<Layout>>) -> Self {
        let (item_size, item_type) = (size_of::<T>(), TypeId::of::<T>());
        Self {
            bytes: RwLock::new(Memory(memory)),
            item_size,
            item_type,
            layout,
            borrower: Mutex::new(None),
        }
    }

    #[inline]
    pub(super) fn layout(&self) -> &Layout {
        self.layout.get().expect("the array has been made")
    }

    /// Runs user code on the bytes under the write lock. A nested call fails instead of deadlocking.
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
        let mut bytes = self.bytes.write();
        *self.borrower.lock() = me;
        let _loan = Loan(&self.borrower);
        Ok(borrow(&mut bytes))
    }
}
