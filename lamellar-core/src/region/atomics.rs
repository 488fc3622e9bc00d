//! Atomic operations on a region's items. Whoever has the block mapped applies them with the
//! processor's own instructions, and a transport offers only atomics that agree with those. So they
//! are atomic against each other from every PE.

use std::panic::Location;
use std::sync::atomic::{AtomicI32, AtomicI64, AtomicIsize, AtomicU32, AtomicU64, AtomicUsize};

use bytemuck::{Pod, Zeroable};
use lamellae::memory::{AtomicOp, Pages, Width};

use super::part::{MemberBlock, Part};
use super::remote;
use super::view::MemoryRegion;
use crate::base::number::sealed::Arithmetic;
use crate::base::records::Site;
use crate::engine::waits::at_site;
use crate::{Integer, Number, Result};

/// The integers and floats of 32 and 64 bits. Sealed.
pub trait AtomicNumber: Number + sealed::Bits {
    /// The standard atomic of the same size. For a float it holds the bits.
    type Atomic: Send + Sync;
}

/// The integers of 32 and 64 bits. Sealed.
pub trait AtomicInteger: AtomicNumber + Integer {}

mod sealed {
    pub trait Bits {
        /// Says which type an `Update` is for.
        const CODE: u32;

        fn to_word(self) -> u64;
        fn from_word(word: u64) -> Self;
    }
}

macro_rules! atomic_numbers {
    ($($code:literal: $number:ty, $bits:ty, $atomic:ty $(, $integer:ident)?;)*) => {
        $(
            impl AtomicNumber for $number {
                type Atomic = $atomic;
            }

            $(impl $integer for $number {})?

            impl sealed::Bits for $number {
                const CODE: u32 = $code;

                #[inline]
                fn to_word(self) -> u64 {
                    bytemuck::cast::<_, $bits>(self).into()
                }

                #[inline]
                fn from_word(word: u64) -> Self {
                    bytemuck::cast(word as $bits)
                }
            }
        )*

        impl Update {
            /// Applies it to the word at `at`, and returns the previous one.
            #[inline]
            fn apply(self, pages: &Pages, at: usize) -> Result<u64> {
                match self.number {
                    $($code => self.apply_to::<$number>(pages, at),)*
                    _ => unreachable!("an update is for one of these types"),
                }
            }
        }
    };
}

atomic_numbers! {
    0: u32, u32, AtomicU32, AtomicInteger;
    1: i32, u32, AtomicI32, AtomicInteger;
    2: u64, u64, AtomicU64, AtomicInteger;
    3: i64, u64, AtomicI64, AtomicInteger;
    4: usize, u64, AtomicUsize, AtomicInteger;
    5: isize, u64, AtomicIsize, AtomicInteger;
    6: f32, u32, AtomicU32;
    7: f64, u64, AtomicU64;
}

const LOAD: u32 = 0;
const SWAP: u32 = 1;
const COMPARE_EXCHANGE: u32 = 2;
const ADD: u32 = 3;
const MIN: u32 = 4;
const MAX: u32 = 5;
const AND: u32 = 6;
const OR: u32 = 7;
const XOR: u32 = 8;

/// An atomic operation, in a form that can travel.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Update {
    action: u32,
    number: u32,
    operand: u64,
    expected: u64,
}

#[inline]
fn width_of<T>() -> Width {
    if size_of::<T>() == size_of::<u32>() { Width::U32 } else { Width::U64 }
}

impl Update {
    /// The one operation that does it, unless it takes a loop.
    #[inline]
    fn primitive<T: AtomicNumber>(self) -> Option<AtomicOp> {
        let Self { action, operand, expected, .. } = self;
        match action {
            LOAD => Some(AtomicOp::Load),
            SWAP => Some(AtomicOp::Swap(operand)),
            COMPARE_EXCHANGE => Some(AtomicOp::CompareExchange { current: expected, new: operand }),
            ADD if !T::IS_FLOAT => Some(AtomicOp::Add(operand)),
            _ => None,
        }
    }

    #[inline]
    fn apply_to<T: AtomicNumber>(self, pages: &Pages, at: usize) -> Result<u64> {
        let Self { action, operand, .. } = self;
        let apply = |op| Ok(pages.atomic(at, width_of::<T>(), op)?);
        if let Some(op) = self.primitive::<T>() {
            return apply(op);
        }
        let mut current = apply(AtomicOp::Load)?;
        loop {
            let with = |operation: fn(T, T) -> T| {
                operation(T::from_word(current), T::from_word(operand)).to_word()
            };
            let new = match action {
                ADD => with(Arithmetic::plus),
                MIN => with(Arithmetic::smaller),
                MAX => with(Arithmetic::larger),
                AND => current & operand,
                OR => current | operand,
                _ => current ^ operand,
            };
            match apply(AtomicOp::CompareExchange { current, new })? {
                previous if previous == current => return Ok(previous),
                previous => current = previous,
            }
        }
    }
}

#[inline]
pub(super) fn update_directly(
    part: &Part,
    member: &MemberBlock,
    pages: &Pages,
    at: usize,
    update: Update,
) -> Result<u64> {
    let previous = update.apply(pages, at)?;
    if update.action != LOAD {
        part.after_update(member, pages);
    }
    Ok(previous)
}

macro_rules! updates {
    ($($(#[$doc:meta])* $name:ident = $action:ident;)*) => {$(
        $(#[$doc])*
        #[inline]
        #[track_caller]
        pub fn $name(&self, pe: usize, at: usize, value: T) -> impl Future<Output = Result<T>> + Send {
            self.update(pe, at, $action, value, value, Location::caller())
        }
    )*};
}

/// Atomics on the item at `at` on `pe`. They are sequentially consistent, and all but `store` return
/// the item's previous value.
impl<T: AtomicNumber> MemoryRegion<T> {
    /// Reads the item.
    #[inline]
    #[track_caller]
    pub fn load(&self, pe: usize, at: usize) -> impl Future<Output = Result<T>> + Send {
        self.update(pe, at, LOAD, T::zeroed(), T::zeroed(), Location::caller())
    }

    /// Sets the item to `value`.
    #[inline]
    #[track_caller]
    pub fn store(&self, pe: usize, at: usize, value: T) -> impl Future<Output = Result<()>> + Send {
        let caller = Location::caller();
        async move { self.update(pe, at, SWAP, value, value, caller).await.map(drop) }
    }

    /// Sets the item to `new` if it has the same bits as `current`, which the result then has too.
    #[inline]
    #[track_caller]
    pub fn compare_exchange(
        &self,
        pe: usize,
        at: usize,
        current: T,
        new: T,
    ) -> impl Future<Output = Result<T>> + Send {
        self.update(pe, at, COMPARE_EXCHANGE, new, current, Location::caller())
    }

    updates! {
        /// Sets the item to `value`.
        swap = SWAP;
        /// Adds `value` to the item. Integers wrap.
        fetch_add = ADD;
        /// Sets the item to the smaller of it and `value`.
        fetch_min = MIN;
        /// Sets the item to the larger of it and `value`.
        fetch_max = MAX;
    }

    #[inline]
    async fn update(
        &self,
        pe: usize,
        at: usize,
        action: u32,
        operand: T,
        expected: T,
        caller: Site,
    ) -> Result<T> {
        let (offset, part) = (self.offset_of(at, 1)?, self.part());
        let member = part.living_block(pe)?;
        let update = Update {
            action,
            number: T::CODE,
            operand: operand.to_word(),
            expected: expected.to_word(),
        };
        let previous = match part.pages(member) {
            Some(pages) => update_directly(part, member, pages, offset, update),
            None => match self
                .rma_target(member, |window| window.has_atomics())
                .zip(update.primitive::<T>())
            {
                Some((rma_target, op)) => {
                    Box::pin(at_site(caller, rma_target.atomic(offset, width_of::<T>(), op))).await
                }
                None => remote::update(self.id(), part, member.pe, offset, update).at(caller).await,
            },
        };
        previous.map(T::from_word)
    }
}

impl<T: AtomicInteger> MemoryRegion<T> {
    updates! {
        /// Sets the item to its bitwise and with `value`.
        fetch_and = AND;
        /// Sets the item to its bitwise or with `value`.
        fetch_or = OR;
        /// Sets the item to its bitwise exclusive or with `value`.
        fetch_xor = XOR;
    }
}

#[inline]
pub(super) fn load<T: AtomicNumber>(pages: &Pages, at: usize) -> Result<T> {
    Update { action: LOAD, ..Update::zeroed() }.apply_to::<T>(pages, at).map(T::from_word)
}
