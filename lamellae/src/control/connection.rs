//! The launcher's end of one connection. It never blocks, whatever the other end does.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send};

use crate::control::{LENGTH_BYTES, MAX_FIELDS, MAX_PAYLOAD, Request};

pub(crate) struct Connection {
    stream: Box<dyn AsFd + Send>,
    /// The rank that it has claimed.
    pub(crate) pe: Option<usize>,
    /// The start of one frame.
    incoming: Vec<u8>,
    outgoing: VecDeque<Arc<[u8]>>,
    /// How much of the first outgoing frame has left.
    sent: usize,
}

impl Connection {
    pub(crate) fn new(stream: impl AsFd + Send + 'static) -> Self {
        let stream = Box::new(stream);
        Self { stream, pe: None, incoming: Vec::new(), outgoing: VecDeque::new(), sent: 0 }
    }

    /// The next request, if all of it has come. Fails on a hang-up and on nonsense.
    pub(crate) fn receive(&mut self) -> io::Result<Option<Request>> {
        let mut buffer = [0; 16 << 10];
        loop {
            let wanted = self.missing_bytes()?.min(buffer.len());
            if wanted == 0 {
                let request = Request::parse(&std::mem::take(&mut self.incoming)[LENGTH_BYTES..]);
                return request.map(Some).ok_or(io::ErrorKind::InvalidData.into());
            }
            match recv(&self.stream, &mut buffer[..wanted], RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok((count, _)) => self.incoming.extend_from_slice(&buffer[..count]),
                Err(Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn missing_bytes(&self) -> io::Result<usize> {
        let length = self.incoming.first_chunk().map_or(0, |length| u64::from_le_bytes(*length));
        let most = MAX_FIELDS + if self.pe.is_some() { MAX_PAYLOAD } else { 0 };
        if length > most as u64 {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(LENGTH_BYTES + length as usize - self.incoming.len())
    }

    pub(crate) fn queue(&mut self, frame: Arc<[u8]>) {
        self.outgoing.push_back(frame);
    }

    /// Sends what fits, and says whether anything is left.
    pub(crate) fn flush(&mut self) -> bool {
        while let Some(frame) = self.outgoing.front() {
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            match send(&self.stream, &frame[self.sent..], flags) {
                Ok(count) if self.sent + count < frame.len() => self.sent += count,
                Err(Errno::AGAIN) => return true,
                // After an error, `receive` finds the hang-up.
                Ok(_) | Err(_) => {
                    self.outgoing.pop_front();
                    self.sent = 0;
                }
            }
        }
        false
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
