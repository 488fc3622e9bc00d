//! The line of the user's program that has made a call, for stall reports.

use std::collections::BTreeSet;

use lamellar_core::binding::Place;
use parking_lot::Mutex;
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

/// Packages whose frames only pass a call on.
const LIBRARIES: [&str; 2] = ["lamellar", "torch"];

/// The innermost line outside those packages.
pub fn of_caller(py: Python<'_>) -> Place {
    // Each line is leaked once. Locked only with the GIL, and so never at a fork.
    static LINES: Mutex<BTreeSet<&String>> = Mutex::new(BTreeSet::new());
    let Ok(line) = describe(py) else { return &"a line of Lamellar's own" };
    let mut lines = LINES.lock();
    let known = lines.get(&line).copied().unwrap_or_else(|| Box::leak(Box::new(line)));
    lines.insert(known);
    known
}

/// Fails if there is no such line, since the frame before the first is `None`.
fn describe(py: Python<'_>) -> PyResult<String> {
    static GET_FRAME: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    let mut frame = GET_FRAME.import(py, "sys", "_getframe")?.call0()?;
    while is_in_library(&frame)? {
        frame = frame.getattr(intern!(py, "f_back"))?;
    }
    let file = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_filename"))?;
    Ok(format!("{file}:{}", frame.getattr(intern!(py, "f_lineno"))?))
}

fn is_in_library(frame: &Bound<'_, PyAny>) -> PyResult<bool> {
    let py = frame.py();
    let globals = frame.getattr(intern!(py, "f_globals"))?.cast_into::<PyDict>()?;
    let Some(module) = globals.get_item(intern!(py, "__name__"))? else { return Ok(false) };
    let package = module.extract::<&str>()?.split('.').next();
    Ok(package.is_some_and(|package| LIBRARIES.contains(&package)))
}
