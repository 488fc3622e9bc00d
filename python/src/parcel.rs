//! A pickle and its out-of-band buffers, as one vector.
//!
//! A pickle alone travels as it is, and never starts with a zero. Otherwise the vector starts with words: a zero, the
//! number of parts, and the length of each. The parts follow, each on a boundary that suits any item.

use std::sync::LazyLock;

use bytemuck::pod_read_unaligned;
use lamellar::__private::bulk;
use lamellar_core::binding::{Items, ItemsMut, Resizable, TypeMark};
use lamellar_core::support::prefer_huge_pages;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};
use serde::{Deserialize, Serialize};

use crate::buffer::Data;
use crate::errors::OrRaise;
use crate::memory::{self, Memory};
use crate::plain;

const NAME: &str = "bytes of an object";
pub static MARK: LazyLock<TypeMark> = LazyLock::new(|| TypeMark::foreign(NAME, 1));

const WORD: usize = size_of::<usize>();
const ALIGNMENT: usize = 64;

/// A longer pickle is lent to Python, and not copied into a `bytes`.
const LONGEST_COPIED: usize = 32 << 10;

/// In Python it is a `bytes`, or a list of the pickle and its buffers. A [`plain`] value
/// arrives decoded, in a tuple of one.
#[derive(Serialize, Deserialize)]
pub struct Parcel(#[serde(with = "bulk")] pub Vec<u8>);

impl Parcel {
    pub fn is_short(&self) -> bool {
        self.0.len() <= LONGEST_COPIED
    }

    fn join(parts: &[Data]) -> lamellar::Result<Self> {
        let lens = || parts.iter().map(|part| part.bytes().len());
        let padded = |len: usize| len.next_multiple_of(ALIGNMENT);
        let mut bytes = memory::try_with_capacity(
            padded((2 + parts.len()) * WORD) + lens().map(padded).sum::<usize>(),
        )?;
        for word in [0, parts.len()].into_iter().chain(lens()) {
            bytes.extend(word.to_ne_bytes());
        }
        for part in parts {
            bytes.resize(padded(bytes.len()), 0);
            bytes.extend_from_slice(part.bytes());
        }
        Ok(Self(bytes))
    }

    fn split(self) -> Vec<Memory> {
        if self.0.first() != Some(&0) {
            return vec![Memory::of(self.0)];
        }
        let mut words = self.0.chunks(WORD).skip(1).map(pod_read_unaligned::<usize>);
        let count = words.next().expect("the parts are counted");
        let lens = Vec::from_iter(words.take(count));
        let (whole, mut end) = (Memory::of(self.0), (2 + count) * WORD);
        let part = |len| {
            let at = end.next_multiple_of(ALIGNMENT);
            end = at + len;
            whole.part(at, len)
        };
        lens.into_iter().map(part).collect()
    }
}

impl FromPyObject<'_, '_> for Parcel {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let py = object.py();
        if let Ok(pickle) = object.cast::<PyBytes>() {
            return memory::try_copy(pickle.as_bytes()).map(Self).or_raise(py);
        }
        Self::join(&object.extract::<Vec<Data>>()?).or_raise(py)
    }
}

impl<'py> IntoPyObject<'py> for Parcel {
    type Target = PyAny;
    type Output = Bound<'py, PyAny>;
    type Error = PyErr;

    fn into_pyobject(self, py: Python<'py>) -> PyResult<Self::Output> {
        if let Some(value) = plain::decode(py, &self.0)? {
            return Ok((value,).into_pyobject(py)?.into_any());
        }
        if self.is_short() && self.0.first() != Some(&0) {
            return Ok(PyBytes::new(py, &self.0).into_any());
        }
        Ok(PyList::new(py, self.split())?.into_any())
    }
}

/// A call's outcome that is ready to send. Making it can fail, while that is still the call's own failure.
#[pyclass(module = "lamellar._native")]
pub struct Outcome(pub Option<Parcel>);

#[pymethods]
impl Outcome {
    #[new]
    fn new(parcel: Parcel) -> Self {
        Self(Some(parcel))
    }
}

impl Items for Parcel {
    fn mark(&self) -> TypeMark {
        *MARK
    }

    fn type_name(&self) -> &'static str {
        "an object"
    }

    fn item_size(&self) -> usize {
        1
    }

    fn count(&self) -> usize {
        self.0.len()
    }

    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl ItemsMut for Parcel {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.0
    }
}

impl Resizable for Parcel {
    fn try_resize(&mut self, count: usize) -> bool {
        let is_resized = self.0.try_resize(count);
        prefer_huge_pages(&mut self.0);
        is_resized
    }
}
