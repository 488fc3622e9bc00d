//! An owning pointer to a libfabric object.

use std::ffi::c_int;
use std::ptr::{self, NonNull};

use super::abi::{Any, FI_ENABLE, fid};

/// An open object, which is closed when dropped. `T` starts with a `fid`.
///
/// Its owner drops it before the object that it was made from, and lets one thread at a time use
/// the objects of a domain.
pub(super) struct Object<T>(NonNull<T>);

// SAFETY: libfabric's objects belong to no thread.
unsafe impl<T> Send for Object<T> {}
// SAFETY: every call on an object is made under the lock of its `EndpointState`.
unsafe impl<T> Sync for Object<T> {}

impl<T> Object<T> {
    /// # Safety
    /// If `open` returns 0, it has stored a new object, and `T` starts with a `fid`.
    pub(super) unsafe fn open(open: impl FnOnce(*mut *mut T) -> c_int) -> Result<Self, c_int> {
        let mut object = ptr::null_mut();
        match open(&mut object) {
            0 => NonNull::new(object).map(Self).ok_or(-libc::EINVAL),
            code => Err(code),
        }
    }

    pub(super) fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }

    pub(super) fn fid(&self) -> *mut fid {
        self.as_ptr().cast()
    }

    pub(super) fn bind<U>(&self, other: &Object<U>, flags: u64) -> c_int {
        // SAFETY: both objects are open.
        unsafe { ((*(*self.fid()).ops).bind)(self.fid(), other.fid(), flags) }
    }

    pub(super) fn enable(&self) -> c_int {
        // SAFETY: this command takes no argument.
        unsafe { self.control(FI_ENABLE, ptr::null_mut()) }
    }

    /// # Safety
    /// `argument` is what `command` takes.
    pub(super) unsafe fn control(&self, command: c_int, argument: Any) -> c_int {
        // SAFETY: the object is open, and the caller vouches for `argument`.
        unsafe { ((*(*self.fid()).ops).control)(self.fid(), command, argument) }
    }

    /// Gives the object back if the provider will not close it yet.
    pub(super) fn close(self) -> Result<(), Self> {
        // SAFETY: the object is open, and is forgotten if this closes it.
        if unsafe { ((*(*self.fid()).ops).close)(self.fid()) } != 0 {
            return Err(self);
        }
        std::mem::forget(self);
        Ok(())
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and is not used again.
        unsafe { ((*(*self.fid()).ops).close)(self.fid()) };
    }
}
