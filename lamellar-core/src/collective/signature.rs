//! What members must agree on about a collective call. It travels with every message.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::ReduceOp;
use crate::base::items::Items;
use crate::base::op;
use crate::base::type_mark::TypeMark;
use crate::engine::frame::Header;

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
    Shrink = "`shrink`",
    Register = "`register`",
    NewDarc = "`Darc::new`",
    NewRegion = "`SharedMemoryRegion::new`",
    NewActors = "`ActorGroup::new`",
    EndEpoch = "`end_epoch`",
    Broadcast = "`broadcast`",
    Gather = "`gather`",
    AllGather = "`all_gather`",
    Scatter = "`scatter`",
    AllToAll = "`all_to_all`",
    AllToAllVarying = "`all_to_all_varying`",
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
    ScanValue = "`scan_value`",
    ExclusiveScanValue = "`exclusive_scan_value`",
NeighbourExchange = "an exchange with neighbours",
    Refusal = "a collective with bad arguments",
}

/// The fields are packed into whole words, because moving a struct just after writing narrow fields
/// stalls store forwarding. Parts that a call does not have are 0.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Signature {
    /// From the top: the type (48 bits), the operation plus 1, and the collective.
    kind: u64,
    /// The length plus 1.
    len: u64,
    /// The root plus 1, in the high half. A [`CallId`] keeps the call's number in the low half.
    root: u64,
}

impl Signature {
    #[inline]
    pub(crate) fn of(collective: Collective) -> Self {
        Self { kind: collective as u64, len: 0, root: 0 }
    }

    #[inline]
    pub(crate) fn with_type<T: 'static>(self) -> Self {
        self.with_mark(TypeMark::of::<T>())
    }

    #[inline]
    pub(crate) fn with_mark(self, mark: TypeMark) -> Self {
        Self { kind: self.kind | mark.0 << 16, ..self }
    }

    #[inline]
    pub(crate) fn with_len(self, len: usize) -> Self {
        Self { len: (len as u64).saturating_add(1), ..self }
    }

    #[inline]
    pub(crate) fn with_items(self, items: &(impl Items + ?Sized)) -> Self {
        self.with_mark(items.mark()).with_len(items.count())
    }

    #[inline]
    pub(crate) fn with_root(self, root: usize) -> Self {
        Self { root: (root as u64).saturating_add(1).min(u32::MAX.into()) << 32, ..self }
    }

    #[inline]
    pub(crate) fn with_op<T, O: ReduceOp<T>>(self, _: &O) -> Self {
        self.with_op_id(O::ID.0)
    }

    #[inline]
    pub(crate) fn with_op_id(self, id: u8) -> Self {
        Self { kind: self.kind | (u64::from(id) + 1) << 8, ..self }
    }
}

/// A call's sequence number in its team. It wraps, so numbers are compared by their difference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct CallNumber(pub(super) u32);

impl CallNumber {
    /// How many calls after `other` this one is, or `None` if it is earlier.
    #[inline]
    pub(super) fn after(self, other: Self) -> Option<usize> {
        usize::try_from(self.0.wrapping_sub(other.0).cast_signed()).ok()
    }

    #[inline]
    pub(super) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// A call's number and signature. With a header and short inline data, it fits in one cache line.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct CallId(Signature);

/// The start of every barrier step and collective message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Head(Header, CallId);

impl CallId {
    #[inline]
    pub(super) fn new(number: CallNumber, signature: Signature) -> Self {
        Self(Signature { root: signature.root | u64::from(number.0), ..signature })
    }

    /// Splits `body` into its leading call id and the rest.
    #[inline]
    pub(super) fn split(body: &[u8]) -> (Self, &[u8]) {
        let (call_id, rest) = body.split_at(size_of::<Self>());
        (crate::engine::frame::read(call_id), rest)
    }

    #[inline]
    pub(super) fn after(self, header: Header) -> Head {
        Head(header, self)
    }

    #[inline]
    pub(super) fn number(self) -> CallNumber {
        CallNumber(self.0.root as u32)
    }

    #[inline]
    pub(crate) fn signature(self) -> Signature {
        Signature { root: self.0.root >> 32 << 32, ..self.0 }
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(NAMES[usize::from(self.kind as u8)])?;
        match (self.len.checked_sub(1), TypeMark(self.kind >> 16)) {
            (None, TypeMark(0)) => {}
            (None, item) => write!(f, " of {item}")?,
            (Some(len), TypeMark(0)) => write!(f, " of length {len}")?,
            (Some(len), item) => write!(f, " of {len} × {item}")?,
        }
        if let Some(id) = ((self.kind >> 8) as u8).checked_sub(1) {
            write!(f, " by {}", op::name_of(id))?;
        }
        if let Some(root) = (self.root >> 32).checked_sub(1) {
            write!(f, " with root {root}")?;
        }
        Ok(())
    }
}
