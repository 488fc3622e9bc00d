//! What can be done to an element.

use std::any::type_name;
use std::fmt;
use std::marker::PhantomData;

use serde::{Deserialize, Serialize};

use super::DistArray;
use super::arithmetic::{Arithmetic, Function};
use super::request::{Action, Custom};
use crate::agreement::agree;
use crate::{Darc, Number, ReduceOp, Remote, Result, op};

pub(super) mod sealed {
    pub trait Acts<T> {
        fn action(&self) -> super::Action;
    }

    pub trait Reduces<T> {
        fn arithmetic() -> super::Arithmetic;
    }
}

/// An operation on one element of a [`DistArray<T>`]: any of those in [`op`], or a reference to an
/// [`Operation`]. Sealed.
pub trait ElementOp<T>: sealed::Acts<T> {
    /// What it takes besides the element.
    type Argument: Remote;
    /// What fetching gives: for those in `op`, the element's previous value.
    type Output: Remote;
}

/// The operations in [`op`] that can [reduce](DistArray::reduce) an array. Sealed.
pub trait BuiltinOp<T>: sealed::Reduces<T> {}

/// Replaces an array's element with the argument.
#[derive(Clone, Copy, Debug, Default)]
pub struct Store;

/// Takes `[current, new]`, and stores `new` in an array's element if that has the bytes of `current`.
#[derive(Clone, Copy, Debug, Default)]
pub struct CompareExchange;

/// Subtracts the argument from an array's element.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subtract;

macro_rules! element_ops {
    ($($name:ty: [$($bounds:tt)*] $argument:ty = $action:expr;)*) => {$(
        impl<T> sealed::Acts<T> for $name where $($bounds)* {
            fn action(&self) -> Action {
                $action
            }
        }

        impl<T> ElementOp<T> for $name where $($bounds)* {
            type Argument = $argument;
            type Output = T;
        }
    )*};
}

element_ops! {
    Store: [T: Remote] T = Action::Store;
    CompareExchange: [T: Remote] [T; 2] = Action::CompareExchange;
    Subtract: [T: Number] T = Action::Arithmetic(Arithmetic::of::<T>(Function::Subtract));
}

macro_rules! builtin_ops {
    ($($name:ident = $function:ident,)*) => {$(
        element_ops! {
            op::$name: [T: Number, Self: ReduceOp<T>] T = Action::Arithmetic(<Self as sealed::Reduces<T>>::arithmetic());
        }

        impl<T: Number> sealed::Reduces<T> for op::$name where Self: ReduceOp<T> {
            fn arithmetic() -> Arithmetic {
                Arithmetic::of::<T>(Function::$function)
            }
        }

        impl<T: Number> BuiltinOp<T> for op::$name where Self: ReduceOp<T> {}
    )*};
}

builtin_ops! {
    Sum = Add, Product = Multiply, Min = Min, Max = Max, Minimum = Minimum, Maximum = Maximum,
    BitAnd = And, BitOr = Or, BitXor = Xor,
}

/// A closure over an element `T` and an argument `A`, with a result `R`, from
/// [`DistArray::register`]. It serves every array of `T` on its team, and can travel in messages.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Operation<T, A, R = ()> {
    custom: Darc<Custom>,
    #[serde(skip)]
    types: PhantomData<fn(&mut T, A) -> R>,
}

impl<T: Remote> DistArray<T> {
    /// Makes `apply` an operation, which runs on each element's owner, in that PE's own copy of the
    /// closure. Collective.
    ///
    /// It holds a lock of this PE's part while it runs, so it must not use the array. If it panics, the call
    /// fails with some of its batch applied.
    ///
    /// ```
    /// # let world = lamellar::World::builder().build()?;
    /// # world.block_on(async {
    /// use lamellar::{DistArray, Distribution};
    ///
    /// let levels = DistArray::<u8>::new(&world, 8, Distribution::Block).await?;
    /// let raise = levels.register(|level, by: u8| *level = level.saturating_add(by)).await?;
    /// levels.batch_update(&raise, &[3, 3], 200).await?;
    /// assert_eq!(levels.load(3).await?, 255);
    /// # Ok::<(), lamellar::Error>(())
    /// # })?;
    /// # world.shutdown()?;
    /// # Ok::<(), lamellar::Error>(())
    /// ```
    ///
    /// # Errors
    /// See [Collectives](crate::Team#collectives).
    #[track_caller]
    pub fn register<A: Remote, R: Remote>(
        &self,
        apply: impl Fn(&mut T, A) -> R + Send + Sync + 'static,
    ) -> impl Future<Output = Result<Operation<T, A, R>>> + Send {
        let agreed =
            agree(self.team(), "operations", type_name::<fn(&mut T, A) -> R>().into(), Ok(None));
        let custom = Darc::new(
            self.team(),
            Custom(Box::new(move |updates, part| updates.run(part, &apply))),
        );
        async move {
            let (agreed, custom) = (agreed.await, custom.await);
            agreed.and(custom).map(|custom| Operation { custom, types: PhantomData })
        }
    }
}

impl<T, A, R> sealed::Acts<T> for &Operation<T, A, R> {
    fn action(&self) -> Action {
        Action::Custom(self.custom.clone())
    }
}

impl<T, A: Remote, R: Remote> ElementOp<T> for &Operation<T, A, R> {
    type Argument = A;
    type Output = R;
}

impl<T, A, R> Clone for Operation<T, A, R> {
    fn clone(&self) -> Self {
        Self { custom: self.custom.clone(), ..*self }
    }
}

impl<T, A, R> fmt::Debug for Operation<T, A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Operation").finish_non_exhaustive()
    }
}
