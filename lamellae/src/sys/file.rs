//! The calls on files that std lacks. rustix's `fs` feature has them, and would add 2 s to every clean build.

use std::ffi::{CStr, c_int};
use std::fs::{File, Metadata};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};
use std::os::unix::fs::OpenOptionsExt;

fn checked(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A file in memory that has no name, and that cannot shrink.
pub(crate) fn create_in_memory(label: &CStr) -> io::Result<File> {
    let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
    // SAFETY: the label ends in a zero byte, and nothing else owns the new descriptor.
    let file = unsafe {
        // glibc has a function for this only since 2.27.
        let created = libc::syscall(libc::SYS_memfd_create, label.as_ptr(), flags);
        File::from_raw_fd(checked(created as c_int)?)
    };
    // SAFETY: this command takes a number, and touches no memory.
    checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) })?;
    Ok(file)
}

/// Makes `file` at least `len` bytes long. Unlike `set_len`, this cannot undo another process's growth.
pub(crate) fn grow(file: &File, len: u64) -> io::Result<()> {
    fallocate(file, 0, len - 1, 1)
}

/// Frees a range, which then reads as zeros.
pub(crate) fn punch_hole(file: &File, offset: u64, len: u64) -> io::Result<()> {
    fallocate(file, libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE, offset, len)
}

fn fallocate(file: &File, mode: c_int, offset: u64, len: u64) -> io::Result<()> {
    // SAFETY: the call takes only numbers, and refuses those that have become negative.
    checked(unsafe { libc::fallocate(file.as_raw_fd(), mode, offset as _, len as _) }).map(drop)
}

pub(crate) fn metadata(descriptor: BorrowedFd<'_>) -> io::Result<Metadata> {
    // SAFETY: the descriptor is open, and the file is never dropped, so it does not close it.
    std::mem::ManuallyDrop::new(unsafe { File::from_raw_fd(descriptor.as_raw_fd()) }).metadata()
}

/// The controlling end of a new pseudo-terminal, and the end that a program sees.
pub(crate) fn open_pseudo_terminal() -> io::Result<(File, File)> {
    let open =
        |path: &str| File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(path);
    let (controller, mut number) = (open("/dev/ptmx")?, 0_u32);
    // SAFETY: the first call takes only a number, and the second writes one `u32`.
    unsafe {
        checked(libc::unlockpt(controller.as_raw_fd()))?;
        checked(libc::ioctl(controller.as_raw_fd(), libc::TIOCGPTN, &raw mut number))?;
    }
    Ok((controller, open(&format!("/dev/pts/{number}"))?))
}
