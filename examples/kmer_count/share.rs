//! Which PE reads what.
//!
//! Files are dealt out to the PEs. With fewer files than PEs, several PEs parse one file and take
//! its pieces in turn. PE 0 alone reads a pipe, which gives each byte to only one reader.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use lamellar::prelude::*;

use crate::Failure;
use crate::input::STANDARD_INPUT;

/// This PE's part of one input.
pub struct Share<'a> {
    /// The input as the user named it.
    pub name: &'a Path,
    /// Where this PE finds it.
    pub path: PathBuf,
    readers: usize,
    pieces_to_skip: usize,
}

impl<'a> Share<'a> {
    /// This PE's shares. A missing input fails here, before any time is spent on the others.
    pub async fn plan(team: &Team, names: &'a [PathBuf]) -> Result<Vec<Self>, Failure> {
        let (me, groups) = (team.my_pe(), team.num_pes().min(names.len()));
        let my_group = me % groups;
        let readers = (team.num_pes() - my_group).div_ceil(groups);

        let mut shares = Vec::new();
        for (index, (name, file)) in names.iter().zip(locate(team, names).await?).enumerate() {
            match file {
                Some(path) if index % groups == my_group => {
                    shares.push(Self {
                        name,
                        path: path.into(),
                        readers,
                        pieces_to_skip: me / groups,
                    });
                }
                None if me == 0 => {
                    shares.push(Self { name, path: name.clone(), readers: 1, pieces_to_skip: 0 });
                }
                _ => {}
            }
        }
        Ok(shares)
    }

    /// Moves on by one piece of the input, and tells whether that piece is this PE's.
    pub fn takes_next_piece(&mut self) -> bool {
        let is_mine = self.pieces_to_skip == 0;
        self.pieces_to_skip = if is_mine { self.readers } else { self.pieces_to_skip } - 1;
        is_mine
    }
}

/// Asks PE 0 what the names stand for, since `/dev/stdin` means something else on every PE.
async fn locate(team: &Team, names: &[PathBuf]) -> Result<Vec<Option<OsString>>, Failure> {
    // Unlike a `PathBuf`, an `OsString` can travel even if it is not UTF-8.
    let names: Vec<OsString> = names.iter().map(OsString::from).collect();
    let question = remote!(|_, names: Vec<OsString>| -> Result<Vec<Option<OsString>>, String> {
        names.iter().map(Path::new).map(regular_file).collect()
    });
    Ok(team.spawn(0, question).await??)
}

/// A path by which any PE can open `name`, unless it is a pipe or the like.
fn regular_file(name: &Path) -> Result<Option<OsString>, String> {
    if name == Path::new(STANDARD_INPUT) {
        return Ok(None);
    }
    let metadata = fs::metadata(name).map_err(|cause| format!("{}: {cause}", name.display()))?;
    Ok(fs::canonicalize(name).ok().filter(|_| metadata.is_file()).map(OsString::from))
}
