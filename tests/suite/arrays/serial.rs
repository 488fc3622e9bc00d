//! Random operations on sub-arrays of every layout, compared with the same on a `Vec`.

use std::fmt::Debug;

use fastrand::Rng;
use futures::TryStreamExt;
use lamellar::prelude::*;
use lamellar::{Remote, Result};

use super::LAYOUTS;

/// An array of each layout and of unequal parts, each with the `Vec` that it equals.
async fn arrays<T: Remote>(
    world: &World,
    len: usize,
    item: fn(usize) -> T,
) -> Result<Vec<(DistArray<T>, Vec<T>)>> {
    let mut arrays = Vec::new();
    for layout in LAYOUTS {
        arrays.push(DistArray::from_fn(world, len, layout, item).await?);
    }
    // Odd PEs have nothing.
    let start = |pe: usize| (pe.next_multiple_of(2).pow(2) * len / world.num_pes().pow(2)).min(len);
    let own = start(world.my_pe())..start(world.my_pe() + 1);
    arrays.push(DistArray::from_local(world, own.map(item).collect()).await?);
    Ok(arrays.into_iter().map(|array| (array, (0..len).map(item).collect())).collect())
}

/// Applies `op` at each index in turn, and gives the previous values.
fn serially<T: Copy, A: Copy>(
    model: &mut [T],
    indices: &[usize],
    values: &[A],
    op: impl Fn(T, A) -> T,
) -> Vec<T> {
    let update = |(&index, &value): (&usize, &A)| {
        let new = op(model[index], value);
        std::mem::replace(&mut model[index], new)
    };
    indices.iter().zip(values.iter().cycle()).map(update).collect()
}

/// Some indices, with repeats, and one value or one each.
fn batch<T>(rng: &mut Rng, len: usize, item: fn(usize) -> T) -> (Vec<usize>, Vec<T>) {
    let count = if len == 0 { 0 } else { [0, 1, 7, 8, 9, 300, 3000][rng.usize(..7)] };
    let indices = (0..count).map(|_| rng.usize(..len)).collect();
    (indices, (0..if rng.bool() { 1 } else { count }).map(|_| item(rng.usize(..5))).collect())
}

/// The PEs take turns at each array, and all keep the model.
async fn compare_moves<T: Remote + PartialEq + Debug>(
    world: &World,
    len: usize,
    item: fn(usize) -> T,
) -> Result<()> {
    for (seed, (whole, mut all)) in (0..).zip(arrays(world, len, item).await?) {
        let mut rng = Rng::with_seed(seed + len as u64);
        for turn in 0..18 {
            let start = rng.usize(..=len / 3);
            let end = rng.usize(len - len / 3..=len);
            let array = whole.sub_array(start..)?.sub_array(..end - start)?;
            let (model, is_mine) =
                (&mut all[start..end], turn % 5 % world.num_pes() == world.my_pe());
            let (indices, values) = batch(&mut rng, model.len(), item);
            let run = rng.usize(..=model.len().min(5));
            let starts: Vec<_> =
                indices.iter().map(|&index| index.min(model.len() - run)).collect();
            let in_runs: Vec<_> = starts.iter().flat_map(|&start| start..start + run).collect();
            let fresh: Vec<_> =
                (0..in_runs.len().max(model.len())).map(|_| item(rng.usize(..5))).collect();
            let at = rng.usize(..=model.len());
            match turn % 6 {
                0 => {
                    let previous = serially(model, &indices, &values, |_, value| value);
                    assert!(
                        !is_mine
                            || array.batch_fetch_update(op::Store, &indices, &values).await?
                                == previous
                    );
                }
                1 => {
                    let pairs: Vec<_> =
                        values.iter().map(|&current| [current, item(turn)]).collect();
                    let exchange =
                        |old, [current, new]: [T; 2]| if old == current { new } else { old };
                    let previous = serially(model, &indices, &pairs, exchange);
                    assert!(
                        !is_mine
                            || array
                                .batch_fetch_update(op::CompareExchange, &indices, &pairs)
                                .await?
                                == previous
                    );
                }
                2 => {
                    serially(model, &in_runs, &fresh, |_, value| value);
                    assert!(
                        !is_mine
                            || array
                                .batch_put_runs(&starts, run, &fresh[..in_runs.len()])
                                .await
                                .is_ok()
                    );
                }
                3 => {
                    let data = &fresh[..rng.usize(..=model.len() - at)];
                    model[at..][..data.len()].copy_from_slice(data);
                    assert!(!is_mine || array.put(at, data).await.is_ok());
                }
                4 => {
                    let pick = |indices: &[usize]| {
                        Vec::from_iter(indices.iter().map(|&index| model[index]))
                    };
                    assert_eq!(array.batch_load(&indices).await?, pick(&indices));
                    assert_eq!(array.batch_get_runs(&starts, run).await?, pick(&in_runs));
                    assert_eq!(array.get(at..).await?, model[at..]);
                }
                _ => {
                    let own: Vec<_> = array.local_indices().map(|index| model[index]).collect();
                    assert_eq!(array.with_local(|items| items.to_vec())?, own);
                    assert_eq!(array.stream().try_collect::<Vec<_>>().await?, *model);
                }
            }
            world.barrier().await?;
        }
        assert_eq!(whole.get(..).await?, all);
    }
    Ok(())
}

#[lamellar::test(pes = [1, 3, 4])]
async fn moves_of_any_type_equal_a_vecs(world: World) -> Result<()> {
    for len in [0, 2, 200] {
        compare_moves(&world, len, |index| index as u64).await?;
    }
    compare_moves(&world, 70, |index| [index as u8, 7, 9]).await
}

macro_rules! compare_arithmetic {
    ($world:ident, $number:ty, $($op:ident = $serial:expr),*) => {{
        let (array, mut model) = arrays(&$world, 50, |index| index as $number).await?.swap_remove(2);
        let mut rng = Rng::with_seed(7);
        $(for fetches in [false, true] {
            let indices: Vec<_> = (0..40).map(|_| rng.usize(..50)).collect();
            let values: Vec<_> = (0..40).map(|_| rng.i8(..) as $number).collect();
            let previous = serially(&mut model, &indices, &values, $serial);
            if $world.my_pe() == 0 && fetches {
                assert_eq!(array.batch_fetch_update(op::$op, &indices, &values).await?, previous);
            } else if $world.my_pe() == 0 {
                assert_eq!(array.fetch_update(op::$op, indices[0], values[0]).await?, previous[0]);
                array.batch_update(op::$op, &indices[1..], &values[1..]).await?;
            }
        })*
        $world.barrier().await?;
        assert_eq!(array.get(..).await?, model);
        assert_eq!(Some(array.reduce(op::Max).await?), model.iter().copied().reduce(<$number>::max));
    }};
}

#[lamellar::test(pes = [3])]
async fn arithmetic_equals_a_vecs(world: World) -> Result<()> {
    macro_rules! integers {
        ($($integer:ty)*) => {$(
            compare_arithmetic!(
                world, $integer,
                Min = <$integer>::min, Max = <$integer>::max, BitAnd = |a, b| a & b, BitOr = |a, b| a | b,
                Product = <$integer>::wrapping_mul, BitXor = |a, b| a ^ b,
                Sum = <$integer>::wrapping_add, Subtract = <$integer>::wrapping_sub
            );
        )*};
    }
    integers!(u8 i16 i32 isize u128);
    compare_arithmetic!(
        world,
        f64,
        Min = f64::min,
        Max = f64::max,
        Product = |a, b| a * b,
        Sum = |a, b| a + b,
        Subtract = |a, b| a - b
    );
    Ok(())
}
