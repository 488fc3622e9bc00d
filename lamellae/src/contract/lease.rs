//! Received bytes that stay in a transport's memory for as long as their holder likes.

use std::ops::Deref;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;
use std::{fmt, slice};

use super::Result;
use super::memory::Pages;

/// Keeps leased memory alive, and takes a piece of it back by its token.
pub(crate) struct BufferOwner(Box<dyn Fn(u32) + Send + Sync>);

impl BufferOwner {
    /// `release` may be called on any thread, and under the caller's locks.
    pub(crate) fn new(release: impl Fn(u32) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self(Box::new(release)))
    }

    /// An owner that only keeps `pages` mapped. The transport [asks](Self::has_leases) whether they are free.
    pub(crate) fn keeping(pages: Pages) -> Arc<Self> {
        Self::new(move |_| _ = &pages)
    }

    pub(crate) fn has_leases(self: &Arc<Self>) -> bool {
        let has_leases = Arc::strong_count(self) > 1;
        // This orders the last lease's reads before the owner's next write.
        fence(Acquire);
        has_leases
    }
}

/// The body of an [`Event::Staged`](crate::Event::Staged). Dropping it frees the transport's buffer.
///
/// Keeping it holds nothing up: a sender that runs out of buffers sends ordinary batches.
pub struct Lease {
    start: NonNull<u8>,
    len: u32,
    token: u32,
    owner: Arc<BufferOwner>,
}

// SAFETY: a lease is a shared slice of bytes and an `Arc` of something `Send` and `Sync`.
unsafe impl Send for Lease {}
// SAFETY: as above.
unsafe impl Sync for Lease {}

// A lease changes nothing until it is dropped.
impl UnwindSafe for Lease {}
impl RefUnwindSafe for Lease {}

impl Lease {
    /// # Safety
    /// The `len` bytes at `start` must be initialised, and stay as they are while `owner` lives and
    /// has not been given `token`.
    #[inline]
    pub(crate) unsafe fn new(
        start: NonNull<u8>,
        len: u32,
        token: u32,
        owner: Arc<BufferOwner>,
    ) -> Self {
        Self { start, len, token, owner }
    }
}

impl Deref for Lease {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: `new` demands this, and the token is given back only on drop.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len as usize) }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        (self.owner.0)(self.token);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("len", &self.len).finish_non_exhaustive()
    }
}

/// Private memory, parts of which can be leased. It can be written only while none is.
pub(crate) struct LeasableBuffer {
    pages: Pages,
    owner: Arc<BufferOwner>,
}

impl LeasableBuffer {
    pub(crate) fn new(len: usize) -> Result<Self> {
        let pages = Pages::zeroed(len)?;
        Ok(Self { owner: BufferOwner::keeping(pages.clone()), pages })
    }

    pub(crate) fn is_free(&self) -> bool {
        !self.owner.has_leases()
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: the pages are private and zeroed, and only `bytes_mut` writes to them.
        unsafe { slice::from_raw_parts(self.pages.as_ptr(), self.pages.len()) }
    }

    pub(crate) fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.is_free(), "the buffer is leased");
        // SAFETY: as in `bytes`. There is no lease, and `self` is borrowed, so none can be made.
        unsafe { slice::from_raw_parts_mut(self.pages.as_ptr(), self.pages.len()) }
    }

    /// Leases `part`, which lies in [`bytes`](Self::bytes).
    pub(crate) fn lease(&self, part: &[u8]) -> Lease {
        let at = part.as_ptr().addr().wrapping_sub(self.pages.as_ptr().addr());
        let start = self.pages.address(at, part.len()).expect("the part lies in the buffer");
        // SAFETY: the owner keeps the pages, and `bytes_mut` refuses while it is shared.
        unsafe { Lease::new(start, part.len() as u32, 0, self.owner.clone()) }
    }
}
