//! The one error type.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde::de;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The result of a call to the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// A PE that the call needs has died, panicked in `main` or shut down.
    PeerFailed,
    /// A handler, a task or a `Serialize` implementation panicked.
    Panicked,
    /// A rank is not in the team.
    InvalidPe,
    /// An index or a range is out of bounds, or the lengths in one PE's own call do not fit.
    OutOfBounds,
    /// PEs disagree about a collective, a tagged transfer or the program they run, as when a buffer
    /// does not fit what they exchange. Or a call was made where it could never finish.
    Mismatch,
    /// A message is larger than `LAMELLAR_MAX_MESSAGE`.
    TooLarge,
    /// Memory could not be had.
    OutOfMemory,
    /// A time limit passed.
    Timeout,
    /// A setting or an argument of a constructor is wrong, or the system refused something that the
    /// job needs.
    Config,
    /// A value could not be encoded or decoded.
    Codec,
    /// The network may have split, and this PE's side of it may not [go on](crate::Team::shrink).
    NoQuorum,
    /// A handler returned an `Err`, and nobody awaited its output.
    HandlerFailed,
    /// A file could not be read or written.
    Io,
    /// A file's contents are not what the program reads.
    InvalidData,
    /// An error of the program's own.
    Other,
}

/// A failure, with a message that names its cause. It can travel in messages and replies.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// let error = world.broadcast(99, &mut [0u8]).await.unwrap_err();
/// assert_eq!(error.kind(), lamellar::ErrorKind::InvalidPe);
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    pe: Option<usize>,
    message: String,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The world rank of the PE at fault, if there is one.
    pub fn pe(&self) -> Option<usize> {
        self.0.pe
    }

    /// An error that blames no PE, for a library or handler that reports in the runtime's terms.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, pe: None, message: message.into() }))
    }

    /// An error of the program's own, with the text of its causes. `.map_err(Error::other)?` takes any.
    #[cold]
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::of_dyn(&*error.into())
    }

    #[cold]
    pub(crate) fn of_dyn(error: &(dyn std::error::Error + 'static)) -> Self {
        if let Some(own) = error.downcast_ref::<Self>() {
            return own.clone();
        }
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            // Many errors repeat their cause in their own text.
            if !message.ends_with(&cause.to_string()) {
                message += &format!(": {cause}");
            }
        }
        let kind = match error.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
            Some(std::io::ErrorKind::InvalidData) => ErrorKind::InvalidData,
            Some(_) => ErrorKind::Io,
            None => ErrorKind::Other,
        };
        Self::new(kind, message)
    }

    /// The same error, blaming the PE with world rank `pe`.
    #[must_use]
    pub fn with_pe(self, pe: usize) -> Self {
        Self::on_pe(self.kind(), pe, self.to_string())
    }

    #[cold]
    pub(crate) fn on_pe(kind: ErrorKind, pe: usize, message: impl Into<String>) -> Self {
        Self(Arc::new(Details { kind, pe: Some(pe), message: message.into() }))
    }

    /// Whether the error only says that some PE has left. Every survivor learns that anyway, and a
    /// second report would fail a job that has recovered.
    pub(crate) fn is_departure(&self) -> bool {
        self.kind() == ErrorKind::PeerFailed && self.pe().is_some()
    }

    /// Adds to the message that `others` more of the call's `things` failed.
    #[cold]
    pub(crate) fn first_of(self, others: usize, things: &str) -> Self {
        if others == 0 {
            return self;
        }
        let message = format!("{self}; {others} more of the call's {things} failed too");
        Self(Arc::new(Details { message, ..*self.0 }))
    }

    /// The error for a panic of `what` on `pe`.
    #[cold]
    pub(crate) fn panicked(what: impl fmt::Display, pe: usize, panic: Panic) -> Self {
        Self::on_pe(
            ErrorKind::Panicked,
            pe,
            format!("{what} panicked on PE {pe}: {}", panic_text(panic)),
        )
    }
}

/// What `catch_unwind` catches.
pub(crate) type Panic = Box<dyn Any + Send>;

/// Runs user code and catches its panic. The caller must repair any state that is left inconsistent.
#[inline]
pub(crate) fn catch<T>(code: impl FnOnce() -> T) -> Result<T, Panic> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(code))
}

pub(crate) fn panic_text(panic: Panic) -> String {
    let text = panic
        .downcast_ref::<&str>()
        .copied()
        .or(panic.downcast_ref::<String>().map(String::as_str));
    let text = text.unwrap_or("(the panic carried no message)").to_owned();
    // A payload's own `Drop` may panic too.
    std::mem::forget(catch(|| drop(panic)));
    text
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

/// Readable, because this is what `?` in `main` and `unwrap` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl std::error::Error for Error {}

/// The kind is a string here, since an enum's code would be compiled several times in each crate that sends
/// errors.
#[derive(Serialize, Deserialize)]
struct Encoded {
    kind: String,
    pe: Option<usize>,
    message: String,
}

impl Encoded {
    fn of(error: &Error) -> Self {
        Self { kind: format!("{:?}", error.kind()), pe: error.pe(), message: error.to_string() }
    }

    fn into_error(self) -> Result<Error, de::value::Error> {
        let Self { kind, pe, message } = self;
        let kind = ErrorKind::deserialize(de::value::StrDeserializer::new(&kind))?;
        Ok(Error(Arc::new(Details { kind, pe, message })))
    }
}

impl Serialize for Error {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Encoded::of(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Error {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Encoded::deserialize(deserializer)?.into_error().map_err(de::Error::custom)
    }
}

macro_rules! from_errors {
    ($($error:ty),*) => {$(
        impl From<$error> for Error {
            #[cold]
            fn from(error: $error) -> Self {
                Self::other(error)
            }
        }
    )*};
}

from_errors!(
    Box<dyn std::error::Error + Send + Sync>,
    std::io::Error,
    std::num::ParseIntError,
    std::num::ParseFloatError,
    std::num::TryFromIntError,
    std::str::Utf8Error,
    std::string::FromUtf8Error
);

impl From<lamellae::Error> for Error {
    #[cold]
    fn from(error: lamellae::Error) -> Self {
        let kind = match error.kind() {
            lamellae::ErrorKind::PeerFailed => ErrorKind::PeerFailed,
            lamellae::ErrorKind::Timeout => ErrorKind::Timeout,
            lamellae::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
            lamellae::ErrorKind::OutOfBounds => ErrorKind::OutOfBounds,
            _ => ErrorKind::Config,
        };
        Self(Arc::new(Details { kind, pe: error.pe(), message: error.to_string() }))
    }
}

#[cold]
pub(crate) fn forked_error() -> &'static Error {
    static ERROR: std::sync::LazyLock<Error> = std::sync::LazyLock::new(|| {
        Error::new(ErrorKind::PeerFailed, "the job cannot be reached from a forked child of a PE")
    });
    &ERROR
}
