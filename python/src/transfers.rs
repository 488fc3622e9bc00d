//! A team's tagged transfers.

use lamellar::{Error, ErrorKind};
use lamellar_core::binding::transfers;
use pyo3::basic::CompareOp;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::buffer::{Data, Room};
use crate::errors::OrRaise;
use crate::job::{CallMode, Partner, nothing};
use crate::parcel::Parcel;
use crate::plain;
use crate::team::{Held, Team};

/// An object of up to so many bytes is received with no further allocation. More would be slower to allocate.
const USUAL_PICKLE: usize = 120;

/// What `recv` has matched. It also acts as the sender's rank.
#[pyclass(frozen, get_all, module = "lamellar")]
pub struct Received {
    /// The sender's rank.
    source: usize,
    /// The number of items that it sent.
    count: usize,
}

#[pymethods]
impl Received {
    #[new]
    fn new(source: usize, count: usize) -> Self {
        Self { source, count }
    }

    fn __getnewargs__(&self) -> (usize, usize) {
        (self.source, self.count)
    }

    fn __index__(&self) -> usize {
        self.source
    }

    fn __hash__(&self) -> usize {
        self.source
    }

    fn __bool__(&self) -> bool {
        self.source != 0
    }

    fn __richcmp__(&self, rank: i64, op: CompareOp) -> bool {
        op.matches((self.source as i64).cmp(&rank))
    }

    fn __str__(&self) -> String {
        self.source.to_string()
    }

    fn __repr__(&self) -> String {
        format!("Received(source={}, count={})", self.source, self.count)
    }
}

impl From<lamellar::Received> for Received {
    fn from(received: lamellar::Received) -> Self {
        Self::new(received.source, received.len)
    }
}

/// The runtime checks the upper bound.
fn extract_rank(rank: &Bound<'_, PyAny>) -> PyResult<usize> {
    let number = rank.extract::<isize>()?;
    let negative =
        |_| Error::new(ErrorKind::InvalidPe, format!("there is no PE {number}: ranks start at 0"));
    usize::try_from(number).map_err(negative).or_raise(rank.py())
}

fn extract_source(source: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    (!source.is_none()).then(|| extract_rank(source)).transpose()
}

fn extract_tag(tag: &Bound<'_, PyAny>) -> PyResult<u64> {
    let message = |_| format!("a tag must be a whole number from 0 to 2**64 - 1, not {tag}");
    tag.extract().map_err(message).map_err(PyValueError::new_err)
}

impl Team {
    /// For a call that needs the member `rank`, or with `None` any.
    #[inline]
    fn call_mode_with(&self, rank: Option<usize>, is_background: bool, is_short: bool) -> CallMode {
        CallMode { is_background, is_short, partner: Partner::of(&self.team, rank) }
    }
}

#[pymethods]
impl Team {
    /// As the `try_` collectives.
    fn try_send(
        &self,
        data: &Bound<'_, PyAny>,
        pe: &Bound<'_, PyAny>,
        tag: &Bound<'_, PyAny>,
    ) -> PyResult<bool> {
        let done = Data::directly(data, |items| {
            let (Ok(pe), Ok(tag)) = (pe.extract(), tag.extract()) else { return Ok(None) };
            let call_mode = self.call_mode_with(Some(pe), false, items.is_short());
            let call = async { transfers::send(&self.team, pe, tag, items).await };
            self.job.wait(data.py(), call_mode, call).map(Some)
        });
        Ok(done?.is_some())
    }

    fn try_recv(
        &self,
        room: &Bound<'_, PyAny>,
        source: &Bound<'_, PyAny>,
        tag: &Bound<'_, PyAny>,
    ) -> PyResult<Option<Received>> {
        Room::directly(room, |items| {
            let (Ok(source), Ok(tag)) = (source.extract(), tag.extract()) else { return Ok(None) };
            let call_mode = self.call_mode_with(source, false, items.is_short());
            let call = async { transfers::receive(&self.team, source, tag, items).await };
            self.job.wait(room.py(), call_mode, call).map(|received| Some(received.into()))
        })
    }

    fn try_send_object(
        this: &Bound<'_, Self>,
        value: &Bound<'_, PyAny>,
        #[pyo3(from_py_with = extract_rank)] pe: usize,
        #[pyo3(from_py_with = extract_tag)] tag: u64,
    ) -> PyResult<bool> {
        let Some(bytes) = plain::encode(value) else { return Ok(false) };
        Self::send_object(this, Parcel(bytes), pe, tag, false).map(|_| true)
    }

    fn send(
        this: &Bound<'_, Self>,
        data: Data,
        #[pyo3(from_py_with = extract_rank)] pe: usize,
        #[pyo3(from_py_with = extract_tag)] tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let call_mode = this.get().call_mode_with(Some(pe), is_background, data.is_short());
        let team = Held::new(this);
        let call = async move { transfers::send(team.get(), pe, tag, &data).await.map(nothing) };
        this.get().job.run(this.py(), call_mode, call)
    }

    fn recv(
        this: &Bound<'_, Self>,
        mut room: Room,
        #[pyo3(from_py_with = extract_source)] source: Option<usize>,
        #[pyo3(from_py_with = extract_tag)] tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let call_mode = this.get().call_mode_with(source, is_background, room.is_short());
        let team = Held::new(this);
        this.get().job.run(this.py(), call_mode, async move {
            transfers::receive(team.get(), source, tag, &mut room).await.map(Received::from)
        })
    }

    fn send_object(
        this: &Bound<'_, Self>,
        parcel: Parcel,
        #[pyo3(from_py_with = extract_rank)] pe: usize,
        #[pyo3(from_py_with = extract_tag)] tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let call_mode = this.get().call_mode_with(Some(pe), is_background, parcel.is_short());
        let team = Held::new(this);
        let call = async move { transfers::send(team.get(), pe, tag, &parcel).await.map(nothing) };
        this.get().job.run(this.py(), call_mode, call)
    }

    /// Gives the pickle, and its sender's rank.
    fn recv_object(
        this: &Bound<'_, Self>,
        #[pyo3(from_py_with = extract_source)] source: Option<usize>,
        #[pyo3(from_py_with = extract_tag)] tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let (call_mode, team) =
            (this.get().call_mode_with(source, is_background, true), Held::new(this));
        this.get().job.run(this.py(), call_mode, async move {
            let mut parcel = Parcel(vec![0; USUAL_PICKLE]);
            let received =
                transfers::receive_any_length(team.get(), source, tag, &mut parcel).await?;
            Ok((parcel, received.source))
        })
    }
}
