//! The framing of every control stream: a little-endian `u64` length, then that many bytes.
//!
//! A reader checks the length against its limit before it reads the body, and its buffer grows only
//! as bytes arrive. It never reads past the end of a frame.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendAncillaryBuffer, SendFlags, recv, sendmsg};

use super::wire::{self, Fields, LENGTH_BYTES};
use crate::sys::newer_std::pop_front_if;

const FRAMES_PER_SEND: usize = 64;

pub(crate) fn encode(body: &[u8]) -> Vec<u8> {
    wire::encode(&[], &[body])
}

/// Reads one frame from a blocking source, and returns its body. A body longer than `max_len` is
/// `InvalidData`, and the end of the stream is `UnexpectedEof`.
pub(crate) fn read(source: &mut dyn Read, max_len: usize) -> io::Result<Vec<u8>> {
    resume(&mut Vec::new(), source, max_len)
}

/// Completes the frame that starts with `partial`. After an error, `partial` has all that was read.
fn resume(partial: &mut Vec<u8>, source: &mut dyn Read, max_len: usize) -> io::Result<Vec<u8>> {
    fill(partial, source, LENGTH_BYTES)?;
    let len = Fields(partial).size().filter(|&len| len <= max_len).ok_or(ErrorKind::InvalidData)?;
    fill(partial, source, LENGTH_BYTES.saturating_add(len))?;
    partial.drain(..LENGTH_BYTES);
    Ok(std::mem::take(partial))
}

fn fill(buffer: &mut Vec<u8>, source: &mut dyn Read, len: usize) -> io::Result<()> {
    source.take(len.saturating_sub(buffer.len()) as u64).read_to_end(buffer)?;
    if buffer.len() < len { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(()) }
}

/// A socket that carries frames both ways. No method blocks or raises `SIGPIPE`.
pub(crate) struct Framed<S> {
    pub(crate) socket: S,
    partial: Vec<u8>,
    /// Shared, because the reply to a gather goes to every PE.
    unsent: VecDeque<Arc<[u8]>>,
    /// The bytes of the first unsent frame that have been written.
    sent: usize,
}

impl<S: AsFd> Framed<S> {
    pub(crate) fn new(socket: S) -> Self {
        Self { socket, partial: Vec::new(), unsent: VecDeque::new(), sent: 0 }
    }

    /// The body of the next frame, if all of it has arrived. The errors are those of [`read`].
    pub(crate) fn receive(&mut self, max_len: usize) -> io::Result<Option<Vec<u8>>> {
        match resume(&mut self.partial, &mut NonBlocking(self.socket.as_fd()), max_len) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            body => body.map(Some),
        }
    }

    /// Queues an [encoded](encode) frame for [`flush`](Self::flush).
    pub(crate) fn queue(&mut self, frame: Arc<[u8]>) {
        self.unsent.push_back(frame);
    }

    pub(crate) fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }

    /// Writes as much as fits. An error empties the queue, and the next `receive` reports the break.
    pub(crate) fn flush(&mut self) {
        while self.has_unsent() {
            let frames = self.unsent.iter().take(FRAMES_PER_SEND);
            let mut slices: Vec<_> = frames.map(|frame| IoSlice::new(frame)).collect();
            slices[0].advance(self.sent);
            let (mut control, flags) =
                (SendAncillaryBuffer::default(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL);
            match retry_on_intr(|| sendmsg(&self.socket, &slices, &mut control, flags)) {
                Ok(written) => self.sent += written,
                Err(Errno::AGAIN) => return,
                Err(_) => (self.unsent, self.sent) = Default::default(),
            }
            while let Some(frame) = pop_front_if(&mut self.unsent, |frame| frame.len() <= self.sent)
            {
                self.sent -= frame.len();
            }
        }
    }
}

struct NonBlocking<'a>(BorrowedFd<'a>);

impl Read for NonBlocking<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        Ok(recv(self.0, buffer, RecvFlags::DONTWAIT)?.0)
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;

    #[test]
    fn a_long_frame_is_refused_unread_and_a_false_length_allocates_nothing() {
        let mut unread = &encode(&[7; 100])[..];
        assert_eq!(read(&mut unread, 99).unwrap_err().kind(), ErrorKind::InvalidData);
        assert_eq!(unread.len(), 100);
        let error = read(&mut &[0xff; 20][..], usize::MAX).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
    }

    #[test]
    fn frames_larger_than_the_socket_buffer_arrive_whole_and_in_order() {
        let (left, right) = UnixStream::pair().unwrap();
        let (mut sender, mut receiver) = (Framed::new(left), Framed::new(right));
        let bodies =
            [0, 3 << 20, 1, 0, 1 << 20].map(|len| Vec::from_iter((0..len).map(|at| at as u8)));
        for body in &bodies {
            sender.queue(encode(body).into());
        }
        let mut received = Vec::new();
        while received.len() < bodies.len() {
            sender.flush();
            received.extend(receiver.receive(3 << 20).unwrap());
        }
        assert!(received == bodies && !sender.has_unsent());
        drop(sender);
        assert_eq!(receiver.receive(1).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}
