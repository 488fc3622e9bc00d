//! The error type that serde sees.

use std::fmt::{self, Display};

use crate::{Error, ErrorKind};

/// Why a value could not be encoded or decoded.
#[derive(Debug)]
#[expect(clippy::box_collection, reason = "as one word, it is returned in a register")]
pub(super) struct Fault(Box<String>);

impl Fault {
    #[cold]
    #[inline(never)]
    pub(super) fn new(cause: &str) -> Self {
        Self(Box::new(cause.into()))
    }

    #[cold]
    pub(super) fn too_short() -> Self {
        Self::new("it reads more than it wrote")
    }

    #[cold]
    pub(super) fn too_long() -> Self {
        Self::new("it wrote more than it reads")
    }

    #[cold]
    pub(super) fn no_room() -> Self {
        Self::new("there is no room for it")
    }

    #[cold]
    pub(super) fn in_encoding(self, name: &str) -> Error {
        Error::new(ErrorKind::Codec, format!("cannot encode `{name}`: {self}"))
    }

    #[cold]
    pub(super) fn in_decoding(self, name: &str) -> Error {
        Error::new(ErrorKind::Codec, format!("cannot decode `{name}`: {self}"))
    }
}

impl Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Fault {}

impl serde::ser::Error for Fault {
    #[cold]
    fn custom<T: Display>(cause: T) -> Self {
        Self(Box::new(cause.to_string()))
    }
}

impl serde::de::Error for Fault {
    #[cold]
    fn custom<T: Display>(cause: T) -> Self {
        Self(Box::new(cause.to_string()))
    }
}
