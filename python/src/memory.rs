//! The runtime's memory, lent to Python.

use std::any::Any;
use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lamellar::{Error, ErrorKind};
use lamellar_core::support::prefer_huge_pages;
use pyo3::ffi;
use pyo3::prelude::*;

/// Writable bytes, with the buffer protocol. They outlive their region, array or segment, and the job.
#[pyclass(frozen, module = "lamellar._native")]
pub struct Memory {
    address: usize,
    len: usize,
    _owner: Arc<dyn Any + Send + Sync>,
}

impl Memory {
    /// # Safety
    /// The `len` items at `start` must take any bytes, and stay in place while `owner` lives.
    pub unsafe fn new<T>(start: *mut T, len: usize, owner: Arc<dyn Any + Send + Sync>) -> Self {
        Self { address: start.expose_provenance(), len: len * size_of::<T>(), _owner: owner }
    }

    /// The whole of a vector.
    pub fn of(mut bytes: Vec<u8>) -> Self {
        // SAFETY: a vector's items do not move with it.
        unsafe { Self::new(bytes.as_mut_ptr(), bytes.len(), Arc::new(bytes)) }
    }

    /// The `len` bytes from `at` on.
    pub fn part(&self, at: usize, len: usize) -> Self {
        assert!(at <= self.len && len <= self.len - at, "a part lies within the whole");
        Self { address: self.address + at, len, _owner: self._owner.clone() }
    }
}

/// How often this process has forked.
static FORKS: AtomicU64 = AtomicU64::new(0);

#[pyfunction]
pub fn note_fork() {
    FORKS.fetch_add(1, Relaxed);
}

/// Owns memory that a fork shares. If there has been one it never frees that, since the child may have a view,
/// through which it would see and change whatever came next.
pub struct KeptForForks<T> {
    owner: Option<T>,
    forks: u64,
}

impl<T> KeptForForks<T> {
    pub fn new(owner: T) -> Self {
        Self { owner: Some(owner), forks: FORKS.load(Relaxed) }
    }
}

impl<T> Drop for KeptForForks<T> {
    fn drop(&mut self) {
        if self.forks != FORKS.load(Relaxed) {
            std::mem::forget(self.owner.take());
        }
    }
}

/// A copy of `items`, or an error where `to_vec` would abort.
pub fn try_copy<T: Copy>(items: &[T]) -> lamellar::Result<Vec<T>> {
    let mut copy = try_with_capacity(items.len())?;
    copy.extend_from_slice(items);
    Ok(copy)
}

pub fn try_with_capacity<T>(len: usize) -> lamellar::Result<Vec<T>> {
    let mut items = Vec::new();
    if items.try_reserve_exact(len).is_err() {
        let message = format!("there is no memory for a copy of {} bytes", len * size_of::<T>());
        return Err(Error::new(ErrorKind::OutOfMemory, message));
    }
    prefer_huge_pages(&mut items);
    Ok(items)
}

#[pymethods]
impl Memory {
    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let (start, len) =
            (std::ptr::with_exposed_provenance_mut(this.get().address), this.get().len);
        // SAFETY: the interpreter gives a view to fill, which then holds a reference to the owner.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), start, len as _, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
