//! Distributed arrays of the primitive numbers.
//!
//! The package passes aligned buffers: indices of 64 bits, and values of the array's type.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use bytemuck::{cast_slice, cast_slice_mut};
use lamellar::array::ElementOp;
use lamellar::{BuiltinOp, DistArray, Distribution, Number, Result, checkpoint, op};
use lamellar_core::binding::{Items, ItemsMut};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

use crate::buffer::{Data, Room};
use crate::errors::OrRaise;
use crate::job::{CallMode, JobState};
use crate::memory::{self, Memory};
use crate::sharing::{self, Revive, Share};
use crate::team::Team;

type Work<'a, T = ()> = Pin<Box<dyn Future<Output = Result<T>> + Send + 'a>>;

/// A batch of updates. With `previous`, it fetches.
struct Batch<'a> {
    indices: &'a [usize],
    values: &'a [u8],
    previous: Option<&'a mut [u8]>,
}

/// An array, with its type erased.
trait AnyArray: Send + Sync {
    fn len(&self) -> usize;
    fn save(&self, path: PathBuf) -> Work<'_>;
    fn local(&self) -> Result<Memory>;
    fn local_indices(&self, out: &mut [usize]);
    fn locate(&self, index: usize) -> Result<(usize, usize)>;
    fn get<'a>(&'a self, at: usize, out: &'a mut [u8]) -> Work<'a>;
    fn put<'a>(&'a self, at: usize, data: &'a [u8]) -> Work<'a>;
    fn gather<'a>(&'a self, indices: &'a [usize], out: &'a mut [u8]) -> Work<'a>;
    /// `None` if the type has no such operation.
    fn update<'a>(&'a self, op: &str, batch: Batch<'a>) -> Option<Work<'a>>;
    fn reduce<'a>(&'a self, op: &str, out: &'a mut [u8]) -> Option<Work<'a>>;
}

fn update<'a, T: Number>(
    array: &'a DistArray<T>,
    op: impl ElementOp<T, Argument = T, Output = T> + 'a,
    Batch { indices, values, previous }: Batch<'a>,
) -> Work<'a> {
    let values = cast_slice::<u8, T>(values);
    let Some(previous) = previous else { return Box::pin(array.batch_update(op, indices, values)) };
    let fetch = array.batch_fetch_update(op, indices, values);
    Box::pin(async { fetch.await.map(|fetched| previous.copy_from_slice(cast_slice(&fetched))) })
}

fn reduce<'a, T: Number>(
    array: &'a DistArray<T>,
    op: impl BuiltinOp<T> + 'a,
    out: &'a mut [u8],
) -> Work<'a> {
    let total = array.reduce(op);
    Box::pin(async { total.await.map(|total| out.copy_from_slice(cast_slice(&[total]))) })
}

macro_rules! any_array {
    ($($type:ty),*; $ops:tt) => {
        $(any_array!(@one $type, $ops);)*
    };
    (@one $type:ty, [$($name:literal = $op:ident),*]) => {
        impl AnyArray for DistArray<$type> {
            fn len(&self) -> usize {
                self.len()
            }

            fn save(&self, path: PathBuf) -> Work<'_> {
                Box::pin(self.save(path))
            }

            fn local(&self) -> Result<Memory> {
                let (start, len) = self.with_local(|items| (items.as_mut_ptr(), items.len()))?;
                // SAFETY: a PE's part never moves, and stays mapped while any handle lives.
                Ok(unsafe { Memory::new(start, len, Arc::new(self.clone())) })
            }

            fn local_indices(&self, out: &mut [usize]) {
                for (slot, index) in out.iter_mut().zip(self.local_indices()) {
                    *slot = index;
                }
            }

            fn locate(&self, index: usize) -> Result<(usize, usize)> {
                self.locate(index)
            }

            fn get<'a>(&'a self, at: usize, out: &'a mut [u8]) -> Work<'a> {
                Box::pin(self.get_into(at, cast_slice_mut(out)))
            }

            fn put<'a>(&'a self, at: usize, data: &'a [u8]) -> Work<'a> {
                Box::pin(self.put(at, cast_slice::<u8, $type>(data)))
            }

            fn gather<'a>(&'a self, indices: &'a [usize], out: &'a mut [u8]) -> Work<'a> {
                Box::pin(self.batch_load_into(indices, cast_slice_mut(out)))
            }

            fn update<'a>(&'a self, op: &str, batch: Batch<'a>) -> Option<Work<'a>> {
                match op {
                    "store" => Some(update(self, op::Store, batch)),
                    "subtract" => Some(update(self, op::Subtract, batch)),
                    $($name => Some(update(self, op::$op, batch)),)*
                    _ => None,
                }
            }

            fn reduce<'a>(&'a self, op: &str, out: &'a mut [u8]) -> Option<Work<'a>> {
                match op {
                    $($name => Some(reduce(self, op::$op, out)),)*
                    _ => None,
                }
            }
        }
    };
}

any_array!(f32, f64; ["sum" = Sum, "product" = Product, "min" = Minimum, "max" = Maximum]);
any_array!(i8, i16, i32, i64, u8, u16, u32, u64; [
    "sum" = Sum, "product" = Product, "min" = Min, "max" = Max,
    "band" = BitAnd, "bor" = BitOr, "bxor" = BitXor
]);

/// How the elements come to be.
enum Contents {
    Zeroed(usize, Distribution),
    Local(Data),
    Saved(PathBuf, Distribution),
}

type Make = for<'a> fn(&'a lamellar::Team, Contents) -> Work<'a, Arc<dyn AnyArray>>;

fn make<T: Number>(team: &lamellar::Team, contents: Contents) -> Work<'_, Arc<dyn AnyArray>>
where
    DistArray<T>: AnyArray,
{
    Box::pin(async move {
        let array = match contents {
            Contents::Zeroed(len, distribution) => {
                DistArray::<T>::new(team, len, distribution).await
            }
            Contents::Saved(path, distribution) => {
                DistArray::load_checkpoint(team, path, distribution).await
            }
            Contents::Local(items) => {
                DistArray::from_local(team, memory::try_copy(cast_slice(items.bytes()))?).await
            }
        };
        Ok(Arc::new(array?) as _)
    })
}

#[pyclass(frozen, module = "lamellar._native")]
pub struct Array {
    job: Arc<JobState>,
    array: Arc<dyn AnyArray>,
    share: Share,
}

impl Array {
    fn make(
        py: Python<'_>,
        Team { job, team, .. }: &Team,
        dtype: &str,
        contents: Contents,
    ) -> PyResult<Self> {
        let make: Make = match dtype {
            "float32" => make::<f32>,
            "float64" => make::<f64>,
            "int8" => make::<i8>,
            "int16" => make::<i16>,
            "int32" => make::<i32>,
            "int64" => make::<i64>,
            "uint8" => make::<u8>,
            "uint16" => make::<u16>,
            "uint32" => make::<u32>,
            "uint64" => make::<u64>,
            _ => return Err(PyTypeError::new_err(format!("an array cannot hold {dtype}"))),
        };
        job.wait(py, CallMode::default(), async {
            let id = sharing::agree(job, team, format!("an array of {dtype}")).await?;
            let array = make(team, contents).await?;
            let kept = array.clone();
            let revive: Revive = Arc::new(move |py, job, share| {
                Self { job, array: kept.clone(), share }.into_py_any(py)
            });
            Ok(Self { job: job.clone(), array, share: Share::new(job, team, id, revive).await? })
        })
    }

    fn wait(&self, py: Python<'_>, work: Work<'_>) -> PyResult<()> {
        self.job.wait(py, CallMode::default(), work)
    }
}

fn no_such_op(op: &str) -> PyErr {
    PyValueError::new_err(format!("{op:?} is no operation on the elements of this array"))
}

#[pymethods]
impl Array {
    /// Deals out runs of `run` elements, or with `None` one run to each member. Collective.
    #[new]
    fn new(
        py: Python<'_>,
        team: &Team,
        dtype: &str,
        len: usize,
        run: Option<usize>,
    ) -> PyResult<Self> {
        let distribution = run.map_or(Distribution::Block, Distribution::BlockCyclic);
        Self::make(py, team, dtype, Contents::Zeroed(len, distribution))
    }

    #[staticmethod]
    fn from_local(py: Python<'_>, team: &Team, items: Data) -> PyResult<Self> {
        Self::make(py, team, items.dtype().name, Contents::Local(items))
    }

    #[staticmethod]
    fn load(
        py: Python<'_>,
        team: &Team,
        dtype: &str,
        path: PathBuf,
        run: Option<usize>,
    ) -> PyResult<Self> {
        let distribution = run.map_or(Distribution::Block, Distribution::BlockCyclic);
        Self::make(py, team, dtype, Contents::Saved(path, distribution))
    }

    /// The kind of container in a checkpoint and Rust's name of its type, if there is one.
    #[staticmethod]
    fn describe(py: Python<'_>, team: &Team, path: PathBuf) -> PyResult<Option<(String, String)>> {
        let contents =
            team.job.wait(py, CallMode::default(), checkpoint::describe(&team.team, path))?;
        Ok(contents.map(|contents| (contents.kind, contents.item_type)))
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.wait(py, self.array.save(path))
    }

    #[getter]
    fn id(&self) -> u64 {
        self.share.id
    }

    fn __len__(&self) -> usize {
        self.array.len()
    }

    fn local(&self, py: Python<'_>) -> PyResult<Memory> {
        self.job.check_process(py)?;
        py.detach(|| self.array.local()).or_raise(py)
    }

    fn local_indices(&self, mut out: Room) {
        self.array.local_indices(cast_slice_mut(out.bytes_mut()));
    }

    fn locate(&self, py: Python<'_>, index: usize) -> PyResult<(usize, usize)> {
        self.array.locate(index).or_raise(py)
    }

    fn get(&self, py: Python<'_>, at: usize, mut out: Room) -> PyResult<()> {
        self.wait(py, self.array.get(at, out.bytes_mut()))
    }

    fn put(&self, py: Python<'_>, at: usize, data: Data) -> PyResult<()> {
        self.wait(py, self.array.put(at, data.bytes()))
    }

    fn gather(&self, py: Python<'_>, indices: Data, mut out: Room) -> PyResult<()> {
        self.wait(py, self.array.gather(cast_slice(indices.bytes()), out.bytes_mut()))
    }

    fn update(
        &self,
        py: Python<'_>,
        op: &str,
        indices: Data,
        values: Data,
        mut previous: Option<Room>,
    ) -> PyResult<()> {
        let (indices, previous) =
            (cast_slice(indices.bytes()), previous.as_mut().map(Room::bytes_mut));
        let batch = Batch { indices, values: values.bytes(), previous };
        self.wait(py, self.array.update(op, batch).ok_or_else(|| no_such_op(op))?)
    }

    fn reduce(&self, py: Python<'_>, op: &str, mut out: Room) -> PyResult<()> {
        self.wait(py, self.array.reduce(op, out.bytes_mut()).ok_or_else(|| no_such_op(op))?)
    }
}
