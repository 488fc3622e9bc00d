//! Buffers for received bytes that have not been decoded yet.

use std::any::type_name;
use std::ops::Deref;

use lamellae::Lease;

use super::Engine;
use super::frame::Record;
use super::objects::handles::Scope;
use super::objects::trailer::Trailer;
use crate::base::codec::{self, Format, vector};
use crate::base::error::catch;
use crate::{Error, Result, Value};

const INLINE: usize = 30;

pub(crate) enum RecvBuf {
    /// A length and a payload short enough to need no allocation.
    Inline(u8, [u8; INLINE]),
    Pooled(Vec<u8>),
    /// Still in the transport's memory.
    Leased(Lease),
    WithTrailer(Box<(RecvBuf, Trailer)>),
}

impl Deref for RecvBuf {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Self::Pooled(buffer) => buffer,
            Self::Leased(lease) => lease,
            Self::WithTrailer(both) => &both.0,
        }
    }
}

impl RecvBuf {
    pub(crate) const EMPTY: Self = Self::Inline(0, [0; INLINE]);

    #[inline]
    pub(crate) fn format(&self) -> Format {
        match self {
            Self::WithTrailer(both) => both.1.format,
            _ => Format::Positional,
        }
    }

    /// Splits off the trailer. While the scope lives, this thread can decode the handles in the
    /// bytes.
    #[inline]
    pub(crate) fn open(self) -> (Self, Option<Scope>) {
        match self {
            Self::WithTrailer(both) => (both.0, Some(Scope::decoding(both.1.refs))),
            plain => (plain, None),
        }
    }
}

/// Keeps a copy of `bytes`.
#[inline]
pub(crate) fn copy(engine: &Engine, bytes: &[u8]) -> RecvBuf {
    let mut inline = [0; INLINE];
    match inline.get_mut(..bytes.len()) {
        Some(start) => {
            start.copy_from_slice(bytes);
            RecvBuf::Inline(bytes.len() as u8, inline)
        }
        None => RecvBuf::Pooled(engine.pool.join(&[bytes])),
    }
}

/// Keeps a frame's data: `staged` if it came that way, or else a copy of `rest`, which follows its head.
#[inline]
pub(crate) fn keep(engine: &Engine, rest: &[u8], staged: Option<Lease>) -> RecvBuf {
    staged.map_or_else(|| copy(engine, rest), RecvBuf::Leased)
}

/// As `keep`, into a buffer that is [empty](RecvBuf::EMPTY). Moving one just after filling it stalls
/// store forwarding, which is much of the cost of a short message.
#[inline(always)]
pub(crate) fn keep_in(empty: &mut RecvBuf, engine: &Engine, rest: &[u8], staged: Option<Lease>) {
    match (staged, empty) {
        (Some(lease), empty) => *empty = RecvBuf::Leased(lease),
        (None, RecvBuf::Inline(len, bytes)) if rest.len() <= INLINE => {
            *len = rest.len() as u8;
            bytes[..rest.len()].copy_from_slice(rest);
        }
        (None, empty) => *empty = RecvBuf::Pooled(engine.pool.join(&[rest])),
    }
}

/// Makes an [empty](RecvBuf::EMPTY) buffer hold `len` bytes, for the caller to fill.
#[inline(always)]
pub(crate) fn make_room_in<'a>(
    empty: &'a mut RecvBuf,
    engine: &Engine,
    len: usize,
) -> &'a mut [u8] {
    if len > INLINE {
        *empty = RecvBuf::Pooled(engine.pool.take(len));
    }
    match empty {
        RecvBuf::Inline(used, bytes) => {
            *used = len as u8;
            &mut bytes[..len]
        }
        RecvBuf::Pooled(buffer) => {
            buffer.resize(len, 0);
            buffer
        }
        _ => unreachable!("the buffer is empty"),
    }
}

/// As `recycle`, and leaves `received` to be dropped.
#[inline]
pub(crate) fn recycle_in_place(engine: &Engine, received: &mut RecvBuf) {
    if let RecvBuf::Pooled(buffer) = received {
        engine.pool.give(std::mem::take(buffer));
    }
}

/// Keeps a copy of a record from `source`, and takes over its handles.
#[inline]
pub(crate) fn copy_record(engine: &Engine, record: Record<'_>, source: usize) -> RecvBuf {
    if !record.has_trailer {
        return copy(engine, record.bytes);
    }
    let (value, trailer) = Trailer::adopt(record.bytes, engine, source);
    RecvBuf::WithTrailer(Box::new((copy(engine, value), trailer)))
}

#[inline]
pub(crate) fn recycle(engine: &Engine, mut received: RecvBuf) {
    recycle_in_place(engine, &mut received);
}

#[inline]
pub(crate) fn decode<T: Value>(engine: &Engine, mut received: RecvBuf) -> Result<T> {
    let format = received.format();
    let attachments = match &mut received {
        RecvBuf::WithTrailer(both) => both.1.attachments.take(),
        _ => None,
    };
    let (received, _scope) = received.open();
    let mut value = decode_bytes(engine, format, &received);
    recycle(engine, received);
    if let (Some(attachments), Ok(value)) = (attachments, &mut value) {
        attachments.put_back(|visitor| vector::visit(value, visitor));
    }
    value
}

#[inline]
pub(crate) fn decode_bytes<T: Value>(engine: &Engine, format: Format, bytes: &[u8]) -> Result<T> {
    catch(|| codec::decode_as(format, bytes)).unwrap_or_else(|panic| {
        Err(Error::panicked(format_args!("decoding `{}`", type_name::<T>()), engine.my_pe, panic))
    })
}
