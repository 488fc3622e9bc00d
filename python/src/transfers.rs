//! A team's tagged transfers.

use lamellar_core::binding::transfers;
use pyo3::basic::CompareOp;
use pyo3::prelude::*;

use crate::buffer::{Data, Room};
use crate::job::{Manner, Partner, nothing};
use crate::parcel::Parcel;
use crate::team::{Held, Team};

/// A pickle of up to so many bytes is received with no further allocation.
const USUAL_PICKLE: usize = 512;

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

impl Team {
    /// For a call that needs the member `rank`, or with `None` any.
    #[inline]
    fn manner_with(&self, rank: Option<usize>, is_background: bool, is_short: bool) -> Manner {
        Manner { is_background, is_short, partner: Partner::of(&self.team, rank) }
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
        let py = data.py();
        let (Some(data), Ok(pe), Ok(tag)) = (Data::directly(data), pe.extract(), tag.extract())
        else {
            return Ok(false);
        };
        let call = async { transfers::send(&self.team, pe, tag, &data).await };
        self.job.wait(py, self.manner_with(Some(pe), false, data.is_short()), call).map(|()| true)
    }

    fn try_recv(
        &self,
        room: &Bound<'_, PyAny>,
        source: &Bound<'_, PyAny>,
        tag: &Bound<'_, PyAny>,
    ) -> PyResult<Option<Received>> {
        let py = room.py();
        let (Some(mut room), Ok(source), Ok(tag)) =
            (Room::directly(room), source.extract(), tag.extract())
        else {
            return Ok(None);
        };
        let manner = self.manner_with(source, false, room.is_short());
        let call = async { transfers::receive(&self.team, source, tag, &mut room).await };
        self.job.wait(py, manner, call).map(|received| Some(received.into()))
    }

    fn send(
        this: &Bound<'_, Self>,
        data: Data,
        pe: usize,
        tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let manner = this.get().manner_with(Some(pe), is_background, data.is_short());
        let team = Held::new(this);
        let call = async move { transfers::send(team.get(), pe, tag, &data).await.map(nothing) };
        this.get().job.run(this.py(), manner, call)
    }

    fn recv(
        this: &Bound<'_, Self>,
        mut room: Room,
        source: Option<usize>,
        tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let manner = this.get().manner_with(source, is_background, room.is_short());
        let team = Held::new(this);
        this.get().job.run(this.py(), manner, async move {
            transfers::receive(team.get(), source, tag, &mut room).await.map(Received::from)
        })
    }

    fn send_object(
        this: &Bound<'_, Self>,
        parcel: Parcel,
        pe: usize,
        tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let manner = this.get().manner_with(Some(pe), is_background, parcel.is_short());
        let team = Held::new(this);
        let call = async move { transfers::send(team.get(), pe, tag, &parcel).await.map(nothing) };
        this.get().job.run(this.py(), manner, call)
    }

    /// Gives the pickle, and its sender's rank.
    fn recv_object(
        this: &Bound<'_, Self>,
        source: Option<usize>,
        tag: u64,
        is_background: bool,
    ) -> PyResult<Py<PyAny>> {
        let (manner, team) = (this.get().manner_with(source, is_background, true), Held::new(this));
        this.get().job.run(this.py(), manner, async move {
            let mut parcel = Parcel(vec![0; USUAL_PICKLE]);
            let received =
                transfers::receive_any_length(team.get(), source, tag, &mut parcel).await?;
            Ok((parcel, received.source))
        })
    }
}
