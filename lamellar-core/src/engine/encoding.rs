//! Encoding a value for one PE: its size limit, its handles, and a `Serialize` that fails or panics.

use std::any::type_name;

use super::objects::handles::Scope;
use super::objects::trailer::Trailer;
use super::{Engine, received};
use crate::base::codec::{self, Buffer, Refusal, Value};
use crate::base::error::{Panic, catch};
use crate::{Error, ErrorKind, Result};

/// Encodes `value`, and returns the bytes and whether they end in a trailer. The bytes must then be
/// sent to `pe`, since references have been acquired for it.
pub(crate) fn encode_for<T: Value>(
    engine: &Engine,
    pe: usize,
    value: &T,
) -> Result<(Vec<u8>, bool)> {
    let mut bytes = Vec::new();
    let has_trailer = encode_onto(engine, &mut bytes, pe, value)?.append_if_needed(pe, &mut bytes);
    Ok((bytes, has_trailer))
}

/// Appends `value`, but not yet its trailer. If that fails, `bytes` is left as it was. This runs
/// user code, so the caller must hold no lock.
#[inline]
pub(crate) fn encode_onto<T: Value>(
    engine: &Engine,
    bytes: &mut Vec<u8>,
    pe: usize,
    value: &T,
) -> Result<Trailer> {
    encode_within(engine, engine.limits.max_message, bytes, pe, value)
}

#[inline]
pub(super) fn encode_within<T: Value>(
    engine: &Engine,
    max_len: usize,
    bytes: &mut Vec<u8>,
    pe: usize,
    value: &T,
) -> Result<Trailer> {
    let (start, grow) = (bytes.len(), |bytes: &mut _, more| engine.pool.grow(bytes, more));
    let mut buffer = Buffer::new(bytes, max_len, &grow);
    let scope = std::mem::needs_drop::<T>().then(Scope::encoding);
    let encoded = catch(|| {
        let format = codec::encode(value, &mut buffer, &engine.shapes, Scope::decoding_outgoing)?;
        let mut trailer =
            Trailer { format, refs: scope.map_or(Vec::new(), Scope::finish), attachments: None };
        if !trailer.refs.is_empty() {
            trailer.prepare(engine, pe)?;
        }
        Ok(trailer)
    });
    match (buffer.refusal(), encoded) {
        (None, Ok(Ok(trailer))) => Ok(trailer),
        (refusal, encoded) => {
            Err(roll_back(engine, bytes, start, type_name::<T>(), refusal, encoded))
        }
    }
}

/// Checks that `value` could be sent to `pe`, by encoding and decoding it.
pub(crate) fn check_sendable<T: Value>(engine: &Engine, pe: usize, value: &T) -> Result<()> {
    let mut bytes = engine.pool.take(0);
    let checked = encode_onto(engine, &mut bytes, pe, value).and_then(|trailer| {
        let _handles = Scope::decoding(trailer.refs);
        received::decode_bytes::<T>(engine, trailer.format, &bytes).map(drop)
    });
    engine.pool.give(bytes);
    checked
}

/// Removes a partly encoded value from `bytes`, and returns the error.
#[cold]
fn roll_back(
    engine: &Engine,
    bytes: &mut Vec<u8>,
    start: usize,
    name: &str,
    refusal: Option<Refusal>,
    encoded: Result<Result<Trailer>, Panic>,
) -> Error {
    bytes.truncate(start);
    bytes.shrink_to(engine.limits.batch.next_power_of_two());
    match (refusal, encoded) {
        (Some(Refusal::OutOfMemory), _) => {
            Error::new(ErrorKind::OutOfMemory, format!("there is no memory to encode `{name}`"))
        }
        (None, Err(panic)) => {
            Error::panicked(format_args!("encoding `{name}`"), engine.my_pe, panic)
        }
        (None, Ok(Err(error))) => error,
        _ => {
            let limit = engine.limits.max_message;
            let message = format!(
                "this `{name}` takes more than LAMELLAR_MAX_MESSAGE, which is {limit} bytes, so PE {} \
                 cannot send it; raise that, or use a call on slices, which have no limit",
                engine.my_pe
            );
            Error::on_pe(ErrorKind::TooLarge, engine.my_pe, message)
        }
    }
}
