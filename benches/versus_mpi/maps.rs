//! Merges into a `DistMap`, and one PE's share of them into a plain `HashMap`.

use std::collections::HashMap;
use std::hash::Hash;

use lamellar::prelude::*;
use lamellar::{Result, Value};

use crate::sample::{Load, median, once};

/// For each PE, at the usual size.
const MERGES: usize = 4_000_000;
/// So each key is merged about four times.
const KEYS: usize = MERGES / 4;

/// The case is `CONTAINER_KEYS`. Gives the milliseconds to fill an empty map. A plain one is for a job of
/// one PE.
pub async fn measure(world: &World, case: &str, load: Load) -> Result<f64> {
    let is_plain = case.starts_with("plain");
    let keys = KEYS * load.scale * world.num_pes();
    let numbers: Vec<u64> =
        load.draw(world, keys).take(MERGES * load.scale).map(|key| key as u64).collect();
    if case.ends_with("integers") {
        return fill(world, is_plain, || numbers.iter().copied()).await;
    }
    // From 4 to 11 letters, as words have.
    let word = |key: u64| format!("{key:0width$x} ", width = 4 + key as usize % 8);
    let text: String = numbers.into_iter().map(word).collect();
    let words: Vec<_> = text.split_terminator(' ').collect();
    fill(world, is_plain, || words.iter().map(|&word| word.to_owned())).await
}

async fn fill<K: Value + Hash + Eq, I: ExactSizeIterator<Item = K> + Send>(
    world: &World,
    is_plain: bool,
    keys: impl Fn() -> I,
) -> Result<f64> {
    let count = keys().len() as u64;
    let (mut plain, mut spread) = (None, None);
    // Each sample is one pass, and the maps are checked and dropped between them.
    let mut times = Vec::new();
    for _ in 0..if count > MERGES as u64 { 1 } else { 3 } {
        let timing = once(world, async || {
            if !is_plain {
                let map = DistMap::new(world, |count: &mut u64, more| *count += more).await?;
                map.batch_merge(keys().map(|key| (key, 1))).await?;
                spread = Some(map);
            } else {
                let mut map = HashMap::<K, u64>::new();
                keys().for_each(|key| *map.entry(key).or_default() += 1);
                plain = Some(map);
            }
            Ok(())
        });
        times.push(timing.await?);
        if let Some(map) = plain.take() {
            assert_eq!(map.values().sum::<u64>(), count);
        }
        if let Some(map) = spread.take() {
            let here = map
                .with_local(|entries| entries.iter().map(|(_, count)| count).sum::<u64>())
                .await?;
            assert_eq!(
                world.all_reduce_value(here, op::Sum).await?,
                count * world.num_pes() as u64
            );
        }
        world.quiesce().await?;
    }
    Ok(1e3 * median(times).expect("there are samples"))
}
