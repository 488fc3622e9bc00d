//! Mapped memory that others may change at any time.
//!
//! It is mapped, advised and unmapped through libc, never by a raw system call. libfabric caches
//! registrations by address, and learns that one is stale only by hooking libc's functions.

use std::ffi::c_int;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::headroom::headroom;
use super::{AtomicOp, Width};
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::sys::copier::copy_for_peer;
use crate::sys::copy::copy_shared;
use crate::sys::platform;

/// A range of mapped memory, which stays mapped while any clone or slice of it lives.
///
/// Other threads, processes or devices may write it at any time, so it is never lent as a Rust
/// slice. Copies that race leave unspecified bytes, and nothing worse.
#[derive(Clone, Debug)]
pub struct Pages {
    start: NonNull<u8>,
    len: usize,
    _mapping: Arc<Mapping>,
}

#[derive(Debug)]
struct Mapping {
    address: usize,
    len: usize,
}

// SAFETY: the memory belongs to no thread, and is reached only by atomics and opaque copies.
unsafe impl Send for Pages {}
// SAFETY: as for `Send`.
unsafe impl Sync for Pages {}

/// An atomic integer: any bytes are a valid one, and it may be shared while it changes.
pub(crate) trait Word {}
impl Word for AtomicU32 {}
impl Word for AtomicU64 {}

/// The memory that is kept free for the rest of the system.
const RESERVE: u64 = 32 << 20;
const COMMIT_STEP: usize = 8 << 20;

macro_rules! apply {
    ($word:expr, $op:expr) => {
        match $op {
            AtomicOp::Load => $word.load(SeqCst),
            AtomicOp::Swap(new) => $word.swap(new as _, SeqCst),
            AtomicOp::Add(amount) => $word.fetch_add(amount as _, SeqCst),
            AtomicOp::CompareExchange { current, new } => $word
                .compare_exchange(current as _, new as _, SeqCst, SeqCst)
                .unwrap_or_else(|old| old),
        }
    };
}

impl Pages {
    /// Maps `len` zeroed bytes that are private to this process.
    ///
    /// # Errors
    /// `len` is 0, or the system has no room.
    pub fn zeroed(len: usize) -> Result<Self> {
        Self::map(len, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0)
    }

    /// Maps part of a file that cannot shrink.
    pub(crate) fn shared(file: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Self> {
        Self::map(len, libc::MAP_SHARED, file.as_raw_fd(), offset.cast_signed())
    }

    fn map(len: usize, flags: c_int, file: RawFd, offset: i64) -> Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: the kernel picks the address, so no existing memory is replaced.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, access, flags, file, offset) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error()).cannot(format_args!("map {len} bytes"));
        }
        let _mapping = Arc::new(Mapping { address: start.expose_provenance(), len });
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap returns no null"), len, _mapping })
    }

    /// Checks that the host and this process's cgroups can spare `len` more bytes.
    ///
    /// # Errors
    /// They cannot. Mapping them would succeed, but touching them could get a process killed.
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn check_headroom(len: usize) -> Result<()> {
        match headroom().map(|bytes| bytes.saturating_sub(RESERVE)) {
            Some(left) if left < len as u64 => {
                let message = format!(
                    "{len} bytes are needed, but the host or its cgroup has {left} to spare"
                );
                Err(Error::new(ErrorKind::OutOfMemory, message))
            }
            _ => Ok(()),
        }
    }

    /// Takes the memory behind a fresh mapping now, so that a shortage is an error and not a
    /// signal later. It goes in steps, because other processes may be doing the same.
    ///
    /// # Errors
    /// The memory runs out.
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn commit(&self) -> Result<()> {
        // Registering with a card has pinned every page, which must not count twice.
        let is_taken =
            platform::is_resident(self.as_ptr().wrapping_add(self.len.saturating_sub(1)));
        for at in (0..self.len).step_by(COMMIT_STEP) {
            if at > 0 && !is_taken {
                Self::check_headroom(self.len - at)?;
            }
            let len = COMMIT_STEP.min(self.len - at);
            let start = self.locate(at, len)?.as_ptr();
            if platform::populate(start, len).cannot(format_args!("take {} bytes", self.len))? {
                continue;
            }
            for page in (at..at + len).step_by(4096) {
                self.write(page, &[0])?;
            }
        }
        Ok(())
    }

    /// The number of bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The address of the first byte, to give to a device or the kernel.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// The `len` bytes from `at`.
    ///
    /// # Errors
    /// They are out of bounds.
    pub fn slice(&self, at: usize, len: usize) -> Result<Self> {
        Ok(Self { start: self.locate(at, len)?, len, _mapping: self._mapping.clone() })
    }

    /// Copies `bytes` in, from byte `at` on.
    ///
    /// # Errors
    /// They do not fit, and nothing is written.
    #[inline]
    pub fn write(&self, at: usize, bytes: &[u8]) -> Result<()> {
        let to = self.locate(at, bytes.len())?;
        // SAFETY: `locate` checked the target, and the source is a live slice.
        unsafe { copy_shared(bytes.as_ptr(), to.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// As [`write`](Self::write), for bytes that another PE is likely to read next.
    #[inline]
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn write_for_peer(&self, at: usize, bytes: &[u8]) -> Result<()> {
        let to = self.locate(at, bytes.len())?;
        // SAFETY: `locate` checked the target, and the source is a live slice.
        unsafe { copy_for_peer(bytes.as_ptr(), to.as_ptr(), bytes.len()) };
        Ok(())
    }

    /// Fills `out`, from byte `at` on.
    ///
    /// # Errors
    /// The range is out of bounds.
    #[inline]
    pub fn read(&self, at: usize, out: &mut [u8]) -> Result<()> {
        // SAFETY: `read_uninit` writes only initialised bytes.
        self.read_uninit(at, unsafe { &mut *(ptr::from_mut(out) as *mut [MaybeUninit<u8>]) })
    }

    /// As [`read`](Self::read), into memory that need not be initialised, and then is.
    #[inline]
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn read_uninit(&self, at: usize, out: &mut [MaybeUninit<u8>]) -> Result<()> {
        let from = self.locate(at, out.len())?;
        // SAFETY: `locate` checked the source, and the target is a live, exclusive slice.
        unsafe { copy_shared(from.as_ptr(), out.as_mut_ptr().cast(), out.len()) };
        Ok(())
    }

    /// Copies the `len` bytes at `source_at` of `source` to byte `at`. The two may overlap.
    ///
    /// # Errors
    /// Either range is out of bounds, and nothing is written.
    pub fn copy_from(&self, at: usize, source: &Pages, source_at: usize, len: usize) -> Result<()> {
        let (to, from) = (self.locate(at, len)?, source.locate(source_at, len)?);
        // SAFETY: `locate` checked both ranges.
        unsafe { copy_shared(from.as_ptr(), to.as_ptr(), len) };
        Ok(())
    }

    /// As [`copy_from`](Self::copy_from), for bytes that another PE is likely to read next.
    #[doc(hidden)] // Not stable: only for the runtime.
    pub fn copy_for_peer(
        &self,
        at: usize,
        source: &Pages,
        source_at: usize,
        len: usize,
    ) -> Result<()> {
        let (to, from) = (self.locate(at, len)?, source.locate(source_at, len)?);
        // SAFETY: `locate` checked both ranges.
        unsafe { copy_for_peer(from.as_ptr(), to.as_ptr(), len) };
        Ok(())
    }

    /// Applies `op` to the word at byte `at` with `SeqCst` ordering, and returns its old value.
    ///
    /// # Errors
    /// The word is out of bounds or misaligned.
    #[inline(always)]
    pub fn atomic(&self, at: usize, width: Width, op: AtomicOp) -> Result<u64> {
        let missing = || no_word(at, width, self.len());
        Ok(match width {
            Width::U32 => apply!(self.word::<AtomicU32>(at).ok_or_else(missing)?, op).into(),
            Width::U64 => apply!(self.word::<AtomicU64>(at).ok_or_else(missing)?, op),
        })
    }

    /// The atomic at byte `at`, if it is in bounds and aligned.
    #[inline]
    pub(crate) fn word<W: Word>(&self, at: usize) -> Option<&W> {
        let word = self
            .address(at, size_of::<W>())
            .map(NonNull::cast::<W>)
            .filter(|word| word.is_aligned())?;
        // SAFETY: it is in bounds, aligned and mapped while `self` lives, and `W` is a `Word`.
        Some(unsafe { word.as_ref() })
    }

    /// The address of byte `at`, if `len` bytes fit there.
    #[inline]
    pub(crate) fn address(&self, at: usize, len: usize) -> Option<NonNull<u8>> {
        // SAFETY: `at` is within the mapping, or just past it.
        (at <= self.len && len <= self.len - at).then(|| unsafe { self.start.add(at) })
    }

    #[inline]
    fn locate(&self, at: usize, len: usize) -> Result<NonNull<u8>> {
        self.address(at, len).ok_or_else(|| out_of_bounds(at, len, self.len))
    }
}

#[cold]
fn out_of_bounds(at: usize, len: usize, size: usize) -> Error {
    Error::new(ErrorKind::OutOfBounds, format!("{len} bytes at offset {at} do not fit in {size}"))
}

#[cold]
fn no_word(at: usize, width: Width, len: usize) -> Error {
    Error::new(
        ErrorKind::OutOfBounds,
        format!("there is no aligned {width:?} at offset {at} of {len} bytes"),
    )
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is a whole mapping of ours, and the last `Pages` in it has gone.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(self.address), self.len) };
    }
}
