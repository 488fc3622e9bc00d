//! The two kinds of region, and how each is made.

use std::fmt;
use std::ops::{Deref, RangeBounds};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::atomics::{AtomicInteger, AtomicNumber};
use super::heap::{self, Block};
use super::input::RdmaInput;
use super::output::RdmaOutput;
use super::part::{Part, Shape};
use super::signal::Signal;
use super::view::{Description, MemoryRegion};
use crate::base::codec;
use crate::collective::signature::{Collective, Signature};
use crate::collective::value_algorithms;
use crate::engine::objects::{Handle, lifecycle};
use crate::{Error, ErrorKind, Remote, Result, Team};

/// The same number of items on each PE of a team. [`MemoryRegion`] has the operations.
///
/// ```
/// # use lamellar_core as lamellar;
/// use lamellar::{SharedMemoryRegion, World};
///
/// let world = World::builder().build()?;
/// world.block_on(async {
///     let region = SharedMemoryRegion::<u64>::new(&world, 10).await?;
///     let next = (world.my_pe() + 1) % world.num_pes();
///     region.sub_region(4..)?.put(next, 1, [7, 8]).await?;
///     world.barrier().await?;
///     assert_eq!(region.read_local(4..7)?, [0, 7, 8]);
///     Ok::<(), lamellar::Error>(())
/// })?;
/// world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone, Serialize)]
#[serde(transparent, bound = "")]
pub struct SharedMemoryRegion<T>(MemoryRegion<T>);

/// Items on the one PE that made them, which any member of its team can use once it has the handle.
///
/// It has the operations of [`MemoryRegion`], without their `pe`.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// let tickets = lamellar::OneSidedMemoryRegion::from_input(&world, [10u64]).await?;
/// let tickets = world.broadcast_value(0, Some(tickets)).await?;
/// assert!(tickets.fetch_add(0, 1).await? >= 10);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone, Serialize)]
#[serde(transparent, bound = "")]
pub struct OneSidedMemoryRegion<T>(MemoryRegion<T>);

pub(super) fn allocate<T: Remote>(team: &Team, len: usize) -> Result<(Shape, Block)> {
    let pe = team.engine().my_pe;
    let allocated = Shape::of::<T>(len)
        .and_then(|shape| Ok((shape, heap::allocate(team.engine(), shape.block_len())?)));
    allocated.map_err(|error| {
        Error::on_pe(
            error.kind(),
            pe,
            format!("PE {pe} cannot make a region of {len} items: {error}"),
        )
    })
}

impl<T: Remote> SharedMemoryRegion<T> {
    /// Makes `len` zeroed items on each PE of `team`. Collective.
    ///
    /// # Errors
    /// If any member lacks the memory, or the lengths differ, every member gets an error and the
    /// team stays usable. See also [Collectives](Team#collectives).
    #[track_caller]
    pub fn new(team: &Team, len: usize) -> impl Future<Output = Result<Self>> + Send {
        Self::filled(team, len, None)
    }

    /// Makes a region whose part on each PE is a copy of that PE's `data`. Collective.
    #[track_caller]
    pub fn from_input<'a>(
        team: &Team,
        data: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<Self>> + Send {
        let data = data.into();
        Self::filled(team, data.len(), Some(data))
    }

    #[track_caller]
    fn filled(
        team: &Team,
        len: usize,
        data: Option<RdmaInput<'_, T>>,
    ) -> impl Future<Output = Result<Self>> + Send {
        let opening = team.open_constructor(Signature::of(Collective::NewRegion).with_type::<T>());
        async move {
            let mut call = opening.agree().await?;
            let allocated = allocate::<T>(team, len);
            let offer =
                allocated.as_ref().map(|(_, block)| (len, block.address())).map_err(Error::clone);
            let offers = value_algorithms::all_gather_own(&call, offer)
                .await?
                .into_iter()
                .collect::<Result<Vec<_>>>();
            let addresses =
                match offers.and_then(|offers| check_lengths(team, &offers).map(|()| offers)) {
                    Ok(offers) => offers.into_iter().map(|(_, address)| address).collect(),
                    Err(error) => return call.end(()).and(Err(error)),
                };
            let (shape, block) = allocated?;
            let region = MemoryRegion::whole(call.install(Part::new(
                team,
                shape,
                None,
                addresses,
                Some(block),
            )));
            // Before the barrier, so that no other PE finds it still empty.
            if let Some(data) = data {
                region.put(team.my_pe(), 0, data).await.map_err(|error| call.fail(error))?;
            }
            call.synchronise().await?;
            call.end(Self(region))
        }
    }
}

fn check_lengths<A>(team: &Team, offers: &[(usize, A)]) -> Result<()> {
    let Some(rank) = offers.iter().position(|(len, _)| *len != offers[0].0) else { return Ok(()) };
    let [(first, first_len), (other, other_len)] =
        [0, rank].map(|rank| (team.group().pe_of(rank), offers[rank].0));
    let message = format!(
        "a shared region's lengths differ: PE {first} asked for {first_len} items, but PE {other} for {other_len}"
    );
    Err(Error::on_pe(ErrorKind::Mismatch, other, message))
}

impl<T: Remote> OneSidedMemoryRegion<T> {
    /// Makes `len` zeroed items on this PE, for the members of `team`.
    ///
    /// # Errors
    /// There is not enough memory.
    pub fn new(team: &Team, len: usize) -> Result<Self> {
        let (shape, block) = allocate::<T>(team, len)?;
        let (owner, address) = (team.my_pe(), block.address());
        let description = codec::encode_own::<Description>(&(shape, owner, address.clone()));
        let part = Arc::new(Part::new(team, shape, Some(owner), vec![address], Some(block)));
        let object_ref = lifecycle::install_single_owner(
            team.engine(),
            team.group().clone(),
            part.clone(),
            description,
        );
        Ok(Self(MemoryRegion::whole(Handle::new(part, object_ref))))
    }

    /// Makes a region on this PE that holds a copy of `data`.
    #[track_caller]
    pub fn from_input<'a>(
        team: &Team,
        data: impl Into<RdmaInput<'a, T>>,
    ) -> impl Future<Output = Result<Self>> + Send {
        let data = data.into();
        crate::at_caller(async move {
            let region = Self::new(team, data.len())?;
            region.put(0, data).await?;
            Ok(region)
        })
    }

    /// The rank of the PE on which it lives.
    #[inline]
    pub fn owner(&self) -> usize {
        self.0.owner().expect("the region is one-sided")
    }
}

macro_rules! without_pe {
    ($bound:ident: $($name:ident $(<$lifetime:lifetime>)? ($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        impl<T: $bound> OneSidedMemoryRegion<T> {$(
            #[doc = concat!("As [`MemoryRegion::", stringify!($name), "`], on the owner.")]
            #[inline]
            #[track_caller]
            pub fn $name $(<$lifetime>)? (&self, $($argument: $type),*) -> impl Future<Output = Result<$output>> + Send {
                self.0.$name(self.owner(), $($argument),*)
            }
        )*}
    };
}

without_pe! { Remote:
    put<'a>(at: usize, data: impl Into<RdmaInput<'a, T>>) -> ();
    put_strided<'a>(at: usize, run: usize, stride: usize, data: impl Into<RdmaInput<'a, T>>) -> ();
    put_with_signal<'a>(at: usize, data: impl Into<RdmaInput<'a, T>>, signal: Signal<'_>) -> ();
    get(range: impl RangeBounds<usize>) -> Vec<T>;
    get_into<'a>(at: usize, out: impl Into<RdmaOutput<'a, T>>) -> ();
    get_strided<'a>(at: usize, run: usize, stride: usize, out: impl Into<RdmaOutput<'a, T>>) -> ();
}

without_pe! { AtomicNumber:
    load(at: usize) -> T;
    store(at: usize, value: T) -> ();
    swap(at: usize, value: T) -> T;
    compare_exchange(at: usize, current: T, new: T) -> T;
    fetch_add(at: usize, value: T) -> T;
    fetch_min(at: usize, value: T) -> T;
    fetch_max(at: usize, value: T) -> T;
}

without_pe! { AtomicInteger:
    fetch_and(at: usize, value: T) -> T;
    fetch_or(at: usize, value: T) -> T;
    fetch_xor(at: usize, value: T) -> T;
}

macro_rules! kinds {
    ($($kind:ident: $has_owner:literal;)*) => {$(
        impl<T> $kind<T> {
            /// The items in `range`, which is relative to this sub-region.
            ///
            /// # Errors
            /// The range is out of bounds.
            pub fn sub_region(&self, range: impl RangeBounds<usize>) -> Result<Self> {
                self.0.sub_region(range).map(Self)
            }
        }

        impl<T> fmt::Debug for $kind<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_tuple(stringify!($kind)).field(&self.0).finish()
            }
        }

        impl<T> Deref for $kind<T> {
            type Target = MemoryRegion<T>;

            #[inline]
            fn deref(&self) -> &MemoryRegion<T> {
                &self.0
            }
        }

        impl<T> From<$kind<T>> for MemoryRegion<T> {
            fn from(region: $kind<T>) -> Self {
                region.0
            }
        }

        impl<T> TryFrom<MemoryRegion<T>> for $kind<T> {
            type Error = Error;

            fn try_from(region: MemoryRegion<T>) -> Result<Self> {
                if region.owner().is_some() != $has_owner {
                    return Err(Error::new(ErrorKind::Mismatch, concat!("the region is not a `", stringify!($kind), "`")));
                }
                Ok(Self(region))
            }
        }

        impl<'de, T: Remote> Deserialize<'de> for $kind<T> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                MemoryRegion::deserialize(deserializer)?.try_into().map_err(de::Error::custom)
            }
        }
    )*};
}

kinds! {
    SharedMemoryRegion: false;
    OneSidedMemoryRegion: true;
}
