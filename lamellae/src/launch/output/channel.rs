//! The pipe or pseudo-terminal behind one output stream of a PE.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::ioctl_fionbio;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::sys::file;

/// Returns the launcher's non-blocking end and the PE's end. A size asks for a pseudo-terminal.
pub(super) fn open(terminal: Option<Winsize>) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = match terminal.map(pseudo_terminal) {
        Some(Ok(ends)) => ends,
        // Running out of pseudo-terminals is no reason to fail a job.
        Some(Err(_)) | None => pipe_with(PipeFlags::CLOEXEC)?,
    };
    ioctl_fionbio(&ours, true)?;
    Ok((ours, theirs))
}

fn pseudo_terminal(size: Winsize) -> io::Result<(OwnedFd, OwnedFd)> {
    let (ours, theirs) = file::open_pseudo_terminal()?;
    // The real terminal does the processing, such as adding carriage returns.
    let mut settings = tcgetattr(&theirs)?;
    settings.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    tcsetwinsize(&theirs, size)?;
    Ok((ours.into(), theirs.into()))
}
