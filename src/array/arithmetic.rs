//! The built-in operations on numbers, and the choice of a loop for each.

use std::any::TypeId;

use bytemuck::{bytes_of, pod_read_unaligned};
use serde::{Deserialize, Serialize};

use super::kernel::Updates;
use crate::{Integer, Number, ReduceOp, op};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Function {
    Add,
    Subtract,
    Multiply,
    Min,
    Max,
    Minimum,
    Maximum,
    And,
    Or,
    Xor,
}

/// Which of the numbers of an element's size is meant.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Kind {
    Unsigned,
    Signed,
    Float,
}

/// A function on one kind of number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Arithmetic {
    function: Function,
    kind: Kind,
}

impl Arithmetic {
    pub(super) fn of<N: Number>(function: Function) -> Self {
        let signed = [
            TypeId::of::<i8>(),
            TypeId::of::<i16>(),
            TypeId::of::<i32>(),
            TypeId::of::<i64>(),
            TypeId::of::<i128>(),
            TypeId::of::<isize>(),
        ];
        let kind = if N::IS_FLOAT {
            Kind::Float
        } else if signed.contains(&TypeId::of::<N>()) {
            Kind::Signed
        } else {
            Kind::Unsigned
        };
        let function = match function {
            Function::Minimum if !N::IS_FLOAT => Function::Min,
            Function::Maximum if !N::IS_FLOAT => Function::Max,
            other => other,
        };
        Self { function, kind }
    }

    /// Whether the type is an integer, so that results are never rounded.
    pub(super) fn is_exact(self) -> bool {
        self.kind != Kind::Float
    }

    /// The function that joins two arguments of this one into a single argument with the same effect, if
    /// there is one.
    pub(super) fn combiner(self) -> Option<Self> {
        let function =
            if matches!(self.function, Function::Subtract) { Function::Add } else { self.function };
        self.is_exact().then_some(Self { function, ..self })
    }
}

/// What to run a function on.
pub(super) enum Job<'a> {
    Update(Updates<'a>, &'a mut [u8]),
    /// Reduces the items to one, which is the function's identity if there are none.
    Reduce(&'a [u8]),
}

impl Job<'_> {
    #[inline(always)]
    fn run<N: Number>(self, identity: N, function: impl ReduceOp<N>) -> Vec<u8> {
        match self {
            Self::Update(updates, part) => updates.run(part, |item, argument| {
                std::mem::replace(item, function.combine(*item, argument))
            }),
            Self::Reduce(items) => {
                let mut items = items.chunks_exact(size_of::<N>());
                let mut total = items.next().map_or(identity, pod_read_unaligned);
                for item in items {
                    total = function.combine(total, pod_read_unaligned(item));
                }
                bytes_of(&total).to_vec()
            }
        }
    }
}

/// The loops for the numbers of one size.
pub(super) type Loops = fn(Arithmetic, Job<'_>) -> Vec<u8>;

/// The loops for an array of `T`. They are chosen in a constant, so that a program compiles only those for
/// the sizes that it uses.
pub(super) fn loops_for<T>() -> Loops {
    const {
        match size_of::<T>() {
            1 => run_integer::<u8, i8>,
            2 => run_integer::<u16, i16>,
            4 => run_number::<u32, i32, f32>,
            8 => run_number::<u64, i64, f64>,
            16 => run_integer::<u128, i128>,
            _ => |_, _| unreachable!("no number has this size"),
        }
    }
}

/// The identities of the functions, and the one function that `op` lacks.
trait Operand: Number {
    const ZERO: Self;
    const ONE: Self;
    const LEAST: Self;
    const GREATEST: Self;

    fn minus(a: Self, b: Self) -> Self;
}

macro_rules! operands {
    ($($number:ty)* => $least:ident, $greatest:ident, $minus:expr) => {$(
        impl Operand for $number {
            const ZERO: Self = 0 as Self;
            const ONE: Self = 1 as Self;
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;

            #[inline]
            fn minus(a: Self, b: Self) -> Self {
                $minus(a, b)
            }
        }
    )*};
}

operands!(u8 u16 u32 u64 u128 i8 i16 i32 i64 i128 => MIN, MAX, Self::wrapping_sub);
operands!(f32 f64 => NEG_INFINITY, INFINITY, std::ops::Sub::sub);

fn run_number<U: Operand + Integer, S: Operand, F: Operand>(
    arithmetic: Arithmetic,
    job: Job<'_>,
) -> Vec<u8> {
    match arithmetic.function {
        _ if arithmetic.is_exact() => run_integer::<U, S>(arithmetic, job),
        Function::Minimum => job.run(F::GREATEST, op::Minimum),
        Function::Maximum => job.run(F::LEAST, op::Maximum),
        other => run_common::<F>(other, job),
    }
}

/// Signed numbers use the loops of unsigned ones where those give the same bits.
fn run_integer<U: Operand + Integer, S: Operand>(arithmetic: Arithmetic, job: Job<'_>) -> Vec<u8> {
    match (arithmetic.function, arithmetic.kind) {
        (Function::And, _) => job.run(U::GREATEST, op::BitAnd),
        (Function::Or, _) => job.run(U::ZERO, op::BitOr),
        (Function::Xor, _) => job.run(U::ZERO, op::BitXor),
        (Function::Min, Kind::Signed) => job.run(S::GREATEST, op::Min),
        (Function::Max, Kind::Signed) => job.run(S::LEAST, op::Max),
        (other, _) => run_common::<U>(other, job),
    }
}

fn run_common<N: Operand>(function: Function, job: Job<'_>) -> Vec<u8> {
    match function {
        Function::Add => job.run(N::ZERO, op::Sum),
        Function::Subtract => job.run(N::ZERO, N::minus),
        Function::Multiply => job.run(N::ONE, op::Product),
        Function::Min => job.run(N::GREATEST, op::Min),
        Function::Max => job.run(N::LEAST, op::Max),
        _ => unreachable!("the operation is not offered for this type"),
    }
}
