//! Flow control for stdin and output between hosts. A slow reader blocks the writer of that stream,
//! but not the link, which also carries signals and exits.

use std::io::{self, PipeWriter, Read, Write};
use std::thread;
use std::time::Duration;

use rustix::io::{Errno, ioctl_fionread, pread};
use rustix::pipe::{SpliceFlags, tee};
use rustix::stdio::stdin;
use rustix::termios::isatty;

use super::link::FrameSender;
use super::messages::{FromDaemon, ToDaemon};
use crate::net::poller::{self, readable};
use crate::sys::{Receiver, Sender, channel, helper_thread};

const WINDOW_BYTES: usize = 256 << 10;
/// What is sent before PE 0 has read anything. Any pipe has room for it.
const FIRST_BYTES: usize = 4096;
const LONGEST_PAUSE: Duration = Duration::from_millis(50);
/// How often a job in the background tries its terminal again.
const TERMINAL_RETRY: Duration = Duration::from_millis(200);

/// Counts the bytes that have been sent but not yet acknowledged.
pub(super) struct Window {
    in_flight: usize,
    acks: Receiver<usize>,
}

impl Window {
    /// Also returns the sender for acknowledgements.
    pub(super) fn new() -> (Self, Sender<usize>) {
        let (taken, acks) = channel();
        (Self { in_flight: 0, acks }, taken)
    }

    /// Counts `count` sent bytes, and blocks while the window is full. `false` means no more acks.
    pub(super) fn sent(&mut self, count: usize) -> bool {
        self.in_flight += count;
        while self.in_flight >= WINDOW_BYTES {
            let Ok(taken) = self.acks.recv() else { return false };
            self.in_flight = self.in_flight.saturating_sub(taken);
        }
        true
    }
}

/// Forwards this process's stdin to a host daemon. Returns the sender for its acknowledgements.
///
/// Nothing is taken from a pipe or a file until PE 0 reads, since the rest of a script may need it.
pub(super) fn send_input(daemon: FrameSender) -> io::Result<Sender<usize>> {
    let (mut window, taken) = Window::new();
    helper_thread::spawn("lamrun-input", move || {
        let mut buffer = vec![0; 64 << 10];
        if let Some(count @ 1..) = peek_stdin(&mut buffer[..FIRST_BYTES]) {
            daemon.send(ToDaemon::Input(buffer[..count].to_vec()).encode());
            if window.acks.recv().is_err() {
                return;
            }
            read_stdin(&mut buffer[..count]);
        }
        loop {
            let count = read_stdin(&mut buffer);
            daemon.send(ToDaemon::Input(buffer[..count].to_vec()).encode());
            if count == 0 || !window.sent(count) {
                return;
            }
        }
    })?;
    Ok(taken)
}

/// Reads, and leaves the bytes where they are. `None` for a terminal or a socket.
fn peek_stdin(buffer: &mut [u8]) -> Option<usize> {
    if let Ok(offset) = rustix::fs::tell(stdin()) {
        return pread(stdin(), buffer, offset).ok();
    }
    let (mut copy, writer) = io::pipe().ok()?;
    let count = tee(stdin(), writer, buffer.len(), SpliceFlags::empty()).ok()?;
    copy.read_exact(&mut buffer[..count]).ok().map(|()| count)
}

/// Returns 0 at the end.
fn read_stdin(buffer: &mut [u8]) -> usize {
    loop {
        match rustix::io::read(stdin(), &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => _ = poller::wait(&mut [readable(&stdin())], None),
            // This thread blocks SIGTTIN, so the job goes on while it is in the background.
            Err(Errno::IO) if isatty(stdin()) => thread::sleep(TERMINAL_RETRY),
            outcome => return outcome.unwrap_or(0),
        }
    }
}

/// Writes to PE 0's stdin what is given to the returned sender. The first bytes are acknowledged only once
/// PE 0 has begun to read them.
pub(super) fn receive_input(mut pe: PipeWriter, link: FrameSender) -> io::Result<Sender<Vec<u8>>> {
    let (sender, chunks) = channel::<Vec<u8>>();
    helper_thread::spawn("lamrun-input", move || {
        let mut has_read = false;
        while let Ok(chunk) = chunks.recv()
            && !chunk.is_empty()
            && pe.write_all(&chunk).is_ok()
        {
            let mut pause = Duration::from_micros(100);
            while !has_read && ioctl_fionread(&pe) == Ok(chunk.len() as u64) {
                thread::sleep(pause);
                pause = LONGEST_PAUSE.min(2 * pause);
            }
            has_read = true;
            link.send(FromDaemon::InputTaken(chunk.len()).encode());
        }
    })?;
    Ok(sender)
}
