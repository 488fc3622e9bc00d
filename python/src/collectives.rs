//! A team's collectives, on buffers and on pickled objects.
//!
//! The package has checked that a call's two buffers have one type and do not overlap.

use lamellar::Result;
use lamellar_core::binding::{Items, ItemsMut, Resizable, TypeMark, collectives};
use pyo3::prelude::*;

use crate::buffer::{Data, Room};
use crate::dtype::{DType, Reduction};
use crate::job::{CallMode, NOTHING, nothing};
use crate::memory::Memory;
use crate::parcel::Parcel;
use crate::team::{Held, Team};

type Outcome = PyResult<Py<PyAny>>;

/// Runs `$call`, in which `$team` is the runtime's team.
macro_rules! run {
    ($this:ident, $is_background:expr, $is_short:expr, |$team:ident| $call:expr) => {{
        let (call_mode, held) = (CallMode::new($is_background, $is_short), Held::new($this));
        $this.get().job.run($this.py(), call_mode, async move {
            let $team = held.get();
            $call
        })
    }};
}

async fn all_reduce(team: &lamellar::Team, data: &mut Room, reduction: Reduction) -> Result<()> {
    collectives::all_reduce(team, data, reduction.op).await?;
    reduction.finish(data.bytes_mut(), team.num_pes());
    Ok(())
}

impl Team {
    fn goes_in_pieces(&self, room: &Room) -> bool {
        room.bytes().len() > 2 * self.piece_bytes()
    }
}

#[pymethods]
impl Team {
    /// The package cuts a call of more than twice this into pieces. Each member's block of one is still long.
    #[getter]
    fn piece_bytes(&self) -> usize {
        (self.team.num_pes() << 18).max(4 << 20)
    }

    fn barrier(this: &Bound<'_, Self>, is_background: bool) -> Outcome {
        run!(this, is_background, true, |team| team.barrier().await.map(nothing))
    }

    /// Each `try_` method returns `False`, having done nothing, if an argument needs staging or pieces, or is wrong.
    fn try_broadcast(&self, data: &Bound<'_, PyAny>, root: &Bound<'_, PyAny>) -> PyResult<bool> {
        let done = Room::directly(data, |room| {
            let (Ok(root), false) = (root.extract(), self.goes_in_pieces(room)) else {
                return Ok(None);
            };
            let call_mode = CallMode::new(false, room.is_short());
            let call = async { collectives::broadcast(&self.team, root, room).await };
            self.job.wait(data.py(), call_mode, call).map(Some)
        });
        Ok(done?.is_some())
    }

    fn try_all_reduce(&self, data: &Bound<'_, PyAny>, op: &Bound<'_, PyAny>) -> PyResult<bool> {
        let done = Room::directly(data, |room| {
            let reduction = op.extract().and_then(|op| room.dtype().reduction(op));
            let (Ok(reduction), false) = (reduction, self.goes_in_pieces(room)) else {
                return Ok(None);
            };
            let call_mode = CallMode::new(false, room.is_short());
            self.job.wait(data.py(), call_mode, all_reduce(&self.team, room, reduction)).map(Some)
        });
        Ok(done?.is_some())
    }

    fn broadcast(
        this: &Bound<'_, Self>,
        mut data: Room,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, data.is_short(), |team| {
            collectives::broadcast(team, root, &mut data).await.map(nothing)
        })
    }

    fn gather(
        this: &Bound<'_, Self>,
        mine: Data,
        mut all: Room,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, mine.is_short(), |team| {
            collectives::gather(team, root, &mine, &mut all).await.map(nothing)
        })
    }

    fn all_gather(
        this: &Bound<'_, Self>,
        mine: Data,
        mut all: Room,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, all.is_short(), |team| {
            collectives::all_gather(team, &mine, &mut all).await.map(nothing)
        })
    }

    fn scatter(
        this: &Bound<'_, Self>,
        all: Data,
        mut mine: Room,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, mine.is_short(), |team| {
            collectives::scatter(team, root, &all, &mut mine).await.map(nothing)
        })
    }

    fn all_to_all(
        this: &Bound<'_, Self>,
        outgoing: Data,
        mut incoming: Room,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, outgoing.is_short(), |team| {
            collectives::all_to_all(team, &outgoing, &mut incoming).await.map(nothing)
        })
    }

    fn all_to_all_varying(
        this: &Bound<'_, Self>,
        outgoing: Data,
        counts: Vec<usize>,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, false, |team| {
            let incoming = Incoming { dtype: outgoing.dtype(), bytes: Vec::new() };
            let (incoming, counts) =
                collectives::all_to_all_varying(team, &outgoing, &counts, incoming).await?;
            Ok((Memory::of(incoming.bytes), counts))
        })
    }

    fn reduce(
        this: &Bound<'_, Self>,
        mut data: Room,
        reduction: Reduction,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, data.is_short(), |team| {
            collectives::reduce(team, root, &mut data, reduction.op).await?;
            if team.my_pe() == root {
                reduction.finish(data.bytes_mut(), team.num_pes());
            }
            Ok(NOTHING)
        })
    }

    fn all_reduce(
        this: &Bound<'_, Self>,
        mut data: Room,
        reduction: Reduction,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, data.is_short(), |team| {
            all_reduce(team, &mut data, reduction).await.map(nothing)
        })
    }

    fn reduce_scatter(
        this: &Bound<'_, Self>,
        all: Data,
        mut mine: Room,
        reduction: Reduction,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, all.is_short(), |team| {
            collectives::reduce_scatter(team, &all, &mut mine, reduction.op).await?;
            reduction.finish(mine.bytes_mut(), team.num_pes());
            Ok(NOTHING)
        })
    }

    /// With `identity`, which is the bytes of one item, the scan is exclusive.
    fn scan(
        this: &Bound<'_, Self>,
        mut data: Room,
        reduction: Reduction,
        identity: Option<Vec<u8>>,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, data.is_short(), |team| {
            let combined = team.my_pe() + usize::from(identity.is_none());
            match identity {
                None => collectives::scan(team, &mut data, reduction.op).await?,
                Some(identity) => {
                    let fill = |data: &mut Room| {
                        for item in data.bytes_mut().chunks_exact_mut(identity.len()) {
                            item.copy_from_slice(&identity);
                        }
                    };
                    collectives::exclusive_scan(team, &mut data, fill, reduction.op).await?;
                }
            }
            reduction.finish(data.bytes_mut(), combined.max(1));
            Ok(NOTHING)
        })
    }

    fn broadcast_object(
        this: &Bound<'_, Self>,
        parcel: Option<Parcel>,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, false, |team| team.broadcast_value(root, parcel).await)
    }

    fn gather_object(
        this: &Bound<'_, Self>,
        mine: Parcel,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, false, |team| team.gather_value(root, mine).await)
    }

    fn all_gather_object(this: &Bound<'_, Self>, mine: Parcel, is_background: bool) -> Outcome {
        run!(this, is_background, false, |team| team.all_gather_value(mine).await)
    }

    fn scatter_object(
        this: &Bound<'_, Self>,
        all: Vec<Parcel>,
        root: usize,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, false, |team| team.scatter_value(root, all).await)
    }

    fn all_to_all_object(
        this: &Bound<'_, Self>,
        outgoing: Vec<Parcel>,
        is_background: bool,
    ) -> Outcome {
        run!(this, is_background, false, |team| team.all_to_all_value(outgoing).await)
    }
}

/// What a collective of varying lengths receives.
struct Incoming {
    dtype: &'static DType,
    bytes: Vec<u8>,
}

impl Items for Incoming {
    fn mark(&self) -> TypeMark {
        self.dtype.mark
    }

    fn type_name(&self) -> &'static str {
        self.dtype.name
    }

    fn item_size(&self) -> usize {
        self.dtype.size
    }

    fn count(&self) -> usize {
        self.bytes.len() / self.dtype.size
    }

    fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl ItemsMut for Incoming {
    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

impl Resizable for Incoming {
    fn try_resize(&mut self, count: usize) -> bool {
        self.bytes.try_resize(count.saturating_mul(self.dtype.size))
    }
}
