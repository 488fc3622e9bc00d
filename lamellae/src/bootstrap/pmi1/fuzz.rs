//! Feeds arbitrary server replies to the PMI-1 client.

use std::io::{BufReader, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use super::{HostCache, PIECE_BYTES, Pmi1, Reply, Server, Timed};
use crate::control::LENGTH_BYTES;
use crate::net::fuzz_support::{Peer, assert_printable};

/// `input` is all that the server says, from its greeting to the values of two PEs.
pub(crate) fn replies(input: &[u8]) {
    with_client(|server, client| {
        assert!(server.write(input));
        server.shut_down();
        let values = client.server.greet().and_then(|store| {
            assert!(!store.contains([' ', '\n']), "it would add words to a request");
            client.exchange(b"mine", Duration::ZERO)
        });
        match values {
            Ok(values) => {
                assert!(values.len() == 2 && 2 * values.concat().len() < input.len());
            }
            Err(error) => {
                assert_ne!(error.kind(), ErrorKind::TimedOut, "it waited after the end");
                assert_printable(&error);
            }
        }
    });
}

/// `value` must come back as it was put.
pub(crate) fn round_trip(value: &[u8]) {
    with_client(|server, client| {
        let pieces = (LENGTH_BYTES + value.len()).div_ceil(PIECE_BYTES);
        assert!(server.write(&b"cmd=put_result rc=0\n".repeat(pieces)));
        client.put(value).unwrap();
        for request in server.read_all().split_inclusive(|&byte| byte == b'\n') {
            let hex = Reply::parse(request).unwrap().get("value").unwrap();
            assert!(server.write(format!("cmd=get_result rc=0 value={hex}\n").as_bytes()));
        }
        assert_eq!(client.get(0).unwrap(), value);
    });
}

#[allow(unsafe_code)]
fn with_client(talk: impl FnOnce(&Peer, &mut Pmi1)) {
    let (peer, stream) = Peer::new();
    // SAFETY: `stream` outlives the client, which `talk` only borrows.
    let socket = unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) };
    let server = Server(BufReader::new(Timed::new(socket, Duration::ZERO)));
    let store = "store".into();
    talk(
        &peer,
        &mut Pmi1 {
            server,
            store,
            my_pe: 0,
            num_pes: 2,
            round: 0,
            is_slurm: false,
            cache: HostCache::none(2).into(),
        },
    );
}
