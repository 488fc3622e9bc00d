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

/// Decodes a value, and records the copy if it has variants. Returns whether that worked.
pub(in crate::base::codec) struct Copier(
    fn(&mut Decoder<'_, Comparison<'_>>, &mut Recording<'_, '_>) -> bool,
);

impl Copier {
    /// Only this is compiled for each type.
    pub(in crate::base::codec) const fn of<T: Value>() -> Self {
        Self(|decoder, recording| match bulk::deserialize::<T, _>(&mut *decoder) {
            Ok(copy) => !decoder.observer.has_variants || write(&copy, recording).is_ok(),
            Err(_) => false,
        })
    }
}

/// Returns whether the type of `copier` reads the `parts` of `bytes` as they were written, and if so
/// remembers it.
#[cold]
pub(in crate::base::codec) fn verify(
    copier: Copier,
    bytes: &[u8],
    parts: &[Unverified],
    shapes: &Shapes,
) -> bool {
    let comparison =
        Comparison { expected: parts, len: bytes.len(), shape: 0, has_variants: false };
    let (mut decoder, mut copy) = (Decoder::new(bytes, comparison), Vec::new());
    let mut buffer = Buffer::unlimited(&mut copy);
    let mut recording = Recording::new(&mut buffer, Some(shapes));
    let reads_back = catch(|| copier.0(&mut decoder, &mut recording)).unwrap_or(false)
        && decoder.unread.is_empty()
        && decoder.observer.end_part(0).is_ok()
        && decoder.observer.expected.is_empty();
    // A decoder lists aliases among the names of its variants, so the right name can stand at an index that
    // chooses the wrong one. The copy must therefore have the same variants.
    let keys = recording.new.unwrap_or_default().keys;
    let is_in_copy = |part: &Unverified| keys.contains(&part.key) || shapes.is_verified(part.key);
    let is_verified =
        reads_back && (!decoder.observer.has_variants || parts.iter().all(is_in_copy));
    if is_verified {
        shapes.mark_verified(&mut parts.iter().map(|part| part.key));
    }
    is_verified
}
