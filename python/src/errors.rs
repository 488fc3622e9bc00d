//! The runtime's errors as Python's exceptions.

use lamellar::{Error, ErrorKind};
use pyo3::prelude::*;

/// An exception of the class in `lamellar.errors` that stands for the error's kind.
#[cold]
pub fn to_exception(py: Python<'_>, error: &Error) -> PyErr {
    let class = match error.kind() {
        ErrorKind::PeerFailed => "PeerFailed",
        ErrorKind::InvalidPe => "InvalidPe",
        ErrorKind::OutOfBounds => "OutOfBounds",
        ErrorKind::Mismatch => "Mismatch",
        ErrorKind::OutOfMemory => "OutOfMemory",
        ErrorKind::Timeout => "Timeout",
        ErrorKind::Config => "ConfigError",
        ErrorKind::NoQuorum => "NoQuorum",
        ErrorKind::Io => "FileError",
        ErrorKind::InvalidData => "InvalidData",
        _ => "Error",
    };
    let make = || {
        let exception =
            py.import("lamellar.errors")?.getattr(class)?.call1((error.to_string(),))?;
        exception.setattr("pe", error.pe())?;
        Ok(exception)
    };
    make().map_or_else(|failure| failure, PyErr::from_value)
}

/// Turns the runtime's result into Python's.
pub trait OrRaise<T> {
    fn or_raise(self, py: Python<'_>) -> PyResult<T>;
}

impl<T> OrRaise<T> for lamellar::Result<T> {
    #[inline]
    fn or_raise(self, py: Python<'_>) -> PyResult<T> {
        self.map_err(|error| to_exception(py, &error))
    }
}
