//! The parts of the other containers: sequences of MessagePack items.

use std::any::type_name;
use std::fmt::Display;
use std::path::PathBuf;

use lamellar_core::support::described_len;

use super::manifest::Part;
use super::part::{BLOCK, PART_BYTES, PartWriter};
use super::{Saved, Saving, invalid};
use crate::{Error, ErrorKind, Result, Value};

const NIL: u8 = 0xc0;
const ARRAY_OF_TWO: u8 = 0x92;
/// A load allows more, so a pair around an item does no harm.
const DEEPEST: usize = 128;

fn unsavable<T>(cause: impl Display) -> Error {
    Error::new(ErrorKind::Codec, format!("a `{}` cannot be saved: {cause}", type_name::<T>()))
}

fn encode<T: Value>(item: &T, to: &mut Vec<u8>) -> Result<()> {
    rmp_serde::encode::write_named(to, item).map_err(unsavable::<T>)
}

/// The same for the same bytes in any order, since a `HashMap` loads in another.
fn digest(bytes: &[u8]) -> u64 {
    bytes.iter().map(|&byte| (u64::from(byte) + 256).pow(5)).fold(0, u64::wrapping_add)
}

/// Decodes what has just been encoded, so that no checkpoint is made that would not load.
fn check_item<T: Value>(item: &T, encoded: &[u8], scratch: &mut Vec<u8>) -> Result<()> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(encoded);
    decoder.set_max_depth(DEEPEST);
    let decoded = T::deserialize(&mut decoder)
        .map_err(|cause| unsavable::<T>(format!("it would not load: {cause}")))?;
    scratch.clear();
    encode(&decoded, scratch)?;
    // `None`, `Some(None)` and `Some(())` are all a nil.
    if digest(encoded) != digest(scratch)
        || encoded.contains(&NIL) && described_len(item)? != described_len(&decoded)?
    {
        return Err(unsavable::<T>("it would load as another value, as `Some(None)` does"));
    }
    Ok(())
}

/// Writes one member's parts.
pub(crate) struct ItemWriter<'a> {
    saving: &'a Saving<'a>,
    parts: Vec<Part>,
    open: Option<PartWriter>,
    block: Vec<u8>,
    items_in_block: usize,
    scratch: Vec<u8>,
}

impl<'a> ItemWriter<'a> {
    /// Passes each of `items` to `encode`, which writes it.
    pub(crate) fn write_all<T>(
        saving: &'a Saving<'a>,
        items: impl Iterator<Item = T>,
        mut encode: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<Vec<Part>> {
        let mut writer = Self {
            saving,
            parts: Vec::new(),
            open: None,
            block: Vec::new(),
            items_in_block: 0,
            scratch: Vec::new(),
        };
        for item in items {
            encode(&mut writer, item)?;
            writer.items_in_block += 1;
            if writer.block.len() >= BLOCK {
                writer.write_block()?;
            }
        }
        if writer.items_in_block > 0 {
            writer.write_block()?;
        }
        writer.parts.extend(writer.open.map(PartWriter::finish).transpose()?);
        Ok(writer.parts)
    }

    pub(crate) fn value<T: Value>(&mut self, value: &T) -> Result<()> {
        let start = self.block.len();
        encode(value, &mut self.block)?;
        check_item(value, &self.block[start..], &mut self.scratch)
    }

    pub(crate) fn pair<K: Value, V: Value>(&mut self, (key, value): (&K, &V)) -> Result<()> {
        self.block.push(ARRAY_OF_TWO);
        self.value(key)?;
        self.value(value)
    }

    fn write_block(&mut self) -> Result<()> {
        let mut part = match self.open.take() {
            Some(part) => part,
            None => self.saving.create_part(self.parts.len(), "msgpack")?,
        };
        part.write(&self.block, std::mem::take(&mut self.items_in_block))?;
        self.block.clear();
        if part.part.bytes >= PART_BYTES as u64 {
            self.parts.push(part.finish()?);
        } else {
            self.open = Some(part);
        }
        Ok(())
    }
}

/// A part whose checksum is right.
struct Verified {
    path: PathBuf,
    bytes: Vec<u8>,
    at: usize,
}

impl Verified {
    fn next<T: Value>(&mut self) -> Option<Result<T>> {
        let mut rest = self.bytes.get(self.at..).filter(|rest| !rest.is_empty())?;
        let item = rmp_serde::from_read(&mut rest).map_err(|cause| {
            invalid(&self.path, format!("an item is no `{}`: {cause}", type_name::<T>()))
        });
        self.at = if item.is_ok() { self.bytes.len() - rest.len() } else { usize::MAX };
        Some(item)
    }
}

impl Saved<'_> {
    /// This member's share of the items. It holds one part at a time.
    pub(crate) fn own_items<T: Value>(&self) -> impl Iterator<Item = Result<T>> + Send {
        let (mut parts, mut open) = (self.own_parts(), None::<Verified>);
        std::iter::from_fn(move || {
            loop {
                if let Some(item) = open.as_mut().and_then(Verified::next) {
                    return Some(item);
                }
                open = None;
                match self.read_whole(parts.next()?.1) {
                    Ok(part) => open = Some(part),
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }

    fn read_whole(&self, part: &Part) -> Result<Verified> {
        let (mut reader, mut bytes) = (self.open_part(part)?, vec![0; part.bytes as usize]);
        reader.read(&mut bytes)?;
        reader.verify()?;
        Ok(Verified { path: reader.path, bytes, at: 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_would_load_as_its_default_is_refused() {
        #[derive(serde::Serialize, serde::Deserialize)]
        struct Renamed {
            #[serde(rename(serialize = "other"), default)]
            field: u8,
        }

        let (item, mut encoded) = (Renamed { field: 5 }, Vec::new());
        encode(&item, &mut encoded).unwrap();
        let error = check_item(&item, &encoded, &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("another value"), "{error}");
    }
}
