//! Types that travel as their bytes.

use std::any::{TypeId, type_name};
use std::ops::{BitAnd, BitOr, BitXor};

use bytemuck::Pod;

/// A type that travels as its bytes, and so can lie in remote memory: any [`bytemuck::Pod`].
///
/// Numbers and arrays of them are. Tuples, `bool` and `char` are not: use an array, an integer, or
/// a struct with no padding.
///
/// ```
/// # use lamellar_core as lamellar;
/// #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
/// #[repr(C)]
/// struct Edge {
///     ends: [u32; 2],
///     weight: f64,
/// }
///
/// # let world = lamellar::World::builder().build()?;
/// let edges = lamellar::OneSidedMemoryRegion::<Edge>::new(&world, 10)?;
/// assert_eq!(edges.read_local(..1)?[0].weight, 0.0);
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot travel as its bytes",
    note = "use numbers, arrays of them, or a `#[repr(C)]` struct that derives `bytemuck::Pod`; the `_value` collectives and `DistMap` take any serde type"
)]
pub trait Remote: Pod + Send + Sync {}

#[diagnostic::do_not_recommend]
impl<T: Pod + Send + Sync> Remote for T {}

/// The primitive integers and floats. Sealed.
pub trait Number: Remote + sealed::Arithmetic {}

/// The primitive integers. Sealed.
pub trait Integer:
    Number + BitAnd<Output = Self> + BitOr<Output = Self> + BitXor<Output = Self>
{
}

pub(crate) mod sealed {
    /// Integers wrap, and the minimum or maximum of a NaN and a number is the number. No function
    /// takes `self`, since it could then shadow a user's method.
    #[doc(hidden)]
    pub trait Arithmetic: Sized {
        const IS_FLOAT: bool;

        fn plus(a: Self, b: Self) -> Self;
        fn times(a: Self, b: Self) -> Self;
        fn smaller(a: Self, b: Self) -> Self;
        fn larger(a: Self, b: Self) -> Self;
        fn is_nan(a: Self) -> bool;
    }
}

macro_rules! numbers {
    (integers: $($integer:ty)*; floats: $($float:ty)*) => {
        $(
            impl Integer for $integer {}
            numbers!($integer: false, Self::wrapping_add, Self::wrapping_mul, Ord::min, Ord::max);
        )*
        // `f32::min` leaves the sign of a zero unspecified, so its result could differ between PEs.
        $(numbers!($float:
            true,
            std::ops::Add::add,
            std::ops::Mul::mul,
            |a: Self, b| if b < a || a.is_nan() { b } else { a },
            |a: Self, b| if b > a || a.is_nan() { b } else { a }
        );)*

        pub(crate) const PRIMITIVES: &[fn() -> (TypeId, &'static str)] =
            &[$(|| (TypeId::of::<$integer>(), type_name::<$integer>()),)* $(|| (TypeId::of::<$float>(), type_name::<$float>()),)*];
    };
    ($number:ty: $is_float:expr, $plus:expr, $times:expr, $smaller:expr, $larger:expr) => {
        impl Number for $number {}

        impl sealed::Arithmetic for $number {
            const IS_FLOAT: bool = $is_float;

            #[inline]
            fn plus(a: Self, b: Self) -> Self {
                $plus(a, b)
            }

            #[inline]
            fn times(a: Self, b: Self) -> Self {
                $times(a, b)
            }

            #[inline]
            fn smaller(a: Self, b: Self) -> Self {
                $smaller(a, b)
            }

            #[inline]
            fn larger(a: Self, b: Self) -> Self {
                $larger(a, b)
            }

            #[inline]
            fn is_nan(a: Self) -> bool {
                a.partial_cmp(&a).is_none()
            }
        }
    };
}

numbers!(integers: u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize; floats: f32 f64);
