//! The wire format, which is private to one binary.
//!
//! A batch is a series of runs. A run is a [`Header`] and a body. The body of a run of messages or
//! replies is a series of records, each a 16-bit length and that many bytes.

use bytemuck::{Pod, Zeroable};

/// What a run holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Messages from `send` in ordinary code, which hold credit.
    Send = 1,
    /// Messages from `send` in a handler.
    Forward,
    /// Messages from `spawn`, each after a request number.
    Request,
    /// Outputs, each after a request number. The handler is 1 if they are `Result`s.
    Reply,
    /// Errors, each after a request number.
    Failure,
    /// How much of the sender's traffic is done with.
    CreditReturn,
    /// Whether the sender asks that ordinary sends be held back, in `count`.
    Pause,
    /// Part of a batch that is too long for the transport. `object` is the length of the whole.
    Piece,
    /// One step of the barrier that opens a collective. `count` is where its cargo belongs.
    BarrierStep,
    /// One step of a collective. `count` is the step, and the handler is 1 if it has a trailer.
    CollectiveMsg,
    /// An error that fails a team's collectives. `count` is the first one that it fails.
    Broken,
    /// Handles to the object that the receiver had lent are gone.
    Release,
    /// The object's last handle anywhere is gone.
    Destroy,
    /// The start of a tagged transfer.
    TaggedMsg,
    /// A later step of a tagged transfer. `count` is the step.
    Rendezvous,
    /// Puts, gets and atomics, each after a request number.
    Access,
    /// Their results, each after a request number. Unlike replies, these are not counted.
    Outcome,
    /// A region of the team has been written while its owner slept.
    Wake,
    /// Actors' updates and answers. The handler is their credit class.
    Packets,
    /// A step of `shrink`.
    Membership,
    /// A step in finding that an object with a dead member has no handle left.
    OrphanScan,
    /// A step in finding which members a stalled collective waits for.
    ArrivalProbe,
}

impl Kind {
    const ALL: [Self; 22] = [
        Self::Send,
        Self::Forward,
        Self::Request,
        Self::Reply,
        Self::Failure,
        Self::CreditReturn,
        Self::Pause,
        Self::Piece,
        Self::BarrierStep,
        Self::CollectiveMsg,
        Self::Broken,
        Self::Release,
        Self::Destroy,
        Self::TaggedMsg,
        Self::Rendezvous,
        Self::Access,
        Self::Outcome,
        Self::Wake,
        Self::Packets,
        Self::Membership,
        Self::OrphanScan,
        Self::ArrivalProbe,
    ];

    #[inline]
    pub(crate) fn runs_handlers(self) -> bool {
        matches!(self, Self::Send | Self::Forward | Self::Request)
    }
}

/// A kind, and a handler's id where there is one.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Tag(u32);

impl Tag {
    #[inline]
    pub(crate) fn new(kind: Kind, handler: u32) -> Self {
        Self(handler << 8 | kind as u32)
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        Kind::ALL[(self.0 & 0xff) as usize - 1]
    }

    #[inline]
    pub(crate) fn handler(self) -> usize {
        (self.0 >> 8) as usize
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Header {
    /// The team, or other distributed object.
    pub(crate) object: u64,
    pub(crate) tag: Tag,
    /// The number of records.
    pub(crate) count: u32,
    /// The body's length. The largest value means "to the end of the batch".
    len: u32,
}

pub(crate) const HEADER: usize = size_of::<Header>();

impl Header {
    #[inline]
    pub(crate) fn new(tag: Tag, object: u64, count: u32, body_len: usize) -> Self {
        Self { object, tag, count, len: body_len.try_into().unwrap_or(u32::MAX) }
    }

    /// The header of a run that has the batch to itself.
    #[inline]
    pub(crate) fn alone(kind: Kind, object: u64, count: u32) -> Self {
        Self::new(Tag::new(kind, 0), object, count, usize::MAX)
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

/// The runs of a batch: each one's header, and where its body lies.
#[inline]
pub(crate) fn runs(batch: &[u8]) -> impl Iterator<Item = (Header, std::ops::Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let header: Header = bytemuck::pod_read_unaligned(batch.get(at..at + HEADER)?);
        let start = at + HEADER;
        at = if header.len == u32::MAX { batch.len() } else { start + header.len as usize };
        Some((header, start..at))
    })
}

pub(crate) const PREFIX: usize = size_of::<u16>();

/// The bit of a prefix that says that the record ends in a [`Trailer`](crate::objects::Trailer).
const HAS_TRAILER: u16 = 1 << 15;

/// The length that means "to the end of the run". It works because a record that long fills its
/// batch.
const TO_THE_END: u16 = HAS_TRAILER - 1;

#[inline]
pub(crate) fn prefix(len: usize, has_trailer: bool) -> [u8; PREFIX] {
    (len.min(TO_THE_END.into()) as u16 | if has_trailer { HAS_TRAILER } else { 0 }).to_ne_bytes()
}

#[derive(Clone, Copy)]
pub(crate) struct Record<'a> {
    pub(crate) bytes: &'a [u8],
    pub(crate) has_trailer: bool,
}

/// The first record of `records`, and the rest.
#[inline]
pub(crate) fn split_record(records: &[u8]) -> Option<(Record<'_>, &[u8])> {
    let (prefix, rest) = records.split_first_chunk()?;
    let prefix = u16::from_ne_bytes(*prefix);
    let (bytes, rest) = match prefix & !HAS_TRAILER {
        TO_THE_END => {
            std::hint::cold_path();
            (rest, &[][..])
        }
        len => rest.split_at_checked(len.into())?,
    };
    Some((Record { bytes, has_trailer: prefix & HAS_TRAILER != 0 }, rest))
}

/// Matches a reply to its `spawn`.
#[derive(Clone, Copy)]
pub(crate) struct RequestId(pub(crate) u32);

impl RequestId {
    #[inline]
    pub(crate) fn split(record: Record<'_>) -> (Self, Record<'_>) {
        let (id, bytes) =
            record.bytes.split_first_chunk().expect("a request number leads the record");
        (Self(u32::from_ne_bytes(*id)), Record { bytes, ..record })
    }
}
