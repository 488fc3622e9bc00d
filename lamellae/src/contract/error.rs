//! The error type of transports, bootstraps and the launcher.

use std::fmt;

/// The result of a transport, bootstrap or launch call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The class of an [`Error`].
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// A setting is wrong, or the system refused something that the job needs.
    Config,
    /// A PE died, or left before it had joined.
    PeerFailed,
    /// A PE did not join in time.
    Timeout,
    /// Memory could not be mapped.
    OutOfMemory,
    /// An access reaches past the end of exposed memory, or is misaligned.
    OutOfBounds,
}

/// A failure, with a message that names its cause.
#[derive(Clone, Debug)]
#[cfg_attr(test, derive(PartialEq, Eq))]
pub struct Error {
    kind: ErrorKind,
    pe: Option<usize>,
    message: String,
}

impl Error {
    /// An error that concerns no PE in particular.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, pe: None, message: message.into() }
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Config, message)
    }

    /// Blames `pe`. The message should name it too.
    #[must_use]
    pub fn with_pe(self, pe: usize) -> Self {
        Self { pe: Some(pe), ..self }
    }

    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The PE at fault, if there is one.
    pub fn pe(&self) -> Option<usize> {
        self.pe
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Turns a failed system call into an error that says what was being done.
pub(crate) trait Context<T> {
    /// `action` completes the sentence "cannot ...".
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: Into<std::io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| refused(&action, cause.into()))
    }
}

#[cold]
fn refused(action: &dyn fmt::Display, cause: std::io::Error) -> Error {
    let kind = match cause.kind() {
        std::io::ErrorKind::OutOfMemory => ErrorKind::OutOfMemory,
        _ => ErrorKind::Config,
    };
    Error::new(kind, format!("cannot {action}: {cause}"))
}
