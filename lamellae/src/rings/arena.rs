//! The memfd that the PEs of a host share. It has no name, so it is freed with its last user.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::process::{Resource, getrlimit};

use super::layout::{Layout, PAGE, Sizes};
use super::peer_header::Exit;
use crate::contract::memory::{Exposed, Memory, Pages, Window, exposed};
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::sys::file;

#[derive(Clone)]
pub(crate) struct Arena {
    file: Arc<File>,
    pub(super) layout: Layout,
}

impl Arena {
    pub(crate) fn create(num_pes: usize) -> Result<Self> {
        // Touching a page past the end of a file is a SIGBUS, so it must never shrink.
        let file = file::create_in_memory(c"lamellar").cannot("create shared memory")?;
        let len = Sizes::new(num_pes).total() as u64;
        check_size_limit(len)?;
        file.set_len(len).cannot(format_args!("size shared memory for {num_pes} PEs"))?;
        Self::open(file.into(), num_pes)
    }

    /// Maps a file that `create` made for the same number of PEs.
    pub(crate) fn open(file: OwnedFd, num_pes: usize) -> Result<Self> {
        let sizes = Sizes::new(num_pes);
        let pages = map(file.as_fd(), 0, sizes.total())?;
        Ok(Self { file: Arc::new(file.into()), layout: Layout::new(pages, sizes) })
    }

    pub(crate) fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }

    /// Tells every PE that `pe`'s process has ended.
    pub(crate) fn report_death(&self, pe: usize, reporter: usize) {
        self.layout.header(pe).set_ended();
        self.layout.record_exit(pe, Exit::Died);
        // Only the reporter needs waking: every other process has its own watcher.
        self.layout.header(reporter).notify_unconditionally();
    }
}

fn map(file: BorrowedFd<'_>, offset: u64, len: usize) -> Result<Pages> {
    let size = file::metadata(file).cannot("measure shared memory")?.len();
    if offset.saturating_add(len as u64) > size {
        return Err(Error::new(ErrorKind::OutOfBounds, "no such shared memory has been made"));
    }
    Pages::shared(file, offset, len)
}

/// Growing a file past the limit would end the process with SIGXFSZ.
fn check_size_limit(len: u64) -> Result<()> {
    match getrlimit(Resource::Fsize).current {
        Some(limit) if limit < len => Err(Error::new(
            ErrorKind::OutOfMemory,
            format!("shared memory needs {len} bytes, but `ulimit -f` allows {limit}"),
        )),
        _ => Ok(()),
    }
}

/// Exposed memory is a further range of the file. Offsets are never reused, since there are 2^63
/// of them, and a freed range becomes a hole.
impl Memory for Arena {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        // Refuses absurd sizes before they use up offsets.
        drop(Pages::zeroed(len)?);
        let padded = len.next_multiple_of(PAGE) as u64;
        let offset = self.layout.sizes().total() as u64
            + self.layout.exposed_bytes().fetch_add(padded, Relaxed);
        check_size_limit(offset + padded)?;
        file::grow(&self.file, offset + len as u64)
            .cannot(format_args!("add {len} bytes of shared memory"))?;
        let pages = Pages::shared(self.file(), offset, len)?;
        let (key, file) = ([offset.to_le_bytes(), len.to_le_bytes()].concat(), self.file.clone());
        Ok(exposed(pages, key, move |_| _ = file::punch_hole(&file, offset, padded)))
    }

    fn attach(&self, _pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let unknown = || Error::config("this is not a key to shared memory");
        let (&[offset, len], []) = key.as_chunks() else { return Err(unknown()) };
        let (offset, len) = (u64::from_le_bytes(offset), usize::from_le_bytes(len));
        if offset < self.layout.sizes().total() as u64 {
            return Err(unknown());
        }
        Ok(Box::new(map(self.file(), offset, len)?))
    }
}
