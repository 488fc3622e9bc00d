//! Counting a batch's indices at the sender, when they far outnumber the elements and share an argument.
//!
//! Each element then gets one update for all its occurrences. A count takes one byte of this PE's cache,
//! which is cheaper than sorting the index and sending it.

use lamellae::newer_std::cold_path;
use lamellar_core::support::{GROUP, LOOK_AHEAD, prefetch, prefetch_stream, yield_now};
use memmap2::MmapMut;

use super::arithmetic::{Arithmetic, Job};
use super::dispatch::{Dispatch, Plan};
use super::part::{Part, allocate};
use super::request::Action;
use super::{kernel, out_of_bounds};
use crate::{Darc, Result};

/// With fewer indices for each element, sending them is as quick.
const FEWEST_PER_ELEMENT: usize = 4;
const FEWEST_INDICES: usize = 1 << 14;
/// This bounds a batch's memory.
const MOST_ELEMENTS: usize = 32 << 20;
/// How many indices are counted before the thread does its other work.
const TURN: usize = 1 << 20;

pub(super) fn suits(indices: usize, elements: usize) -> bool {
    (1..=MOST_ELEMENTS).contains(&elements)
        && indices >= FEWEST_INDICES.max(FEWEST_PER_ELEMENT * elements)
}

/// A count for each element, in base 256. Each digit has its own table, which is made for its first carry.
pub(super) struct Tally {
    digits: Vec<MmapMut>,
}

impl Tally {
    pub(super) async fn of(indices: &[usize], elements: usize) -> Result<Self> {
        let (mut tally, mut carries) =
            (Self { digits: vec![allocate::<u8>(elements)?] }, Vec::new());
        for turn in indices.chunks(TURN) {
            count(&mut tally.digits[0], turn, &mut carries)?;
            let mut digit = 1;
            while !carries.is_empty() {
                if digit == tally.digits.len() {
                    tally.digits.push(allocate::<u8>(elements)?);
                }
                count(&mut tally.digits[digit], &std::mem::take(&mut carries), &mut carries)?;
                digit += 1;
            }
            yield_now().await;
        }
        Ok(tally)
    }

    /// Applies `action` with `argument` to each element as often as it was counted. `combiner` is the
    /// action's [`Arithmetic::combiner`], and `shift` is the start of the sub-array.
    pub(super) async fn apply(
        self,
        (part, shift): (&Darc<Part>, usize),
        (action, combiner): (&Action, Arithmetic),
        argument: &[u8],
    ) -> Result<()> {
        let (size, mut unit) = (argument.len(), argument.to_vec());
        for digits in self.digits {
            // The arguments that stand for 0 to 256 applications of `unit`.
            let mut multiples = part.compute(combiner, Job::Reduce(&[]));
            for last in (0..256).map(|count| count * size) {
                multiples.extend(
                    part.compute(combiner, Job::Reduce(&[&multiples[last..], &unit].concat())),
                );
            }
            unit = multiples.split_off(256 * size);
            let plan = Plan {
                action,
                count: digits.len(),
                common: None,
                argument_size: size,
                results: None,
                result_size: size,
            };
            let mut dispatch = Dispatch::new(part, shift, plan);
            let len = dispatch.suitable_len();
            for (first, digits) in (0..).step_by(len).zip(digits.chunks(len)) {
                let (indices, counts) = nonzero(first, digits);
                if !dispatch.add(&indices, &kernel::load(&multiples, size, &counts)).await {
                    break;
                }
            }
            dispatch.finish().await?;
        }
        Ok(())
    }
}

/// Adds 1 to the digit at each of `indices`, and lists those that wrap in `carries`.
#[inline(never)]
fn count(digits: &mut [u8], indices: &[usize], carries: &mut Vec<usize>) -> Result<()> {
    let (len, start) = (digits.len(), digits.as_ptr());
    let mut add = |index: usize| {
        let digit = digits.get_mut(index).ok_or(index)?;
        *digit = digit.wrapping_add(1);
        if *digit == 0 {
            cold_path();
            carries.push(index);
        }
        Ok(())
    };
    let (groups, rest) = indices.as_chunks::<GROUP>();
    let counted = groups.iter().enumerate().try_for_each(|(at, &group)| {
        prefetch_stream(&groups[at]);
        if let Some(later) = groups.get(at + LOOK_AHEAD / GROUP) {
            later.iter().for_each(|&index| prefetch(start.wrapping_add(index)));
        }
        group.into_iter().try_for_each(&mut add)
    });
    let counted = counted.and_then(|()| rest.iter().copied().try_for_each(add));
    counted.map_err(|index| out_of_bounds(index, 1, len))
}

/// The indices, from `first`, of the digits that are not 0, and those digits.
fn nonzero(first: usize, digits: &[u8]) -> (Vec<usize>, Vec<u32>) {
    let (mut indices, mut counts, mut len) = (vec![0; digits.len()], vec![0; digits.len()], 0);
    // No branch, since it could not be predicted.
    for (index, &digit) in (first..).zip(digits) {
        (indices[len], counts[len]) = (index, digit.into());
        len += usize::from(digit > 0);
    }
    indices.truncate(len);
    counts.truncate(len);
    (indices, counts)
}
