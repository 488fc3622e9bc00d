//! The loops that an owner runs. The built-in ones work on bytes, so no message is generic.

use std::any::TypeId;

use bytemuck::{Pod, bytes_of, cast_slice_mut, pod_read_unaligned};
use lamellar_core::support::{GROUP, LOOK_AHEAD, prefetch};
use serde::{Deserialize, Serialize};

use crate::{Integer, Number, ReduceOp, op};

/// A batch of updates to a part's elements.
#[derive(Clone, Copy)]
pub(super) struct Updates<'a> {
    pub(super) places: &'a [u32],
    /// One for each place, or one for all. They need not be aligned.
    pub(super) arguments: &'a [u8],
    /// Whether the results are wanted.
    pub(super) fetches: bool,
}

impl Updates<'_> {
    #[inline(always)]
    pub(super) fn run<T: Pod, A: Pod, R: Pod>(
        self,
        part: &mut [u8],
        apply: impl Fn(&mut T, A) -> R,
    ) -> Vec<u8> {
        let (items, Self { places, arguments, fetches }) = (cast_slice_mut::<u8, T>(part), self);
        let mut done = 0;
        if const { size_of::<A>() <= 8 } && !fetches && arguments.len() == size_of::<A>() {
            let (argument, groups) = (pod_read_unaligned(arguments), places.as_chunks::<GROUP>().0);
            for (index, &group) in groups.iter().enumerate() {
                fetch_group_ahead(items, groups, index);
                for &place in &group {
                    apply(&mut items[place as usize], argument);
                }
            }
            done = groups.len() * GROUP;
        }
        let places = &places[done..];
        let stride = if arguments.len() > size_of::<A>() { size_of::<A>() } else { 0 };
        let mut results = vec![0; if fetches { places.len() * size_of::<R>() } else { 0 }];
        for (index, &place) in places.iter().enumerate() {
            fetch_ahead(items, places, index);
            let argument = pod_read_unaligned(&arguments[index * stride..][..size_of::<A>()]);
            let result = apply(&mut items[place as usize], argument);
            if fetches {
                results[index * size_of::<R>()..][..size_of::<R>()]
                    .copy_from_slice(bytes_of(&result));
            }
        }
        results
    }

    /// Stores each argument. With `compares`, arguments are `[current, new]` pairs for a
    /// compare-exchange.
    pub(super) fn exchange(self, part: &mut [u8], size: usize, compares: bool) -> Vec<u8> {
        fn sized<const N: usize>(updates: Updates<'_>, part: &mut [u8], compares: bool) -> Vec<u8> {
            match compares {
                false => updates.run(part, std::mem::replace::<[u8; N]>),
                true => updates.run(part, |item: &mut [u8; N], [current, new]: [[u8; N]; 2]| {
                    std::mem::replace(item, if *item == current { new } else { *item })
                }),
            }
        }
        match size {
            4 => return sized::<4>(self, part, compares),
            8 => return sized::<8>(self, part, compares),
            _ => {}
        }
        let mut results = Vec::new();
        let arguments = self.arguments.chunks(if compares { 2 * size } else { size }).cycle();
        for (&place, argument) in self.places.iter().zip(arguments) {
            let item = &mut part[place as usize * size..][..size];
            results.extend_from_slice(if self.fetches { item } else { &[] });
            if !compares || argument.starts_with(item) {
                item.copy_from_slice(&argument[argument.len() - size..]);
            }
        }
        results
    }
}

#[inline(always)]
fn fetch_ahead<T>(items: &[T], places: &[u32], index: usize) {
    if let Some(&place) = places.get(index + LOOK_AHEAD) {
        prefetch(items.as_ptr().wrapping_add(place as usize));
    }
}

#[inline(always)]
fn fetch_group_ahead<T>(items: &[T], groups: &[[u32; GROUP]], index: usize) {
    if let Some(later) = groups.get(index + LOOK_AHEAD / GROUP) {
        for &place in later {
            prefetch(items.as_ptr().wrapping_add(place as usize));
        }
    }
}

pub(super) fn load(part: &[u8], size: usize, places: &[u32]) -> Vec<u8> {
    fn sized<const N: usize>(part: &[u8], places: &[u32]) -> Vec<u8> {
        let items = part.as_chunks::<N>().0;
        let (mut loaded, load) = (Vec::with_capacity(places.len()), |&place| items[place as usize]);
        let later = places.get(LOOK_AHEAD..).unwrap_or_default();
        loaded.extend(places.iter().zip(later).map(|(place, &later)| {
            prefetch(items.as_ptr().wrapping_add(later as usize));
            load(place)
        }));
        loaded.extend(places[later.len()..].iter().map(load));
        loaded.into_flattened()
    }
    match size {
        1 => sized::<1>(part, places),
        4 => sized::<4>(part, places),
        8 => sized::<8>(part, places),
        16 => sized::<16>(part, places),
        _ => places
            .iter()
            .map(|&place| &part[place as usize * size..][..size])
            .collect::<Vec<_>>()
            .concat(),
    }
}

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

/// A function on one type of number.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Arithmetic {
    pub(super) function: Function,
    /// The type's index in `NUMBERS`.
    number: u8,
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

/// A type of number, and its loops.
type Kernel = (fn() -> TypeId, fn(Function, Job<'_>) -> Vec<u8>);

/// Every program compiles all of these loops, so types share a loop where it gives the same bits.
macro_rules! kernels {
    (integers: $($([$unsigned:ty, $signed:ty])+ as [$bits:ty, $ordered:ty];)* floats: $($float:ty)*) => {
        &[
            $($(
                (TypeId::of::<$unsigned>, |function, job| {
                    run_integer::<$bits>(function, job, [0, 1, !0], <$bits>::wrapping_sub)
                }),
                (TypeId::of::<$signed>, |function, job| match function {
                    Function::Min | Function::Max => {
                        run_extreme(function, job, [<$ordered>::MIN, <$ordered>::MAX])
                    }
                    _ => run_integer::<$bits>(function, job, [0, 1, !0], <$bits>::wrapping_sub),
                }),
            )+)*
            $((TypeId::of::<$float>, |function, job| match function {
                Function::Min | Function::Max => {
                    run_extreme(function, job, [<$float>::NEG_INFINITY, <$float>::INFINITY])
                }
                Function::Minimum => job.run(<$float>::INFINITY, op::Minimum),
                Function::Maximum => job.run(<$float>::NEG_INFINITY, op::Maximum),
                _ => run_sum_or_product(function, job, [0.0, 1.0], |a: $float, b| a - b),
            }),)*
        ]
    };
}

static NUMBERS: &[Kernel] = kernels! {
    integers:
        [u64, i64] [usize, isize] as [u64, i64];
        [u32, i32] as [u32, i32];
        [u16, i16] as [u16, i16];
        [u8, i8] as [u8, i8];
        [u128, i128] as [u128, i128];
    floats: f32 f64
};

const _: () = assert!(size_of::<usize>() == size_of::<u64>());

#[inline(never)]
fn run_integer<N: Integer>(
    function: Function,
    job: Job<'_>,
    [zero, one, all]: [N; 3],
    subtract: impl ReduceOp<N>,
) -> Vec<u8> {
    match function {
        Function::And => job.run(all, op::BitAnd),
        Function::Or => job.run(zero, op::BitOr),
        Function::Xor => job.run(zero, op::BitXor),
        Function::Min | Function::Max => run_extreme(function, job, [zero, all]),
        _ => run_sum_or_product(function, job, [zero, one], subtract),
    }
}

#[inline(never)]
fn run_extreme<N: Number>(function: Function, job: Job<'_>, [least, greatest]: [N; 2]) -> Vec<u8> {
    match function {
        Function::Min => job.run(greatest, op::Min),
        _ => job.run(least, op::Max),
    }
}

fn run_sum_or_product<N: Number>(
    function: Function,
    job: Job<'_>,
    [zero, one]: [N; 2],
    subtract: impl ReduceOp<N>,
) -> Vec<u8> {
    match function {
        Function::Add => job.run(zero, op::Sum),
        Function::Subtract => job.run(zero, subtract),
        Function::Multiply => job.run(one, op::Product),
        _ => unreachable!("the operation is not offered for this type"),
    }
}

impl Arithmetic {
    pub(super) fn of<N: Number>(function: Function) -> Self {
        let number = NUMBERS.iter().position(|(type_id, _)| type_id() == TypeId::of::<N>());
        let function = match function {
            Function::Minimum if !N::IS_FLOAT => Function::Min,
            Function::Maximum if !N::IS_FLOAT => Function::Max,
            other => other,
        };
        Self { function, number: number.expect("every number has kernels") as u8 }
    }

    /// Whether the type is an integer, so that results are never rounded.
    pub(super) fn is_exact(self) -> bool {
        ![TypeId::of::<f32>(), TypeId::of::<f64>()].contains(&NUMBERS[usize::from(self.number)].0())
    }

    /// The function that joins two arguments of this one into a single argument with the same effect, if
    /// there is one.
    pub(super) fn combiner(self) -> Option<Self> {
        let function =
            if matches!(self.function, Function::Subtract) { Function::Add } else { self.function };
        self.is_exact().then_some(Self { function, ..self })
    }

    pub(super) fn run(self, job: Job<'_>) -> Vec<u8> {
        NUMBERS[usize::from(self.number)].1(self.function, job)
    }
}
