//! What the fuzz checks of all parsers share.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use super::Stream;

/// The lengths, each less one, of the pieces in which a stream arrives. They repeat.
pub(crate) type Cuts = [u8; 4];

pub(crate) fn cut(mut bytes: &[u8], cuts: Cuts) -> impl Iterator<Item = &[u8]> {
    cuts.into_iter().cycle().map_while(move |cut| {
        bytes.split_off(..bytes.len().min(usize::from(cut) + 1)).filter(|piece| !piece.is_empty())
    })
}

/// The far end of a connection that involves no network.
pub(crate) struct Peer(pub(crate) UnixStream);

impl Peer {
    /// Also returns the near end, which the parsers cannot tell from TCP.
    pub(crate) fn new() -> (Self, Stream) {
        let (far, near) = UnixStream::pair().unwrap();
        for end in [&far, &near] {
            end.set_nonblocking(true).unwrap();
            rustix::net::sockopt::set_socket_send_buffer_size(end, 1 << 20).unwrap();
        }
        (Self(far), Stream::open(|| Ok(OwnedFd::from(near).into())).unwrap())
    }

    /// Returns whether the near end still listens.
    pub(crate) fn write(&self, bytes: &[u8]) -> bool {
        (&self.0).write_all(bytes).is_ok()
    }

    /// All that the near end has sent since the last call.
    pub(crate) fn read_all(&self) -> Vec<u8> {
        let mut received = Vec::new();
        let _ = std::io::Read::read_to_end(&mut &self.0, &mut received);
        received
    }

    pub(crate) fn shut_down(&self) {
        self.0.shutdown(std::net::Shutdown::Write).unwrap();
    }
}

/// An error that quotes its input must not flood a terminal, or send it commands.
pub(crate) fn assert_printable(error: &impl ToString) {
    let message = error.to_string();
    assert!(message.len() < 1024 && !message.contains(char::is_control), "{message:?}");
}
