//! Writing one file in rank order.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::process;
use std::time::SystemTime;

use lamellar_core::support::prefetch;

use super::write_behind::WriteBehind;
use super::{BLOCK, STANDARD_STREAM, file_error, is_descriptor, refusal};
use crate::{Error, Result, SendIterator, Team, TeamExt, at_caller, op};

/// The lines that are fetched into the cache together. Sorted ones lie all over the heap.
const LINES_AHEAD: usize = 16;

/// Writes every member's `lines` to one file in rank order, each with an LF. Collective.
///
/// The file appears whole or not at all, and is synced first. Every member must see its folder. Rank 0
/// writes a pipe or `-`, and holds all the lines for that.
///
/// # Errors
/// Fails on every member if it does on any. A file that was there is then unchanged.
#[track_caller]
pub fn write_lines(
    team: &Team,
    path: impl AsRef<Path>,
    lines: impl IntoIterator<Item: AsRef<[u8]>, IntoIter: SendIterator>,
) -> impl Future<Output = Result<()>> + Send {
    try_write_lines(team, path, lines.into_iter().map(Ok))
}

/// As [`write_lines`], for lines that may be errors, such as those that are being read.
///
/// # Errors
/// As for [`write_lines`], or with the first error of the lowest rank.
#[track_caller]
pub fn try_write_lines<L: AsRef<[u8]>>(
    team: &Team,
    path: impl AsRef<Path>,
    lines: impl IntoIterator<Item = Result<L>, IntoIter: SendIterator>,
) -> impl Future<Output = Result<()>> + Send {
    let lines = lines.into_iter();
    at_caller(write_file(team, path.as_ref().to_owned(), move |output| {
        let mut write =
            |line: L| output.write_all(line.as_ref()).and_then(|()| output.write_all(b"\n"));
        let mut ahead = Vec::with_capacity(LINES_AHEAD);
        for line in lines {
            let line = line.map_err(io::Error::other)?;
            let bytes = line.as_ref().as_ptr_range();
            prefetch(bytes.start);
            prefetch(bytes.end);
            ahead.push(line);
            if ahead.len() == LINES_AHEAD {
                ahead.drain(..).try_for_each(&mut write)?;
            }
        }
        ahead.into_iter().try_for_each(write)
    }))
}

pub(super) type Output<'a> = BufWriter<&'a mut dyn Write>;

/// Runs `write` on each member, and joins what they write. It may wrap an [`Error`] of its own.
pub(super) async fn write_file(
    team: &Team,
    path: PathBuf,
    write: impl FnOnce(&mut Output<'_>) -> io::Result<()> + Send,
) -> Result<()> {
    let write = |to: &mut dyn Write| {
        let mut output = BufWriter::with_capacity(BLOCK, to);
        write(&mut output).and_then(|()| output.flush())
    };
    let named = |error: io::Error| error.downcast::<Error>().unwrap_or_else(file_error(&path));
    let is_first = team.my_pe() == 0;
    let (first_path, target) = (path.as_os_str(), is_first.then(|| Target::of(&path)));
    let plan = target.map(|target| (first_path.to_owned(), target));
    let (first_path, target): (OsString, _) = team.broadcast_value(0, plan).await?;
    let differing = || refusal(format!("it writes {path:?}, but rank 0 writes {first_path:?}"));
    team.agree(if path == first_path { Ok(()) } else { Err(differing()) }).await?;

    let Target::File { name, temporary } = target? else {
        let mut bytes = Vec::new();
        team.agree(write(&mut bytes).map_err(named)).await?;
        let blocks = team.shuffle(bytes.chunks(BLOCK).map(<[u8]>::to_vec), |_| 0).await?;
        let written = if is_first { write_stream(&path, &blocks) } else { Ok(()) };
        return team.agree(written.map_err(named)).await;
    };

    // A member learns its offset only when those before it have ended. Till then it has a file of its own.
    let mut own_path = temporary.clone();
    own_path.push(if is_first { String::new() } else { format!(".{}", team.my_pe()) });
    let written = Temporary::create(own_path.into(), &name).and_then(|mut own| {
        if is_first {
            write(&mut WriteBehind::new(own.file.try_clone()?, 0))?
        } else {
            write(&mut own.file)?
        }
        Ok((own.file.stream_position()?, own))
    });
    let (len, mut own) = team.agree(written.map_err(named)).await?;
    let offset = team.exclusive_scan_value(len, 0, op::Sum).await?;
    let synced = if is_first { own.file.sync_all() } else { own.copy_to(&temporary, offset) };
    team.agree(synced.map_err(named)).await?;
    let renamed = if is_first { own.rename(name.as_ref()) } else { Ok(()) };
    drop(own);
    team.agree(renamed.map_err(named)).await
}

#[derive(serde::Serialize, serde::Deserialize)]
enum Target {
    Stream,
    File { name: OsString, temporary: OsString },
}

impl Target {
    fn of(path: &Path) -> Result<Self> {
        let is_file = fs::metadata(path).ok().is_none_or(|it| it.is_file());
        // `/dev/stdout` may lead to a file, which is not ours to replace.
        if !is_file || is_descriptor(path) {
            return Ok(Self::Stream);
        }
        if path.extension().is_some_and(|it| ["gz", "zst", "bz2", "xz"].iter().any(|e| it == *e)) {
            return Err(refusal(format!("{}: output is not compressed", path.display())));
        }
        // A symbolic link stays, and its file is replaced.
        let linked =
            fs::read_link(path).map_or(path.to_owned(), |to| path.with_file_name("").join(to));
        let name = fs::canonicalize(path).or_else(|_| std::path::absolute(linked));
        let name = name.map_err(file_error(path))?;
        // A rename would replace even a file that may not be written.
        if name.exists() {
            File::options().write(true).open(&name).map_err(file_error(path))?;
        }
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let temporary = name.with_file_name(format!(".lamellar-{}-{time}", process::id()));
        Ok(Self::File { name: name.into(), temporary: temporary.into() })
    }
}

fn write_stream(path: &Path, blocks: &[Vec<u8>]) -> io::Result<()> {
    let mut stream: Box<dyn Write> = if path == Path::new(STANDARD_STREAM) {
        Box::new(io::stdout().lock())
    } else {
        Box::new(File::options().append(true).open(path)?)
    };
    blocks.iter().try_for_each(|block| stream.write_all(block))?;
    stream.flush()
}

/// A file that is removed unless it is renamed.
struct Temporary {
    file: File,
    path: PathBuf,
}

impl Temporary {
    /// It has the permissions of the file `replaced` from the start, since those may keep it private.
    fn create(path: PathBuf, replaced: &OsString) -> io::Result<Self> {
        let temporary = Self { file: File::create_new(&path)?, path };
        if let Ok(metadata) = fs::metadata(replaced) {
            // Only root may give a file away, and others only to their own groups.
            let _ = fchown(&temporary.file, None, Some(metadata.gid()));
            let _ = fchown(&temporary.file, Some(metadata.uid()), None);
            temporary.file.set_permissions(metadata.permissions())?;
        }
        Ok(temporary)
    }

    fn copy_to(&mut self, whole: &OsString, offset: u64) -> io::Result<()> {
        let mut whole = File::options().write(true).open(whole).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("cannot open the file that rank 0 has made: {error}"),
            )
        })?;
        whole.seek(SeekFrom::Start(offset))?;
        self.file.rewind()?;
        let mut whole = WriteBehind::new(whole, offset);
        io::copy(&mut BufReader::with_capacity(BLOCK, &self.file), &mut whole)?;
        whole.file.sync_all()
    }

    fn rename(&self, name: &Path) -> io::Result<()> {
        fs::rename(&self.path, name)?;
        File::open(name.parent().unwrap_or(name))?.sync_all()
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
