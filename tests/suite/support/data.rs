//! Slices whose right contents any PE can work out cheaply, even in a debug build.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use lamellar::Remote;

/// A slice repeats after this many items: a prime, so that a misplaced piece shows.
const PERIOD: usize = 61;
const DISTINCT_SLICES: usize = 8191;

/// A length in bytes at which a slice waits for its receiver, and every algorithm is the long one.
pub const LONG: usize = 1 << 20;

/// A type with an operation that is associative, but not commutative.
pub trait Item: Remote {
    fn then(self, later: Self) -> Self;
}

/// An affine map in its first two words, aligned more strictly than any buffer of the runtime.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Affine([u64; 8]);

impl Item for Affine {
    fn then(self, mut later: Self) -> Self {
        // An even factor would shift earlier terms out.
        let factor = later.0[0] | 1;
        later.0[0] = factor.wrapping_mul(self.0[0] | 1);
        later.0[1] = factor.wrapping_mul(self.0[1]).wrapping_add(later.0[1]);
        later
    }
}

/// The entries above the diagonal of a unitriangular matrix.
impl Item for [u8; 3] {
    fn then(self, [x, y, z]: Self) -> Self {
        let [a, b, c] = self;
        [a.wrapping_add(x), b.wrapping_add(y), c.wrapping_add(z).wrapping_add(a.wrapping_mul(y))]
    }
}

impl Item for () {
    fn then(self, (): Self) {}
}

fn period<T: Remote>(seed: usize, len: usize) -> Vec<T> {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let len = DISTINCT_SLICES + PERIOD * size_of::<Affine>();
        (0..len).map(|index| hasher.hash_one(index) as u8).collect()
    });
    let mut items = vec![T::zeroed(); PERIOD.min(len)];
    let bytes: &mut [u8] = cast_slice_mut(&mut items);
    bytes.copy_from_slice(&NOISE[(seed * 131 + len) % DISTINCT_SLICES..][..bytes.len()]);
    items
}

fn tile<T: Remote>(period: &[T], len: usize) -> Vec<T> {
    let mut items = period.repeat(len.div_ceil(PERIOD));
    items.truncate(len);
    items
}

/// Arbitrary items that depend only on the arguments.
pub fn noise<T: Remote>(seed: usize, len: usize) -> Vec<T> {
    tile(&period(seed, len), len)
}

/// The [`noise`] of each seed, end to end.
pub fn joined<T: Remote>(seeds: impl Iterator<Item = usize>, len: usize) -> Vec<T> {
    seeds.map(|seed| noise(seed, len)).collect::<Vec<_>>().concat()
}

/// The [`noise`] of each seed, combined item by item in order.
pub fn combined<T: Item>(seeds: Range<usize>, len: usize) -> Vec<T> {
    let combine = |lower: Vec<T>, higher: Vec<T>| {
        lower.into_iter().zip(higher).map(|(lower, higher)| lower.then(higher)).collect()
    };
    tile(&seeds.map(|seed| period(seed, len)).reduce(combine).unwrap(), len)
}

/// What a buffer holds before it is written.
pub fn junk<T: Remote>(len: usize) -> Vec<T> {
    noise(DISTINCT_SLICES - 1, len)
}

/// As `assert_eq!`, without printing megabytes.
#[track_caller]
pub fn assert_same<T: Remote>(actual: &[T], expected: &[T]) {
    assert_eq!(actual.len(), expected.len());
    let len = actual.len();
    let [actual, expected] = [actual, expected].map(cast_slice::<T, u8>);
    if actual != expected {
        let byte = actual.iter().zip(expected).position(|(a, b)| a != b).unwrap();
        panic!("item {} of {len} is wrong", byte / size_of::<T>());
    }
}
