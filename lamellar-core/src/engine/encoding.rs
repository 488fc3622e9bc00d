//! Encoding a value for one PE: its size limit, its handles, and a `Serialize` that fails or panics.

use std::any::type_name;

use super::Engine;
use super::sinks::RecordSink;
use crate::codec::{self, Value};
use crate::error::{Panic, catch};
use crate::objects::handles::{Scope, Trailer};
use crate::{Error, ErrorKind, Result};

impl Engine {
    /// Appends `value`, which must then be sent to `pe`, and returns whether it holds handles. If
    /// that fails, `buffer` is left as it was.
    #[inline]
    pub(crate) fn encode_onto<T: Value>(
        &self,
        buffer: &mut Vec<u8>,
        pe: usize,
        value: &T,
    ) -> Result<bool> {
        self.encode_within(self.limits.max_message, buffer, pe, value)
    }

    /// As `encode_onto`, into a buffer of its own.
    pub(crate) fn encode_for<T: Value>(&self, pe: usize, value: &T) -> Result<(Vec<u8>, bool)> {
        let mut bytes = Vec::new();
        self.encode_onto(&mut bytes, pe, value).map(|has_handles| (bytes, has_handles))
    }

    #[inline]
    pub(super) fn encode_within<T: Value>(
        &self,
        longest: usize,
        buffer: &mut Vec<u8>,
        pe: usize,
        value: &T,
    ) -> Result<bool> {
        let start = buffer.len();
        let limit = start.saturating_add(longest);
        let mut sink = RecordSink { buffer, pool: &self.pool, limit, refusal: None };
        let scope = std::mem::needs_drop::<T>().then(Scope::encoding);
        let encoded = catch(|| {
            codec::encode(value, &mut sink)?;
            scope.map_or(Ok(None), |scope| Trailer::of(scope.finish(), self, pe))
        });
        let refusal = sink.refusal;
        match encoded {
            Ok(Ok(trailer)) if refusal.is_none() && buffer.len() <= limit => {
                Ok(trailer.map(|trailer| trailer.lend(pe, buffer)).is_some())
            }
            _ => Err(self.withdraw(buffer, start, type_name::<T>(), refusal, encoded)),
        }
    }

    /// Removes a value that could not be encoded, and says why.
    #[cold]
    fn withdraw(
        &self,
        buffer: &mut Vec<u8>,
        start: usize,
        name: &str,
        refusal: Option<ErrorKind>,
        encoded: Result<Result<Option<Trailer>>, Panic>,
    ) -> Error {
        buffer.truncate(start);
        buffer.shrink_to(self.limits.batch.next_power_of_two());
        match (refusal, encoded) {
            (Some(ErrorKind::OutOfMemory), _) => {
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
