//! Encoding a value for one PE: its size limit, its handles, and a `Serialize` that fails or panics.

use std::any::type_name;

use super::Engine;
use crate::codec::{self, Buffer, Refusal, Value};
use crate::error::{Panic, catch};
use crate::objects::Trailer;
use crate::objects::handles::Scope;
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Encodes `value`, which must then be sent to `pe`, and says whether it has a trailer.
    pub(crate) fn encode_for<T: Value>(&self, pe: usize, value: &T) -> Result<(Vec<u8>, bool)> {
        let mut bytes = Vec::new();
        let has_trailer = self.encode_onto(&mut bytes, pe, value)?.append_if_needed(pe, &mut bytes);
        Ok((bytes, has_trailer))
    }

    /// Appends `value`, but not yet its trailer. If that fails, `bytes` is left as it was. This runs
    /// user code, so the caller must hold no lock.
    #[inline]
    pub(crate) fn encode_onto<T: Value>(
        &self,
        bytes: &mut Vec<u8>,
        pe: usize,
        value: &T,
    ) -> Result<Trailer> {
        self.encode_within(self.limits.max_message, bytes, pe, value)
    }

    #[inline]
    pub(super) fn encode_within<T: Value>(
        &self,
        longest: usize,
        bytes: &mut Vec<u8>,
        pe: usize,
        value: &T,
    ) -> Result<Trailer> {
        let (start, grow) = (bytes.len(), |bytes: &mut _, more| self.pool.grow(bytes, more));
        let mut buffer = Buffer::new(bytes, longest, &grow);
        let scope = std::mem::needs_drop::<T>().then(Scope::encoding);
        let encoded = catch(|| {
            let format = codec::encode(value, &mut buffer, &self.shapes, Scope::decoding_outgoing)?;
            let mut trailer = Trailer { format, holds: scope.map_or(Vec::new(), Scope::finish) };
            if !trailer.holds.is_empty() {
                trailer.prepare(self, pe)?;
            }
            Ok(trailer)
        });
        match (buffer.refusal(), encoded) {
            (None, Ok(Ok(trailer))) => Ok(trailer),
            (refusal, encoded) => {
                Err(self.withdraw(bytes, start, type_name::<T>(), refusal, encoded))
            }
        }
    }

    /// Tries what sending `value` to `pe` would do to it: encoding it, and decoding it again.
    pub(crate) fn check_sendable<T: Value>(&self, pe: usize, value: &T) -> Result<()> {
        let mut bytes = self.pool.take(0);
        let checked = self.encode_onto(&mut bytes, pe, value).and_then(|trailer| {
            let _handles = Scope::decoding(trailer.holds);
            self.decode_bytes::<T>(trailer.format, &bytes).map(drop)
        });
        self.pool.give(bytes);
        checked
    }

    /// Removes a value that could not be encoded, and says why.
    #[cold]
    fn withdraw(
        &self,
        bytes: &mut Vec<u8>,
        start: usize,
        name: &str,
        refusal: Option<Refusal>,
        encoded: Result<Result<Trailer>, Panic>,
    ) -> Error {
        bytes.truncate(start);
        bytes.shrink_to(self.limits.batch.next_power_of_two());
        match (refusal, encoded) {
            (Some(Refusal::OutOfMemory), _) => {
                Error::new(ErrorKind::OutOfMemory, format!("there is no memory to encode `{name}`"))
            }
            (None, Err(panic)) => {
                Error::panicked(format_args!("encoding `{name}`"), self.my_pe, panic)
            }
            (None, Ok(Err(error))) => error,
            _ => {
                let limit = self.limits.max_message;
                let message = format!(
                    "this `{name}` takes more than LAMELLAR_MAX_MESSAGE, which is {limit} bytes, so PE {} \
                     cannot send it; raise that, or use a call on slices, which have no limit",
                    self.my_pe
                );
                Error::on_pe(ErrorKind::TooLarge, self.my_pe, message)
            }
        }
    }
}
