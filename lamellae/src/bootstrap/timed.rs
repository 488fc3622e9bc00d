//! Blocking socket I/O with a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::net::poller::{self, PollFd, readable, until, writable};

/// Effectively forever, but short enough that `Instant` cannot overflow.
const LONGEST: Duration = Duration::from_secs(u32::MAX as u64);

pub(super) fn deadline_after(limit: Duration) -> Instant {
    Instant::now() + limit.min(LONGEST)
}

/// A socket whose reads and writes fail with `TimedOut` rather than wait past the deadline.
pub(super) struct Timed<S> {
    socket: S,
    pub(super) deadline: Instant,
}

impl<S: AsFd> Timed<S> {
    pub(super) fn new(socket: S, limit: Duration) -> Self {
        Self { socket, deadline: deadline_after(limit) }
    }

    fn retry(
        &self,
        interest: fn(&S) -> PollFd<'_>,
        mut attempt: impl FnMut() -> rustix::io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match attempt() {
                Err(Errno::AGAIN) if Instant::now() >= self.deadline => {
                    return Err(ErrorKind::TimedOut.into());
                }
                Err(Errno::AGAIN | Errno::INTR) => {
                    poller::wait(&mut [interest(&self.socket)], until(self.deadline))?;
                }
                outcome => return Ok(outcome?),
            }
        }
    }
}

impl<S: AsFd> Read for Timed<S> {
    fn read(&mut self, room: &mut [u8]) -> io::Result<usize> {
        self.retry(readable, || Ok(recv(&self.socket, &mut *room, RecvFlags::DONTWAIT)?.0))
    }
}

impl<S: AsFd> Write for Timed<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        self.retry(writable, || send(&self.socket, bytes, flags))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
