//! Which PE reads what.
//!
//! Each PE reads its own range of a plain file. Files that cannot be cut, such as gzipped ones, are
//! dealt out: with fewer files than PEs, several PEs parse one and take its pieces in turn. PE 0
//! alone reads a pipe, which gives each byte to only one reader.

use std::ffi::OsString;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::{fs, io};

use lamellar::io::Input;
use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

use crate::records::{END, Format, Records};
use crate::scanner::Scanner;
use crate::{Failure, split};

/// This PE's part of one input.
pub struct Share<'a> {
    /// The input as the user named it.
    pub name: &'a Path,
    path: PathBuf,
    part: Part,
    shows_progress: bool,
}

enum Part {
    Nothing,
    Range(Format, Range<u64>),
    Whole { readers: usize, turn: usize },
}

impl<'a> Share<'a> {
    /// This PE's share of each input. Collective. A missing input fails here, before any time is
    /// spent on the others, and so does a pipe that is to be `read_twice`.
    pub async fn plan(
        team: &Team,
        names: &'a [PathBuf],
        read_twice: bool,
    ) -> Result<Vec<Self>, Failure> {
        let (me, groups) = (team.my_pe(), team.num_pes().min(names.len()));
        let my_group = me % groups;
        let readers = (team.num_pes() - my_group).div_ceil(groups);

        // PE 0 says what the names stand for, since `/dev/stdin` means something else on every PE.
        let inspect = |name: &PathBuf| {
            RegularFile::find(name, read_twice).map_err(|cause| describe(name, cause))
        };
        let files = (me == 0).then(|| names.iter().map(inspect).collect::<Result<Vec<_>, _>>());
        let files = team.broadcast_value(0, files).await??;

        let mut shares = Vec::new();
        for (index, (name, file)) in names.iter().zip(files).enumerate() {
            let Some(RegularFile { path, format, plain_length }) = file else {
                let part =
                    if me == 0 { Part::Whole { readers: 1, turn: 0 } } else { Part::Nothing };
                shares.push(Self { name, path: name.clone(), part, shows_progress: me == 0 });
                continue;
            };
            let path = PathBuf::from(path);
            let range = match plain_length {
                Some(length) => split::my_range(team, &path, format, length).await?,
                None => None,
            };
            let part = match range {
                Some(bytes) if !bytes.is_empty() => Part::Range(format, bytes),
                None if index % groups == my_group => Part::Whole { readers, turn: me / groups },
                _ => Part::Nothing,
            };
            shares.push(Self { name, path, part, shows_progress: me == 0 });
        }
        Ok(shares)
    }

    /// The records, unless this PE has none to read.
    pub fn open(&self) -> io::Result<Option<Records>> {
        let watched =
            |input: Input, len| if self.shows_progress { input.with_progress(len) } else { input };
        match &self.part {
            Part::Nothing => Ok(None),
            Part::Range(format, bytes) => {
                let len = bytes.end.min(fs::metadata(&self.path)?.len()).checked_sub(bytes.start);
                let input = watched(Input::open_part(&self.path, bytes.start..END)?, len);
                Ok(Some(Records::new(Scanner::new(input, bytes.start), *format, bytes.end)))
            }
            Part::Whole { .. } => Records::open(watched(Input::open(&self.path)?, None)).map(Some),
        }
    }

    /// Whether piece number `piece` of the records is this PE's, and not another reader's.
    pub fn takes(&self, piece: usize) -> bool {
        match self.part {
            Part::Whole { readers, turn } => piece % readers == turn,
            _ => true,
        }
    }
}

/// Says which input a failure is about.
pub fn describe(name: &Path, cause: impl std::fmt::Display) -> String {
    format!("{}: {cause}", name.display())
}

#[derive(Serialize, Deserialize)]
struct RegularFile {
    /// Any PE can open this. Unlike a `PathBuf`, it can travel even if it is not UTF-8.
    path: OsString,
    format: Format,
    /// Its length, unless it is compressed or in UTF-16.
    plain_length: Option<u64>,
}

impl RegularFile {
    /// Gives `None` for a pipe or the like, unless a regular file `is_needed`.
    fn find(name: &Path, is_needed: bool) -> io::Result<Option<Self>> {
        if name != Path::new("-") {
            let metadata = fs::metadata(name)?;
            if metadata.is_dir() {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            if let Some(path) = fs::canonicalize(name).ok().filter(|_| metadata.is_file()) {
                let input = Input::open(&path)?;
                let plain_length = input.is_plain().then_some(metadata.len());
                let format = Format::detect(&mut Scanner::new(input, 0))?;
                return Ok(Some(Self { path: path.into(), format, plain_length }));
            }
        }
        if is_needed {
            let cause = "--median-below reads its input twice, which a pipe does not allow: \
                         save it to a file, and name that";
            return Err(io::Error::other(cause));
        }
        Ok(None)
    }
}
