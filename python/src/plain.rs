//! Small values of the built-in types, which `marshal` encodes in half of `pickle`'s time.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Beyond so many values, looking at each would cost more than is saved.
const MOST_VALUES: usize = 64;

/// Later versions keep track of references and intern strings, which takes most of their time.
const VERSION: u8 = 2;

/// `marshal` refuses 2 GiB.
const LONGEST_TEXT: usize = 4096;

/// No value of `marshal` starts with this byte, or with a zero.
const PICKLE_START: u8 = 0x80;

/// Encodes `value` if `marshal` gives it back exactly. That would turn any other buffer into `bytes`.
#[pyfunction]
pub fn encode_plain<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    static DUMPS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let encode = || DUMPS.import(value.py(), "marshal", "dumps")?.call1((value, VERSION));
    Check { values_left: MOST_VALUES, mutables: Vec::new() }
        .is_plain(value)
        .then(encode)
        .transpose()
}

/// The value in `bytes`, if those are from [`encode_plain`].
pub fn decode<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Option<Bound<'py, PyAny>>> {
    static LOADS: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let decode = || LOADS.import(py, "marshal", "loads")?.call1((bytes,));
    (!matches!(bytes, [0 | PICKLE_START, ..])).then(decode).transpose()
}

/// A walk over a value.
struct Check {
    values_left: usize,
    /// The addresses of the lists and dictionaries within it.
    mutables: Vec<usize>,
}

impl Check {
    fn is_plain(&mut self, value: &Bound<'_, PyAny>) -> bool {
        let Some(left) = self.values_left.checked_sub(1) else { return false };
        self.values_left = left;
        if value.is_exact_instance_of::<PyString>() || value.is_exact_instance_of::<PyBytes>() {
            value.len().is_ok_and(|len| len <= LONGEST_TEXT)
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            tuple.iter_borrowed().all(|item| self.is_plain(&item))
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.is_new(value) && list.iter().all(|item| self.is_plain(&item))
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.is_new(value)
                && dict.iter().all(|(key, item)| self.is_plain(&key) && self.is_plain(&item))
        } else {
            value.is_none()
                || value.is_exact_instance_of::<PyInt>()
                || value.is_exact_instance_of::<PyFloat>()
                || value.is_exact_instance_of::<PyBool>()
        }
    }

    /// A mutable value that occurs twice would arrive as two.
    fn is_new(&mut self, value: &Bound<'_, PyAny>) -> bool {
        let is_new = !self.mutables.contains(&value.as_ptr().addr());
        self.mutables.push(value.as_ptr().addr());
        is_new
    }
}
