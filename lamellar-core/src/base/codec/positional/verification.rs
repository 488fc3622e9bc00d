//! Finding out, on the sender, whether a type reads back the shapes that it has written.
//!
//! The first value with a new key is decoded where it was encoded. The key is verified if the
//! decoder ends a part of the same shape at the same byte. It uses the user's own value, since a
//! made-up one might not pass the type's validation.

use std::collections::HashSet;

use super::decoder::{Decoder, Observer};
use super::encoder::{Output, write};
use crate::base::codec::fault::Fault;
use crate::base::codec::{Buffer, Shapes, Value, bulk};
use crate::base::error::catch;

/// A misread length of items that take no bytes would otherwise keep the decoder busy for ever.
const MOST_EMPTY_ITEMS: usize = 1 << 20;

/// The first part of a value that has some new key.
pub(in crate::base::codec) struct Unverified {
    key: u64,
    shape: u64,
    /// Where it ends among the value's bytes.
    end: usize,
}

#[derive(Default)]
struct NewParts {
    /// In the order of their ends.
    parts: Vec<Unverified>,
    keys: HashSet<u64, foldhash::fast::FixedState>,
}

/// Takes a value of any length, and notes its new keys.
pub(in crate::base::codec) struct Recording<'a, 'b> {
    buffer: &'a mut Buffer<'b>,
    /// With none, every key counts as verified.
    shapes: Option<&'a Shapes>,
    new: Option<Box<NewParts>>,
    is_unsuitable: bool,
}

impl<'a, 'b> Recording<'a, 'b> {
    #[inline]
    pub(in crate::base::codec) fn new(
        buffer: &'a mut Buffer<'b>,
        shapes: Option<&'a Shapes>,
    ) -> Self {
        Self { buffer, shapes, new: None, is_unsuitable: false }
    }

    /// Gives the parts to verify, and whether the value cannot be written by position at all.
    #[inline]
    pub(in crate::base::codec) fn finish(self) -> (Vec<Unverified>, bool) {
        (self.new.map(|new| new.parts).unwrap_or_default(), self.is_unsuitable)
    }

    #[cold]
    fn note(&mut self, shapes: &Shapes, key: u64, shape: u64) {
        let is_noted = self.new.as_ref().is_some_and(|new| new.keys.contains(&key));
        if !is_noted && !shapes.is_verified(key) {
            let new = self.new.get_or_insert_default();
            new.keys.insert(key);
            new.parts.push(Unverified { key, shape, end: self.buffer.written().len() });
        }
    }
}

impl Output for Recording<'_, '_> {
    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) -> bool {
        self.buffer.put(bytes)
    }

    #[inline(always)]
    fn end_part(&mut self, key: u64, shape: u64) -> bool {
        if let Some(shapes) = self.shapes
            && !shapes.is_recent(key)
        {
            self.note(shapes, key, shape);
        }
        true
    }

    fn note_unsuitable(&mut self) {
        self.is_unsuitable = true;
    }
}

/// Compares the parts that a decoder reads with those that were written.
struct Comparison<'a> {
    /// Those that have not been met yet.
    expected: &'a [Unverified],
    len: usize,
    shape: u64,
    has_variants: bool,
}

impl Observer for Comparison<'_> {
    const IS_WATCHING: bool = true;

    fn shape(&self) -> u64 {
        self.shape
    }

    fn set_shape(&mut self, shape: u64) {
        self.shape = shape;
    }

    fn end_part(&mut self, unread: usize) -> Result<(), Fault> {
        let end = self.len - unread;
        match self.expected {
            [next, rest @ ..] if (next.end, next.shape) == (end, self.shape) => {
                self.expected = rest
            }
            [next, ..] if next.end < end => return Err(Fault::new("it reads another shape")),
            _ => {}
        }
        Ok(())
    }

    fn begin_items(&self, len: usize, unread: usize) -> Result<(), Fault> {
        if len <= unread + MOST_EMPTY_ITEMS { Ok(()) } else { Err(Fault::too_short()) }
    }

    fn note_variant(&mut self) {
        self.has_variants = true;
    }
}

/// Returns whether a `T` reads the `parts` of `bytes` as they were written, and if so remembers it.
#[cold]
pub(in crate::base::codec) fn verify<T: Value>(
    bytes: &[u8],
    parts: &[Unverified],
    shapes: &Shapes,
) -> bool {
    let reads_back = || {
        let comparison =
            Comparison { expected: parts, len: bytes.len(), shape: 0, has_variants: false };
        let mut decoder = Decoder::new(bytes, comparison);
        let Ok(copy) = bulk::deserialize::<T, _>(&mut decoder) else { return false };
        decoder.unread.is_empty()
            && decoder.observer.end_part(0).is_ok()
            && decoder.observer.expected.is_empty()
            && (!decoder.observer.has_variants || has_parts(&copy, parts, shapes))
    };
    let is_verified = catch(reads_back).unwrap_or(false);
    if is_verified {
        shapes.mark_verified(&mut parts.iter().map(|part| part.key));
    }
    is_verified
}

/// Whether the decoded `copy` has the same variants. A decoder lists aliases among the names of its
/// variants, so the right name can stand at an index that chooses the wrong one.
fn has_parts<T: Value>(copy: &T, parts: &[Unverified], shapes: &Shapes) -> bool {
    let mut bytes = Vec::new();
    let mut buffer = Buffer::unlimited(&mut bytes);
    let mut recording = Recording::new(&mut buffer, Some(shapes));
    let is_written = write(copy, &mut recording).is_ok();
    let keys = recording.new.unwrap_or_default().keys;
    is_written && parts.iter().all(|part| keys.contains(&part.key) || shapes.is_verified(part.key))
}
