//! The trailer that follows a value that contains handles or uses the described format.
//!
//! For each handle, in order of id, the trailer has the object's id, its team's id and its
//! description. The last word is the length of these entries, and its top bit gives the value's
//! format.

use super::{ObjectRef, lifecycle};
use crate::base::codec::Format;
use crate::base::sort::sort_by_number;
use crate::engine::Engine;
use crate::{Error, ErrorKind, Result};

const IS_DESCRIBED: u64 = 1 << 63;

pub(crate) struct Trailer {
    pub(crate) format: Format,
    pub(crate) refs: Vec<ObjectRef>,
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
        let start = record.len();
        for object_ref in &self.refs {
            object_ref.acquire_for(pe);
            let entry = [object_ref.id, object_ref.members.id, object_ref.description.len() as u64];
            record.extend_from_slice(bytemuck::bytes_of(&entry));
            record.extend_from_slice(&object_ref.description);
        }
        let format = if self.format == Format::Described { IS_DESCRIBED } else { 0 };
        record.extend((format | (record.len() - start) as u64).to_ne_bytes());
    }

    /// Splits a record from `source` into its value and trailer, and takes over the handles.
    pub(crate) fn adopt<'a>(record: &'a [u8], engine: &Engine, source: usize) -> (&'a [u8], Self) {
        let (rest, last) = record.split_last_chunk().expect("the record has a trailer");
        let last = u64::from_ne_bytes(*last);
        let format = if last & IS_DESCRIBED == 0 { Format::Positional } else { Format::Described };
        let (value, mut entries) = rest.split_at(rest.len() - (last & !IS_DESCRIBED) as usize);
        let mut refs = Vec::new();
        while let Some(entry) = entries.split_off(..size_of::<[u64; 3]>()) {
            let [id, team, description_len]: [u64; 3] = bytemuck::pod_read_unaligned(entry);
            let description =
                entries.split_off(..description_len as usize).expect("the entry is whole");
            refs.extend(lifecycle::adopt_described(engine, id, team, description, source));
        }
        (value, Self { format, refs })
    }
}
