//! Slices as collectives and tagged transfers see them, so that a binding for another language can choose
//! their type while it runs.

use std::any::type_name;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker};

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

    /// The staging of the call that they are for, if its buffers are copied while it runs.
    #[inline(always)]
    fn staging(&self) -> Option<Arc<dyn Staging>> {
        None
    }
}

/// Lets a binding load a long call's input, and store its output, while the call runs. The other PEs need not know.
///
/// Sends and receives, gathers, scatters and all-to-alls support it, for long blocks.
pub trait Staging: Send + Sync {
    /// Whether the call may read `bytes`. Those outside its input are always ready.
    fn poll_loaded(&self, bytes: &[u8], waker: &Waker) -> Poll<()>;

    /// Notes that `bytes` of the output have their final values. The call need not note all that it writes.
    fn note_received(&self, bytes: &[u8]);
}

/// Waits until a call may read `bytes`.
pub(crate) fn loaded(staging: Option<&dyn Staging>, bytes: &[u8]) -> impl Future<Output = ()> {
    poll_fn(move |cx| staging.map_or(Poll::Ready(()), |it| it.poll_loaded(bytes, cx.waker())))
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
