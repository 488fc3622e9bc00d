//! One output stream of one PE, cut into lines.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::sink::{Sinks, Writer};

/// How long to wait for the rest of a line before showing a prompt or a progress bar.
const UNFINISHED_DELAY: Duration = Duration::from_millis(50);
/// A read this large is part of a long line that is still arriving, or a full buffer that ends anywhere.
const BULK_BYTES: usize = 1024;

#[derive(PartialEq)]
pub(super) enum Progress {
    Read(usize),
    Empty,
    Closed,
}

pub(super) struct Source {
    fd: OwnedFd,
    writer: Writer,
    is_terminal: bool,
    unfinished: Vec<u8>,
    due: Option<Instant>,
}

impl Source {
    pub(super) fn new(fd: OwnedFd, writer: Writer, is_terminal: bool) -> Self {
        Self { fd, writer, is_terminal, unfinished: Vec::new(), due: None }
    }

    /// When to [`flush`](Self::flush).
    pub(super) fn due(&self) -> Option<Instant> {
        self.due
    }

    /// Reads once, and passes on the lines that this completes.
    pub(super) fn read(&mut self, buffer: &mut [u8], sinks: &mut Sinks) -> Progress {
        let mut bytes = match rustix::io::read(&self.fd, &mut *buffer) {
            Ok(count @ 1..) => &buffer[..count],
            Err(Errno::AGAIN | Errno::INTR) => return Progress::Empty,
            // A pseudo-terminal ends with EIO.
            Ok(0) | Err(_) => {
                self.flush(sinks);
                sinks.write(&self.writer, &[]);
                return Progress::Closed;
            }
        };
        let count = bytes.len();
        if let Some(last_newline) = bytes.iter().rposition(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(&bytes[..=last_newline]);
            self.flush(sinks);
            bytes = &bytes[last_newline + 1..];
        }
        self.unfinished.extend_from_slice(bytes);
        let still_arriving = count >= BULK_BYTES && !bytes.contains(&b'\r');
        let is_long = self.unfinished.len() >= BULK_BYTES && !bytes.contains(&b'\r');
        if !self.is_terminal && (count >= BULK_BYTES || is_long) {
            self.due = None;
        } else if !bytes.is_empty() && (self.due.is_none() || still_arriving) {
            self.due = Some(Instant::now() + UNFINISHED_DELAY);
        }
        Progress::Read(count)
    }

    /// Passes on what is held, whether or not it ends a line.
    pub(super) fn flush(&mut self, sinks: &mut Sinks) {
        if !self.unfinished.is_empty() {
            sinks.write(&self.writer, &std::mem::take(&mut self.unfinished));
        }
        self.due = None;
    }
}

impl AsFd for Source {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
