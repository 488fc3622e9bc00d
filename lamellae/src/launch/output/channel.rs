//! The pipe or pseudo-terminal behind one output stream of a PE.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::io::ioctl_fionbio;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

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
    let ours = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC)?;
    unlockpt(&ours)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let theirs = rustix::fs::open(ptsname(&ours, Vec::new())?, flags, Mode::empty())?;
    // The real terminal does the processing, such as adding carriage returns.
    let mut settings = tcgetattr(&theirs)?;
    settings.output_modes.remove(OutputModes::OPOST);
    tcsetattr(&theirs, OptionalActions::Now, &settings)?;
    tcsetwinsize(&theirs, size)?;
    Ok((ours, theirs))
}
