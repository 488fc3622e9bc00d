//! Tagged transfers of slices from one member of a team to another.
//!
//! A send posts a message when it is called. A short one carries its data, or is followed by it in chunks
//! (the eager protocol), while the receiver has credit for that. Any other carries a ready-to-send, and the receiver then fetches
//! the data (the rendezvous protocol). A receive that is dropped midway leaves the message to the
//! next, so the send lasts until some receive confirms that it has everything.

mod eager;
pub mod items;
pub(crate) mod matching;
mod message;
mod rendezvous;
pub(crate) mod service;
mod unmatched;

use bytemuck::{Pod, Zeroable, cast_slice};
use rendezvous::Rendezvous;

use crate::base::type_mark::TypeMark;
use crate::{Remote, Result, Task, Team};

/// What a receive has matched.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Received {
    /// The sender's rank.
    pub source: usize,
    /// The number of items that it sent.
    pub len: usize,
}

/// What leads a message.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Envelope {
    tag: u64,
    len: usize,
    item: TypeMark,
}

/// Two parts of a frame's head, with no gap between them.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Pair<A, B>(A, B);

impl Team {
    /// Sends `data` to `pe`, which may be this one, for a receive with the same `tag`.
    ///
    /// Sends to one PE with one tag are matched in the order of the calls. The future is ready once
    /// `data` is no longer needed. For a long slice that is when it has been received, so two PEs
    /// that exchange slices should `join!` the send with the receive.
    ///
    /// A slice that has not been received when its team ends or the world shuts down fails the
    /// world's next `quiesce`, or the shutdown.
    ///
    /// # Errors
    /// `pe` is not in the team or has failed, or a long slice's receive failed.
    #[inline]
    #[track_caller]
    pub fn send_slice<T: Remote>(
        &self,
        pe: usize,
        tag: u64,
        data: &[T],
    ) -> impl Future<Output = Result<()>> + Send {
        items::send(self, pe, tag, data)
    }

    /// As [`send_slice`](Self::send_slice), in the background. The task gives the vector back.
    #[track_caller]
    pub fn send_vec<T: Remote>(&self, pe: usize, tag: u64, data: Vec<T>) -> Task<Vec<T>> {
        match items::post(self, pe, tag, &data) {
            Ok(Some(rendezvous)) => {
                let rendezvous = rendezvous.into_owned();
                self.spawn_fallible(async move {
                    rendezvous.serve(pe, cast_slice(&data), None).await.map(|()| data)
                })
            }
            posted => self.finished_task(posted.map(|_| data)),
        }
    }

    /// Receives a slice with this `tag` into the start of `buffer`: from the rank `source`, or with
    /// `None` from any.
    ///
    /// Receives are matched in the order of the calls. Dropping the future loses no message: the
    /// next receive that fits gets it.
    ///
    /// ```
    /// # use lamellar_core as lamellar;
    /// # let world = lamellar::World::builder().build()?;
    /// # world.block_on(async {
    /// world.send_slice(world.my_pe(), 7, &[1u16, 2]).await?;
    /// let mut buffer = [0u16; 4];
    /// let received = world.receive_slice(None, 7, &mut buffer).await?;
    /// assert_eq!(buffer[..received.len], [1, 2]);
    /// # Ok::<(), lamellar::Error>(())
    /// # })?;
    /// # world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Mismatch`](crate::ErrorKind::Mismatch) if the message is longer than `buffer` or of another type;
    /// it is then discarded. Or `source` is not in the team, or a PE that might send has failed.
    #[inline]
    #[track_caller]
    pub fn receive_slice<T: Remote>(
        &self,
        source: impl Into<Option<usize>>,
        tag: u64,
        buffer: &mut [T],
    ) -> impl Future<Output = Result<Received>> + Send {
        items::receive(self, source.into(), tag, buffer)
    }

    /// As [`receive_slice`](Self::receive_slice), in the background, into a vector that is resized
    /// to fit. Dropping the task does not cancel it.
    #[must_use = "the slice is received, and lost, even if this is dropped"]
    #[track_caller]
    pub fn receive_vec<T: Remote>(
        &self,
        source: impl Into<Option<usize>>,
        tag: u64,
        mut buffer: Vec<T>,
    ) -> Task<(Vec<T>, Received)> {
        let mut rendezvous = match Rendezvous::post_receive(self, source.into(), tag) {
            Ok(rendezvous) => rendezvous.into_owned(),
            Err(error) => return self.finished_task(Err(error)),
        };
        self.spawn_fallible(async move {
            let received = items::resize_and_fill(&mut rendezvous, &mut buffer).await?;
            Ok((buffer, received))
        })
    }
}
