//! The format of a message: a header, and then a batch's bytes.

use bytemuck::{Pod, Zeroable};

/// A power of two, since the runtime fills no batch beyond one.
pub(super) const MAX_BATCH: usize = 64 << 10;
/// The longest message.
pub(super) const FRAME: usize = HEADER + MAX_BATCH;
pub(super) const HEADER: usize = size_of::<Header>();

pub(super) const BATCH: u16 = 0;
/// Has a sequence number, as a batch does, and asks for an immediate ack.
pub(super) const ACK_REQUEST: u16 = 1;
/// Only carries `received`, and has no number.
pub(super) const ACK: u16 = 2;
/// Asks for an ack and has no number, so it may be lost. See [`super::handshake`].
pub(super) const HELLO: u16 = 3;

/// In this host's byte order, since every PE runs the same binary.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    /// Known only to the PEs of the job.
    pub(super) token: u64,
    pub(super) source: u32,
    pub(super) kind: u16,
    /// Unless this is 0, a batch is a head of so many bytes and a body to be leased.
    pub(super) head_len: u16,
    /// The sequence number among the frames from the source to this PE. It wraps.
    pub(super) number: u32,
    /// The cumulative ack: how many frames the source has received from this PE. It wraps.
    pub(super) received: u32,
}

pub(super) fn is_numbered(kind: u16) -> bool {
    matches!(kind, BATCH | ACK_REQUEST)
}

impl Header {
    /// Whether a message of `len` bytes that starts with this is from a PE of the job, and whole.
    pub(super) fn is_good(&self, len: usize, token: u64, num_pes: usize) -> bool {
        let lengths = match self.kind {
            BATCH => HEADER + 1..=FRAME,
            ACK_REQUEST | ACK | HELLO => HEADER..=HEADER,
            _ => return false,
        };
        self.token == token && lengths.contains(&len) && (self.source as usize) < num_pes
    }
}
