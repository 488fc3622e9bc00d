//! The wire format, which is private to one binary.
//!
//! A batch is a series of frames. A frame is a [`Header`] and a body. The body of a frame that was
//! filled in an outbox is a series of records, each a 16-bit length and that many bytes.

use bytemuck::{Pod, Zeroable};
use lamellae::newer_std::cold_path;

use super::service::{SERVICE_IDS, ServiceId};

/// The flow-control account that a frame from an outbox is charged to.
#[derive(Clone, Copy)]
pub(crate) enum CreditClass {
    /// Traffic that never waits for credit.
    Free,
    /// Sends from outside a handler, which wait for credit.
    Credited,
    /// Eager point-to-point data. It holds credit until a receive matches it.
    Eager,
    /// Traffic to a forwarding PE, and (`LastHop`) from it. Few peers get any, so these two classes
    /// have a wider window.
    FirstHop,
    LastHop,
}

impl CreditClass {
    pub(super) const ALL: [Self; 5] =
        [Self::Free, Self::Credited, Self::Eager, Self::FirstHop, Self::LastHop];
}

// From the lowest bit, a tag has an opcode, a service, a credit class, the flags and an operand.
const SERVICE_SHIFT: u32 = 4;
const CLASS_SHIFT: u32 = SERVICE_SHIFT + SERVICE_IDS.ilog2();
const FLAGS_SHIFT: u32 = CLASS_SHIFT + 3;
const OPERAND_SHIFT: u32 = FLAGS_SHIFT + 4;

/// How many values an operand can have.
pub(crate) const OPERANDS: usize = 1 << (u32::BITS - OPERAND_SHIFT);

/// An outbox refuses the frame's records while there is no credit.
pub(crate) const THROTTLED: u32 = 1 << FLAGS_SHIFT;
/// The records get no reply to confirm that they were handled.
pub(crate) const ONE_WAY: u32 = 2 << FLAGS_SHIFT;
/// The frame carries a reference to its group, which the receiver must adopt.
pub(crate) const KEEPS_GROUP: u32 = 4 << FLAGS_SHIFT;
/// The records run user code, so the frame goes through the run queue. Requires [`KEEPS_GROUP`].
pub(crate) const QUEUED: u32 = 8 << FLAGS_SHIFT;

/// A frame type: the service, its opcode, the credit class and the flags.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Kind(u32);

impl Kind {
    pub(crate) const fn new(service: ServiceId, opcode: u32) -> Self {
        assert!(opcode < 1 << SERVICE_SHIFT && (service as usize) < SERVICE_IDS);
        Self((service as u32) << SERVICE_SHIFT | opcode)
    }

    pub(crate) const fn with_flags(self, flags: u32) -> Self {
        Self(self.0 | flags)
    }

    #[inline]
    pub(crate) const fn with_class(self, class: CreditClass) -> Self {
        Self(self.0 | (class as u32) << CLASS_SHIFT)
    }

    #[inline]
    pub(super) fn has(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    #[inline]
    pub(super) fn service(self) -> ServiceId {
        ((self.0 >> SERVICE_SHIFT) as usize % SERVICE_IDS) as ServiceId
    }

    #[inline]
    pub(crate) fn class(self) -> CreditClass {
        CreditClass::ALL[((self.0 % (1 << FLAGS_SHIFT)) >> CLASS_SHIFT) as usize]
    }
}

pub(super) const ENGINE: ServiceId = 0;

/// Part of a batch that is too long for the transport. `object` is the length of the whole.
pub(super) const PIECE: Kind = Kind::new(ENGINE, 1);
/// Returns credit: the running totals of the receiver's traffic that the sender has processed.
pub(super) const CREDIT_RETURN: Kind = Kind::new(ENGINE, 2);
/// `count` is 1 if the sender asks that throttled traffic be held back, and 0 when that is over.
pub(super) const PAUSE: Kind = Kind::new(ENGINE, 3);
/// Releases references to the object that the receiver had acquired for the sender.
pub(super) const RELEASE: Kind = Kind::new(ENGINE, 4);
/// The object has no handle left on any PE, so the receiver drops its part.
pub(super) const DESTROY: Kind = Kind::new(ENGINE, 5);
/// A message of the [orphan scan](super::objects::orphan_scan).
pub(super) const ORPHAN_SCAN: Kind = Kind::new(ENGINE, 6);
/// Outputs, each after a request number. The operand is 1 if they are `Result`s.
pub(crate) const REPLY: Kind = Kind::new(ENGINE, 7);
/// Errors, each after a request number.
pub(crate) const FAILURE: Kind = Kind::new(ENGINE, 8);
/// Like `REPLY`, but bypasses the outbox, so it is neither charged nor counted as work.
pub(crate) const DIRECT_REPLY: Kind = Kind::new(ENGINE, 9);
/// The next part of an [attachment](super::attachments).
pub(super) const ATTACHMENT_CHUNK: Kind = Kind::new(ENGINE, 10);
/// A batch on its way through a relay, or a receipt for one. See [`relaying`](super::router::relaying).
pub(super) const ROUTED_BATCH: Kind = Kind::new(ENGINE, 11);
/// The address of an attachment that the receiver [may pull](super::offers).
pub(super) const ATTACHMENT_OFFER: Kind = Kind::new(ENGINE, 12);
/// Whether it has done so.
pub(super) const ATTACHMENT_ANSWER: Kind = Kind::new(ENGINE, 13);

/// A [`Kind`] and an operand whose meaning depends on the kind, such as a handler id.
#[derive(Clone, Copy, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Tag(u32);

impl Tag {
    #[inline]
    pub(crate) fn new(kind: Kind, operand: u32) -> Self {
        Self(operand << OPERAND_SHIFT | kind.0)
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        Kind(self.0 % (1 << OPERAND_SHIFT))
    }

    #[inline]
    pub(crate) fn operand(self) -> usize {
        (self.0 >> OPERAND_SHIFT) as usize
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

/// As `pod_read_unaligned`, which copies a packed type in uneven pieces, and so stalls the load of a field.
#[inline(always)]
pub(crate) fn read<T: Pod>(bytes: &[u8]) -> T {
    if const { align_of::<T>() == 1 } {
        *bytemuck::from_bytes(bytes)
    } else {
        bytemuck::pod_read_unaligned(bytes)
    }
}

impl Header {
    #[inline]
    pub(crate) fn new(tag: Tag, object: u64, count: u32, body_len: usize) -> Self {
        Self { object, tag, count, len: body_len.try_into().unwrap_or(u32::MAX) }
    }

    /// The header of a frame that is alone in its batch.
    #[inline]
    pub(crate) fn alone(kind: Kind, object: u64, count: u32) -> Self {
        Self::new(Tag::new(kind, 0), object, count, usize::MAX)
    }

    #[inline]
    pub(crate) fn as_bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

/// Iterates over the frames of a batch, giving each header and the byte range of its body.
#[inline]
pub(super) fn frames(batch: &[u8]) -> impl Iterator<Item = (Header, std::ops::Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let header = read::<Header>(batch.get(at..at + HEADER)?);
        let start = at + HEADER;
        at = if header.len == u32::MAX { batch.len() } else { start + header.len as usize };
        Some((header, start..at))
    })
}

pub(crate) const PREFIX: usize = size_of::<u16>();

/// Set in a length prefix if the record ends in a [`Trailer`](super::objects::trailer::Trailer).
const HAS_TRAILER: u16 = 1 << 15;

/// The length that means "to the end of the frame". A record this long fills its batch, so it is
/// always the last.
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
            cold_path();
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
