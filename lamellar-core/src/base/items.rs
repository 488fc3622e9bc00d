//! Slices as collectives and tagged transfers see them, so that a binding for another language can choose
//! their type while it runs.

use std::any::type_name;

use bytemuck::{cast_slice, cast_slice_mut};

use super::number::Remote;
use super::type_mark::TypeMark;

/// Items of one type, one after another.
pub trait Items: Send + Sync {
    /// Their type.
    fn mark(&self) -> TypeMark;

    /// Their type's name.
    fn type_name(&self) -> &'static str;

    /// The bytes of one.
    fn item_size(&self) -> usize;

    /// How many there are.
    fn count(&self) -> usize;

    /// All their bytes.
    fn bytes(&self) -> &[u8];
}

/// Items that may be overwritten with any bytes.
pub trait ItemsMut: Items {
    /// All their bytes.
    fn bytes_mut(&mut self) -> &mut [u8];
}

/// Items whose number a call finds out as it runs.
pub trait Resizable: ItemsMut {
    /// Makes them `count`, of any values, and returns whether there was the memory.
    fn try_resize(&mut self, count: usize) -> bool;
}

macro_rules! typed_items {
    ($($items:ty),*) => {$(
        impl<T: Remote> Items for $items {
            #[inline(always)]
            fn mark(&self) -> TypeMark {
                TypeMark::of::<T>()
            }

            fn type_name(&self) -> &'static str {
                type_name::<T>()
            }

            #[inline(always)]
            fn item_size(&self) -> usize {
                size_of::<T>()
            }

            #[inline(always)]
            fn count(&self) -> usize {
                self.len()
            }

            #[inline(always)]
            fn bytes(&self) -> &[u8] {
                cast_slice(self)
            }
        }

        impl<T: Remote> ItemsMut for $items {
            #[inline(always)]
            fn bytes_mut(&mut self) -> &mut [u8] {
                cast_slice_mut(self)
            }
        }
    )*};
}

typed_items!([T], Vec<T>);

impl<T: Remote> Resizable for Vec<T> {
    fn try_resize(&mut self, count: usize) -> bool {
        if count <= self.capacity() {
            self.resize(count, T::zeroed());
            return true;
        }
        // New pages are zero already, so this saves a pass over a long vector.
        bytemuck::try_zeroed_vec(count).map(|zeroed| *self = zeroed).is_ok()
    }
}
