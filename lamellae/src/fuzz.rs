//! The entry points of the targets in `fuzz/`. Each takes any bytes, and panics if a parser
//! misbehaves. The checks lie beside their parsers.

use crate::transports::{ofi, tcp};
use crate::{bootstrap, launch, membership, net};

/// What one PE sends to another. The first byte says on which kind of connection.
pub fn frames(input: &[u8]) {
    let Some((&kind, input)) = input.split_first() else { return };
    [tcp::fuzz::stream, ofi::fuzz::messages, membership::fuzz::peer_downs][kind as usize % 3](
        input,
    );
}

/// Bytes from a peer without the key, or damage to the handshake of two PEs.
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
