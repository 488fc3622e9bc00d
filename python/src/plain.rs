//! Small values of the built-in types. Setting up a pickler would take longer than sending one.
//!
//! Each value is a tag, a length and its contents. No tag is a byte with which a pickle or a list of buffers starts.

use bytemuck::pod_read_unaligned;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};

/// Beyond these, `pickle` is as quick.
const MOST_VALUES: usize = 64;
const MOST_BYTES: usize = 4096;

const NONE: u8 = 1;
const BOOL: u8 = 2;
const INT: u8 = 3;
const FLOAT: u8 = 4;
const TEXT: u8 = 5;
const BYTES: u8 = 6;
const TUPLE: u8 = 7;
const LIST: u8 = 8;
const DICT: u8 = 9;

/// Gives `None` if `value` is not plain.
#[pyfunction(name = "encode_plain")]
pub fn encode(value: &Bound<'_, PyAny>) -> Option<Vec<u8>> {
    let mut encoder = Encoder {
        bytes: Vec::with_capacity(120),
        values_left: MOST_VALUES,
        mutables: [0; MOST_VALUES],
    };
    encoder.add(value).map(|()| encoder.bytes)
}

struct Encoder {
    bytes: Vec<u8>,
    values_left: usize,
    /// From `values_left` on, the addresses of the lists and dictionaries so far.
    mutables: [usize; MOST_VALUES],
}

impl Encoder {
    fn add(&mut self, value: &Bound<'_, PyAny>) -> Option<()> {
        self.values_left = self.values_left.checked_sub(1)?;
        if let Ok(text) = value.cast_exact::<PyString>() {
            // A long text is not even looked at, since Python keeps the UTF-8 that it makes.
            let text = Some(text).filter(|_| value.len().is_ok_and(|len| len <= MOST_BYTES))?;
            self.add_bytes(TEXT, text.to_str().ok()?.as_bytes())
        } else if value.is_exact_instance_of::<PyInt>() {
            self.add_bytes(INT, &value.extract::<i64>().ok()?.to_ne_bytes())
        } else if let Ok(number) = value.cast_exact::<PyFloat>() {
            self.add_bytes(FLOAT, &number.value().to_ne_bytes())
        } else if let Ok(tuple) = value.cast_exact::<PyTuple>() {
            self.begin(TUPLE, tuple.len())?;
            tuple.iter_borrowed().try_for_each(|item| self.add(&item))
        } else if let Ok(list) = value.cast_exact::<PyList>() {
            self.begin_mutable(LIST, list.len(), value)?;
            list.iter().try_for_each(|item| self.add(&item))
        } else if let Ok(dict) = value.cast_exact::<PyDict>() {
            self.begin_mutable(DICT, dict.len(), value)?;
            dict.iter().try_for_each(|(key, item)| self.add(&key).and_then(|()| self.add(&item)))
        } else if let Ok(bytes) = value.cast_exact::<PyBytes>() {
            self.add_bytes(BYTES, bytes.as_bytes())
        } else if let Ok(flag) = value.cast_exact::<PyBool>() {
            self.begin(BOOL, flag.is_true().into())
        } else {
            self.begin(NONE, 0).filter(|()| value.is_none())
        }
    }

    fn begin(&mut self, tag: u8, len: usize) -> Option<()> {
        let [low, high] = (len as u16).to_le_bytes();
        (len <= MOST_BYTES).then(|| self.bytes.extend([tag, low, high]))
    }

    /// A list or dictionary that occurs twice would arrive as two.
    fn begin_mutable(&mut self, tag: u8, len: usize, value: &Bound<'_, PyAny>) -> Option<()> {
        let (address, seen) = (value.as_ptr().addr(), &mut self.mutables[self.values_left..]);
        if seen.contains(&address) {
            return None;
        }
        seen[0] = address;
        self.begin(tag, len)
    }

    fn add_bytes(&mut self, tag: u8, bytes: &[u8]) -> Option<()> {
        self.begin(tag, bytes.len()).map(|()| self.bytes.extend_from_slice(bytes))
    }
}

/// The value in `bytes`, if those are from [`encode`].
pub fn decode<'py>(py: Python<'py>, mut bytes: &[u8]) -> PyResult<Option<Bound<'py, PyAny>>> {
    matches!(bytes, [NONE..=DICT, ..]).then(|| take(py, &mut bytes)).transpose()
}

fn take<'py>(py: Python<'py>, bytes: &mut &[u8]) -> PyResult<Bound<'py, PyAny>> {
    let (tag, len) = (bytes[0], usize::from(u16::from_le_bytes([bytes[1], bytes[2]])));
    let has_contents = matches!(tag, INT | FLOAT | TEXT | BYTES);
    let contents;
    (contents, *bytes) = bytes[3..].split_at(if has_contents { len } else { 0 });
    match tag {
        BOOL => (len == 1).into_bound_py_any(py),
        INT => pod_read_unaligned::<i64>(contents).into_bound_py_any(py),
        FLOAT => pod_read_unaligned::<f64>(contents).into_bound_py_any(py),
        TEXT => Ok(PyString::from_bytes(py, contents)?.into_any()),
        BYTES => Ok(PyBytes::new(py, contents).into_any()),
        TUPLE | LIST => {
            let items = (0..len).map(|_| take(py, bytes)).collect::<PyResult<Vec<_>>>()?;
            if tag == TUPLE {
                Ok(PyTuple::new(py, items)?.into_any())
            } else {
                items.into_bound_py_any(py)
            }
        }
        DICT => {
            let dict = PyDict::new(py);
            for _ in 0..len {
                dict.set_item(take(py, bytes)?, take(py, bytes)?)?;
            }
            Ok(dict.into_any())
        }
        _ => Ok(py.None().into_bound(py)),
    }
}
