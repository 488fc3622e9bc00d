//! What a put can take its data from.

use std::fmt;
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use super::kinds::{OneSidedMemoryRegion, SharedMemoryRegion};
use super::view::MemoryRegion;
use crate::base::bounds::resolve_range;
use crate::{Error, ErrorKind, Remote, Result};

/// Items to put: a value, an array, a slice, a vector or a region, owned or borrowed.
///
/// Nothing is copied to make one. A shared region stands for this PE's part of it, and a one-sided
/// region for its items wherever they are.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// let mut out = [0; 2];
/// lamellar::RdmaInput::<u8>::from(vec![1, 2, 3]).sub_region(1..)?.copy_to(&mut out).await?;
/// assert_eq!(out, [2, 3]);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone)]
pub struct RdmaInput<'a, T>(Source<'a, T>);

#[derive(Clone)]
enum Source<'a, T> {
    Value(T),
    Borrowed(&'a [T]),
    Slice(Arc<[T]>, Range<usize>),
    Vector(Arc<Vec<T>>, Range<usize>),
    Region(MemoryRegion<T>),
}

/// Where an input's items are.
pub(super) enum Items<'a, T> {
    Private(&'a [T]),
    /// In the block of the member with this rank.
    Region(&'a MemoryRegion<T>, usize),
}

impl<T: Remote> RdmaInput<'_, T> {
    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        match self.items() {
            Items::Private(items) => items.len(),
            Items::Region(region, _) => region.len(),
        }
    }

    /// Whether there are no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The items in `range`, which is relative to this input.
    ///
    /// # Errors
    /// The range is out of bounds.
    pub fn sub_region(&self, range: impl RangeBounds<usize>) -> Result<Self> {
        let range = resolve_range(&range, self.len())?;
        let within = |parent: &Range<usize>| parent.start + range.start..parent.start + range.end;
        Ok(Self(match &self.0 {
            Source::Value(_) if range.is_empty() => Source::Borrowed(&[]),
            Source::Value(value) => Source::Value(*value),
            Source::Borrowed(items) => Source::Borrowed(&items[range]),
            Source::Slice(items, parent) => Source::Slice(items.clone(), within(parent)),
            Source::Vector(items, parent) => Source::Vector(items.clone(), within(parent)),
            Source::Region(region) => Source::Region(region.sub_region(range)?),
        }))
    }

    /// Copies the items to `out`, fetching them if they are elsewhere.
    ///
    /// # Errors
    /// `out` has another length, or the PE that has the items has failed.
    pub async fn copy_to(&self, out: &mut [T]) -> Result<()> {
        if out.len() != self.len() {
            let message =
                format!("the input has {} items, but the output has {}", self.len(), out.len());
            return Err(Error::new(ErrorKind::OutOfBounds, message));
        }
        match self.items() {
            Items::Private(items) => out.copy_from_slice(items),
            Items::Region(region, rank) => region.get_into(rank, 0, out).await?,
        }
        Ok(())
    }

    #[inline]
    pub(super) fn items(&self) -> Items<'_, T> {
        match &self.0 {
            Source::Value(value) => Items::Private(std::slice::from_ref(value)),
            Source::Borrowed(items) => Items::Private(items),
            Source::Slice(items, range) => Items::Private(&items[range.clone()]),
            Source::Vector(items, range) => Items::Private(&items[range.clone()]),
            Source::Region(region) => {
                Items::Region(region, region.owner().unwrap_or(region.team().my_pe()))
            }
        }
    }
}

impl<T: Remote> fmt::Debug for RdmaInput<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RdmaInput").field("len", &self.len()).finish_non_exhaustive()
    }
}

macro_rules! inputs {
    ($($([$($parameter:tt)*])? |$name:ident: $from:ty| $source:expr;)*) => {$(
        impl<'a, T: Remote, $($($parameter)*)?> From<$from> for RdmaInput<'a, T> {
            #[inline]
            fn from($name: $from) -> Self {
                Self($source)
            }
        }
    )*};
}

inputs! {
    |value: T| Source::Value(value);
    |value: &'a T| Source::Borrowed(std::slice::from_ref(value));
    |items: &'a [T]| Source::Borrowed(items);
    |items: &'a mut [T]| Source::Borrowed(items);
    [const N: usize] |items: [T; N]| Source::Slice(Arc::new(items), 0..N);
    [const N: usize] |items: &'a [T; N]| Source::Borrowed(items);
    [const N: usize] |items: &'a mut [T; N]| Source::Borrowed(items);
    |items: Vec<T>| Self::from(Arc::new(items)).0;
    |items: &'a Vec<T>| Source::Borrowed(items);
    |items: &'a mut Vec<T>| Source::Borrowed(items);
    |items: Box<[T]>| Self::from(items.into_vec()).0;
    |items: &'a Box<[T]>| Source::Borrowed(items);
    |items: Arc<[T]>| { let len = items.len(); Source::Slice(items, 0..len) };
    |items: &'a Arc<[T]>| Source::Borrowed(items);
    |items: Arc<Vec<T>>| { let len = items.len(); Source::Vector(items, 0..len) };
    |items: &'a Arc<Vec<T>>| Source::Borrowed(items);
    |region: MemoryRegion<T>| Source::Region(region);
    |region: &'a MemoryRegion<T>| Source::Region(region.clone());
    |region: SharedMemoryRegion<T>| Source::Region(region.into());
    |region: &'a SharedMemoryRegion<T>| Source::Region(MemoryRegion::clone(region));
    |region: OneSidedMemoryRegion<T>| Source::Region(region.into());
    |region: &'a OneSidedMemoryRegion<T>| Source::Region(MemoryRegion::clone(region));
    |input: &'a RdmaInput<'a, T>| input.0.clone();
}
