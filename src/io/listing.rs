//! Which files there are, and which member reads what.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::piece::{Piece, Share};
use super::{file_error, input, is_descriptor, refusal};
use crate::{Error, ErrorKind, Result, Team, TeamExt};

/// About how many bytes of plain text take as long to read as a compressed one.
const COMPRESSED_WEIGHT: u64 = 4;

/// A file and its length. A path that is not UTF-8 travels only as an `OsString`.
type File = (OsString, u64);

/// What a format makes of files.
#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// Whether a reader can start in the middle of a file.
    pub(super) may_split: fn(&Path) -> io::Result<bool>,
    /// Whether an entry of a folder with this name holds no data. Hidden ones never do.
    pub(super) is_skipped: fn(&[u8]) -> bool,
}

pub(super) const TEXT: Rules = Rules { may_split: input::can_be_split, is_skipped: |_| false };

/// What rank 0 sees.
#[derive(Serialize, Deserialize)]
struct Listing {
    paths: Vec<OsString>,
    /// Only rank 0 need have these.
    pipes: Vec<OsString>,
    files: Vec<File>,
    can_be_split: Vec<bool>,
}

impl Listing {
    fn new(paths: &[OsString], rules: Rules) -> Result<Self> {
        let is_pipe = |path: &&OsString| {
            is_descriptor(path.as_ref())
                || fs::metadata(path).is_ok_and(|it| !it.is_file() && !it.is_dir())
        };
        let pipes = Vec::from_iter(paths.iter().filter(is_pipe).cloned());
        let files = list_files(paths, &pipes, rules)?;
        let mut can_be_split = Vec::new();
        for (path, len) in &files {
            let path = Path::new(path);
            // The files of `/proc` have contents but no length.
            can_be_split.push(*len > 0 && (rules.may_split)(path).map_err(file_error(path))?);
        }
        Ok(Self { paths: paths.to_vec(), pipes, files, can_be_split })
    }

    fn compare(&self, paths: &[OsString], rules: Rules) -> Result<()> {
        let mismatch = |message| Err(Error::new(ErrorKind::Mismatch, message));
        if paths != self.paths {
            return mismatch(format!("it reads {paths:?}, but rank 0 reads {:?}", self.paths));
        }
        let files = list_files(paths, &self.pipes, rules)?;
        let count = files.len().max(self.files.len());
        let differs = |&at: &usize| match (files.get(at), self.files.get(at)) {
            (Some(mine), Some(first)) => mine != first && !has_grown(first, mine),
            _ => true,
        };
        let Some(at) = (0..count).find(differs) else {
            return Ok(());
        };
        let [mine, first] = [&files, &self.files].map(|files| match files.get(at) {
            Some((path, len)) => format!("{} of {len} bytes", path.display()),
            None => "no more files".to_owned(),
        });
        mismatch(format!("it sees {mine}, where rank 0 sees {first}"))
    }

    fn weights(&self) -> impl Iterator<Item = u64> {
        let factor = |can_be_split| if can_be_split { 1 } else { COMPRESSED_WEIGHT };
        self.files.iter().zip(&self.can_be_split).map(move |((_, len), &it)| len * factor(it))
    }

    /// Lays the files end to end, and cuts that evenly. One that cannot be split goes by its middle.
    fn pieces_of(&self, rank: usize, size: usize) -> Vec<Piece> {
        let total = u128::from(self.weights().sum::<u64>()) + 1;
        let [from, to] = [rank, rank + 1].map(|it| (total * it as u128 / size as u128) as u64);
        let pipes = self.pipes.iter().filter(|_| rank == 0);
        let mut pieces = Vec::from_iter(pipes.map(|path| Piece::pipe(path.into())));
        let mut at = 0;
        for (index, weight) in self.weights().enumerate() {
            let (path, len) = &self.files[index];
            let part = from.max(at) - at..to.clamp(at, at + weight) - at;
            if self.can_be_split[index] && !part.is_empty() {
                pieces.push(Piece::file(path.into(), *len, Some(part)));
            } else if !self.can_be_split[index] && (from..to).contains(&(at + weight / 2)) {
                pieces.push(Piece::file(path.into(), *len, None));
            }
            at += weight;
        }
        pieces
    }
}

/// As a log does that is being written, between two members' looks at it.
fn has_grown(earlier: &File, later: &File) -> bool {
    let modified = fs::metadata(&later.0).and_then(|it| it.modified());
    let is_recent = modified.is_ok_and(|time| time.elapsed().unwrap_or_default().as_secs() < 60);
    later.0 == earlier.0 && later.1 > earlier.1 && is_recent
}

fn list_files(paths: &[OsString], pipes: &[OsString], rules: Rules) -> Result<Vec<File>> {
    let mut files = Vec::new();
    for path in paths.iter().filter(|path| !pipes.contains(path)) {
        add_files(path.into(), rules, &mut files)?;
    }
    Ok(files)
}

fn add_files(path: PathBuf, rules: Rules, files: &mut Vec<File>) -> Result<()> {
    let metadata = fs::metadata(&path).map_err(file_error(&path))?;
    if metadata.is_file() {
        files.push((path.into(), metadata.len()));
        return Ok(());
    }
    if !metadata.is_dir() {
        return Err(refusal(format!("{}: a pipe or a device in a folder", path.display())));
    }
    let mut names = Vec::new();
    for entry in fs::read_dir(&path).map_err(file_error(&path))? {
        let name = entry.map_err(file_error(&path))?.file_name();
        let bytes = name.as_encoded_bytes();
        if !bytes.starts_with(b".") && !(rules.is_skipped)(bytes) {
            names.push(name);
        }
    }
    names.sort_unstable();
    names.iter().try_for_each(|name| add_files(path.join(name), rules, files))
}

pub(super) fn owned(paths: impl IntoIterator<Item: AsRef<Path>>) -> Vec<OsString> {
    paths.into_iter().map(|path| path.as_ref().into()).collect()
}

/// All of `paths`, for one reader.
pub(super) fn whole(paths: &[OsString]) -> Result<Share> {
    Ok(Share::new(
        Listing::new(paths, Rules { may_split: |_| Ok(false), ..TEXT })?.pieces_of(0, 1),
        true,
    ))
}

/// This member's share of `paths`. Collective.
pub(super) async fn share(team: &Team, paths: Vec<OsString>, rules: Rules) -> Result<Share> {
    let (rank, size) = (team.my_pe(), team.num_pes());
    let listing =
        team.broadcast_value(0, (rank == 0).then(|| Listing::new(&paths, rules))).await??;
    team.agree(if rank == 0 { Ok(()) } else { listing.compare(&paths, rules) }).await?;
    let pieces = listing.pieces_of(rank, size);
    let reader = if pieces.is_empty() { size } else { rank };
    let first_reader = team.all_reduce_value(reader, usize::min).await?;
    Ok(Share::new(pieces, rank == first_reader))
}
