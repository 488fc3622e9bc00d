//! Python's arrays, borrowed in place.

use std::ffi::{CStr, c_void};
use std::num::NonZeroUsize;
use std::ops::{DerefMut, Range};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;

use lamellar_core::binding::{Items, ItemsMut, Staging, TypeMark};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::dlpack;
use crate::dtype::{DType, Kind, Reduction};
use crate::staging::{self, Progress};

/// Up to so many bytes, a call is first polled with the GIL held. That takes a few microseconds at most.
const SHORT: usize = 32 << 10;

/// Contiguous items that their exporter keeps in place while this lives.
#[pyclass(frozen, module = "lamellar._native")]
pub struct Buffer {
    span: Span,
    staging: Option<Arc<staging::Shared>>,
    _exporter: Exporter,
}

impl Buffer {
    pub fn addresses(&self) -> Range<usize> {
        self.span.start.addr().get()..self.span.start.addr().get() + self.span.len
    }
}

/// Where items lie, and their type.
#[derive(Clone, Copy)]
pub struct Span {
    start: NonNull<u8>,
    count: usize,
    /// The bytes of the items, except after [`Buffer::without_bytes`].
    len: usize,
    dtype: &'static DType,
    is_writable: bool,
}

// SAFETY: the exporter's memory may be used from any thread.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    pub fn new(start: *mut c_void, count: usize, dtype: &'static DType, is_writable: bool) -> Self {
        // An empty array may have no address. This one is aligned for any item.
        let nowhere = NonNull::<u128>::dangling().cast();
        let start = NonNull::new(start.cast()).filter(|_| count > 0).unwrap_or(nowhere);
        Self { start, count, len: count * dtype.size, dtype, is_writable }
    }

    /// The same bytes as items of `dtype`, which is a name and a size.
    fn retyped(self, py: Python<'_>, dtype: Option<(String, NonZeroUsize)>) -> Self {
        let Some((name, size)) = dtype else { return self };
        let dtype = DType::named(py, &name, size.get());
        Self::new(self.start.as_ptr().cast(), self.len / size, dtype, self.is_writable)
    }
}

#[expect(dead_code, reason = "they are only dropped")]
enum Exporter {
    View(View),
    /// Its destructor frees the tensor, since it is never marked as consumed.
    Capsule(Py<PyCapsule>),
    Whole(Py<Buffer>),
}

/// A filled `Py_buffer`, in a box or on the stack. It must not move, since an exporter may point into it.
struct View<P: DerefMut<Target = ffi::Py_buffer> = Box<ffi::Py_buffer>>(P);

// SAFETY: its pointers are followed only with the GIL.
unsafe impl Send for View {}
// SAFETY: as above.
unsafe impl Sync for View {}

impl<P: DerefMut<Target = ffi::Py_buffer>> View<P> {
    #[inline]
    fn fill(mut place: P, object: &Bound<'_, PyAny>) -> PyResult<Self> {
        let flags = ffi::PyBUF_C_CONTIGUOUS | ffi::PyBUF_FORMAT;
        // SAFETY: the object is alive, and the GIL is held.
        match unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *place, flags) } {
            0 => Ok(Self(place)),
            _ => Err(PyErr::fetch(object.py())),
        }
    }

    #[inline]
    fn span(&self, dtype: &'static DType) -> Span {
        Span::new(self.0.buf, self.0.len as usize / dtype.size, dtype, self.0.readonly == 0)
    }

    /// The type, if it is a number in this machine's byte order.
    #[inline]
    fn dtype(&self) -> Option<&'static DType> {
        // SAFETY: a format is null or a string that lasts until the release.
        let format = unsafe { self.0.format.as_ref().map_or(c"B", |text| CStr::from_ptr(text)) };
        let own_order = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = match format.to_bytes() {
            [order, code @ ..] if [b'@', b'=', own_order].contains(order) => code,
            code => code,
        };
        let kind = match code {
            b"e" | b"f" | b"d" => Kind::Float,
            b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => Kind::Signed,
            b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"c" => Kind::Unsigned,
            b"?" => Kind::Bool,
            b"Zf" | b"Zd" => Kind::Complex,
            _ => return None,
        };
        DType::find(kind, self.0.itemsize as usize)
    }
}

impl<P: DerefMut<Target = ffi::Py_buffer>> Drop for View<P> {
    fn drop(&mut self) {
        // SAFETY: the view has been filled. It is dropped with the GIL, since only a local of a function
        // that has that, or a Python object, holds one.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.0) };
    }
}

#[pymethods]
impl Buffer {
    /// With `dtype`, which is a name and a size, the object's bytes are taken as items of that.
    #[new]
    #[pyo3(signature = (object, dtype=None))]
    fn new(object: &Bound<'_, PyAny>, dtype: Option<(String, NonZeroUsize)>) -> PyResult<Self> {
        let view = View::fill(Box::new(ffi::Py_buffer::new()), object)?;
        let own = view.dtype().ok_or_else(|| PyTypeError::new_err("its items are not numbers"))?;
        Ok(Self {
            span: view.span(own).retyped(object.py(), dtype),
            staging: None,
            _exporter: Exporter::View(view),
        })
    }

    /// Nothing else may consume the capsule.
    #[staticmethod]
    fn from_dlpack(
        capsule: Bound<'_, PyCapsule>,
        dtype: Option<(String, NonZeroUsize)>,
    ) -> PyResult<Self> {
        Ok(Self {
            span: dlpack::span_of(&capsule)?.retyped(capsule.py(), dtype),
            staging: None,
            _exporter: Exporter::Capsule(capsule.unbind()),
        })
    }

    #[getter]
    fn dtype(&self) -> &str {
        self.span.dtype.name
    }

    #[getter]
    fn count(&self) -> usize {
        self.span.count
    }

    #[getter]
    pub fn item_size(&self) -> usize {
        self.span.dtype.size
    }

    #[getter]
    fn is_writable(&self) -> bool {
        self.span.is_writable
    }

    /// The `count` items from `at` on, or as many as there are.
    fn piece(this: Bound<'_, Self>, at: usize, count: usize) -> Self {
        let Span { start, count: total, dtype, is_writable, len } = this.get().span;
        assert_eq!(len, total * dtype.size, "a buffer without bytes has no pieces");
        let (at, count) = (at.min(total), count.min(total.saturating_sub(at)));
        let start = start.as_ptr().wrapping_add(at * dtype.size).cast();
        Self {
            span: Span::new(start, count, dtype, is_writable),
            staging: None,
            _exporter: Exporter::Whole(this.unbind()),
        }
    }

    /// Has this buffer's type and count, and no bytes. A collective on it only compares the members' calls.
    fn without_bytes(this: Bound<'_, Self>) -> Self {
        Self {
            span: Span { len: 0, ..this.get().span },
            staging: None,
            _exporter: Exporter::Whole(this.unbind()),
        }
    }

    /// This buffer for one call, which runs while the package loads and stores its pieces.
    fn with_progress(this: Bound<'_, Self>, progress: &Progress) -> Self {
        let (span, staging) = (this.get().span, Some(progress.0.clone()));
        Self { span, staging, _exporter: Exporter::Whole(this.unbind()) }
    }

    fn overlaps(&self, other: &Self) -> bool {
        let (a, b) = (self.addresses(), other.addresses());
        a.start < b.end && b.start < a.end
    }

    fn reduction(&self, op: &str) -> PyResult<Reduction> {
        self.span.dtype.reduction(op)
    }
}

/// A buffer that a call reads or, as a [`Room`], writes. Any thread may drop it.
pub struct Borrowed<const WRITES: bool> {
    span: Span,
    /// `None` while it is only lent, by [`directly`](Self::directly).
    buffer: Option<Py<Buffer>>,
}

pub type Data = Borrowed<false>;
pub type Room = Borrowed<true>;

impl<const WRITES: bool> Borrowed<WRITES> {
    #[inline]
    fn new(buffer: Bound<'_, Buffer>) -> PyResult<Self> {
        let span = buffer.get().span;
        if WRITES && !span.is_writable {
            return Err(PyValueError::new_err("the buffer is read-only"));
        }
        Ok(Self { span, buffer: Some(buffer.unbind()) })
    }

    /// Lends `object` to `call`, unless that needs staging or an explanation.
    #[inline]
    pub fn directly<T>(
        object: &Bound<'_, PyAny>,
        call: impl FnOnce(&mut Self) -> PyResult<Option<T>>,
    ) -> PyResult<Option<T>> {
        // SAFETY: the object is alive, and the GIL is held.
        if unsafe { ffi::PyObject_CheckBuffer(object.as_ptr()) } == 0 {
            return Ok(None);
        }
        let mut place = ffi::Py_buffer::new();
        let Ok(view) = View::fill(&mut place, object) else { return Ok(None) };
        match view.dtype().map(|dtype| view.span(dtype)) {
            Some(span) if span.is_writable || !WRITES => call(&mut Self { span, buffer: None }),
            _ => Ok(None),
        }
    }

    pub fn dtype(&self) -> &'static DType {
        self.span.dtype
    }

    pub fn is_short(&self) -> bool {
        self.span.len <= SHORT
    }
}

impl<const WRITES: bool> Drop for Borrowed<WRITES> {
    #[inline]
    fn drop(&mut self) {
        if let Some(staging) = self.buffer.as_ref().and_then(|it| it.get().staging.as_ref()) {
            staging.note_end();
        }
    }
}

impl<const WRITES: bool> FromPyObject<'_, '_> for Borrowed<WRITES> {
    type Error = PyErr;

    fn extract(object: pyo3::Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        Self::new(object.cast::<Buffer>()?.to_owned())
    }
}

impl<const WRITES: bool> Items for Borrowed<WRITES> {
    fn mark(&self) -> TypeMark {
        self.span.dtype.mark
    }

    fn type_name(&self) -> &'static str {
        self.span.dtype.name
    }

    fn item_size(&self) -> usize {
        self.span.dtype.size
    }

    fn count(&self) -> usize {
        self.span.count
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the exporter keeps the bytes in place. A program that changes them during a call gets
        // unspecified values and nothing worse, since they are only copied and combined, or are indices
        // that safe code checks where it uses them.
        unsafe { slice::from_raw_parts(self.span.start.as_ptr(), self.span.len) }
    }

    #[inline]
    fn staging(&self) -> Option<Arc<dyn Staging>> {
        Some(self.buffer.as_ref()?.get().staging.clone()?)
    }
}

impl ItemsMut for Room {
    fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `bytes`. They are writable and hold no references to objects, and the package
        // copies a call's input if that overlaps its output.
        unsafe { slice::from_raw_parts_mut(self.span.start.as_ptr(), self.span.len) }
    }
}
