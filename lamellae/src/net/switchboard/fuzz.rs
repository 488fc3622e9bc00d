//! Feeds any bytes to a link.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use super::link::Link;
use super::{Command, Switchboard};
use crate::channel::channel;
use crate::fuzz::{Peer, cut};
use crate::net::{Bell, Notice};

const NUM_PES: usize = 3;

/// A switchboard with no thread, and a way to get the notices that are reported to it.
pub(crate) fn unplugged() -> (Switchboard, impl Fn() -> Vec<Notice>) {
    let ((commands, orders), bell) = (channel(), Arc::new(Bell::new().unwrap()));
    let notice = |command| if let Command::Report(notice) = command { Some(notice) } else { None };
    let reported = move || orders.try_iter().filter_map(notice).collect();
    (
        Switchboard { commands, bell, thread: Mutex::new(None), peer_timeout: Duration::ZERO },
        reported,
    )
}

pub(crate) fn notices(input: &[u8]) {
    let Some((&cuts, stream)) = input.split_first_chunk() else { return };
    let whole = receive([stream]);
    assert_eq!(whole, receive(cut(stream, cuts)));

    // They are passed on, and the next PE must take them.
    for notice in whole.0 {
        let encoded = notice.encode();
        assert!(notice.pe < NUM_PES && encoded.len() <= Notice::LONGEST);
        let mut rest = &encoded[..];
        let again = Notice::take(&mut rest, NUM_PES).unwrap();
        assert!(rest.is_empty() && again.encode() == encoded);
        assert!(again == notice || encoded.len() + char::MAX.len_utf8() > Notice::LONGEST);
    }
}

/// The notices, and whether the link still stands.
fn receive<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Notice>, bool) {
    let (peer, stream) = Peer::new();
    let (mut link, mut notices) = (Link::new(1, false, false, stream), Vec::new());
    let stands =
        pieces.into_iter().all(|piece| peer.say(piece) && link.read(NUM_PES, &mut notices).is_ok());
    (notices, stands)
}
