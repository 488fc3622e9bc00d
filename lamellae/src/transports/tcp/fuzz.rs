//! Feeds any bytes to a real reader.

use std::sync::mpsc::channel;
use std::sync::{Arc, atomic::AtomicBool};

use super::frame::{BATCH, CLOSE, ERROR_RESPONSE, GET, HEADER, Header, STAGED};
use super::outgoing::PendingAccess;
use super::{Connections, MAX_BATCH, Reader, Shared, Tcp};
use crate::contract::memory::Pages;
use crate::contract::{Config, Event};
use crate::membership::fuzz::without_thread;
use crate::membership::{MembershipEvent, PeerDown};
use crate::net::fuzz_support::{Peer, cut};
use crate::sys::lock::Lock;
use crate::transports::Network;

const NUM_PES: usize = 3;
const PEER: usize = 1;

/// The bytes that the peer may write, as a start and a length: a segment, and the targets of two
/// gets. The rest of the memory lies around them.
const OPEN: [(usize, usize); 3] = [(64, 256), (384, 64), (512, 8)];
const MEMORY: usize = 576;

/// Everything that the peer can cause.
#[derive(Debug, Default, PartialEq)]
struct Effects {
    batches: Vec<Vec<u8>>,
    peer_downs: Vec<PeerDown>,
    responses: Vec<u8>,
    successes: Vec<bool>,
    memory: Vec<u8>,
}

pub(crate) fn stream(input: &[u8]) {
    let Some((&cuts, stream)) = input.split_first_chunk() else { return };
    let Plain { batches, until_close } = read_plainly(stream);
    // What follows a close frame may be acted on or not.
    let stream = until_close.unwrap_or(stream);

    let mut whole = receive([stream]);
    assert_eq!(whole, receive(cut(stream, cuts)));
    assert_eq!(whole.batches, batches);
    if until_close.is_none() {
        assert!(
            matches!(whole.peer_downs[..], [PeerDown { pe: PEER, .. }]),
            "its end went unreported"
        );
    }
    assert!(whole.peer_downs.iter().all(|down| down.pe < NUM_PES));
    for (at, len) in OPEN {
        whole.memory[at..][..len].fill(0);
    }
    assert_eq!(whole.memory, [0; MEMORY], "it wrote out of bounds");
}

struct Plain<'a> {
    batches: Vec<&'a [u8]>,
    until_close: Option<&'a [u8]>,
}

/// A reference parser, which has the whole stream at once.
fn read_plainly(stream: &[u8]) -> Plain<'_> {
    let (mut rest, mut plain) = (stream, Plain { batches: Vec::new(), until_close: None });
    while let Some(header) = rest.split_off(..HEADER) {
        let Header { kind, len, .. } = bytemuck::pod_read_unaligned(header);
        match (kind, rest.split_off(..if matches!(kind, GET | ERROR_RESPONSE) { 0 } else { len })) {
            (BATCH | STAGED, Some(batch)) if (1..=MAX_BATCH).contains(&len) => {
                plain.batches.push(batch)
            }
            (CLOSE, Some(_)) if len <= 2 * PeerDown::MAX_FRAME => {
                plain.until_close = Some(&stream[..stream.len() - rest.len()]);
                break;
            }
            (BATCH | STAGED | CLOSE, _) | (_, None) => break,
            _ if kind > ERROR_RESPONSE => break,
            _ => {}
        }
    }
    plain
}

/// Polls after each piece, and once more when the stream has ended.
fn receive<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Effects {
    let ((peer, stream), (manager, reported)) = (Peer::new(), without_thread());
    let connections = Arc::new(Connections::new(NUM_PES, Config::default().peer_timeout).unwrap());
    connections.on_event(MembershipEvent::Connected(PEER, stream));
    let shared = Arc::new(Shared { connections, manager, is_closed: AtomicBool::new(false) });
    let tcp = Tcp { my_pe: 0, shared: shared.clone(), reader: Lock::new(Reader::new(NUM_PES)) };

    let memory = Pages::zeroed(MEMORY).unwrap();
    let [segment, long, short] = OPEN.map(|(at, len)| memory.slice(at, len).unwrap());
    let _exposed = tcp.register(segment).unwrap();
    let (succeeded, successes) = channel();
    for into in [Some(long), None, Some(short)] {
        let succeeded = succeeded.clone();
        let done =
            Box::new(move |outcome: crate::Result<_>| succeeded.send(outcome.is_ok()).unwrap());
        let mut outgoing = shared.connections.peers[PEER].outgoing.lock();
        outgoing.pending.push_back(PendingAccess { into, done });
    }

    let mut effects = Effects { memory: vec![0; MEMORY], ..Effects::default() };
    let mut poll = || {
        tcp.reader.lock().poll(&shared, &mut |event| match event {
            Event::Batch { source: PEER, bytes } => effects.batches.push(bytes.into()),
            Event::Staged { source: PEER, head, body } => {
                effects.batches.push([head, &body].concat())
            }
            other => panic!("{other:?} came from nowhere"),
        });
    };
    for _ in pieces.into_iter().take_while(|piece| peer.write(piece)) {
        poll();
    }
    peer.shut_down();
    poll();
    // Nobody is there to take a close frame.
    shared.is_closed.store(true, std::sync::atomic::Ordering::Release);
    memory.read(0, &mut effects.memory).unwrap();
    let successes = successes.try_iter().collect();
    Effects { peer_downs: reported(), responses: peer.read_all(), successes, ..effects }
}
