//! The frames of a connection: a header, and then for most kinds `len` bytes.

use bytemuck::{Pod, Zeroable};

pub(super) const BATCH: u32 = 0;
/// The last frame. It holds the `PeerDown` that caused this departure, if any, and the sender's own.
pub(super) const CLOSE: u32 = 1;
pub(super) const PUT: u32 = 2;
/// Asks for `len` bytes, and has none itself.
pub(super) const GET: u32 = 3;
/// Completes the oldest pending put or get, and holds a get's bytes.
pub(super) const RESPONSE: u32 = 4;
/// Fails the oldest pending put or get, because its memory is not exposed.
pub(super) const ERROR_RESPONSE: u32 = 5;
/// A batch whose first `offset` bytes are a head, and the rest a body to be leased.
pub(super) const STAGED: u32 = 6;

/// In this host's byte order, since every PE runs the same binary.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(super) struct Header {
    pub(super) kind: u32,
    pub(super) len: usize,
    pub(super) segment: u64,
    pub(super) offset: usize,
}

pub(super) const HEADER: usize = size_of::<Header>();

impl Header {
    pub(super) fn new(kind: u32, len: usize) -> Self {
        Self { kind, len, segment: 0, offset: 0 }
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}
