//! How values become bytes. This is the only file that names bincode.

pub mod bulk;

use std::any::type_name;

use bincode::config::{Configuration, Fixint, LittleEndian};
use bincode::enc::write::Writer;
use bincode::error::{DecodeError, EncodeError};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::catch;
use crate::{Error, ErrorKind, Result};

/// A value that can travel in a message.
pub trait Value: Serialize + DeserializeOwned + Send + 'static {}

impl<T: Serialize + DeserializeOwned + Send + 'static> Value for T {}

const FORMAT: Configuration<LittleEndian, Fixint> = bincode::config::legacy();

/// Where encoded bytes go.
pub(crate) trait Sink {
    /// Appends `bytes`, or returns `false` if they cannot be taken.
    #[must_use]
    fn put(&mut self, bytes: &[u8]) -> bool;
}

impl Sink for Vec<u8> {
    fn put(&mut self, bytes: &[u8]) -> bool {
        self.extend_from_slice(bytes);
        true
    }
}

/// Takes a short value. The slice is what remains free.
impl Sink for &mut [u8] {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> bool {
        self.split_off_mut(..bytes.len()).map(|room| room.copy_from_slice(bytes)).is_some()
    }
}

struct SinkWriter<'a, S>(&'a mut S);

impl<S: Sink> Writer for SinkWriter<'_, S> {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> Result<(), EncodeError> {
        if self.0.put(bytes) { Ok(()) } else { Err(EncodeError::UnexpectedEnd) }
    }
}

/// Gives a value that is itself a vector of numbers, as many replies are, the one-copy form.
#[derive(Serialize)]
#[serde(transparent)]
struct Outgoing<'a, T: Serialize + 'static>(#[serde(serialize_with = "serialize_borrowed")] &'a T);

#[inline]
fn serialize_borrowed<T: Serialize + 'static, S: serde::Serializer>(
    value: &&T,
    to: S,
) -> Result<S::Ok, S::Error> {
    bulk::serialize(*value, to)
}

/// A value that keeps the one-copy form inside another.
#[derive(Serialize, Deserialize)]
#[serde(transparent, bound = "T: Value")]
pub(crate) struct Whole<T>(#[serde(with = "bulk")] pub(crate) T);

#[inline]
pub(crate) fn encode<T: Value>(value: &T, sink: &mut impl Sink) -> Result<()> {
    bincode::serde::encode_into_writer(Outgoing(value), SinkWriter(sink), FORMAT)
        .map_err(|cause| unencodable(type_name::<T>(), cause))
}

/// The most that plain data may take when encoded on the stack.
pub(crate) const PLAIN_BYTES: usize = 96;

/// Encodes small, plain data from byte `at` on, and returns where it ends. The compiler can work
/// that out. Anything else, and any failure, gives `None` and is left to [`encode`].
#[inline(always)]
pub(crate) fn encode_plain<T: Value>(
    value: &T,
    scratch: &mut [u8; PLAIN_BYTES],
    at: usize,
) -> Option<usize> {
    if const { std::mem::needs_drop::<T>() || size_of::<T>() > PLAIN_BYTES / 2 } {
        return None;
    }
    let mut free = &mut scratch[at..];
    let encode =
        || bincode::serde::encode_into_writer(value, SinkWriter(&mut free), FORMAT).map_err(drop);
    if !matches!(catch(encode), Ok(Ok(()))) {
        std::hint::cold_path();
        return None;
    }
    Some(PLAIN_BYTES - free.len())
}

pub(crate) fn to_bytes<T: Value>(value: &T) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    encode(value, &mut bytes).map(|()| bytes)
}

#[inline]
pub(crate) fn decode<T: Value>(mut bytes: &[u8]) -> Result<T> {
    let value = decode_next(&mut bytes)?;
    if !bytes.is_empty() {
        return Err(undecodable(
            type_name::<T>(),
            DecodeError::Other("it wrote more than it reads"),
        ));
    }
    Ok(value)
}

/// Takes one value from the front of `bytes`.
#[inline(always)]
pub(crate) fn decode_next<T: Value>(bytes: &mut &[u8]) -> Result<T> {
    let (Whole(value), read) = bincode::serde::borrow_decode_from_slice(bytes, FORMAT)
        .map_err(|cause| undecodable(type_name::<T>(), cause))?;
    *bytes = &bytes[read..];
    Ok(value)
}

#[cold]
fn unencodable(name: &str, cause: EncodeError) -> Error {
    let cause = match cause {
        EncodeError::OtherString(text) => text,
        EncodeError::Serde(_) => {
            "a sequence or map must know its length, so `flatten` cannot be used".into()
        }
        other => other.to_string(),
    };
    Error::new(ErrorKind::Codec, format!("cannot encode `{name}`: {cause}"))
}

#[cold]
fn undecodable(name: &str, cause: DecodeError) -> Error {
    let cause = match cause {
        DecodeError::OtherString(text) => text,
        DecodeError::Other(text) => text.into(),
        DecodeError::UnexpectedEnd { .. } => "it reads more than it wrote".into(),
        DecodeError::Serde(_) => {
            "the format does not describe itself, as `untagged` and `tag` need".into()
        }
        other => other.to_string(),
    };
    Error::new(ErrorKind::Codec, format!("cannot decode `{name}`: {cause}"))
}

/// Decodes one of the runtime's own values, which only the same binary can have sent.
pub(crate) fn decode_own<T: Value>(bytes: &[u8]) -> T {
    decode(bytes).expect("the runtime's own values can be decoded")
}
