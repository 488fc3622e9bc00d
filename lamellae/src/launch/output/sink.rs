//! The destinations of output. Lines from different writers are never mixed.

use std::collections::VecDeque;
use std::io;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use rustix::io::{Errno, retry_on_intr};
use rustix::pipe::PIPE_BUF;
use rustix::stdio::{stderr, stdout};
use rustix::termios::{Winsize, tcgetwinsize};

use crate::net::poller::{self, writable};
use crate::sys::file;

/// By [`Stream`], the size of the terminal that it leads to.
pub(in crate::launch) type Terminals = [Option<Winsize>; 2];

/// In a file or a pipe, other output waits for the end of a line that has been begun, within these limits.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
const MOST_HELD_BYTES: usize = 16 << 20;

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

impl Writer {
    fn id(&self) -> (usize, Stream) {
        (self.process, self.stream)
    }
}

/// The last line of a destination.
#[derive(Default)]
struct Line {
    /// The writer that has left it unfinished.
    owner: Option<(usize, Stream)>,
    /// Whether other writers wait for its end. A progress bar has none.
    is_kept_whole: bool,
    held: VecDeque<(Writer, Vec<u8>)>,
    held_bytes: usize,
    held_until: Option<Instant>,
}

impl Line {
    fn holds_up(&self, writer: &Writer) -> bool {
        self.is_kept_whole && self.owner != Some(writer.id())
    }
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
    /// Indexed by [`Stream`].
    lines: [Line; 2],
    /// Both streams lead to one place, so they share the first of `lines`.
    joined: bool,
    failure: Option<io::Error>,
}

impl Sinks {
    /// This process's stdout and stderr.
    pub(crate) fn standard() -> Self {
        let identity = |fd| file::metadata(fd).ok().map(|it| (it.dev(), it.ino()));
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
            lines: Default::default(),
            joined,
            failure: None,
        }
    }

    /// Writes `bytes`, now or after another writer's line. With none, it notes that `writer` has ended.
    pub(super) fn write(&mut self, writer: &Writer, bytes: &[u8]) {
        if let Some(relay) = &mut self.relay {
            return relay(writer, bytes);
        }
        let index = self.line_index(writer);
        let line = &mut self.lines[index];
        if line.holds_up(writer) {
            line.held.push_back((writer.clone(), bytes.to_vec()));
            line.held_bytes += bytes.len() + size_of::<(Writer, Vec<u8>)>();
            line.held_until.get_or_insert_with(|| Instant::now() + LONGEST_HOLD);
            if line.held_bytes > MOST_HELD_BYTES {
                self.release(index, true);
            }
        } else {
            self.write_now(writer, bytes);
            if !self.lines[index].is_kept_whole {
                self.release(index, false);
            }
        }
    }

    fn line_index(&self, writer: &Writer) -> usize {
        if self.joined { 0 } else { writer.stream as usize }
    }

    /// Writes what is held, as far as that breaks no line, or with `may_break` all of it.
    fn release(&mut self, index: usize, may_break: bool) {
        loop {
            let line = &mut self.lines[index];
            let next = line.held.iter().position(|(writer, _)| !line.holds_up(writer));
            let Some((writer, bytes)) =
                next.or(may_break.then_some(0)).and_then(|at| line.held.remove(at))
            else {
                break;
            };
            self.write_now(&writer, &bytes);
        }
        let line = &mut self.lines[index];
        if line.held.is_empty() {
            (line.held_bytes, line.held_until) = (0, None);
        }
    }

    /// When to call [`release_due`](Self::release_due).
    pub(super) fn due(&self) -> Option<Instant> {
        self.lines.iter().filter_map(|line| line.held_until).min()
    }

    /// Writes what has been held for too long by the time `now`, or with `None` everything.
    pub(super) fn release_due(&mut self, now: Option<Instant>) {
        for index in 0..self.lines.len() {
            if self.lines[index].held_until.is_some_and(|until| now.is_none_or(|now| until <= now))
            {
                self.release(index, true);
            }
        }
    }

    /// Writes `bytes`, after ending another writer's unfinished line.
    fn write_now(&mut self, writer: &Writer, bytes: &[u8]) {
        let (id, index) = (writer.id(), self.line_index(writer));
        let line = &mut self.lines[index];
        let Some(unfinished) =
            bytes.rsplit(|&byte| byte == b'\n').next().filter(|_| !bytes.is_empty())
        else {
            line.is_kept_whole &= line.owner != Some(id);
            return;
        };
        let is_terminal = self.terminals[writer.stream as usize].is_some();
        line.is_kept_whole = !unfinished.is_empty() && !unfinished.contains(&b'\r') && !is_terminal;
        let previous = std::mem::replace(&mut line.owner, (!unfinished.is_empty()).then_some(id));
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
        if !report.is_empty() {
            self.write(&launcher, report.as_bytes());
        }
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
