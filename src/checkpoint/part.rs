//! One file of a checkpoint, with its checksum.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crc32fast::Hasher;

use super::invalid;
use super::manifest::Part;
use crate::Result;
use crate::io::file_error;
use crate::io::write_behind::WriteBehind;

/// A part ends once it has so many bytes, so that more members can read than have written.
pub(super) const PART_BYTES: usize = 64 << 20;

/// The bytes of one read or write, which stay cached between their checksum and their copy.
pub(super) const BLOCK: usize = 512 << 10;

pub(super) struct PartWriter {
    output: WriteBehind,
    path: PathBuf,
    crc: Hasher,
    pub(super) part: Part,
}

impl PartWriter {
    pub(super) fn create(folder: &Path, name: String, rank: usize) -> Result<Self> {
        let path = folder.join(&name);
        let file = File::create_new(&path).map_err(file_error(&path))?;
        let part = Part { name, rank, items: 0, bytes: 0, crc: 0 };
        Ok(Self { output: WriteBehind::new(file, 0), path, crc: Hasher::new(), part })
    }

    /// Appends `bytes`, which hold so many `items`.
    pub(super) fn write(&mut self, bytes: &[u8], items: usize) -> Result<()> {
        self.crc.update(bytes);
        self.part.items += items;
        self.part.bytes += bytes.len() as u64;
        self.output.write_all(bytes).map_err(file_error(&self.path))
    }

    pub(super) fn finish(self) -> Result<Part> {
        self.output.file.sync_all().map_err(file_error(&self.path))?;
        Ok(Part { crc: self.crc.finalize(), ..self.part })
    }
}

pub(super) struct PartReader {
    file: File,
    pub(super) path: PathBuf,
    crc: Hasher,
    expected_crc: u32,
}

impl PartReader {
    pub(super) fn open(folder: &Path, part: &Part) -> Result<Self> {
        let path = folder.join(&part.name);
        let file = File::open(&path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => invalid(&path, "this part of the checkpoint is missing"),
            _ => file_error(&path)(error),
        })?;
        let (len, expected) = (file.metadata().map_err(file_error(&path))?.len(), part.bytes);
        if len != expected {
            return Err(invalid(
                &path,
                format!("it is damaged: it has {len} bytes, not {expected}"),
            ));
        }
        Ok(Self { file, path, crc: Hasher::new(), expected_crc: part.crc })
    }

    pub(super) fn read(&mut self, into: &mut [u8]) -> Result<()> {
        self.file.read_exact(into).map_err(file_error(&self.path))?;
        self.crc.update(into);
        Ok(())
    }

    /// Call this once all has been read.
    pub(super) fn verify(&self) -> Result<()> {
        if self.crc.clone().finalize() != self.expected_crc {
            return Err(invalid(&self.path, "it is damaged: its checksum is wrong"));
        }
        Ok(())
    }
}
