//! Received bytes that stay in a transport's memory for as long as their holder likes.

use std::ops::Deref;
use std::ptr::NonNull;
use std::sync::Arc;
use std::{fmt, slice};

/// Keeps leased memory alive, and takes a piece of it back by its token.
pub(crate) struct Lessor(Box<dyn Fn(u32) + Send + Sync>);

impl Lessor {
    /// `release` may be called on any thread, and under the caller's locks.
    pub(crate) fn new(release: impl Fn(u32) + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self(Box::new(release)))
    }
}

/// The body of an [`Event::Staged`](crate::Event::Staged). Dropping it frees the transport's buffer.
///
/// Keeping it holds nothing up: a sender that runs out of buffers sends ordinary batches.
pub struct Lease {
    start: NonNull<u8>,
    len: u32,
    token: u32,
    lessor: Arc<Lessor>,
}

// SAFETY: a lease is a shared slice of bytes and an `Arc` of something `Send` and `Sync`.
unsafe impl Send for Lease {}
// SAFETY: as above.
unsafe impl Sync for Lease {}

impl Lease {
    /// # Safety
    /// The `len` bytes at `start` must be initialised, and stay as they are while `lessor` lives and
    /// has not been given `token`.
    #[inline]
    pub(crate) unsafe fn new(
        start: NonNull<u8>,
        len: u32,
        token: u32,
        lessor: Arc<Lessor>,
    ) -> Self {
        Self { start, len, token, lessor }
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
        (self.lessor.0)(self.token);
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("len", &self.len).finish_non_exhaustive()
    }
}
