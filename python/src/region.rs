//! Memory regions. One is made of bytes, and is cast to a type for atomics.

use std::sync::Arc;

use lamellar::{AtomicInteger, AtomicNumber, MemoryRegion, SharedMemoryRegion};
use lamellar_core::binding::{Items, ItemsMut};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::buffer::{Data, Room};
use crate::errors::OrRaise;
use crate::job::{CallMode, JobState, Partner, nothing};
use crate::memory::{KeptForForks, Memory};
use crate::sharing::{self, Revive, Share};
use crate::team::Team;

#[pyclass(frozen, module = "lamellar._native")]
pub struct Region {
    job: Arc<JobState>,
    bytes: MemoryRegion<u8>,
    share: Share,
}

/// Calls the method `$float` or `$integer` for the type that `$dtype` names.
macro_rules! for_atomic_type {
    ($self:ident, $dtype:expr, $float:ident, $integer:ident, $arguments:tt) => {
        match $dtype {
            "float32" => $self.$float::<f32>$arguments,
            "float64" => $self.$float::<f64>$arguments,
            "int32" => $self.$integer::<i32>$arguments,
            "int64" => $self.$integer::<i64>$arguments,
            "uint32" => $self.$integer::<u32>$arguments,
            "uint64" => $self.$integer::<u64>$arguments,
            other => Err(PyTypeError::new_err(format!(
                "atomics need integers or floats of 32 or 64 bits, not {other}"
            ))),
        }
    };
}

trait Scalar:
    AtomicNumber
    + PartialOrd
    + for<'py> IntoPyObject<'py>
    + for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>
{
}

impl<T> Scalar for T where
    T: AtomicNumber
        + PartialOrd
        + for<'py> IntoPyObject<'py>
        + for<'a, 'py> FromPyObject<'a, 'py, Error = PyErr>
{
}

type Operand<'a, 'py> = &'a Bound<'py, PyAny>;

impl Region {
    fn typed<T: Scalar>(&self) -> MemoryRegion<T> {
        self.bytes.cast().expect("the region was made for this type")
    }

    fn update_number<T: Scalar>(
        &self,
        action: &str,
        (pe, at): (usize, usize),
        value: Operand<'_, '_>,
        current: Operand<'_, '_>,
    ) -> PyResult<Py<PyAny>> {
        let (py, region, value) = (value.py(), self.typed::<T>(), value.extract()?);
        let previous = match action {
            "load" => self.wait(py, region.load(pe, at)),
            "swap" => self.wait(py, region.swap(pe, at, value)),
            "compare_exchange" => {
                self.wait(py, region.compare_exchange(pe, at, current.extract()?, value))
            }
            "fetch_add" => self.wait(py, region.fetch_add(pe, at, value)),
            "fetch_min" => self.wait(py, region.fetch_min(pe, at, value)),
            "fetch_max" => self.wait(py, region.fetch_max(pe, at, value)),
            _ => Err(PyTypeError::new_err(format!("{action} needs a region of integers"))),
        };
        previous?.into_py_any(py)
    }

    fn update_integer<T: Scalar + AtomicInteger>(
        &self,
        action: &str,
        (pe, at): (usize, usize),
        value: Operand<'_, '_>,
        current: Operand<'_, '_>,
    ) -> PyResult<Py<PyAny>> {
        let (py, region) = (value.py(), self.typed::<T>());
        let previous = match action {
            "fetch_and" => self.wait(py, region.fetch_and(pe, at, value.extract()?)),
            "fetch_or" => self.wait(py, region.fetch_or(pe, at, value.extract()?)),
            "fetch_xor" => self.wait(py, region.fetch_xor(pe, at, value.extract()?)),
            _ => return self.update_number::<T>(action, (pe, at), value, current),
        };
        previous?.into_py_any(py)
    }

    fn wait<T: Send>(
        &self,
        py: Python<'_>,
        access: impl Future<Output = lamellar::Result<T>> + Send,
    ) -> PyResult<T> {
        self.job.wait(py, CallMode::new(false, true), access)
    }

    fn wait_for<T: Scalar>(
        &self,
        at: usize,
        comparison: &str,
        value: Operand<'_, '_>,
        writer: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        let compare = match comparison {
            "==" => T::eq,
            "!=" => T::ne,
            "<" => T::lt,
            "<=" => T::le,
            ">" => T::gt,
            ">=" => T::ge,
            _ => {
                let message =
                    format!("the comparison must be ==, !=, <, <=, > or >=, not {comparison:?}");
                return Err(PyValueError::new_err(message));
            }
        };
        let (py, region, value) = (value.py(), self.typed::<T>(), value.extract::<T>()?);
        let is_met = move |item| compare(&item, &value);
        let met = async {
            match writer {
                Some(writer) => region.wait_until_from(writer, at, is_met).await,
                None => region.wait_until(at, is_met).await,
            }
        };
        let call_mode =
            CallMode { partner: Partner::of(region.team(), writer), ..CallMode::default() };
        self.job.wait(py, call_mode, met)?.into_py_any(py)
    }
}

#[pymethods]
impl Region {
    /// Makes `len` bytes on each member. Collective.
    #[new]
    fn new(py: Python<'_>, team: &Team, len: usize, description: String) -> PyResult<Self> {
        let Team { job, team, .. } = team;
        job.wait(py, CallMode::default(), async {
            let id = sharing::agree(job, team, description).await?;
            let bytes = MemoryRegion::from(SharedMemoryRegion::new(team, len).await?);
            let kept = bytes.clone();
            let revive: Revive = Arc::new(move |py, job, share| {
                Self { job, bytes: kept.clone(), share }.into_py_any(py)
            });
            Ok(Self { job: job.clone(), bytes, share: Share::new(job, team, id, revive).await? })
        })
    }

    #[getter]
    fn id(&self) -> u64 {
        self.share.id
    }

    fn local(&self, py: Python<'_>) -> PyResult<Memory> {
        let start = self.bytes.local_start().or_raise(py)?;
        // SAFETY: the bytes stay mapped while any handle lives.
        Ok(unsafe {
            Memory::new(start, self.bytes.len(), Arc::new(KeptForForks::new(self.bytes.clone())))
        })
    }

    /// Positions are in bytes here.
    fn put(
        &self,
        py: Python<'_>,
        pe: usize,
        at: usize,
        data: Data,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let (call_mode, region) =
            (CallMode::new(is_background, data.is_short()), self.bytes.clone());
        self.job.run(
            py,
            call_mode,
            async move { region.put(pe, at, data.bytes()).await.map(nothing) },
        )
    }

    fn get(
        &self,
        py: Python<'_>,
        pe: usize,
        at: usize,
        mut room: Room,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let (call_mode, region) =
            (CallMode::new(is_background, room.is_short()), self.bytes.clone());
        let get = async move { region.get_into(pe, at, room.bytes_mut()).await.map(nothing) };
        self.job.run(py, call_mode, get)
    }

    /// Applies an atomic to the item that `place` gives the PE and position of, and gives its previous value.
    fn update(
        &self,
        dtype: &str,
        action: &str,
        place: (usize, usize),
        value: &Bound<'_, PyAny>,
        current: &Bound<'_, PyAny>,
    ) -> PyResult<Py<PyAny>> {
        for_atomic_type!(
            self,
            dtype,
            update_number,
            update_integer,
            (action, place, value, current)
        )
    }

    fn wait_until(
        &self,
        dtype: &str,
        at: usize,
        comparison: &str,
        value: &Bound<'_, PyAny>,
        writer: Option<usize>,
    ) -> PyResult<Py<PyAny>> {
        for_atomic_type!(self, dtype, wait_for, wait_for, (at, comparison, value, writer))
    }
}
