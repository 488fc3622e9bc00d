//! How values become bytes.
//!
//! A value travels in one of two formats. The [positional] one is bincode's: compact and quick, but
//! right only if `Deserialize` reads exactly what `Serialize` wrote, in the same order. The
//! [described] one carries names and kinds, and is read as JSON would be. The sender uses the first
//! for every value whose [shapes](shape) it has seen the type read back, and else the second.

mod buffer;
pub mod bulk;
mod depth;
mod described;
mod fault;
pub mod packed;
pub(crate) mod positional;
mod returned_error;
mod shape;
#[cfg(test)]
mod tests;
pub mod vector;

use std::any::type_name;

pub(crate) use buffer::{Buffer, Refusal};
use fault::Fault;
use lamellae::newer_std::cold_path;
use positional::{Copier, Recording, Scratch};
pub(crate) use returned_error::{ReturnedError, is_encoded_err, is_err, is_result, returned_error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize, Serializer};
pub(crate) use shape::{Shapes, of_word};

use crate::Result;
use crate::base::error::catch;

/// A value that can travel in a message.
///
/// Whatever round-trips through `serde_json` arrives equal. The runtime may call a value's
/// `Serialize` more than once, and may decode and drop a copy on the sending PE.
pub trait Value: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Value for T {}

/// How a value was encoded. Its bytes do not say, so whatever carries them must.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Positional,
    Described,
}

/// Gives a value that is itself a vector of numbers, as many replies are, the one-copy form.
struct Outgoing<'a, T>(&'a T);

impl<T: Serialize + 'static> Serialize for Outgoing<'_, T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        bulk::serialize(self.0, serializer)
    }
}

/// A value that keeps the one-copy form inside another.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "T: Value")]
pub(crate) struct Whole<T>(#[serde(with = "bulk")] pub(crate) T);

/// Appends `value` in the format that suits it. While the guard from `admit_handles` lives, this
/// thread must be able to decode the handles that it has just encoded.
#[inline]
pub(crate) fn encode<T: Value, G>(
    value: &T,
    buffer: &mut Buffer<'_>,
    shapes: &Shapes,
    admit_handles: fn() -> G,
) -> Result<Format> {
    if !shapes.is_described::<T>() {
        let mut recording = Recording::new(buffer, Some(shapes));
        let written = positional::write(value, &mut recording);
        let (unverified, is_unsuitable) = recording.finish();
        if !is_unsuitable {
            written.map_err(|fault| fault.in_encoding(type_name::<T>()))?;
            if unverified.is_empty() {
                return Ok(Format::Positional);
            }
            let _handles = admit_handles();
            if positional::verify(Copier::of::<T>(), buffer.written(), &unverified, shapes) {
                return Ok(Format::Positional);
            }
        }
        log_described(type_name::<T>());
        shapes.mark_described::<T>();
        buffer.restart();
    }
    described::write(&Outgoing(value), buffer)
        .map_err(|fault| fault.in_encoding(type_name::<T>()))?;
    Ok(Format::Described)
}

#[cold]
fn log_described(name: &str) {
    tracing::debug!(target: "lamellar", "`{name}` travels with its names");
}

/// The most that plain data may take when encoded on the stack.
pub(crate) const PLAIN_BYTES: usize = 96;

/// Encodes small, plain data by position from byte `at` on, and returns where it ends. The compiler
/// can work that out. Anything else, a new shape and any failure give `None` and are left to
/// [`encode`].
#[inline(always)]
pub(crate) fn encode_plain<T: Value>(
    value: &T,
    shapes: &Shapes,
    scratch: &mut [u8; PLAIN_BYTES],
    at: usize,
) -> Option<usize> {
    if const { std::mem::needs_drop::<T>() || size_of::<T>() > PLAIN_BYTES / 2 } {
        return None;
    }
    let mut output = Scratch { free: &mut scratch[at..], shapes };
    if !matches!(catch(|| positional::write(value, &mut output).map_err(drop)), Ok(Ok(()))) {
        cold_path();
        return None;
    }
    Some(PLAIN_BYTES - output.free.len())
}

/// Encodes one of the runtime's own values, whose types are known to suit the positional format.
pub(crate) fn to_bytes<T: Value>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    positional::write(value, &mut Recording::new(&mut Buffer::unlimited(&mut bytes), None))
        .map_err(|fault| fault.in_encoding(type_name::<T>()))?;
    Ok(bytes)
}

#[inline]
pub(crate) fn decode_as<T: Value>(format: Format, bytes: &[u8]) -> Result<T> {
    match format {
        Format::Positional => decode(bytes),
        Format::Described => decode_described(bytes),
    }
}

#[inline(never)]
fn decode_described<T: Value>(bytes: &[u8]) -> Result<T> {
    let Whole(value) =
        described::read(bytes).map_err(|fault| fault.in_decoding(type_name::<T>()))?;
    Ok(value)
}

/// Decodes a positional value that takes all of `bytes`.
#[inline(always)]
pub(crate) fn decode<T: Value>(mut bytes: &[u8]) -> Result<T> {
    let len = bytes.len();
    decode_next(&mut bytes, len)
}

/// Takes a positional value of `len` bytes from the front of `bytes`.
#[inline(always)]
pub(crate) fn decode_next<T: Value>(bytes: &mut &[u8], len: usize) -> Result<T> {
    let fault = match positional::read(bytes) {
        Ok((value, rest)) if bytes.len() - rest.len() == len => {
            *bytes = rest;
            return Ok(value);
        }
        Ok((_, rest)) if bytes.len() - rest.len() < len => Fault::too_long(),
        Ok(_) => Fault::too_short(),
        Err(fault) => fault,
    };
    Err(fault.in_decoding(type_name::<T>()))
}

/// Decodes an `(H, K, V)` that takes all of `bytes`. The `K` goes in `key`, and reuses the memory of
/// the one there if it can.
#[inline(always)]
pub(crate) fn decode_keyed<H: Value, K: Value, V: Value>(
    format: Format,
    bytes: &[u8],
    key: &mut Option<K>,
) -> Result<(H, V)> {
    if format == Format::Described {
        let (head, its_key, value) = decode_described(bytes)?;
        *key = Some(its_key);
        return Ok((head, value));
    }
    let fault = match positional::read_keyed(bytes, key) {
        Ok((rest, [])) => return Ok(rest),
        Ok(_) => Fault::too_long(),
        Err(fault) => fault,
    };
    Err(fault.in_decoding(type_name::<(K, V)>()))
}

/// The bytes of `value` in the described format, which tells `Some(None)` from `None`.
pub fn described_len<T: Value>(value: &T) -> Result<usize> {
    let mut bytes = Vec::new();
    described::write(value, &mut Buffer::unlimited(&mut bytes))
        .map_err(|fault| fault.in_encoding(type_name::<T>()))?;
    Ok(bytes.len())
}

/// As [`to_bytes`], for a value that holds nothing of a user's, and so cannot fail.
pub(crate) fn encode_own<T: Value>(value: &T) -> Vec<u8> {
    to_bytes(value).expect("the runtime's own values can be encoded")
}

/// Decodes one of the runtime's own values, which only the same binary can have sent.
pub(crate) fn decode_own<T: Value>(bytes: &[u8]) -> T {
    decode(bytes).expect("the runtime's own values can be decoded")
}
