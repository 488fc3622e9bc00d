//! Operations for reductions. Integers wrap.

use crate::{Integer, Number};

pub(crate) mod sealed {
    /// Users cannot construct this, so their operations cannot pose as built-in, commutative ones.
    pub struct Id(pub(crate) u8);
}

/// An associative operation: [`Sum`], [`Product`], [`Min`], [`Max`], [`Minimum`], [`Maximum`],
/// [`BitAnd`], [`BitOr`], [`BitXor`], or any `Fn(T, T) -> T`.
///
/// It need not be commutative, since a closure's values are always combined in rank order.
///
/// ```
/// # use lamellar_core as lamellar;
/// # let world = lamellar::World::builder().build()?;
/// # world.block_on(async {
/// let longer = |a: String, b: String| if b.len() > a.len() { b } else { a };
/// let longest = world.all_reduce_value(format!("PE {}", world.my_pe()), longer).await?;
/// assert!(longest.starts_with("PE "));
/// # Ok::<(), lamellar::Error>(())
/// # })?;
/// # world.shutdown()?;
/// # Ok::<(), lamellar::Error>(())
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot combine values of `{T}`",
    note = "the operations in `op` take numbers, and the bitwise ones integers and `bool`; for anything else pass a closure, `|a, b| ..`"
)]
pub trait ReduceOp<T>: Send + Sync {
    /// Tells the operations in `op` apart, so that members that differ get an error.
    #[doc(hidden)]
    const ID: sealed::Id = sealed::Id(0);

    /// Combines what came from lower ranks with what came from higher ones.
    fn combine(&self, lower: T, higher: T) -> T;
}

#[diagnostic::do_not_recommend]
impl<T, F: Fn(T, T) -> T + Send + Sync> ReduceOp<T> for F {
    #[inline]
    fn combine(&self, lower: T, higher: T) -> T {
        self(lower, higher)
    }
}

/// The id of a sum that its caller goes on to divide.
pub(crate) const AVERAGE: u8 = 10;

macro_rules! operation {
    ([$($generics:tt)*] $name:ident<$item:ty>, $id:literal, $function:expr) => {
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> ReduceOp<$item> for $name {
            const ID: sealed::Id = sealed::Id($id);

            #[inline]
            fn combine(&self, lower: $item, higher: $item) -> $item {
                $function(lower, higher)
            }
        }
    };
}

macro_rules! operations {
    ($($(#[$doc:meta])* $id:literal $name:ident<T: $bound:ident> $(+ $other:ty)? = $function:expr;)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name;

            operation!([T: $bound] $name<T>, $id, $function);
            $(operation!([] $name<$other>, $id, $function);)?
        )*

        pub(crate) fn name_of(id: u8) -> &'static str {
            match id {
                $($id => stringify!($name),)*
                AVERAGE => "Average",
                _ => "a closure",
            }
        }
    };
}

operations! {
    /// Adds numbers.
    1 Sum<T: Number> = T::plus;
    /// Multiplies numbers.
    2 Product<T: Number> = T::times;
    /// The smallest number. A NaN counts only if there is nothing else.
    3 Min<T: Number> = T::smaller;
    /// The largest number. A NaN counts only if there is nothing else.
    4 Max<T: Number> = T::larger;
    /// The bitwise and of integers, or of `bool`s.
    5 BitAnd<T: Integer> + bool = std::ops::BitAnd::bitand;
    /// The bitwise or of integers, or of `bool`s.
    6 BitOr<T: Integer> + bool = std::ops::BitOr::bitor;
    /// The bitwise exclusive or of integers, or of `bool`s.
    7 BitXor<T: Integer> + bool = std::ops::BitXor::bitxor;
    /// As [`Min`], but any NaN makes the result NaN, as in NumPy.
    8 Minimum<T: Number> = |a, b| nan_or(a, b, T::smaller);
    /// As [`Max`], but any NaN makes the result NaN, as in NumPy.
    9 Maximum<T: Number> = |a, b| nan_or(a, b, T::larger);
}

#[inline]
fn nan_or<T: Number>(a: T, b: T, choose: impl Fn(T, T) -> T) -> T {
    if T::is_nan(a) {
        a
    } else if T::is_nan(b) {
        b
    } else {
        choose(a, b)
    }
}
