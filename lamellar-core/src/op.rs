//! Operations for reductions. Integers wrap.

use crate::Number;
use crate::number::sealed::Integer;

/// An associative operation: one of those in [`op`](self), or any `Fn(T, T) -> T`.
///
/// It need not be commutative, since a closure's values are always combined in rank order.
pub trait ReduceOp<T>: Send + Sync {
    /// Tells the operations in `op` apart, so that members that differ get an error.
    #[doc(hidden)]
    const ID: u8 = 0;

    /// Combines what came from lower ranks with what came from higher ones.
    fn combine(&self, lower: T, higher: T) -> T;
}

impl<T, F: Fn(T, T) -> T + Send + Sync> ReduceOp<T> for F {
    #[inline]
    fn combine(&self, lower: T, higher: T) -> T {
        self(lower, higher)
    }
}

macro_rules! operations {
    ($($(#[$doc:meta])* $id:literal $name:ident<T: $bound:ident> = $function:expr;)*) => {
        $(
            $(#[$doc])*
            #[derive(Clone, Copy, Debug, Default)]
            pub struct $name;

            impl<T: $bound> ReduceOp<T> for $name {
                const ID: u8 = $id;

                #[inline]
                fn combine(&self, lower: T, higher: T) -> T {
                    $function(lower, higher)
                }
            }
        )*

        pub(crate) fn name_of(id: u8) -> &'static str {
            match id {
                $($id => stringify!($name),)*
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
    /// The bitwise and of integers.
    5 BitAnd<T: Integer> = T::bitand;
    /// The bitwise or of integers.
    6 BitOr<T: Integer> = T::bitor;
    /// The bitwise exclusive or of integers.
    7 BitXor<T: Integer> = T::bitxor;
}
