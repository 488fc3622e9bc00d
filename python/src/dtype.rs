//! The types of items, under NumPy's names, and their reductions.

use std::sync::LazyLock;

use bytemuck::{bytes_of, pod_read_unaligned};
use half::{bf16, f16};
use lamellar::{ReduceOp, Remote, op};
use lamellar_core::binding::{Chosen, Combine, Like, TypeMark, Typed};
use lamellar_core::support::vectorised;
use parking_lot::Mutex;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;

/// torch's names, in the order of [`DType::ops`].
const OPS: [&str; 7] = ["sum", "product", "min", "max", "band", "bor", "bxor"];

type Op = Option<&'static dyn Combine>;

/// Divides each item by a number.
type Divide = fn(&mut [u8], usize);

/// What DLPack and the buffer protocol tell apart, besides the size.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    BrainFloat,
    Complex,
    /// Records, text and dates, which can be moved but not reduced.
    Opaque,
}

pub struct DType {
    pub name: &'static str,
    pub size: usize,
    pub mark: TypeMark,
    kind: Kind,
    ops: [Op; OPS.len()],
    divide: Option<Divide>,
}

fn erase<T: Remote>(op: impl ReduceOp<T> + 'static) -> Op {
    Some(Box::leak(Box::new(Typed::new(op))))
}

fn divide_each<T: Remote>(bytes: &mut [u8], divide: impl Fn(T) -> T) {
    vectorised(
        #[inline(always)]
        || {
            for item in bytes.chunks_exact_mut(size_of::<T>()) {
                item.copy_from_slice(bytes_of(&divide(pod_read_unaligned(item))));
            }
        },
    );
}

/// The four arithmetic operations of a type `T` that is combined as `$wide`.
macro_rules! floats {
    ($name:literal, $kind:ident, $type:ty as $wide:ty, $widen:expr, $narrow:expr) => {{
        fn widened(op: impl ReduceOp<$wide> + ReduceOp<u8> + Copy + 'static) -> Op {
            let combine = move |a: $type, b: $type| $narrow(op.combine($widen(a), $widen(b)));
            erase::<$type>(Like(op, combine))
        }
        let [sum, product, min, max] =
            [widened(op::Sum), widened(op::Product), widened(op::Minimum), widened(op::Maximum)];
        let divide: Divide =
            |bytes, by| divide_each(bytes, |item: $type| $narrow($widen(item) / by as $wide));
        let ops = [sum, product, min, max, None, None, None];
        DType::new($name, Kind::$kind, size_of::<$type>(), ops, Some(divide))
    }};
}

macro_rules! integers {
    ($name:literal, $kind:ident, $type:ty) => {{
        let ops = [
            erase::<$type>(op::Sum),
            erase::<$type>(op::Product),
            erase::<$type>(op::Min),
            erase::<$type>(op::Max),
            erase::<$type>(op::BitAnd),
            erase::<$type>(op::BitOr),
            erase::<$type>(op::BitXor),
        ];
        DType::new($name, Kind::$kind, size_of::<$type>(), ops, None)
    }};
}

macro_rules! complex {
    ($name:literal, $part:ty) => {{
        let sum = |[a, b]: [$part; 2], [c, d]: [$part; 2]| [a + c, b + d];
        let product = |[a, b]: [$part; 2], [c, d]: [$part; 2]| [a * c - b * d, a * d + b * c];
        let (sum, product) = (erase(Like(op::Sum, sum)), erase(Like(op::Product, product)));
        let divide: Divide = |bytes, by| divide_each(bytes, |part: $part| part / by as $part);
        let ops = [sum, product, None, None, None, None, None];
        DType::new($name, Kind::Complex, size_of::<[$part; 2]>(), ops, Some(divide))
    }};
}

/// As in torch, a sum or maximum is a logical or, and a product or minimum a logical and.
fn booleans() -> DType {
    let ops = [
        erase::<u8>(Like(op::Sum, op::BitOr)),
        erase::<u8>(Like(op::Product, op::BitAnd)),
        erase::<u8>(op::Min),
        erase::<u8>(op::Max),
        erase::<u8>(op::BitAnd),
        erase::<u8>(op::BitOr),
        erase::<u8>(op::BitXor),
    ];
    DType::new("bool", Kind::Bool, 1, ops, None)
}

/// The commonest come first, since a look-up scans them.
static BUILT_IN: LazyLock<[DType; 15]> = LazyLock::new(|| {
    use std::convert::identity;
    [
        floats!("float32", Float, f32 as f32, identity, identity),
        floats!("float64", Float, f64 as f64, identity, identity),
        integers!("int64", Signed, i64),
        integers!("int32", Signed, i32),
        integers!("uint8", Unsigned, u8),
        // The `const` conversions are plain arithmetic, which the compiler can vectorise.
        floats!("float16", Float, f16 as f32, f16::to_f32_const, f16::from_f32_const),
        floats!("bfloat16", BrainFloat, bf16 as f32, bf16::to_f32, bf16::from_f32),
        booleans(),
        integers!("int8", Signed, i8),
        integers!("int16", Signed, i16),
        integers!("uint16", Unsigned, u16),
        integers!("uint32", Unsigned, u32),
        integers!("uint64", Unsigned, u64),
        complex!("complex64", f32),
        complex!("complex128", f64),
    ]
});

/// Makes every built-in type known by name, for errors about another PE's buffer.
pub fn name_all() {
    LazyLock::force(&BUILT_IN);
    LazyLock::force(&crate::parcel::MARK);
}

impl DType {
    fn new(
        name: &'static str,
        kind: Kind,
        size: usize,
        ops: [Op; OPS.len()],
        divide: Option<Divide>,
    ) -> Self {
        Self { name, size, mark: TypeMark::foreign(name, size), kind, ops, divide }
    }

    #[inline]
    pub fn find(kind: Kind, size: usize) -> Option<&'static Self> {
        BUILT_IN.iter().find(|dtype| dtype.kind == kind && dtype.size == size)
    }

    /// The built-in type with this name, or else an opaque one.
    pub fn named(_: Python<'_>, name: &str, size: usize) -> &'static Self {
        // Locked only with the GIL, and so never at a fork.
        static OPAQUE: Mutex<Vec<&DType>> = Mutex::new(Vec::new());
        let mut opaque = OPAQUE.lock();
        let mut all = BUILT_IN.iter().chain(opaque.iter().copied());
        all.find(|dtype| dtype.name == name && dtype.size == size).unwrap_or_else(|| {
            let dtype = Self::new(name.to_owned().leak(), Kind::Opaque, size, [None; _], None);
            opaque.push(Box::leak(Box::new(dtype)));
            opaque[opaque.len() - 1]
        })
    }

    pub fn reduction(&self, name: &str) -> PyResult<Reduction> {
        let is_averaged = name == "avg";
        let index = if is_averaged { Some(0) } else { OPS.iter().position(|op| *op == name) };
        let Some(index) = index else {
            let message = format!("op must be one of {} or avg, not {name:?}", OPS.join(", "));
            return Err(PyValueError::new_err(message));
        };
        match (self.ops[index], self.divide.filter(|_| is_averaged)) {
            (Some(op), divide) if divide.is_some() == is_averaged => {
                Ok(Reduction { op: Chosen { op, is_averaged }, divide })
            }
            _ => Err(PyTypeError::new_err(format!("the op {name:?} cannot combine {}", self.name))),
        }
    }
}

/// An operation for one type.
#[pyclass(frozen, from_py_object, module = "lamellar._native")]
#[derive(Clone, Copy)]
pub struct Reduction {
    pub op: Chosen,
    divide: Option<Divide>,
}

impl Reduction {
    /// Completes `bytes`, in which the items of `count` members have been combined.
    pub fn finish(self, bytes: &mut [u8], count: usize) {
        if let Some(divide) = self.divide {
            divide(bytes, count);
        }
    }
}
