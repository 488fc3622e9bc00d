//! The destinations of output. Lines from different writers are never mixed.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::PIPE_BUF;
use rustix::stdio::{stderr, stdout};
use rustix::termios::{Winsize, tcgetwinsize};

use crate::net::poller::{self, writable};

/// By [`Stream`], the size of the terminal that it leads to.
pub(in crate::launch) type Terminals = [Option<Winsize>; 2];

type Relay = Box<dyn FnMut(&Writer, &[u8]) + Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::launch) enum Stream {
    Stdout,
    Stderr,
}

/// The process and stream that some output comes from.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::launch) struct Writer {
    /// A PE's rank, or a higher number for any other process.
    pub(crate) process: usize,
    pub(crate) stream: Stream,
    /// The prefix of each line.
    pub(crate) tag: String,
}

enum Sink {
    File(BorrowedFd<'static>),
    Memory(Vec<u8>),
    /// A write has failed. Output is discarded, so that the PEs do not block.
    Failed,
}

pub(in crate::launch) struct Sinks {
    pub(super) terminals: Terminals,
    /// If set, it receives all output in place of `sinks`.
    relay: Option<Relay>,
    /// Indexed by [`Stream`].
    sinks: [Sink; 2],
    /// For each stream, the writer whose line is unfinished.
    line_owners: [Option<(usize, Stream)>; 2],
    /// Both streams lead to one place, so they share the first of `line_owners`.
    joined: bool,
    failure: Option<io::Error>,
}

impl Sinks {
    /// This process's stdout and stderr.
    pub(crate) fn standard() -> Self {
        let identity = |fd| rustix::fs::fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let joined = identity(stdout()) == identity(stderr());
        let terminals = [stdout(), stderr()].map(|fd| tcgetwinsize(fd).ok());
        Self { terminals, ..Self::new([stdout(), stderr()].map(Sink::File), joined) }
    }

    /// Keeps everything for [`Output::join`](super::Output::join).
    pub(crate) fn in_memory() -> Self {
        Self::new([Vec::new(), Vec::new()].map(Sink::Memory), false)
    }

    /// Hands each write to `relay`, for the sinks of another host, which lead to `terminals`.
    pub(crate) fn relaying(
        terminals: Terminals,
        relay: impl FnMut(&Writer, &[u8]) + Send + 'static,
    ) -> Self {
        Self { terminals, relay: Some(Box::new(relay)), ..Self::in_memory() }
    }

    fn new(sinks: [Sink; 2], joined: bool) -> Self {
        Self {
            terminals: [None; 2],
            relay: None,
            sinks,
            line_owners: [None; 2],
            joined,
            failure: None,
        }
    }

    /// Writes `bytes`, after ending another writer's unfinished line.
    pub(super) fn write(&mut self, writer: &Writer, bytes: &[u8]) {
        let Some(&last) = bytes.last() else { return };
        if let Some(relay) = &mut self.relay {
            return relay(writer, bytes);
        }
        let id = (writer.process, writer.stream);
        let owner = &mut self.line_owners[if self.joined { 0 } else { writer.stream as usize }];
        let previous = std::mem::replace(owner, (last != b'\n').then_some(id));
        let continues = previous == Some(id);
        if previous.is_some() && !continues {
            self.put(writer.stream, b"\n");
        }
        if writer.tag.is_empty() {
            return self.put(writer.stream, bytes);
        }
        let mut tagged = Vec::with_capacity(bytes.len() + writer.tag.len());
        for (index, line) in bytes.split_inclusive(|&byte| byte == b'\n').enumerate() {
            if index > 0 || !continues {
                tagged.extend_from_slice(writer.tag.as_bytes());
            }
            tagged.extend_from_slice(line);
        }
        self.put(writer.stream, &tagged);
    }

    /// Writes the launcher's own lines.
    pub(super) fn write_report(&mut self, report: &str) {
        let launcher = Writer { process: usize::MAX, stream: Stream::Stderr, tag: String::new() };
        self.write(&launcher, report.as_bytes());
    }

    pub(super) fn take_failure(&mut self) -> Option<io::Error> {
        self.failure.take()
    }

    pub(super) fn into_collected(self) -> [String; 2] {
        self.sinks.map(|sink| match sink {
            Sink::Memory(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
            Sink::File(_) | Sink::Failed => String::new(),
        })
    }

    fn put(&mut self, stream: Stream, bytes: &[u8]) {
        let sink = &mut self.sinks[stream as usize];
        match sink {
            Sink::File(fd) => {
                if let Err(error) = write_all(*fd, bytes) {
                    *sink = Sink::Failed;
                    self.failure.get_or_insert(error);
                }
            }
            Sink::Memory(collected) => collected.extend_from_slice(bytes),
            Sink::Failed => {}
        }
    }
}

/// Writes to stderr if it has room: the last resort when the forwarder is stuck or has finished.
pub(in crate::launch) fn report_without_waiting(report: &str) {
    if poller::wait(&mut [writable(&stderr())], Some(Duration::ZERO)).unwrap_or(false) {
        let _ = rustix::io::write(stderr(), &report.as_bytes()[..report.len().min(PIPE_BUF)]);
    }
}

pub(in crate::launch) fn write_all(fd: BorrowedFd<'_>, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match retry_on_intr(|| rustix::io::write(fd, bytes)) {
            Ok(count) => bytes = &bytes[count..],
            // Another process that shares the file may have made it non-blocking.
            Err(Errno::AGAIN) => _ = poller::wait(&mut [writable(&fd)], None)?,
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
