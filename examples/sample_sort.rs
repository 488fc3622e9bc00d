//! Sorts generated keys across the PEs with a sample sort, and checks the result.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example sample_sort -- --keys 10000000 --distinct 3
//! ```
//!
//! Each PE sorts its keys and shares evenly spaced samples, from which all choose the same
//! splitters. Equal keys are told apart by where they lie, so a run of them can span several PEs.

use std::cmp::Ordering;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::process::ExitCode;

use clap::{Parser, value_parser};
use common::program::{self, Failure};
use lamellar::prelude::*;

/// A PE ends up with about one part in this many over an even share, at worst.
const OVERSAMPLING: usize = 16;

/// A key, its PE, and its position among that PE's sorted keys. No two are equal.
type Sample = (u64, usize, usize);

/// Sorts generated 64-bit keys, and checks the result.
///
/// Prints how many keys were sorted (keys), their wrapping sum after hashing (checksum), and how
/// many each PE ends up with (shares).
#[derive(Parser)]
#[command(name = "sample_sort", allow_negative_numbers = true)]
struct Arguments {
    /// How many keys, on all PEs together
    #[arg(long, default_value_t = 1_000_000)]
    keys: usize,
    /// The same seed gives the same keys on any number of PEs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Draw the keys from only this many values, to force duplicates
    #[arg(long, value_parser = value_parser!(u64).range(1..))]
    distinct: Option<u64>,
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    program::run(&world, arguments, report).await
}

async fn report(team: &Team, arguments: Arguments) -> Result<String, Failure> {
    let Arguments { keys, seed, distinct } = arguments;
    let key = |index| {
        let bits = hash((seed, index));
        distinct.map_or(bits, |distinct| bits % distinct)
    };
    let input = DistArray::from_fn(team, keys, Distribution::Cyclic, key).await?;
    let mine = input.with_local(|keys| keys.to_vec())?;
    drop(input);
    let expected = team.all_reduce_value(checksum(&mine), op::Sum).await?;

    let sorted = sort(team, mine).await?;

    let ends = sorted.first().copied().zip(sorted.last().copied());
    let ends = team.all_gather_value(ends).await?.into_iter().flatten();
    let in_order = sorted.is_sorted() && ends.flat_map(|(first, last)| [first, last]).is_sorted();
    if !team.all_reduce_value(in_order, op::BitAnd).await? {
        return Err("the keys are out of order".into());
    }
    let shares = team.all_gather_value(sorted.len()).await?;
    let count: usize = shares.iter().sum();
    let sum = team.all_reduce_value(checksum(&sorted), op::Sum).await?;
    if (count, sum) != (keys, expected) {
        let before = format!("{keys} keys with checksum {expected:016x}");
        return Err(format!("{before} became {count} with {sum:016x}").into());
    }
    Ok(format!("keys {count}\nchecksum {sum:016x}\nshares {shares:?}"))
}

/// Returns this PE's run of the sorted keys.
async fn sort(team: &Team, mut keys: Vec<u64>) -> lamellar::Result<Vec<u64>> {
    let (me, pes) = (team.my_pe(), team.num_pes());
    keys.sort_unstable();
    // One spacing for all PEs, so that each sample stands for as many keys as any other.
    let total = team.all_reduce_value(keys.len(), op::Sum).await?;
    let spacing = (total / (OVERSAMPLING * pes * pes)).max(1);
    let mine: Vec<Sample> = (0..keys.len()).step_by(spacing).map(|at| (keys[at], me, at)).collect();
    let mut samples = team.all_gather_value(mine).await?.concat();
    samples.sort_unstable();

    let start = |pe: usize| match samples.get(pe * samples.len() / pes) {
        Some(&splitter) => count_below(&keys, me, splitter),
        None => keys.len(),
    };
    let counts = Vec::from_iter((0..pes).map(|pe| start(pe + 1) - start(pe)));
    let (mut sorted, _) = team.all_to_all_varying(&keys, &counts).await?;
    // The stable sort merges runs that are already in order.
    sorted.sort();
    Ok(sorted)
}

/// How many of PE `me`'s sorted `keys` come before a splitter.
fn count_below(keys: &[u64], me: usize, (splitter, pe, at): Sample) -> usize {
    match me.cmp(&pe) {
        Ordering::Less => keys.partition_point(|&key| key <= splitter),
        Ordering::Equal => at,
        Ordering::Greater => keys.partition_point(|&key| key < splitter),
    }
}

/// Hashing first keeps two wrong keys from cancelling out.
fn checksum(keys: &[u64]) -> u64 {
    keys.iter().map(hash).fold(0, u64::wrapping_add)
}

fn hash(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}
