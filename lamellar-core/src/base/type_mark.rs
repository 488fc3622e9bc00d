//! Comparing types between PEs.

use std::any::TypeId;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};

use super::codec;
use super::number::PRIMITIVES;

/// A type, in a form that another PE can compare and describe: a 32-bit hash above a 16-bit size.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct TypeMark(pub(crate) u64);

/// The types that only another language has.
static FOREIGN: Mutex<Vec<(TypeMark, &str)>> = Mutex::new(Vec::new());

impl TypeMark {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Self {
        Self::new(hash_of(TypeId::of::<T>()), size_of::<T>())
    }

    /// The mark of another language's type. From now on, this process's errors call it by its `name`.
    pub fn foreign(name: &'static str, size: usize) -> Self {
        let mut hasher = DefaultHasher::new();
        name.hash(&mut hasher);
        let mark = Self::new(hasher.finish() as u32, size);
        FOREIGN.lock().expect("nothing panics under this lock").push((mark, name));
        mark
    }

    #[inline]
    fn new(hash: u32, size: usize) -> Self {
        Self(u64::from(hash) << 16 | size.min(u16::MAX.into()) as u64)
    }
}

/// A `TypeId` is already a hash, so this folds to a constant.
#[inline]
fn hash_of(id: TypeId) -> u32 {
    codec::of_word(id) as u32
}

impl fmt::Display for TypeMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hash, size) = ((self.0 >> 16) as u32, self.0 as u16);
        let primitive = PRIMITIVES.iter().map(|it| it()).find(|(id, _)| hash_of(*id) == hash);
        let foreign = || Some(FOREIGN.lock().ok()?.iter().find(|(mark, _)| mark == self)?.1);
        match primitive.map(|(_, name)| name).or_else(foreign) {
            Some(name) => f.write_str(name),
            None => write!(f, "type #{hash:08x} ({size} bytes)"),
        }
    }
}
