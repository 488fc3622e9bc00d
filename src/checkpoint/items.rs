//! The parts of the other containers: sequences of CBOR items.

use std::any::type_name;
use std::fmt::Display;
use std::path::PathBuf;

use cbor4ii::core::dec::Read;
use cbor4ii::core::utils::SliceReader;
use cbor4ii::serde::Deserializer;
use lamellar_core::support::described_len;

use super::manifest::Part;
use super::part::{BLOCK, PART_BYTES, PartWriter};
use super::{Saved, Saving, invalid};
use crate::{Error, ErrorKind, Result, Value};

const NULL: u8 = 0xf6;
const ARRAY_OF_TWO: u8 = 0x82;

fn unsavable<T>(cause: impl Display) -> Error {
    Error::new(ErrorKind::Codec, format!("a `{}` cannot be saved: {cause}", type_name::<T>()))
}

/// Decodes what has just been encoded, so that no checkpoint is made that would not load.
fn check_item<T: Value>(item: &T, encoded: &[u8]) -> Result<()> {
    let decoded: T = cbor4ii::serde::from_slice(encoded)
        .map_err(|cause| unsavable::<T>(format!("it would not load: {cause}")))?;
    // Only a null can come back as another value.
    if encoded.contains(&NULL) && described_len(item)? != described_len(&decoded)? {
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
}

impl<'a> ItemWriter<'a> {
    /// Passes each of `items` to `encode`, which writes it.
    pub(crate) fn write_all<T>(
        saving: &'a Saving<'a>,
        items: impl Iterator<Item = T>,
        mut encode: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<Vec<Part>> {
        let mut writer =
            Self { saving, parts: Vec::new(), open: None, block: Vec::new(), items_in_block: 0 };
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
        self.block = cbor4ii::serde::to_vec(std::mem::take(&mut self.block), value)
            .map_err(unsavable::<T>)?;
        check_item(value, &self.block[start..])
    }

    pub(crate) fn pair<K: Value, V: Value>(&mut self, (key, value): (&K, &V)) -> Result<()> {
        self.block.push(ARRAY_OF_TWO);
        self.value(key)?;
        self.value(value)
    }

    fn write_block(&mut self) -> Result<()> {
        let mut part = match self.open.take() {
            Some(part) => part,
            None => self.saving.create_part(self.parts.len(), "cbor")?,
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
        let rest = self.bytes.get(self.at..).filter(|rest| !rest.is_empty())?;
        let mut decoder = Deserializer::new(SliceReader::new(rest));
        let item = T::deserialize(&mut decoder).map_err(|cause| {
            invalid(&self.path, format!("an item is no `{}`: {cause}", type_name::<T>()))
        });
        let unread = decoder.into_inner().fill(usize::MAX).map_or(0, |it| it.as_ref().len());
        self.at = if item.is_ok() { self.bytes.len() - unread } else { usize::MAX };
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
