//! `lamellar._native`: what the Python package in `../lamellar` is built on.
//!
//! No Python code runs above a frame of this library, apart from signal handlers. The interpreter ends a
//! daemon thread by unwinding it, which would abort the process there. So pickling, staging and the loops
//! of background threads are all in Python.

mod array;
mod buffer;
mod calls;
mod collectives;
mod dlpack;
mod dtype;
mod errors;
mod gossip;
mod inbox;
mod job;
mod memory;
mod operation;
mod parcel;
mod place;
mod plain;
mod process;
mod region;
mod sharing;
mod staging;
mod starting;
mod team;
mod transfers;
mod waiting;

#[pyo3::pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        array::Array,
        buffer::Buffer,
        dlpack::mark_as_bfloat16,
        dtype::Reduction,
        gossip::{Plan, Segment},
        job::Job,
        memory::{Memory, note_fork},
        operation::Operation,
        parcel::Outcome,
        plain::encode,
        process::{announce_failure, end_with_parent, fail_at_exit, run_lamrun},
        region::Region,
        staging::Progress,
        starting::Starting,
        team::Team,
        transfers::Received,
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        crate::dtype::name_all();
        module.add("__version__", env!("CARGO_PKG_VERSION"))
    }
}
