//! A checkpoint's folder. A save writes its parts to a new folder inside it, and then replaces the
//! manifest by a rename. So the manifest always lists parts that are whole.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::manifest::{Manifest, Part};
use super::part::{PartReader, PartWriter};
use super::{Contents, invalid};
use crate::agreement::agree;
use crate::io::file_error;
use crate::{Error, ErrorKind, Result, Team, TeamExt};

const MANIFEST: &str = "lamellar.manifest";
const LOCK: &str = "lamellar.lock";
const PARTS_PREFIX: &str = "lamellar-parts-";

/// One member's side of a save.
pub(crate) struct Saving<'a> {
    team: &'a Team,
    contents: Contents,
    parts_folder: PathBuf,
    /// Only rank 0 has this.
    replacement: Option<Replacement>,
}

impl<'a> Saving<'a> {
    /// It is also a barrier, after which every member's earlier updates have been applied.
    pub(crate) async fn begin(team: &'a Team, path: &Path, contents: Contents) -> Result<Self> {
        check_same(team, format!("a save of {contents} to {path:?}")).await?;
        let replacement = (team.my_pe() == 0).then(|| Replacement::begin(path));
        let name = replacement.as_ref().map(|begun| match begun {
            Ok(replacement) => Ok(replacement.name.clone()),
            Err(error) => Err(error.clone()),
        });
        let parts_folder = path.join(team.broadcast_value(0, name).await??);
        Ok(Self { team, contents, parts_folder, replacement: replacement.transpose()? })
    }

    /// This member's part that follows `earlier` others.
    pub(super) fn create_part(&self, earlier: usize, extension: &str) -> Result<PartWriter> {
        let rank = self.team.my_pe();
        if !self.parts_folder.is_dir() {
            let (path, cause) =
                (self.parts_folder.display(), "every member must see one file system");
            return Err(Error::new(
                ErrorKind::Io,
                format!("{path}: rank 0 has made it, but it is not here: {cause}"),
            ));
        }
        PartWriter::create(&self.parts_folder, format!("{rank:06}-{earlier:06}.{extension}"), rank)
    }

    /// Makes the members' parts the checkpoint, if all have been `written`.
    pub(crate) async fn end(self, written: Result<Vec<Part>>) -> Result<()> {
        let Self { team, contents, replacement, .. } = self;
        let all_parts = team.gather_value(0, team.agree(written).await?).await?;
        let committed = match replacement.zip(all_parts) {
            Some((replacement, parts)) => {
                let (pes, folder) = (team.num_pes(), replacement.name.clone());
                replacement.commit(&Manifest { contents, pes, folder, parts: parts.concat() })
            }
            None => Ok(()),
        };
        team.agree(committed).await
    }
}

/// A new folder for parts. It is removed if this is dropped before it has become the checkpoint.
struct Replacement {
    path: PathBuf,
    name: String,
    is_committed: bool,
    _lock: FolderLock,
}

impl Replacement {
    fn begin(path: &Path) -> Result<Self> {
        create_synced(&std::path::absolute(path).map_err(file_error(path))?)
            .map_err(file_error(path))?;
        let _lock = FolderLock::take(path).map_err(file_error(path))?;
        // Saves that were killed have left their parts, whose room this one may need.
        if let Ok(current) = read_own_manifest(path) {
            remove_other_parts(path, current.as_ref().map_or("", |manifest| &manifest.folder));
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let name = format!("{PARTS_PREFIX}{time:x}");
        fs::create_dir(path.join(&name)).map_err(file_error(path))?;
        Ok(Self { path: path.to_owned(), name, is_committed: false, _lock })
    }

    fn commit(mut self, manifest: &Manifest) -> Result<()> {
        self.replace_manifest(manifest).map_err(file_error(&self.path))?;
        remove_other_parts(&self.path, &self.name);
        Ok(())
    }

    fn replace_manifest(&mut self, manifest: &Manifest) -> io::Result<()> {
        let parts_folder = self.path.join(&self.name);
        let mut file = File::create_new(parts_folder.join(MANIFEST))?;
        file.write_all(manifest.to_text().as_bytes())?;
        file.sync_all()?;
        sync_folder(&parts_folder)?;
        sync_folder(&self.path)?;
        // A rename that reports a failure may yet have happened, as on NFS.
        self.is_committed = true;
        fs::rename(parts_folder.join(MANIFEST), self.path.join(MANIFEST))?;
        sync_folder(&self.path)
    }
}

impl Drop for Replacement {
    fn drop(&mut self) {
        if !self.is_committed {
            let _ = fs::remove_dir_all(self.path.join(&self.name));
        }
    }
}

fn sync_folder(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// Makes a folder and those above it, so that they outlast a loss of power.
fn create_synced(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
    create_synced(parent)?;
    fs::create_dir_all(path)?;
    sync_folder(parent)
}

/// Keeps another job from saving to the same folder. Some cluster file systems have no locks.
struct FolderLock(File);

impl FolderLock {
    fn take(folder: &Path) -> io::Result<Self> {
        let file = File::options().create(true).append(true).open(folder.join(LOCK))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => {
                Err(io::Error::other("another save to it is under way"))
            }
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self(file)),
        }
    }
}

impl Drop for FolderLock {
    /// Closing the file would leave it locked while a child that was forked during the save lives.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// What cannot be removed only takes room, and the next save tries again.
fn remove_other_parts(path: &Path, kept: &str) {
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        if entry.file_name().to_str().is_some_and(|it| it.starts_with(PARTS_PREFIX) && it != kept) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}

fn read_own_manifest(path: &Path) -> Result<Option<Manifest>> {
    let file = path.join(MANIFEST);
    match fs::read(&file) {
        Ok(bytes) => Manifest::parse(&bytes).map(Some).map_err(|cause| invalid(&file, cause)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(file_error(&file)(error)),
    }
}

async fn check_same(team: &Team, description: String) -> Result<()> {
    agree(team, "checkpoints", description, Ok(None)).await.map(drop)
}

/// The manifest as rank 0 sees it.
pub(super) async fn read_manifest(team: &Team, path: &Path) -> Result<Option<Manifest>> {
    check_same(team, format!("{path:?}")).await?;
    team.broadcast_value(0, (team.my_pe() == 0).then(|| read_own_manifest(path))).await?
}

/// A checkpoint that is being loaded.
pub(crate) struct Saved<'a> {
    team: &'a Team,
    parts_folder: PathBuf,
    manifest: Manifest,
}

impl<'a> Saved<'a> {
    pub(crate) async fn open(team: &'a Team, path: &Path, wanted: Contents) -> Result<Self> {
        let Some(manifest) = read_manifest(team, path).await? else {
            let message =
                format!("{}: there is no checkpoint: it has no {MANIFEST}", path.display());
            return Err(Error::new(ErrorKind::Io, message));
        };
        let mismatch = || invalid(path, format!("it holds {}, not {wanted}", manifest.contents));
        team.agree(if manifest.contents == wanted { Ok(()) } else { Err(mismatch()) }).await?;
        let saved = Self { team, parts_folder: path.join(&manifest.folder), manifest };
        // A part that is missing is named before any member has read one.
        let found = saved.own_parts().try_for_each(|(_, part)| saved.open_part(part).map(drop));
        team.agree(found).await.map(|()| saved)
    }

    pub(super) fn len(&self) -> usize {
        self.manifest.parts.iter().map(|part| part.items).sum()
    }

    /// Whether each member reads what the member of its rank has written.
    pub(crate) fn has_same_size(&self) -> bool {
        self.manifest.pes == self.team.num_pes()
    }

    /// The parts that this member reads, each after the number of items before it.
    pub(super) fn own_parts(&self) -> impl Iterator<Item = (usize, &Part)> + Send {
        let (len, size) = (self.len().max(1) as u128, self.team.num_pes() as u128);
        let mut end = 0;
        self.manifest.parts.iter().filter_map(move |part| {
            let start = end;
            end += part.items;
            let by_middle = ((start + part.items / 2) as u128 * size / len).min(size - 1) as usize;
            let reader = if self.has_same_size() { part.rank } else { by_middle };
            (reader == self.team.my_pe()).then_some((start, part))
        })
    }

    pub(super) fn open_part(&self, part: &Part) -> Result<PartReader> {
        PartReader::open(&self.parts_folder, part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_though_a_child_has_inherited_its_file() {
        let folder = tempfile::tempdir().unwrap();
        let lock = FolderLock::take(folder.path()).unwrap();
        let _inherited = lock.0.try_clone().unwrap();
        assert!(FolderLock::take(folder.path()).is_err());
        drop(lock);
        assert!(FolderLock::take(folder.path()).is_ok());
    }
}
