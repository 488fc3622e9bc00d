//! Carries the PEs' output, line by line, on a thread of its own: a slow reader holds up the PEs
//! that write, but never the supervisor.

mod channel;
mod sink;
mod source;

use std::io;
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;
use std::time::Instant;

use super::events::{Address, Mailbox, Notice, Poller, Token};
use crate::helper_thread;
pub(super) use sink::report_without_waiting;
use sink::{Sinks, Stream};
use source::{Progress, Source};

/// The most that a pipe holds under default limits. Whatever comes after that much of a last read
/// is from a descendant that outlives the job, and might never stop.
const LAST_READ_BYTES: usize = 1 << 20;

pub(super) struct Pump {
    poller: Poller,
    /// Brings the launcher's report once the job is over.
    mailbox: Mailbox<String>,
    sources: Vec<Source>,
    sinks: Sinks,
    supervisor: Address<Notice>,
}

/// A running [`Pump`].
pub(super) struct Output {
    thread: Option<JoinHandle<io::Result<[String; 2]>>>,
    pump: Address<String>,
}

impl Pump {
    /// Writes to this process's stdout and stderr.
    pub(super) fn forwarding(supervisor: Address<Notice>) -> io::Result<Self> {
        Self::new(Sinks::standard(), supervisor)
    }

    /// Keeps everything for [`Output::join`].
    pub(super) fn collecting(supervisor: Address<Notice>) -> io::Result<Self> {
        Self::new(Sinks::in_memory(), supervisor)
    }

    fn new(sinks: Sinks, supervisor: Address<Notice>) -> io::Result<Self> {
        let (poller, mailbox) = (Poller::new()?, Mailbox::new()?);
        poller.add(&mailbox, Token::Mailbox)?;
        Ok(Self { poller, mailbox, sources: Vec::new(), sinks, supervisor })
    }

    /// The stdout and stderr for one more process.
    pub(super) fn connect(&mut self, tag: Option<usize>) -> io::Result<[OwnedFd; 2]> {
        Ok([self.add_source(Stream::Stdout, tag)?, self.add_source(Stream::Stderr, tag)?])
    }

    fn add_source(&mut self, stream: Stream, tag: Option<usize>) -> io::Result<OwnedFd> {
        let (id, terminal) = (self.sources.len(), self.sinks.terminal(stream));
        let (ours, theirs) = channel::open(terminal)?;
        self.poller.add(&ours, Token::Output(id as u32))?;
        self.sources.push(Source::new(id, ours, stream, tag, terminal.is_some()));
        Ok(theirs)
    }

    pub(super) fn start(mut self) -> io::Result<Output> {
        let pump = self.mailbox.address();
        let thread = helper_thread::spawn("lamrun-output", move || {
            let result = self.run();
            self.supervisor.post(Notice::OutputFinished);
            result.map(|()| self.sinks.into_collected())
        })?;
        Ok(Output { thread: Some(thread), pump })
    }

    fn run(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            // Taken before reading, so that a line is not cut while its end waits to be read.
            let now = Instant::now();
            let deadline = self.sources.iter().filter_map(Source::due).min();
            for token in self.poller.wait(deadline)? {
                if let Token::Output(id) = token {
                    let source = &mut self.sources[id as usize];
                    if source.read(&mut buffer, &mut self.sinks) == Progress::Closed {
                        self.poller.remove(source);
                    }
                } else if let Some(report) = self.mailbox.take_all().pop() {
                    self.drain(&mut buffer);
                    self.sinks.write_report(&report);
                    self.pass_on_failure();
                    return Ok(());
                }
            }
            for source in &mut self.sources {
                if source.due().is_some_and(|due| due <= now) {
                    source.flush(&mut self.sinks);
                }
            }
            self.pass_on_failure();
        }
    }

    /// Takes what is there without waiting for end of file, which a descendant could withhold.
    fn drain(&mut self, buffer: &mut [u8]) {
        for source in &mut self.sources {
            let mut total = 0;
            while total < LAST_READ_BYTES
                && let Progress::Read(count) = source.read(buffer, &mut self.sinks)
            {
                total += count;
            }
            source.flush(&mut self.sinks);
        }
    }

    fn pass_on_failure(&mut self) {
        if let Some(error) = self.sinks.take_failure() {
            self.supervisor.post(Notice::OutputFailed(error));
        }
    }
}

impl Output {
    /// Has the pump write what is left, then `report` on stderr, and stop.
    pub(super) fn finish(&self, report: String) {
        self.pump.post(report);
    }

    /// Waits for that, and returns the stdout and stderr that were collected.
    pub(super) fn join(mut self) -> io::Result<[String; 2]> {
        let Some(thread) = self.thread.take() else { return Ok(Default::default()) };
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Output {
    /// Leaves no thread behind when the supervisor fails.
    fn drop(&mut self) {
        self.finish(String::new());
    }
}
