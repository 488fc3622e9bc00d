//! Forwards the PEs' output line by line on its own thread, so that a slow reader blocks only the
//! PEs that write, and never the supervisor.

mod channel;
mod sink;
mod source;

use std::io;
use std::os::fd::OwnedFd;
use std::thread::JoinHandle;
use std::time::Instant;

use super::events::{EventQueue, EventSender, LaunchEvent, Poller, Token};
use crate::sys::helper_thread;
pub(super) use sink::{Sinks, Stream, Terminals, Writer, report_without_waiting, write_all};
use source::{Progress, Source};

/// The most that a pipe holds under default limits. The last read stops here, since anything more
/// comes from a descendant that outlives the job and might never stop.
const LAST_READ_BYTES: usize = 1 << 20;

enum Task {
    /// Lines from another host, and what to do once they are written.
    Write(Writer, Vec<u8>, Box<dyn FnOnce() + Send>),
    /// The launcher's own lines, while the job goes on.
    Print(String),
    /// The launcher's report, once the job is over.
    Finish(String),
}

pub(super) struct Forwarder {
    poller: Poller,
    events: EventQueue<Task>,
    sources: Vec<Source>,
    sinks: Sinks,
    supervisor: EventSender<LaunchEvent>,
}

/// A running [`Forwarder`].
pub(super) struct Output {
    thread: Option<JoinHandle<io::Result<[String; 2]>>>,
    forwarder: EventSender<Task>,
}

impl Forwarder {
    pub(super) fn new(sinks: Sinks, supervisor: EventSender<LaunchEvent>) -> io::Result<Self> {
        let poller = Poller::new()?;
        let events = EventQueue::new(&poller)?;
        Ok(Self { poller, events, sources: Vec::new(), sinks, supervisor })
    }

    pub(super) fn terminals(&self) -> Terminals {
        self.sinks.terminals
    }

    /// The stdout and stderr for a PE.
    pub(super) fn connect(&mut self, pe: usize, tagged: bool) -> io::Result<[OwnedFd; 2]> {
        let tag = if tagged { format!("[{pe}] ") } else { String::new() };
        let writer = |stream| Writer { process: pe, stream, tag: tag.clone() };
        Ok([self.add_source(writer(Stream::Stdout))?, self.add_source(writer(Stream::Stderr))?])
    }

    /// The stderr for the agent that leads to `host`.
    pub(super) fn connect_agent(&mut self, process: usize, host: &str) -> io::Result<OwnedFd> {
        self.add_source(Writer { process, stream: Stream::Stderr, tag: format!("[{host}] ") })
    }

    fn add_source(&mut self, writer: Writer) -> io::Result<OwnedFd> {
        let terminal = self.sinks.terminals[writer.stream as usize];
        let (ours, theirs) = channel::open(terminal)?;
        self.poller.add(&ours, Token::Output(self.sources.len() as u32))?;
        self.sources.push(Source::new(ours, writer, terminal.is_some()));
        Ok(theirs)
    }

    pub(super) fn start(mut self) -> io::Result<Output> {
        let forwarder = self.events.sender();
        let thread = helper_thread::spawn("lamrun-output", move || {
            let result = self.run();
            self.supervisor.post(LaunchEvent::OutputFinished);
            result.map(|()| self.sinks.into_collected())
        })?;
        Ok(Output { thread: Some(thread), forwarder })
    }

    fn run(&mut self) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            // Taken before reading, so that a line is not cut while its end waits to be read.
            let now = Instant::now();
            let deadline =
                self.sources.iter().filter_map(Source::due).chain(self.sinks.due()).min();
            for token in self.poller.wait(deadline)? {
                if let Token::Output(id) = token {
                    let source = &mut self.sources[id as usize];
                    if source.read(&mut buffer, &mut self.sinks) == Progress::Closed {
                        self.poller.remove(source);
                    }
                } else if let Some(report) = self.do_tasks() {
                    self.drain(&mut buffer);
                    self.sinks.release_due(None);
                    self.sinks.write_report(&report);
                    self.sinks.release_due(None);
                    self.pass_on_failure();
                    return Ok(());
                }
            }
            for source in &mut self.sources {
                if source.due().is_some_and(|due| due <= now) {
                    source.flush(&mut self.sinks);
                }
            }
            self.sinks.release_due(Some(now));
            self.pass_on_failure();
        }
    }

    /// Returns the launcher's report, if that has come.
    fn do_tasks(&mut self) -> Option<String> {
        for task in self.events.take_all() {
            match task {
                Task::Write(writer, data, done) => {
                    self.sinks.write(&writer, &data);
                    done();
                }
                Task::Print(lines) => self.sinks.write_report(&lines),
                Task::Finish(report) => return Some(report),
            }
        }
        None
    }

    /// Reads what is left without waiting for end of file, which a descendant could hold off.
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
            self.supervisor.post(LaunchEvent::OutputFailed(error));
        }
    }
}

impl Output {
    /// Queues the output of a PE on another host. `done` is called once it is written.
    pub(super) fn write(
        &self,
        writer: Writer,
        data: Vec<u8>,
        done: impl FnOnce() + Send + 'static,
    ) {
        self.forwarder.post(Task::Write(writer, data, Box::new(done)));
    }

    /// Queues the launcher's own `lines` for stderr.
    pub(super) fn print(&self, lines: String) {
        self.forwarder.post(Task::Print(lines));
    }

    /// Tells the forwarder to write what is left, then `report` on stderr, and stop.
    pub(super) fn finish(&self, report: String) {
        self.forwarder.post(Task::Finish(report));
    }

    /// Waits for the forwarder to stop, and returns the stdout and stderr that it collected.
    pub(super) fn join(mut self) -> io::Result<[String; 2]> {
        let Some(thread) = self.thread.take() else { return Ok(Default::default()) };
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl Drop for Output {
    /// Stops the thread even if the supervisor fails.
    fn drop(&mut self) {
        self.finish(String::new());
    }
}
