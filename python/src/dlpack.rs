//! Reading the capsules of DLPack 0 and 1.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::slice;

use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::buffer::Span;
use crate::dtype::{DType, Kind};

/// Main memory: plain, and pinned by CUDA.
const HOST_DEVICES: [i32; 2] = [1, 3];
const READ_ONLY: u64 = 1;
const BFLOAT: u8 = 4;

/// `DLTensor`, with which an unversioned capsule starts.
#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In items. Null means contiguous.
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: [*mut c_void; 2],
    flags: u64,
    tensor: Tensor,
}

/// The capsule's tensor, and whether it is writable.
fn open(capsule: &Bound<'_, PyCapsule>) -> PyResult<(NonNull<Tensor>, bool)> {
    if capsule.is_valid_checked(Some(c"dltensor")) {
        return Ok((capsule.pointer_checked(Some(c"dltensor"))?.cast(), true));
    }
    let versioned = capsule.pointer_checked(Some(c"dltensor_versioned"))?.cast::<Versioned>();
    // SAFETY: a capsule of that name starts with the version, and for version 1 has the rest.
    unsafe {
        let [major, _] = versioned.cast::<[u32; 2]>().read();
        if major != 1 {
            return Err(PyTypeError::new_err(format!("DLPack {major} is not supported")));
        }
        let versioned = &mut *versioned.as_ptr();
        Ok((NonNull::from(&mut versioned.tensor), versioned.flags & READ_ONLY == 0))
    }
}

/// The items of a capsule, which stay in place while that lives. Strides give a `BufferError`.
pub fn span_of(capsule: &Bound<'_, PyCapsule>) -> PyResult<Span> {
    let (tensor, is_writable) = open(capsule)?;
    // SAFETY: the capsule keeps the tensor, whose lists have an entry for each dimension.
    let (tensor, [shape, strides]) = unsafe {
        let tensor = tensor.as_ref();
        let list = |start: *const i64| match start.is_null() {
            true => &[][..],
            false => slice::from_raw_parts(start, tensor.dimensions as usize),
        };
        (tensor, [tensor.shape, tensor.strides].map(list))
    };
    if !HOST_DEVICES.contains(&tensor.device[0]) {
        let message = format!("it is on DLPack device type {}, not the CPU", tensor.device[0]);
        return Err(PyTypeError::new_err(message));
    }
    let dtype = dtype_of(tensor).ok_or_else(|| {
        let Tensor { code, bits, .. } = tensor;
        PyTypeError::new_err(format!("DLPack type {code} of {bits} bits is not supported"))
    })?;
    let count = shape.iter().product::<i64>() as usize;
    if count > 0 && !is_contiguous(shape, strides) {
        return Err(PyBufferError::new_err("it is not contiguous"));
    }
    if count > 0 && tensor.data.is_null() {
        return Err(PyTypeError::new_err("it has no storage"));
    }
    let start = tensor.data.wrapping_byte_add(tensor.byte_offset as usize);
    Ok(Span::new(start, count, dtype, is_writable))
}

fn dtype_of(tensor: &Tensor) -> Option<&'static DType> {
    let kind = match tensor.code {
        0 => Kind::Signed,
        1 => Kind::Unsigned,
        2 => Kind::Float,
        BFLOAT => Kind::BrainFloat,
        5 => Kind::Complex,
        6 => Kind::Bool,
        _ => return None,
    };
    let is_plain = tensor.lanes == 1 && tensor.bits.is_multiple_of(8);
    DType::find(kind, usize::from(tensor.bits / 8)).filter(|_| is_plain)
}

fn is_contiguous(shape: &[i64], strides: &[i64]) -> bool {
    let mut expected = 1;
    for (&len, &stride) in shape.iter().zip(strides).rev() {
        if len != 1 && stride != expected {
            return false;
        }
        expected *= len;
    }
    true
}

/// Changes the type in a capsule of 16-bit items, since NumPy cannot export bfloat16.
#[pyfunction]
pub fn mark_as_bfloat16(capsule: &Bound<'_, PyCapsule>) -> PyResult<()> {
    // SAFETY: the capsule keeps the tensor, and the items' size stays as it is.
    unsafe { open(capsule)?.0.as_mut().code = BFLOAT };
    Ok(())
}
