//! Finding the `Err` in a handler's output, whose type the runtime knows only as a [`Value`].

use std::any::type_name;
use std::mem::discriminant;

use super::{Buffer, Fault, Format, Value, described, shape};
use crate::Error;
use crate::base::error::catch;

/// What a handler returned in an `Err`.
pub(crate) enum ReturnedError {
    Own(Error),
    Text(String),
}

/// Whether `T` is a `Result`. An optimised build works this out when it compiles.
#[inline(always)]
pub(crate) fn is_result<T>() -> bool {
    let result = type_name::<Result<(), ()>>();
    type_name::<T>().starts_with(&result[..result.len() - "(), ()>".len()])
}

#[inline(always)]
pub(crate) fn is_err<T>(output: &T) -> bool {
    let err = discriminant(&Err::<(), ()>(()));
    is_result::<T>() && shape::of_word(discriminant(output)) == shape::of_word(err)
}

/// Whether an encoded `Result` is an `Err`. It runs no user code.
#[inline]
pub(crate) fn is_encoded_err(format: Format, bytes: &[u8]) -> bool {
    match format {
        Format::Positional => bytes.first() == Some(&1),
        Format::Described => described::split_variant(bytes).is_some_and(|(name, _)| name == "Err"),
    }
}

/// The error in `output`, which is an `Err`. Its type need not implement `Display`, so the text is
/// made from what it serialises.
#[cold]
pub(crate) fn returned_error<T: Value>(output: &T) -> ReturnedError {
    error_written_by(type_name::<T>(), &|buffer| described::write(output, buffer))
}

fn error_written_by(
    name: &str,
    write: &dyn Fn(&mut Buffer<'_>) -> Result<(), Fault>,
) -> ReturnedError {
    let mut bytes = Vec::new();
    let written = catch(|| write(&mut Buffer::unlimited(&mut bytes)));
    let (Ok(Ok(())), Some((_, contents))) = (written, described::split_variant(&bytes)) else {
        return ReturnedError::Text("an error that cannot be encoded".into());
    };
    let is_own = name.ends_with(&format!(" {}>", type_name::<Error>()));
    match is_own.then(|| described::read(contents)) {
        Some(Ok(error)) => ReturnedError::Own(error),
        _ => ReturnedError::Text(described::to_text(contents)),
    }
}
