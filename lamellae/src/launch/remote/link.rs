//! Frames over an agent's stdin and stdout. Each direction has a thread, so nobody else blocks.
//!
//! Each [frame](framed) follows a mark. An empty frame is a heartbeat.

use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;
use std::sync::mpsc::RecvTimeoutError;
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::io::retry_on_intr;

use crate::control::framed;
use crate::launch::events::{EventSender, LaunchEvent, LinkError};
use crate::launch::output::write_all;
use crate::net::poller::{self, readable};
use crate::sys::{Sender, channel, helper_thread};

/// No text starts with this, so stray output on the same stream is detected.
const MARK: [u8; 8] = *b"\0lamrun\0";
/// How often an idle host daemon sends an empty frame.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(500);

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::TimedOut { Self::Silent } else { Self::Closed }
    }
}

/// The sending half. `None` closes it.
#[derive(Clone)]
pub(super) struct FrameSender(Sender<Option<Vec<u8>>>);

impl FrameSender {
    /// The thread ends when it has written all that came before [`close`](Self::close).
    pub(super) fn open(
        stream: impl AsFd + Send + 'static,
        heartbeat: Duration,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let (sender, bodies) = channel();
        let thread = helper_thread::spawn("lamrun-send", move || {
            loop {
                let body: Vec<u8> = match bodies.recv_timeout(heartbeat) {
                    Ok(Some(body)) => body,
                    Err(RecvTimeoutError::Timeout) => Vec::new(),
                    Ok(None) | Err(RecvTimeoutError::Disconnected) => return,
                };
                let frame = [&MARK[..], &framed::encode(&body)].concat();
                // The receiving half reports the broken link.
                if write_all(stream.as_fd(), &frame).is_err() {
                    return;
                }
            }
        })?;
        Ok((Self(sender), thread))
    }

    pub(super) fn send(&self, body: Vec<u8>) {
        let _ = self.0.send(Some(body));
    }

    pub(super) fn close(&self) {
        let _ = self.0.send(None);
    }
}

/// The receiving half.
pub(super) struct FrameReceiver<F>(BufReader<TimeoutReader<F>>);

impl<F: AsFd + Send + 'static> FrameReceiver<F> {
    /// `limit` is the longest wait for the first frame.
    pub(super) fn new(stream: F, limit: Duration) -> Self {
        Self(BufReader::with_capacity(64 << 10, TimeoutReader { stream, limit }))
    }

    /// Waits for the next frame that is not empty.
    pub(super) fn receive(&mut self) -> Result<Vec<u8>, LinkError> {
        loop {
            let noise = self.0.fill_buf()?.split(|&byte| byte == MARK[0]).next().unwrap_or(&[]);
            if !noise.is_empty() {
                return Err(LinkError::Noise(String::from_utf8_lossy(noise).into_owned()));
            }
            let mut mark = [0; MARK.len()];
            self.0.read_exact(&mut mark)?;
            if mark != MARK {
                return Err(LinkError::Noise(String::from_utf8_lossy(&mark).into_owned()));
            }
            // A line of output may have any length.
            let body = framed::read(&mut self.0, usize::MAX)?;
            if !body.is_empty() {
                return Ok(body);
            }
        }
    }

    /// Posts each frame, and finally the error. `limit` is the timeout after the first frame.
    pub(super) fn forward(
        mut self,
        link: usize,
        limit: Duration,
        to: EventSender<LaunchEvent>,
    ) -> io::Result<()> {
        helper_thread::spawn("lamrun-receive", move || {
            let mut is_open = true;
            while is_open {
                let frame = self.receive();
                is_open = frame.is_ok();
                to.post(LaunchEvent::Frame { link, frame });
                self.0.get_mut().limit = limit;
            }
        })?;
        Ok(())
    }
}

/// A reader that fails with `TimedOut` after a silence of `limit`.
struct TimeoutReader<F> {
    stream: F,
    limit: Duration,
}

impl<F: AsFd> Read for TimeoutReader<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // Wait in steps, so that time spent stopped, as by Ctrl-Z, costs only one step.
        const STEPS: u32 = 8;
        for _ in 0..STEPS {
            if poller::wait(&mut [readable(&self.stream)], Some(self.limit / STEPS))? {
                return Ok(retry_on_intr(|| rustix::io::read(&self.stream, &mut *buffer))?);
            }
        }
        Err(io::ErrorKind::TimedOut.into())
    }
}
