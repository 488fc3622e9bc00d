//! What a get can put its data in.

use std::fmt;

use super::kinds::{OneSidedMemoryRegion, SharedMemoryRegion};
use super::view::MemoryRegion;
use crate::Remote;

/// Room for items: a slice, an array, a vector (whose length is kept), or this PE's part of a
/// region. A get fills all of it.
pub struct RdmaOutput<'a, T>(pub(super) Room<'a, T>);

pub(super) enum Room<'a, T> {
    Private(&'a mut [T]),
    Region(&'a MemoryRegion<T>),
}

impl<T> RdmaOutput<'_, T> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        match &self.0 {
            Room::Private(items) => items.len(),
            Room::Region(region) => region.len(),
        }
    }
}

impl<T> fmt::Debug for RdmaOutput<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RdmaOutput").field("len", &self.len()).finish_non_exhaustive()
    }
}

macro_rules! outputs {
    ($($([$($parameter:tt)*])? $room:ident($from:ty);)*) => {$(
        impl<'a, T: Remote, $($($parameter)*)?> From<$from> for RdmaOutput<'a, T> {
            #[inline]
            fn from(room: $from) -> Self {
                Self(Room::$room(room))
            }
        }
    )*};
}

outputs! {
    Private(&'a mut [T]);
    [const N: usize] Private(&'a mut [T; N]);
    Private(&'a mut Vec<T>);
    Region(&'a MemoryRegion<T>);
    Region(&'a SharedMemoryRegion<T>);
    Region(&'a OneSidedMemoryRegion<T>);
}
