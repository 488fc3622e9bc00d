//! Exposed memory: bytes that other PEs read, write and update without their owner's help.
//!
//! A transport offers it through [`Lamellae::memory`](crate::Lamellae::memory). Where it does not,
//! the runtime does the same work with messages.
//!
//! ```
//! use lamellae::memory::Access;
//! use lamellae::{Lamellae, local};
//!
//! let ends = local::mesh(2)?;
//! let exposed = ends[0].memory().unwrap().expose(4096)?;
//! let window = ends[1].memory().unwrap().attach(0, &exposed.key())?;
//!
//! let (done, outcome) = std::sync::mpsc::channel();
//! window.start(8, Access::Write(b"hello"), Box::new(move |result| _ = done.send(result)));
//! // Over a network, both ends would have to poll meanwhile.
//! outcome.recv().unwrap()?;
//!
//! let mut bytes = [0; 5];
//! exposed.pages().read(8, &mut bytes)?;
//! assert_eq!(&bytes, b"hello");
//! # Ok::<(), lamellae::Error>(())
//! ```
//!
//! These traits are safe to implement. The runtime makes no Rust reference to exposed memory, other
//! than to atomics, unless the program has vouched for the transport with an `unsafe` call.
//!
//! # Stability
//!
//! Any method that [`Memory`], [`Exposed`] or [`Window`] gains will have a default. A variant that
//! [`Access`], [`AtomicOp`] or [`Width`] gains will go only to a window that asks for it through such
//! a method, so a window may answer one that it does not know with an error.

mod atomic;
mod exposure;
mod headroom;
#[allow(unsafe_code)]
mod pages;
mod segments;

pub use atomic::{AtomicOp, Width};
pub(crate) use exposure::exposed;
pub use pages::Pages;
pub(crate) use segments::Segments;

use std::fmt;

use crate::contract::Result;

/// A transport's one-sided half.
pub trait Memory: Send + Sync {
    /// Makes `len` zeroed bytes, aligned to a page, that peers can [`attach`](Self::attach) to.
    /// `len` is not 0.
    ///
    /// # Errors
    /// The memory cannot be had.
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>>;

    /// Opens the memory that `pe`, which may be this PE, has exposed under `key`.
    ///
    /// # Errors
    /// `pe` has departed, the key is malformed, or the memory cannot be mapped.
    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>>;
}

/// Memory that this PE has exposed. Dropping it withdraws it.
pub trait Exposed: Send + Sync {
    /// The memory, as its owner sees it.
    fn pages(&self) -> &Pages;

    /// What a peer needs to attach.
    fn key(&self) -> Vec<u8>;
}

/// A way into memory that some PE has exposed.
pub trait Window: Send + Sync {
    /// The memory itself, if this process can address it.
    fn mapped(&self) -> Option<&Pages> {
        None
    }

    /// The length below which a put or get does better inside a batch.
    fn shortest_worthwhile(&self) -> usize {
        0
    }

    /// Whether it takes [`Access::Atomic`]. Those must then be atomic against the owner's
    /// processor too.
    fn has_atomics(&self) -> bool {
        self.mapped().is_some()
    }

    /// Starts `access` at byte `at`. Once it has taken effect or has failed, `done` is called: from
    /// this call, a later [`poll`](crate::Lamellae::poll) or [`close`](crate::Lamellae::close).
    /// `done` may send, wake and start further accesses.
    ///
    /// An access that is out of bounds or misaligned must fail.
    fn start(&self, at: usize, access: Access<'_>, done: Done);
}

impl fmt::Debug for dyn Memory + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

/// Leaves out the key.
impl fmt::Debug for dyn Exposed + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exposed").field("pages", self.pages()).finish_non_exhaustive()
    }
}

impl fmt::Debug for dyn Window + '_ {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("mapped", &self.mapped()).finish_non_exhaustive()
    }
}

/// Receives the outcome of an [`Access`]: an atomic's previous value, or else 0.
pub type Done = Box<dyn FnOnce(Result<u64>) + Send>;

/// A one-sided operation. It owns whatever local memory it needs once it has started.
#[non_exhaustive]
#[derive(Debug)]
pub enum Access<'a> {
    /// Copies these bytes to the window. They are read only while it starts.
    Write(&'a [u8]),
    /// Copies these bytes to the window. They may be read until the access is done.
    Put(Pages),
    /// Fills these bytes from the window.
    Get(Pages),
    /// Updates one aligned word, atomically against every other `Atomic` of that width.
    Atomic(Width, AtomicOp),
}

/// The window of a transport whose peers map the memory. Every access is done when it has started.
impl Window for Pages {
    fn mapped(&self) -> Option<&Pages> {
        Some(self)
    }

    fn start(&self, at: usize, access: Access<'_>, done: Done) {
        done(match access {
            Access::Write(bytes) => self.write(at, bytes).map(|()| 0),
            Access::Put(from) => self.copy_from(at, &from, 0, from.len()).map(|()| 0),
            Access::Get(into) => into.copy_from(0, self, at, into.len()).map(|()| 0),
            Access::Atomic(width, op) => self.atomic(at, width, op),
        });
    }
}
