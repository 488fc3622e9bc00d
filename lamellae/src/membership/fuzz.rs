//! Feeds any bytes to a link.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::link::Link;
use super::{Command, ConnectionManager, Exit, PeerDown};
use crate::net::Notifier;
use crate::net::fuzz_support::{Peer, cut};
use crate::sys::channel;

const NUM_PES: usize = 3;

/// A connection manager with no thread, and a function that returns what was reported to it.
pub(crate) fn without_thread() -> (ConnectionManager, impl Fn() -> Vec<PeerDown>) {
    let ((commands, queue), notifier) = (channel(), Arc::new(Notifier::new().unwrap()));
    let down = |command| match command {
        Command::Report(down) => Some(down),
        Command::ReportBreak(pe) => Some(PeerDown { pe, exit: Exit::CutOff }),
        _ => None,
    };
    let reported = move || queue.try_iter().filter_map(down).collect();
    let (thread, peer_timeout) = (Mutex::new(None), Duration::ZERO);
    (ConnectionManager { commands, notifier, thread, peer_timeout }, reported)
}

pub(crate) fn peer_downs(input: &[u8]) {
    let Some((&cuts, stream)) = input.split_first_chunk() else { return };
    let whole = receive([stream]);
    assert_eq!(whole, receive(cut(stream, cuts)));

    // Each is forwarded, so the next PE must be able to parse it.
    for down in whole.0 {
        let encoded = down.to_frame();
        assert!(down.pe < NUM_PES && encoded.len() <= PeerDown::MAX_FRAME);
        let mut rest = &encoded[..];
        let again = PeerDown::take(&mut rest, NUM_PES).unwrap();
        assert!(rest.is_empty() && again.to_frame() == encoded);
        assert!(again == down || encoded.len() + char::MAX.len_utf8() > PeerDown::MAX_FRAME);
    }
}

/// Returns the messages, and whether the link is still open.
fn receive<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<PeerDown>, bool) {
    let (peer, stream) = Peer::new();
    let (mut link, mut peer_downs) = (Link::new(1, false, false, stream), Vec::new());
    let is_open = pieces
        .into_iter()
        .all(|piece| peer.write(piece) && link.read(NUM_PES, &mut peer_downs).is_ok());
    (peer_downs, is_open)
}
