//! Reaching this PE's part of a region. All of the regions' `unsafe` code is here.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::RangeBounds;
use std::slice;
use std::sync::atomic::Ordering::Acquire;
use std::sync::atomic::fence;

use bytemuck::{cast_slice, cast_slice_mut};
use lamellae::memory::Pages;

use super::atomics::AtomicNumber;
use super::heap::Heap;
use super::view::MemoryRegion;
use crate::base::bounds::resolve_range;
use crate::{Error, ErrorKind, Remote, Result};

/// This PE's part. These fail with [`InvalidPe`](ErrorKind::InvalidPe) for a one-sided region that
/// lives elsewhere.
impl<T: Remote> MemoryRegion<T> {
    /// A copy of the items in `range`.
    pub fn read_local(&self, range: impl RangeBounds<usize>) -> Result<Vec<T>> {
        let range = resolve_range(&range, self.len())?;
        to_vec(self.part().local()?.1, self.offset_of(range.start, range.len())?, range.len())
    }

    /// Fills `out` from position `at` on.
    pub fn read_local_into(&self, at: usize, out: &mut [T]) -> Result<()> {
        self.part().local()?.1.read(self.offset_of(at, out.len())?, cast_slice_mut(out))?;
        fence(Acquire);
        Ok(())
    }

    /// Copies `data` to position `at`.
    pub fn write_local(&self, at: usize, data: &[T]) -> Result<()> {
        let (member, pages) = self.part().local()?;
        pages.write(self.offset_of(at, data.len())?, cast_slice(data))?;
        self.part().after_copy(member, pages);
        Ok(())
    }

    /// The items as standard atomics, which are atomic against every PE's region atomics too.
    pub fn as_atomics(&self) -> Result<&[T::Atomic]>
    where
        T: AtomicNumber,
    {
        // SAFETY: the atomic has `T`'s size, a block aligns items to that, and any bits are valid.
        // Whatever else changes the items is an atomic or an opaque copy, or is itself `unsafe`.
        Ok(unsafe { slice::from_raw_parts(self.local_start()?.cast(), self.len()) })
    }

    /// The items, with no copy.
    ///
    /// # Safety
    /// While the slice lives, nothing on any PE may write these items: no put, atomic or get into
    /// them, through any handle, and none whose future was dropped unfinished since the team's last
    /// `quiesce`. Earlier writes must be ordered before this call, as by a barrier or a signal.
    /// A transport given to [`lamellae`](crate::WorldBuilder::lamellae), on any PE, counts as a
    /// writer unless it meets the terms of [`vouched_lamellae`](crate::WorldBuilder::vouched_lamellae).
    pub unsafe fn as_slice(&self) -> Result<&[T]> {
        // SAFETY: the items are in bounds, aligned and valid, and the caller keeps them unchanged.
        Ok(unsafe { slice::from_raw_parts(self.local_start()?, self.len()) })
    }

    /// The items, to change in place.
    ///
    /// # Safety
    /// As for [`as_slice`](Self::as_slice), and nothing else on any PE may read these items either,
    /// another slice included.
    #[expect(
        clippy::mut_from_ref,
        reason = "handles are shared, so `&mut self` would prove nothing"
    )]
    pub unsafe fn as_mut_slice(&self) -> Result<&mut [T]> {
        // SAFETY: the items are in bounds, aligned and valid, and the caller has them to itself.
        Ok(unsafe { slice::from_raw_parts_mut(self.local_start()?, self.len()) })
    }

    /// Whether only the holders of a handle can write the items. If not, a transport can.
    #[doc(hidden)] // Not stable: only for the containers.
    pub fn is_transport_vouched(&self) -> bool {
        Heap::of(self.team().engine()).is_vouched()
    }

    /// The first of `self.len()` items, which stay mapped and this region's while `self` lives.
    #[doc(hidden)] // Not stable: only for bindings.
    pub fn local_start(&self) -> Result<*mut T> {
        let items = self
            .part()
            .local()?
            .1
            .slice(self.offset_of(0, self.len())?, self.len() * size_of::<T>())?;
        let start = items.as_ptr().cast::<T>();
        assert!(start.is_aligned(), "a block is aligned for its items");
        Ok(start)
    }
}

fn with_room<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let no_memory = |_| {
        Error::new(ErrorKind::OutOfMemory, format!("there is no memory for a copy of {len} items"))
    };
    items.try_reserve_exact(len).map(|()| items).map_err(no_memory)
}

pub(super) fn zeroed<T: Remote>(len: usize) -> Result<Vec<T>> {
    let mut items = with_room(len)?;
    items.resize(len, T::zeroed());
    Ok(items)
}

/// The `len` items at byte `at`, in one pass over the new vector.
pub(super) fn to_vec<T: Remote>(pages: &Pages, at: usize, len: usize) -> Result<Vec<T>> {
    let mut items = with_room::<T>(len)?;
    // SAFETY: the vector has room for `len` items, and any bytes are valid as `MaybeUninit`.
    let room = unsafe {
        slice::from_raw_parts_mut(
            items.as_mut_ptr().cast::<MaybeUninit<u8>>(),
            len * size_of::<T>(),
        )
    };
    pages.read_uninit(at, room)?;
    fence(Acquire);
    // SAFETY: the read has filled them, and any bytes are a valid `T`.
    unsafe { items.set_len(len) };
    Ok(items)
}
