//! Finding the error in what a task or `main` has returned.

use std::any::{Any, type_name};
use std::error::Error as StdError;
use std::io;

use std::process::ExitCode;

use super::codec::is_err;
use crate::Error;

pub(crate) enum Returned<'a> {
    Own(&'a Error),
    /// The text of an error of another type.
    Other(String),
}

impl<'a> Returned<'a> {
    /// The error in `output`, if that is an `Err`. Only errors of a few known types can be read; for
    /// any other, the text names the output's type.
    pub(crate) fn error_in<T: 'static>(output: &'a T) -> Option<Self> {
        if !is_err(output) {
            return None;
        }
        let readable = Self::error_beside::<()>(output).or(Self::error_beside::<ExitCode>(output));
        readable.or_else(|| Some(Self::Other(format!("an `Err` of `{}`", type_name::<T>()))))
    }

    fn error_beside<T: 'static>(output: &'a dyn Any) -> Option<Self> {
        fn find<T: 'static, E: 'static>(output: &dyn Any) -> Option<&E> {
            output.downcast_ref::<Result<T, E>>()?.as_ref().err()
        }
        let of = |error: &'a (dyn StdError + 'static)| match error.downcast_ref() {
            Some(own) => Self::Own(own),
            None => Self::Other(error.to_string()),
        };
        if let Some(own) = find::<T, Error>(output) {
            Some(Self::Own(own))
        } else if let Some(error) = find::<T, io::Error>(output) {
            Some(of(error))
        } else if let Some(error) = find::<T, Box<dyn StdError>>(output) {
            Some(of(&**error))
        } else if let Some(error) = find::<T, Box<dyn StdError + Send + Sync>>(output) {
            Some(of(&**error))
        } else if let Some(text) = find::<T, String>(output) {
            Some(Self::Other(text.clone()))
        } else {
            find::<T, &str>(output).map(|&text| Self::Other(text.into()))
        }
    }

    pub(crate) fn into_text(self) -> String {
        match self {
            Self::Own(error) => error.to_string(),
            Self::Other(text) => text,
        }
    }
}
