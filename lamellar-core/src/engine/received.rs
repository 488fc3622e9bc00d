//! Bytes that have arrived and wait to be used.

use std::any::type_name;
use std::ops::Deref;

use super::Engine;
use super::frame::Record;
use crate::codec::Format;
use crate::error::catch;
use crate::objects::Trailer;
use crate::objects::handles::Scope;
use crate::{Error, Result, Value, codec};

const INLINE: usize = 30;

pub(crate) enum RecvBuf {
    /// A few need no buffer.
    Inline(u8, [u8; INLINE]),
    Pooled(Vec<u8>),
    WithTrailer(Box<(RecvBuf, Trailer)>),
}

impl Deref for RecvBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Pooled(buffer) => buffer,
            Self::WithTrailer(both) => &both.0,
        }
    }
}

impl RecvBuf {
    #[inline]
    pub(crate) fn format(&self) -> Format {
        match self {
            Self::WithTrailer(both) => both.1.format,
            _ => Format::Positional,
        }
    }

    /// The bytes alone. While the scope lives, this thread can decode the handles in them.
    #[inline]
    pub(crate) fn open(self) -> (Self, Option<Scope>) {
        match self {
            Self::WithTrailer(both) => (both.0, Some(Scope::decoding(both.1.holds))),
            plain => (plain, None),
        }
    }
}

impl Engine {
    /// Keeps a copy of `bytes`.
    #[inline]
    pub(crate) fn hold(&self, bytes: &[u8]) -> RecvBuf {
        let mut inline = [0; INLINE];
        match inline.get_mut(..bytes.len()) {
            Some(start) => {
                start.copy_from_slice(bytes);
                RecvBuf::Inline(bytes.len() as u8, inline)
            }
            None => RecvBuf::Pooled(self.pool.join(&[bytes])),
        }
    }

    /// Keeps a copy of a record from `source`, and takes over its handles.
    #[inline]
    pub(crate) fn hold_record(&self, record: Record<'_>, source: usize) -> RecvBuf {
        if !record.has_trailer {
            return self.hold(record.bytes);
        }
        let (value, trailer) = Trailer::adopt(record.bytes, self, source);
        RecvBuf::WithTrailer(Box::new((self.hold(value), trailer)))
    }

    #[inline]
    pub(crate) fn recycle(&self, received: RecvBuf) {
        if let RecvBuf::Pooled(buffer) = received {
            self.pool.give(buffer);
        }
    }

    #[inline]
    pub(crate) fn decode<T: Value>(&self, received: RecvBuf) -> Result<T> {
        let format = received.format();
        let (received, _scope) = received.open();
        let value = self.decode_bytes(format, &received);
        self.recycle(received);
        value
    }

    #[inline]
    pub(crate) fn decode_bytes<T: Value>(&self, format: Format, bytes: &[u8]) -> Result<T> {
        catch(|| codec::decode_as(format, bytes)).unwrap_or_else(|panic| {
            Err(Error::panicked(format_args!("decoding `{}`", type_name::<T>()), self.my_pe, panic))
        })
    }
}
