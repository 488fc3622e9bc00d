//! What the targets in `fuzz/` run. Each takes any bytes, and panics if a parser breaks a promise.
//! The checks lie beside their parsers.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::net::socket::Stream;

use crate::{bootstrap, launch, net, ofi, tcp};

/// What one PE sends to another. The first byte says on which kind of connection.
pub fn frames(input: &[u8]) {
    let Some((&kind, input)) = input.split_first() else { return };
    [tcp::fuzz::stream, ofi::fuzz::messages, net::manager::fuzz::peer_downs][kind as usize % 3](
        input,
    );
}

/// What a stranger sends, or does to the handshake of two PEs.
pub fn handshake(input: &[u8]) {
    net::fuzz::forgery(input);
    net::fuzz::tampering(input);
}

/// What a PMI-1 server says.
pub fn pmi(input: &[u8]) {
    bootstrap::pmi1::fuzz::replies(input);
    bootstrap::pmi1::fuzz::round_trip(input);
}

/// A list or file of hosts.
pub fn hosts(input: &[u8]) {
    launch::hosts::fuzz::text(&String::from_utf8_lossy(input));
}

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

#[test]
fn the_seeds_pass() {
    type Target = fn(&[u8]);
    let targets: [(_, Target); _] =
        [("frames", frames), ("handshake", handshake), ("pmi", pmi), ("hosts", hosts)];
    for (name, check) in targets {
        let folder = format!("{}/../fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"));
        for seed in std::fs::read_dir(folder).unwrap() {
            check(&std::fs::read(seed.unwrap().path()).unwrap());
        }
    }
}
