//! The operations in `op`, and the bits of floating-point results.

use std::time::Duration;

use bytemuck::cast_slice;
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ReduceOp, Remote, Result};

use super::layouts::{also_on_hosts, in_each_layout, on_hosts};
use crate::support::data::{assert_same, noise};
use crate::support::with_and_without_rdma;

/// Several vectors of any type, and a remainder.
const LEN: usize = 131;

/// Not `async`, so that dozens of instances cost little to compile.
fn check<T: Remote>(world: &World, inputs: &[Vec<T>], op: impl ReduceOp<T>, serial: fn(T, T) -> T) {
    let mut data = inputs[world.my_pe()].clone();
    futures::executor::block_on(world.all_reduce(&mut data, op)).unwrap();
    assert_same(&data, &fold(inputs, serial));
}

fn fold<T: Remote>(inputs: &[Vec<T>], serial: fn(T, T) -> T) -> Vec<T> {
    (0..LEN).map(|index| inputs.iter().map(|input| input[index]).reduce(serial).unwrap()).collect()
}

#[lamellar::test(pes = 3)]
async fn every_operation_on_every_integer_wraps(world: World) {
    macro_rules! check_integers {
        ($($integer:ty)*) => {$(
            let inputs = [0, 1, 2].map(|rank| noise::<$integer>(rank, LEN));
            check(&world, &inputs, op::Sum, <$integer>::wrapping_add);
            check(&world, &inputs, op::Product, <$integer>::wrapping_mul);
            check(&world, &inputs, op::Min, Ord::min);
            check(&world, &inputs, op::Max, Ord::max);
            check(&world, &inputs, op::BitAnd, std::ops::BitAnd::bitand);
            check(&world, &inputs, op::BitOr, std::ops::BitOr::bitor);
            check(&world, &inputs, op::BitXor, std::ops::BitXor::bitxor);
        )*};
    }
    check_integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
}

#[lamellar::test(pes = 3)]
async fn every_operation_on_every_float(world: World) {
    macro_rules! check_floats {
        ($($float:ty)*) => {$(
            // Small enough for every result to be exact.
            let floats = |rank| noise::<i8>(rank, LEN).into_iter().map(<$float>::from).collect();
            let mut inputs: [Vec<$float>; 3] = [0, 1, 2].map(floats);
            check(&world, &inputs, op::Sum, std::ops::Add::add);
            check(&world, &inputs, op::Product, std::ops::Mul::mul);
            // The bits of an index say which ranks have a NaN there.
            for (rank, input) in inputs.iter_mut().enumerate() {
                for index in (0..8).filter(|index| index >> rank & 1 == 1) {
                    input[index] = <$float>::NAN;
                }
            }
            check(&world, &inputs, op::Min, <$float>::min);
            check(&world, &inputs, op::Max, <$float>::max);
            check(&world, &inputs, op::Minimum, |a, b| if a < b || a.is_nan() { a } else { b });
            check(&world, &inputs, op::Maximum, |a, b| if a > b || a.is_nan() { a } else { b });
        )*};
    }
    check_floats!(f32 f64);
}

/// Checks that every member has the same `floats`, to the bit.
async fn assert_unanimous(team: &Team, floats: &[f64]) -> Result<()> {
    for theirs in team.all_gather_value(cast_slice::<_, u64>(floats).to_vec()).await? {
        assert_same(&theirs, cast_slice(floats));
    }
    Ok(())
}

/// One length for each algorithm.
const FLOAT_LENGTHS: [usize; 3] = [4, 1000, 20_000];

with_and_without_rdma!(pes = [4, 7], a_sum_has_the_same_bits_whoever_is_late);
async fn a_sum_has_the_same_bits_whoever_is_late(world: World) -> Result<()> {
    sum_with_each_late(&world).await
}

#[lamellar::test(pes = 7, builder = on_hosts())]
async fn a_sum_over_hosts_has_the_same_bits_whoever_is_late(world: World) -> Result<()> {
    in_each_layout(&world, sum_with_each_late).await
}

/// The transport decides which blocks are short enough for the barrier, and must not change the result.
#[lamellar::test(pes = [3, 4])]
async fn blocks_on_the_barrier_are_combined_in_the_order_of_longer_ones(
    world: World,
) -> Result<()> {
    let team = world.split_by_host().await?;
    let term = [1.0, 1e16, -1e16, 0.5][team.my_pe()];
    let mut firsts = Vec::new();
    for block in [3_000, 40_000] {
        let mut sums: Vec<f64> = vec![term; block * team.num_pes()];
        team.all_reduce(&mut sums, op::Sum).await?;
        firsts.push(Vec::from_iter(sums.into_iter().step_by(block)));
    }
    assert_eq!(firsts[0], firsts[1]);
    Ok(())
}

async fn sum_with_each_late(team: &Team) -> Result<()> {
    let terms = [1e16, 1.0, -1e16, 1.0].into_iter().cycle().skip(team.my_pe());
    for len in FLOAT_LENGTHS {
        let mut first_run = None;
        for late in 0..team.num_pes() {
            let mut sums: Vec<f64> = terms.clone().take(len).collect();
            let sum = team.all_reduce(&mut sums, op::Sum);
            if team.my_pe() == late {
                sleep(Duration::from_millis(2)).await;
            }
            sum.await?;
            assert_same(&sums, first_run.get_or_insert_with(|| sums.clone()));
        }
        assert_unanimous(team, &first_run.unwrap()).await?;
    }
    let sum = team.all_reduce_value(terms.clone().next().unwrap(), op::Sum).await?;
    assert_unanimous(team, &[sum]).await
}

also_on_hosts!(pes = [2, 5], nans_and_zeros_have_the_same_bits_everywhere);
async fn nans_and_zeros_have_the_same_bits_everywhere(team: &Team) -> Result<()> {
    let own_nan = f64::from_bits(f64::NAN.to_bits() + team.my_pe() as u64);
    let own_zero = if team.my_pe().is_multiple_of(2) { 0.0 } else { -0.0 };
    for len in FLOAT_LENGTHS {
        let mut sums = [own_nan, own_zero].repeat(len / 2);
        let mut least = sums.clone();
        team.all_reduce(&mut sums, op::Sum).await?;
        team.all_reduce(&mut least, op::Min).await?;
        assert_unanimous(team, &[sums, least].concat()).await?;
    }
    Ok(())
}
