//! The contract between the runtime and a transport.

use std::fmt;
use std::time::Duration;

use crate::contract::memory::{Memory, Pages};
use crate::contract::{Error, ErrorKind, Lease};

/// The least that [`Lamellae::max_batch`] may return.
pub const MIN_BATCH: usize = 4096;

/// The longest head that [`Lamellae::try_stage`] may be given.
pub const MAX_HEAD: usize = 56;

/// One PE's end of a transport.
///
/// A transport must do three things:
///
/// - **Deliver.** An accepted batch arrives once, whole, and after those accepted earlier for the
///   same PE. It may need the sender to go on calling [`poll`](Self::poll) or
///   [`wait`](Self::wait), or to [`close`](Self::close).
/// - **Sleep** until there is work.
/// - **Report** each peer that leaves or dies, once, after the last batch from it.
///
/// Any method may be called from any thread, at the same time as any other, except that two calls
/// of `poll` never overlap, nor two of `wait`. Only `wait` and `close` may block.
///
/// Any method that this trait gains will have a default. `examples/custom_lamellae.rs` has a whole
/// transport.
///
/// ```
/// use lamellae::{Departure, Event, Lamellae, local};
///
/// let ends = local::mesh(2)?;
/// assert!(ends[0].try_send(1, &[b"hel", b"lo"]));
/// ends[0].close(&Departure::Goodbye);
///
/// let (mut batches, mut has_left) = (Vec::new(), false);
/// while !has_left {
///     ends[1].wait(None);
///     ends[1].poll(&mut |event| match event {
///         Event::Batch { bytes, .. } => batches.push(bytes.to_vec()),
///         Event::Departed { .. } => has_left = true,
///         _ => {}
///     });
/// }
/// assert_eq!(batches, [b"hello"]);
/// # Ok::<(), lamellae::Error>(())
/// ```
pub trait Lamellae: Send + Sync + 'static {
    /// A short name, such as `"shmem"`.
    fn name(&self) -> &str;

    /// This PE's rank.
    fn my_pe(&self) -> usize;

    /// The number of PEs in the job.
    fn num_pes(&self) -> usize;

    /// The most bytes in one batch. It never changes, and is at least [`MIN_BATCH`]. The
    /// runtime fills batches up to a power of two, so a little less than one halves them.
    fn max_batch(&self) -> usize;

    /// Sends `parts`, joined into one batch, to `pe`, or returns `false` if there is no room now.
    ///
    /// The batch is never empty and `pe` is never this PE. A batch for a PE that has departed is
    /// accepted and discarded.
    #[must_use]
    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool;

    /// Hints that a batch for `pe` may be sent within some tens of nanoseconds.
    fn prepare_send(&self, _pe: usize) {}

    /// The length of body at which a series of [`try_stage`](Self::try_stage) calls for `pe` is
    /// quickest, or `None` if they would all be refused. It never changes.
    fn staged_len(&self, _pe: usize) -> Option<usize> {
        None
    }

    /// Sends `head` and `body` to each of `pes` in turn, as an [`Event::Staged`], and returns how
    /// many it reached. It is ordered with batches. Unlike one, its receivers can keep `body` without
    /// a copy, and may share one. A receiver that lacks the buffers reports one batch of both parts.
    ///
    /// It may stop at any PE and for any reason. The runtime then sends that one a batch.
    #[must_use]
    fn try_stage(&self, _pes: &[usize], _head: &[u8], _body: &[u8]) -> usize {
        0
    }

    /// Hands a bounded number of events to `on_event`, which may call [`try_send`](Self::try_send)
    /// and [`wake`](Self::wake).
    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>));

    /// Sleeps until [`poll`](Self::poll) has an event, a refused batch has room,
    /// [`wake`](Self::wake) is called, or `limit` has passed. It may return early, but not every
    /// time.
    fn wait(&self, limit: Option<Duration>);

    /// Lets other threads have this core, as [`std::thread::yield_now`] does.
    fn yield_now(&self) {
        std::thread::yield_now();
    }

    /// Whether `pe` last ran on this thread's core, if the transport can tell. Where PEs outnumber cores,
    /// the runtime uses this to choose between spinning and yielding. A wrong answer costs only time.
    fn shares_core(&self, _pe: usize) -> Option<bool> {
        None
    }

    /// Whether `pe` is known to be running now, on another core. It is advice, as `shares_core` is.
    fn is_running(&self, _pe: usize) -> bool {
        false
    }

    /// Ends the [`wait`](Self::wait) in progress, or else the next one.
    fn wake(&self);

    /// Leaves the job, telling the peers `how`. Only the first call counts. A transport that is
    /// dropped without it must appear to its peers as [`Departure::Failed`].
    fn close(&self, how: &Departure);

    /// Fills `into` from `address` in the private memory of `pe`, without its help. Returns `false`
    /// if that cannot be done; the runtime then asks `pe` to send the bytes.
    ///
    /// The address may no longer be valid, and that must do no harm.
    #[must_use]
    fn pull(&self, _pe: usize, _address: usize, _into: &mut [u8]) -> bool {
        false
    }

    /// The id of `pe`'s process, if this one may read its memory. It is `None` from the moment that `pe`
    /// leaves, or gives this PE up.
    #[doc(hidden)] // Not stable: only for the runtime.
    fn readable_process(&self, _pe: usize) -> Option<u32> {
        None
    }

    /// The memory of a `MulticastRing`, if all PEs share one. It may be `None` on only some of them.
    #[doc(hidden)] // Not stable: only for the runtime.
    fn multicast_pages(&self) -> Option<Pages> {
        None
    }

    /// Memory that peers reach without this PE's help, if the transport has any.
    fn memory(&self) -> Option<&dyn Memory> {
        None
    }
}

impl fmt::Debug for dyn Lamellae {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lamellae")
            .field("name", &self.name())
            .field("my_pe", &self.my_pe())
            .field("num_pes", &self.num_pes())
            .finish_non_exhaustive()
    }
}

impl<L: Lamellae + ?Sized> Lamellae for Box<L> {
    fn name(&self) -> &str {
        (**self).name()
    }

    fn my_pe(&self) -> usize {
        (**self).my_pe()
    }

    fn num_pes(&self) -> usize {
        (**self).num_pes()
    }

    fn max_batch(&self) -> usize {
        (**self).max_batch()
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        (**self).try_send(pe, parts)
    }

    fn prepare_send(&self, pe: usize) {
        (**self).prepare_send(pe);
    }

    fn staged_len(&self, pe: usize) -> Option<usize> {
        (**self).staged_len(pe)
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        (**self).try_stage(pes, head, body)
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        (**self).poll(on_event);
    }

    fn wait(&self, limit: Option<Duration>) {
        (**self).wait(limit);
    }

    fn yield_now(&self) {
        (**self).yield_now();
    }

    fn shares_core(&self, pe: usize) -> Option<bool> {
        (**self).shares_core(pe)
    }

    fn is_running(&self, pe: usize) -> bool {
        (**self).is_running(pe)
    }

    fn wake(&self) {
        (**self).wake();
    }

    fn close(&self, how: &Departure) {
        (**self).close(how);
    }

    fn pull(&self, pe: usize, address: usize, into: &mut [u8]) -> bool {
        (**self).pull(pe, address, into)
    }

    fn readable_process(&self, pe: usize) -> Option<u32> {
        (**self).readable_process(pe)
    }

    fn multicast_pages(&self) -> Option<Pages> {
        (**self).multicast_pages()
    }

    fn memory(&self) -> Option<&dyn Memory> {
        (**self).memory()
    }
}

/// What [`Lamellae::poll`] reports.
///
/// Transports build these, so a variant keeps its fields. No transport will have to report a
/// variant that is added later, and one that wraps another should pass those on.
#[non_exhaustive]
#[derive(Debug)]
pub enum Event<'a> {
    /// A batch has arrived.
    Batch {
        /// The PE that sent it.
        source: usize,
        /// Its contents.
        bytes: &'a [u8],
    },
    /// A peer has gone, and nothing more will come from it.
    Departed {
        /// The peer.
        pe: usize,
        /// How it went.
        how: Departure,
    },
    /// What a peer gave to [`Lamellae::try_stage`] has arrived.
    Staged {
        /// The PE that sent it.
        source: usize,
        /// Its head.
        head: &'a [u8],
        /// Its body.
        body: Lease,
    },
}

/// How a PE left its job. It displays as the words that follow the PE's name in a sentence.
///
/// A transport may carry a variant that it does not know as `Failed(how.to_string())`.
#[non_exhaustive]
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Departure {
    /// It shut down in order.
    Goodbye,
    /// It died or gave up. The text follows the PE's name in a sentence, as in "PE 3 *has died*".
    /// A transport may shorten it to 256 bytes.
    Failed(String),
    /// It fell silent or was cut off, and may still be running. The text is as for `Failed`.
    ///
    /// The runtime relies on this to let only one side of a network split go on. So it is also how
    /// to report the exit of a PE that may have given this one up before.
    Unreachable(String),
}

impl Departure {
    pub(crate) fn died() -> Self {
        Self::Failed("has died: its process ended without shutting down".into())
    }

    pub(crate) fn dropped() -> Self {
        Self::Failed("dropped its transport without shutting down".into())
    }

    /// The error for whatever still needs `pe`, which has left in this way.
    pub fn as_error(&self, pe: usize) -> Error {
        Error::new(ErrorKind::PeerFailed, format!("PE {pe} {self}")).with_pe(pe)
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Goodbye => "has shut down",
            Self::Failed(reason) | Self::Unreachable(reason) => reason,
        })
    }
}
