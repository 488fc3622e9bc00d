//! Types that travel as their bytes.

use std::any::{TypeId, type_name};
use std::fmt;
use std::hash::{Hash, Hasher};

use bytemuck::{Pod, Zeroable};

/// A type that travels as its bytes: any [`bytemuck::Pod`].
pub trait Remote: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Remote for T {}

/// The primitive integers and floats. Sealed.
pub trait Number: Remote + sealed::Arithmetic {}

pub(crate) mod sealed {
    use std::ops::{BitAnd, BitOr, BitXor};

    /// Integers wrap. The smaller or larger of a NaN and a number is the number.
    pub trait Arithmetic {
        const IS_FLOAT: bool;

        fn plus(self, other: Self) -> Self;
        fn times(self, other: Self) -> Self;
        fn smaller(self, other: Self) -> Self;
        fn larger(self, other: Self) -> Self;
    }

    pub trait Integer:
        super::Number + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
    {
    }
}

macro_rules! numbers {
    (integers: $($integer:ty)*; floats: $($float:ty)*) => {
        $(
            impl sealed::Integer for $integer {}
            numbers!($integer: false, Self::wrapping_add, Self::wrapping_mul, Ord::min, Ord::max);
        )*
        // `f32::min` leaves the sign of a zero open, and so could differ between PEs.
        $(numbers!($float:
            true,
            std::ops::Add::add,
            std::ops::Mul::mul,
            |a: Self, b| if b < a || a.is_nan() { b } else { a },
            |a: Self, b| if b > a || a.is_nan() { b } else { a }
        );)*

        const PRIMITIVES: &[(TypeId, fn() -> &'static str)] =
            &[$((TypeId::of::<$integer>(), type_name::<$integer>),)* $((TypeId::of::<$float>(), type_name::<$float>),)*];
    };
    ($number:ty: $is_float:expr, $plus:expr, $times:expr, $smaller:expr, $larger:expr) => {
        impl Number for $number {}

        impl sealed::Arithmetic for $number {
            const IS_FLOAT: bool = $is_float;

            #[inline]
            fn plus(self, other: Self) -> Self {
                $plus(self, other)
            }

            #[inline]
            fn times(self, other: Self) -> Self {
                $times(self, other)
            }

            #[inline]
            fn smaller(self, other: Self) -> Self {
                $smaller(self, other)
            }

            #[inline]
            fn larger(self, other: Self) -> Self {
                $larger(self, other)
            }
        }
    };
}

numbers!(integers: u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize; floats: f32 f64);

/// A type, in a form that another PE can compare and describe: a 32-bit hash above a 16-bit size.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct TypeMark(pub(crate) u64);

impl TypeMark {
    #[inline]
    pub(crate) fn of<T: 'static>() -> Self {
        Self(
            u64::from(hash_of(TypeId::of::<T>())) << 16
                | size_of::<T>().min(u16::MAX.into()) as u64,
        )
    }
}

/// A `TypeId` is already a hash, so this folds to a constant.
#[inline]
fn hash_of(id: TypeId) -> u32 {
    struct Fold(u64);

    impl Hasher for Fold {
        #[inline]
        fn write(&mut self, bytes: &[u8]) {
            bytes.iter().for_each(|&byte| self.write_u64(byte.into()));
        }

        #[inline]
        fn write_u64(&mut self, word: u64) {
            self.0 = self.0.rotate_left(8) ^ word;
        }

        #[inline]
        fn finish(&self) -> u64 {
            self.0
        }
    }

    let mut fold = Fold(0);
    id.hash(&mut fold);
    fold.finish() as u32
}

impl fmt::Display for TypeMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (hash, size) = ((self.0 >> 16) as u32, self.0 as u16);
        match PRIMITIVES.iter().find(|(id, _)| hash_of(*id) == hash) {
            Some((_, name)) => f.write_str(name()),
            None => write!(f, "type #{hash:08x} ({size} bytes)"),
        }
    }
}
