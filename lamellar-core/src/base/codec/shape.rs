//! Hashes of what a value writes, and the set of those that are known to be read back rightly.
//!
//! A value is cut into *parts* wherever its layout depends on its contents: at each `Some`, variant,
//! item and map entry. A part's *shape* is a hash of the kinds and names in it, down to the next
//! cuts. Its *key* also covers its place in the Rust type that holds it. A type has few keys, and
//! since names are constants, an optimised build works them out when it compiles.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lamellae::newer_std::cold_path;

use crate::base::lock::Lock;

/// The shape of a primitive, and the start of any other.
#[derive(Clone, Copy)]
pub(super) enum Kind {
    Bool = 1,
    U8,
    U16,
    U32,
    U64,
    U128,
    I8,
    I16,
    I32,
    I64,
    I128,
    F32,
    F64,
    Char,
    Str,
    Bytes,
    Unit,
    Option,
    Seq,
    Map,
    Enum,
    Tuple,
    Struct,
}

#[inline(always)]
pub(super) const fn mix(hash: u64, more: u64) -> u64 {
    let product =
        (hash.rotate_left(29) ^ more ^ 0x243f_6a88_85a3_08d3) as u128 * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// It takes eight bytes at a time, so that the compiler unrolls the loop for a constant.
#[inline(always)]
pub(super) const fn of_name(name: &str) -> u64 {
    let (mut hash, mut rest) = (name.len() as u64, name.as_bytes());
    while let Some((word, after)) = rest.split_first_chunk() {
        (hash, rest) = (mix(hash, u64::from_le_bytes(*word)), after);
    }
    let mut last = 0;
    while let [byte, after @ ..] = rest {
        (last, rest) = (last << 8 | *byte as u64, after);
    }
    mix(hash, last)
}

/// `shape`, with one more field of a struct.
#[inline(always)]
pub(super) const fn with_field(shape: u64, name: &str, field: u64) -> u64 {
    mix(mix(shape, of_name(name)), field)
}

/// What the shape of a variant starts with.
#[inline(always)]
pub(super) const fn of_variant(index: u32, name: &str) -> u64 {
    mix(of_name(name), index as u64)
}

/// Tells Rust types apart, borrowed ones too.
#[inline(always)]
pub(super) fn of_type<T: ?Sized>() -> u64 {
    of_word(typeid::of::<T>())
}

/// The contents of an opaque value that hashes itself as one word, as a `TypeId` does.
#[inline(always)]
pub(crate) fn of_word(value: impl Hash) -> u64 {
    struct Word(u64);

    impl Hasher for Word {
        fn write(&mut self, bytes: &[u8]) {
            self.0 = bytes.iter().fold(self.0, |hash, &byte| mix(hash, byte.into()));
        }

        #[inline(always)]
        fn write_u64(&mut self, word: u64) {
            self.0 = self.0.rotate_left(1) ^ word;
        }

        #[inline(always)]
        fn write_isize(&mut self, word: isize) {
            self.write_u64(word as u64);
        }

        #[inline(always)]
        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut word = Word(0);
    value.hash(&mut word);
    word.finish()
}

const SLOTS: usize = 512;

/// What one PE has learnt of the types that it sends. PEs share none of it, so that a simulated run
/// does not depend on the runs before it.
pub(crate) struct Shapes {
    /// Keys that were used lately. Each may be in either slot of a pair.
    recent: [AtomicU64; SLOTS],
    verified: Lock<HashSet<u64, foldhash::fast::FixedState>>,
    /// Types that need the described format. One that loses its slot only gets tried again.
    described: [AtomicU64; SLOTS / 8],
}

impl Default for Shapes {
    fn default() -> Self {
        Self {
            recent: [const { AtomicU64::new(0) }; _],
            verified: Lock::default(),
            described: [const { AtomicU64::new(0) }; _],
        }
    }
}

impl Shapes {
    #[inline(always)]
    pub(super) fn is_verified(&self, key: u64) -> bool {
        self.is_recent(key) || self.look_up(key)
    }

    /// The quick part of `is_verified`: a comparison with a constant. It calls nothing, so a loop
    /// around it keeps its registers.
    #[inline(always)]
    pub(super) fn is_recent(&self, key: u64) -> bool {
        let slot = key as usize % SLOTS;
        if self.recent[slot].load(Relaxed) == key {
            return true;
        }
        cold_path();
        self.recent[slot ^ 1].load(Relaxed) == key
    }

    #[cold]
    fn look_up(&self, key: u64) -> bool {
        let slot = key as usize % SLOTS;
        let is_verified = self.verified.lock().contains(&key);
        if is_verified {
            match self.recent[slot].swap(key, Relaxed) {
                0 => {}
                earlier => self.recent[slot ^ 1].store(earlier, Relaxed),
            }
        }
        is_verified
    }

    pub(super) fn mark_verified(&self, keys: &mut dyn Iterator<Item = u64>) {
        for key in keys {
            self.verified.lock().insert(key);
            // This makes it recent, so that the next value takes the quick path.
            self.is_verified(key);
        }
    }

    #[inline(always)]
    pub(super) fn is_described<T>(&self) -> bool {
        self.slot_of_type(of_type::<T>()).load(Relaxed) == of_type::<T>()
    }

    pub(super) fn mark_described<T>(&self) {
        self.slot_of_type(of_type::<T>()).store(of_type::<T>(), Relaxed);
    }

    #[inline(always)]
    fn slot_of_type(&self, id: u64) -> &AtomicU64 {
        &self.described[id as usize % self.described.len()]
    }
}
