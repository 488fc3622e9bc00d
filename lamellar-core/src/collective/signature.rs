//! What members must agree on about a collective call. It travels with every parcel.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::number::TypeMark;
use crate::{ReduceOp, op};

macro_rules! collectives {
    ($($variant:ident = $name:literal,)*) => {
        #[derive(Clone, Copy)]
        pub(crate) enum Collective {
            $($variant,)*
        }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

collectives! {
    Start = "`build`",
    Barrier = "`barrier`",
    Quiesce = "`quiesce`",
    Shutdown = "`shutdown` (or left `main`)",
    Split = "`split`",
    SplitByHost = "`split_by_host`",
    Subteam = "`subteam`",
    Register = "`register`",
    Broadcast = "`broadcast`",
    Gather = "`gather`",
    AllGather = "`all_gather`",
    Scatter = "`scatter`",
    AllToAll = "`all_to_all`",
    Reduce = "`reduce`",
    AllReduce = "`all_reduce`",
    ReduceScatter = "`reduce_scatter`",
    Scan = "`scan`",
    ExclusiveScan = "`exclusive_scan`",
    BroadcastValue = "`broadcast_value`",
    GatherValue = "`gather_value`",
    AllGatherValue = "`all_gather_value`",
    ScatterValue = "`scatter_value`",
    AllToAllValue = "`all_to_all_value`",
    AllReduceValue = "`all_reduce_value`",
}

/// A field that the call does not have is all ones. It is small enough to leave a short parcel in
/// one cache line.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Signature {
    collective: u8,
    op: u8,
    item: TypeMark,
    root: u32,
    len: u64,
}

impl Signature {
    #[inline]
    pub(crate) fn of(collective: Collective) -> Self {
        Self {
            collective: collective as u8,
            op: u8::MAX,
            item: TypeMark::default(),
            root: u32::MAX,
            len: u64::MAX,
        }
    }

    #[inline]
    pub(crate) fn with_type<T: 'static>(self) -> Self {
        Self { item: TypeMark::of::<T>(), ..self }
    }

    #[inline]
    pub(crate) fn with_len(self, len: usize) -> Self {
        Self { len: len as u64, ..self }
    }

    #[inline]
    pub(crate) fn with_items<T: 'static>(self, items: &[T]) -> Self {
        self.with_type::<T>().with_len(items.len())
    }

    #[inline]
    pub(crate) fn with_root(self, root: usize) -> Self {
        Self { root: root.try_into().unwrap_or(u32::MAX), ..self }
    }

    #[inline]
    pub(crate) fn with_op<T, O: ReduceOp<T>>(self, _: &O) -> Self {
        Self { op: O::ID, ..self }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { collective, op, item, root, len } = *self;
        f.write_str(NAMES[usize::from(collective)])?;
        match (len != u64::MAX, item != TypeMark::default()) {
            (true, true) => write!(f, " of {len} × {item}")?,
            (true, false) => write!(f, " of length {len}")?,
            (false, true) => write!(f, " of {item}")?,
            (false, false) => {}
        }
        if op != u8::MAX {
            write!(f, " by {}", op::name_of(op))?;
        }
        if root != u32::MAX {
            write!(f, " with root {root}")?;
        }
        Ok(())
    }
}
