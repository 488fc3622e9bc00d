//! This PE's own elements.

use std::panic::resume_unwind;
use std::thread;

use bytemuck::cast_slice_mut;

use super::DistArray;
use crate::{Remote, Result};

/// Fewer elements than this are not worth starting a thread for.
const MIN_PER_THREAD: usize = 1 << 10;

impl<T: Remote> DistArray<T> {
    /// The indices of this PE's elements, in order.
    pub fn local_indices(&self) -> impl ExactSizeIterator<Item = usize> + Send + use<T> {
        let (array, me) = (self.clone(), self.team().my_pe());
        self.places(me).map(move |place| array.part.layout().index_of(me, place) - array.start)
    }

    /// Lends this PE's elements to `borrow`, in the order of their indices. Operations on this PE's
    /// part wait meanwhile, so `borrow` must not wait for one.
    ///
    /// # Errors
    /// This thread has borrowed them already.
    pub fn with_local<R>(&self, borrow: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        self.part.lend(|bytes| borrow(&mut cast_slice_mut(bytes)[self.places(self.team().my_pe())]))
    }

    /// Calls `visit` with each of this PE's elements and its index, on up to
    /// [`num_threads`](crate::Team::num_threads) threads. It borrows them as
    /// [`with_local`](Self::with_local) does.
    pub fn for_each_local(&self, visit: impl Fn(usize, &mut T) + Sync) -> Result<()> {
        let (me, layout) = (self.team().my_pe(), self.part.layout());
        let visit_all = |(first, items): (usize, &mut [T])| {
            (first..)
                .zip(items)
                .for_each(|(place, item)| visit(layout.index_of(me, place) - self.start, item));
        };
        self.with_local(|items| {
            let share = items.len().div_ceil(self.team().num_threads()).max(MIN_PER_THREAD);
            let mut shares = (self.places(me).start..).step_by(share).zip(items.chunks_mut(share));
            thread::scope(|scope| {
                let own = shares.next();
                let others: Vec<_> =
                    shares.map(|share| scope.spawn(move || visit_all(share))).collect();
                if let Some(own) = own {
                    visit_all(own);
                }
                for other in others {
                    other.join().unwrap_or_else(|panic| resume_unwind(panic));
                }
            });
        })
    }
}
