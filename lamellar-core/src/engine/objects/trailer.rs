//! The trailer that follows a value that contains handles, has attachments or uses the described format.
//!
//! It starts with the listing of any [attachments](crate::engine::attachments). For each handle, in order of id, the trailer has the object's id, its team's id and its
//! description. The last word is the length of these entries, below two bits that give the value's
//! format and say whether there is a listing.

use lamellae::sort_by_number;

use super::{ObjectRef, lifecycle};
use crate::base::codec::Format;
use crate::engine::Engine;
use crate::engine::attachments::{Attachments, Listing};
use crate::engine::frame::Record;
use crate::{Error, ErrorKind, Result};

const IS_DESCRIBED: u64 = 1 << 63;
const HAS_LISTING: u64 = 1 << 62;

pub(crate) struct Trailer {
    pub(crate) format: Format,
    pub(crate) refs: Vec<ObjectRef>,
    /// Only on the receiver.
    pub(crate) attachments: Option<Box<Attachments>>,
}

impl Trailer {
    /// Checks that the handles can be sent to `pe`, then sorts and deduplicates them.
    pub(crate) fn prepare(&mut self, engine: &Engine, pe: usize) -> Result<()> {
        if !self.refs.iter().all(|object_ref| object_ref.belongs_to(engine)) {
            let message = "a handle can travel only within its own world";
            return Err(Error::new(ErrorKind::Codec, message));
        }
        if self.refs.iter().any(|object_ref| object_ref.members.find_rank(pe).is_none()) {
            let message = format!("a handle cannot be sent to PE {pe}, which is outside its team");
            return Err(Error::on_pe(ErrorKind::InvalidPe, pe, message));
        }
        sort_by_number(&mut self.refs, |object_ref| object_ref.id);
        self.refs.dedup_by_key(|object_ref| object_ref.id);
        Ok(())
    }

    /// Appends the trailer if the value needs one, and returns whether it did.
    #[inline]
    pub(crate) fn append_if_needed(self, pe: usize, record: &mut Vec<u8>) -> bool {
        let is_needed = self.format == Format::Described || !self.refs.is_empty();
        if is_needed {
            self.append(pe, record);
        }
        is_needed
    }

    /// Counts the handles as sent to `pe`, and appends the trailer.
    pub(crate) fn append(self, pe: usize, record: &mut Vec<u8>) {
        self.append_after(None, pe, record);
    }

    /// As `append`, for a value that may have attachments.
    pub(crate) fn append_after(self, listing: Option<Listing>, pe: usize, record: &mut Vec<u8>) {
        record.extend_from_slice(bytemuck::cast_slice(listing.as_slice()));
        let start = record.len();
        for object_ref in &self.refs {
            object_ref.acquire_for(pe);
            let entry = [object_ref.id, object_ref.members.id, object_ref.description.len() as u64];
            record.extend_from_slice(bytemuck::bytes_of(&entry));
            record.extend_from_slice(&object_ref.description);
        }
        let format = if self.format == Format::Described { IS_DESCRIBED } else { 0 };
        let flags = format | if listing.is_some() { HAS_LISTING } else { 0 };
        record.extend((flags | (record.len() - start) as u64).to_ne_bytes());
    }

    /// Splits a record from `source` into its value and trailer, and takes over the handles.
    pub(crate) fn adopt<'a>(record: &'a [u8], engine: &Engine, source: usize) -> (&'a [u8], Self) {
        let Parts { value, listing, mut entries, format } = Parts::of(record);
        let attachments =
            listing.map(|listing| Box::new(Attachments::adopt(engine, source, listing)));
        let mut refs = Vec::new();
        while let Some(entry) = entries.split_off(..size_of::<[u64; 3]>()) {
            let [id, team, description_len]: [u64; 3] = bytemuck::pod_read_unaligned(entry);
            let description =
                entries.split_off(..description_len as usize).expect("the entry is whole");
            refs.extend(lifecycle::adopt_described(engine, id, team, description, source));
        }
        (value, Self { format, refs, attachments })
    }
}

/// The length of the vectors that are attached to `record`, which count toward its cost.
#[inline]
pub(crate) fn attached_bytes(record: Record<'_>) -> usize {
    let listing = record.has_trailer.then(|| Parts::of(record.bytes).listing);
    listing.flatten().map_or(0, |listing| listing.bytes)
}

struct Parts<'a> {
    value: &'a [u8],
    listing: Option<Listing>,
    entries: &'a [u8],
    format: Format,
}

impl<'a> Parts<'a> {
    fn of(record: &'a [u8]) -> Self {
        let (rest, last) = record.split_last_chunk().expect("the record has a trailer");
        let last = u64::from_ne_bytes(*last);
        let format = if last & IS_DESCRIBED == 0 { Format::Positional } else { Format::Described };
        let (rest, entries) = rest.split_at(rest.len() - (last % HAS_LISTING) as usize);
        let listing_len = if last & HAS_LISTING == 0 { 0 } else { size_of::<Listing>() };
        let (value, listing) = rest.split_at(rest.len() - listing_len);
        Self { value, listing: bytemuck::try_pod_read_unaligned(listing).ok(), entries, format }
    }
}
