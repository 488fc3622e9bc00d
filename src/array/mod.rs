//! Arrays whose elements are dealt out to the PEs of a team.

mod arithmetic;
mod batch;
mod buckets;
mod combining;
mod dispatch;
mod elements;
mod kernel;
mod layout;
mod local;
mod locator;
mod making;
pub(crate) mod operation;
mod part;
mod ranges;
mod request;
mod tally;

use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Range, RangeBounds};

use batch::Runs;
use lamellar_core::support::{self, resolve_range};
pub use layout::Distribution;
pub use operation::{BuiltinOp, ElementOp, Operation};
use part::Part;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Darc, Error, ErrorKind, Remote, Result, Team};

/// An array, or a sub-array of one, that any member of its team can read and update.
///
/// Only making one and [`register`](Self::register) are collective. The handle can travel in
/// messages, and the memory is freed after the last one anywhere.
///
/// ```
/// use lamellar::prelude::*;
///
/// #[lamellar::main]
/// async fn main(world: World) -> lamellar::Result<()> {
///     let counts = DistArray::<u64>::new(&world, 100, Distribution::Cyclic).await?;
///     counts.batch_add(&[3, 99, 3], 1).await?;
///     world.barrier().await?;
///     assert_eq!(counts.load(3).await?, 2 * world.num_pes() as u64);
///     assert_eq!(counts.reduce(op::Sum).await?, 3 * world.num_pes() as u64);
///     Ok(())
/// }
/// ```
///
/// # Errors
///
/// An index or range outside the array, or a wrong number of values, is
/// [`OutOfBounds`](ErrorKind::OutOfBounds), and then nothing is changed. A call also fails if an
/// owner that it needs has died. Long calls send messages of up to 2 MiB, or more for huge items,
/// and may fail part way with [`TooLarge`](ErrorKind::TooLarge) if `LAMELLAR_MAX_MESSAGE` is less.
pub struct DistArray<T> {
    part: Darc<Part>,
    /// The index of this sub-array's first element in the whole array.
    start: usize,
    len: usize,
    item: PhantomData<fn() -> T>,
}

impl<T> DistArray<T> {
    /// The number of elements on all PEs together.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The team whose members have the elements.
    pub fn team(&self) -> &Team {
        Darc::team(&self.part)
    }

    /// The elements in `range`, which stay where they are and are indexed from 0.
    pub fn sub_array(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve_range(&range, self.len)?;
        Ok(Self { start: self.start + range.start, len: range.len(), ..self.clone() })
    }

    /// The PE that has the element at `index`, and its local index: its position among that PE's
    /// elements of this sub-array.
    pub fn locate(&self, index: usize) -> Result<(usize, usize)> {
        Runs::single(&[index]).check(self.len)?;
        let (pe, place) = self.part.layout().locate(self.start + index);
        Ok((pe, place - self.places(pe).start))
    }

    /// The index of the element with `local_index` on `pe`. It is the inverse of
    /// [`locate`](Self::locate), and lets any operation be addressed by PE.
    pub fn index_of(&self, pe: usize, local_index: usize) -> Result<usize> {
        Runs::single(&[local_index]).check(self.len_on(pe)?)?;
        Ok(self.part.layout().index_of(pe, self.places(pe).start + local_index) - self.start)
    }

    /// The number of elements on `pe`.
    pub fn len_on(&self, pe: usize) -> Result<usize> {
        self.team().to_world(pe).map(|_| self.places(pe).len())
    }

    /// Where this sub-array's elements lie in `pe`'s part.
    fn places(&self, pe: usize) -> Range<usize> {
        self.part.layout().places(pe, &self.in_whole(0..self.len))
    }

    fn in_whole(&self, range: Range<usize>) -> Range<usize> {
        self.start + range.start..self.start + range.end
    }
}

#[cold]
fn out_of_bounds(start: usize, len: usize, array_len: usize) -> Error {
    if len != 1 {
        return support::out_of_bounds(start, len, array_len);
    }
    let message = format!("index {start} is out of bounds: there are {array_len} items");
    Error::new(ErrorKind::OutOfBounds, message)
}

#[cold]
fn wrong_count(elements: usize, values: usize) -> Error {
    Error::new(
        ErrorKind::OutOfBounds,
        format!("a batch of {elements} elements cannot go with {values} values"),
    )
}

fn zeroed<T: Remote>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        Error::new(
            ErrorKind::OutOfMemory,
            format!("there is no memory for a copy of {len} elements"),
        )
    })
}

impl<T> Serialize for DistArray<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.part, self.start, self.len).serialize(serializer)
    }
}

impl<'de, T: Remote> Deserialize<'de> for DistArray<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (part, start, len) = <(Darc<Part>, usize, usize)>::deserialize(deserializer)?;
        let is_within = Runs { starts: &[start], len }.check(part.layout().len).is_ok();
        if part.item_type != TypeId::of::<T>() || !is_within {
            return Err(de::Error::custom(format_args!(
                "the handle is not a `{}`",
                type_name::<Self>()
            )));
        }
        Ok(Self { part, start, len, item: PhantomData })
    }
}

impl<T> Clone for DistArray<T> {
    fn clone(&self) -> Self {
        Self { part: self.part.clone(), ..*self }
    }
}

impl<T> fmt::Debug for DistArray<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DistArray").field("start", &self.start).field("len", &self.len).finish()
    }
}
