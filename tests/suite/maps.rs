//! Distributed maps.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use fastrand::Rng;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, Value};
use serde::{Deserialize, Serialize};

use crate::support::{Job, expect_error, next_pe, reversed};

type Counts = DistMap<u64, u64>;

fn add(total: &mut u64, more: u64) {
    *total += more;
}

/// Its result depends on the order of the merges.
fn mix(old: &mut u64, new: u64) {
    *old = old.wrapping_mul(31).wrapping_add(new);
}

/// The PEs take turns at random operations, which each of them repeats on a serial map.
async fn matches_a_serial_map<K>(team: &Team, seed: u64, key: fn(u64) -> K) -> Result<()>
where
    K: Value + Hash + Eq + Clone + Debug + Sync,
{
    let map = DistMap::new(team, mix).await?;
    let (mut model, mut rng) = (HashMap::<K, u64>::new(), Rng::with_seed(seed));
    assert!(map.is_empty().await?);
    for step in 0..120 {
        team.barrier().await?;
        let (operation, len) = (rng.u8(..4), [0, 1, 1, 1, 20, 400][rng.usize(..6)]);
        let entries: Vec<_> = (0..len).map(|_| (key(rng.u64(..60)), rng.u64(..))).collect();
        let apply = |(key, value): (K, u64)| match operation {
            0 => model.insert(key, value).filter(|_| len == 1),
            1 => {
                model.entry(key).and_modify(|old| mix(old, value)).or_insert(value);
                None
            }
            2 => model.get(&key).copied(),
            _ => model.remove(&key),
        };
        let expected: Vec<_> = entries.iter().cloned().map(apply).collect();
        if rng.usize(..team.num_pes()) != team.my_pe() {
            continue;
        }
        let keys = entries.iter().map(|(key, _)| key.clone());
        let found = match (operation, entries.first().cloned().filter(|_| len == 1)) {
            (0, Some((key, value))) => vec![map.insert(key, value).await?],
            (1, Some((key, value))) => map.merge(key, value).await.map(|()| vec![None])?,
            (2, Some((key, _))) => vec![map.get(key).await?],
            (_, Some((key, _))) => vec![map.remove(key).await?],
            (0, None) => map.batch_insert(entries.clone()).await.map(|()| vec![None; len])?,
            (1, None) => map.batch_merge(entries.clone()).await.map(|()| vec![None; len])?,
            (2, None) => map.batch_get(keys).await?,
            (_, None) => map.batch_remove(keys).await?,
        };
        assert_eq!(found, expected, "seed {seed}, step {step}");
        assert_eq!(map.len().await?, model.len(), "seed {seed}, step {step}");
        assert_eq!(map.is_empty().await?, model.is_empty());
    }
    team.barrier().await?;
    model.retain(|key, _| map.owner(key) == team.my_pe());
    let local: HashMap<_, _> = map
        .with_local(|all| all.iter().map(|(key, value)| (key.clone(), *value)).collect())
        .await?;
    assert_eq!(local, model, "seed {seed}");
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Place {
    street: String,
    floor: Option<u8>,
}

#[lamellar::test(pes = [1, 3, 5])]
async fn random_operations_match_a_serial_map(world: World) -> Result<()> {
    matches_a_serial_map(&world, 1, |n| n).await?;
    matches_a_serial_map(&world, 2, |n| "k".repeat(n as usize)).await?;
    let place = |n| Place { street: format!("{}", n / 4), floor: (n as u8 % 4).checked_sub(1) };
    matches_a_serial_map(&reversed(&world).await?, 3, place).await
}

#[lamellar::test(pes = [1, 2], builder = World::builder().threads(3))]
async fn a_shard_for_each_thread_changes_no_result(world: World) -> Result<()> {
    matches_a_serial_map(&world, 4, |n| format!("{n}")).await?;
    let map = DistMap::<String, u64>::new(&world, add).await?;
    map.batch_merge((0..3000).map(|n| (format!("{}", n % 1000), 1))).await?;
    world.barrier().await?;
    let lent = map.with_local(|entries| {
        entries.retain(|key, _| key.len() < 3);
        assert_eq!(entries.iter().len(), entries.iter().count());
        (0..1000).filter_map(|n| entries.get(format!("{n}").as_str())).sum::<u64>()
    });
    assert_eq!(world.all_reduce_value(lent.await?, op::Sum).await?, 300 * world.num_pes() as u64);
    Ok(())
}

#[lamellar::test(pes = [1])]
async fn a_short_key_does_not_keep_the_memory_of_a_long_one(world: World) -> Result<()> {
    let (map, long) = (DistMap::<String, u64>::new(&world, add).await?, "x".repeat(3000));
    map.batch_merge((0..50).flat_map(|n| [(long.clone(), 1), (format!("{n}"), 1)])).await?;
    let held =
        map.with_local(|entries| entries.iter().map(|(key, _)| key.capacity()).sum::<usize>());
    assert!(held.await? < 2 * long.len());
    Ok(())
}

#[test]
fn a_key_that_is_there_already_allocates_nothing_at_its_owner() {
    Job::scenario("merge-known-keys", 2).in_processes().run().expect_success();
}

#[lamellar::test(pes = [1, 3, 5])]
async fn merges_from_all_pes_all_count_in_their_order(world: World) -> Result<()> {
    let map = DistMap::<u64, Vec<(usize, u64)>>::new(&world, |all, more| all.extend(more)).await?;
    let me = world.my_pe();
    map.batch_merge((0..7000).map(|n| (n % 7, vec![(me, n / 7)]))).await?;
    world.barrier().await?;
    for log in map.batch_get(0..7).await? {
        let log = log.unwrap();
        for pe in 0..world.num_pes() {
            assert!(log.iter().filter(|entry| entry.0 == pe).map(|entry| entry.1).eq(0..1000));
        }
    }
    Ok(())
}

#[lamellar::test(pes = [3])]
async fn local_values_can_be_changed(world: World) -> Result<()> {
    let map = Counts::new(&world, add).await?;
    map.batch_insert((0..50).map(|key| (key, 1))).await?;
    world.barrier().await?;
    map.with_local(|entries| {
        for (key, value) in entries.iter_mut() {
            *value += key;
        }
    })
    .await?;
    let owned = map.with_local(|entries| entries.len()).await?;
    assert_eq!(world.all_reduce_value(owned, op::Sum).await?, 50);
    assert!(map.batch_get(0..50).await?.into_iter().eq((1..51).map(Some)));
    Ok(())
}

#[lamellar::test(pes = [4, 5])]
async fn owners_are_fixed_and_spread_sequential_keys(world: World) -> Result<()> {
    let map = Counts::new(&world, add).await?;
    for stride in [1, 20, 1 << 32] {
        let mut shares = vec![0_usize; world.num_pes()];
        for n in 0..2000 * world.num_pes() as u64 {
            shares[map.owner(&(n * stride))] += 1;
        }
        assert!(shares.iter().all(|share| share.abs_diff(2000) < 200), "{stride}: {shares:?}");
    }
    if world.num_pes() == 5 {
        assert_eq!([0, 1, 2, 3, 4, 5, 6, 7].map(|key| map.owner(&key)), [2, 0, 3, 4, 3, 1, 2, 2]);
    }
    Ok(())
}

#[lamellar::test(pes = [1])]
async fn a_batch_runs_a_bounded_way_ahead_of_its_owner(world: World) -> Result<()> {
    let merged = Arc::new(AtomicUsize::new(0));
    let counter = merged.clone();
    let map = DistMap::new(&world, move |(), ()| _ = counter.fetch_add(1, Relaxed)).await?;
    let mut lead = 0;
    let taken = (0..500_000).inspect(|n| lead = lead.max(n - merged.load(Relaxed)));
    map.batch_merge(taken.map(|_| ((), ()))).await?;
    assert_eq!(merged.load(Relaxed), 499_999);
    assert!(lead < 100_000, "{lead}");
    Ok(())
}

/// Makes every batched call with `flat_map` over borrowed data, on keys of its own.
async fn use_borrowed_rows(map: Counts, first: u64) -> Result<Counts> {
    let rows = [vec![first, first + 1], vec![], vec![first]];
    map.batch_insert(rows.iter().flat_map(|row| row.iter().map(|&key| (key, 10)))).await?;
    map.batch_merge(rows.iter().flat_map(|row| row.iter().map(|&key| (key, 1)))).await?;
    let found = map.batch_get(rows.iter().flat_map(|row| row.iter().copied())).await?;
    assert_eq!(found, [Some(12), Some(11), Some(12)]);
    let removed = map.batch_remove(rows.iter().flat_map(|row| row.iter().copied())).await?;
    assert_eq!(removed, [Some(12), Some(11), None]);
    map.insert(first, 1).await?;
    map.merge(first, 1).await?;
    assert_eq!((map.get(first).await?, map.remove(first + 1).await?), (Some(2), None));
    assert!(!map.is_empty().await?);
    map.with_local(|entries| assert!(entries.len() <= rows.len() * map.team().num_pes())).await?;
    Ok(map)
}

#[am]
struct UseRows {
    map: Counts,
}

impl ActiveMessage for UseRows {
    type Output = Result<Counts>;

    async fn exec(self, cx: &AmContext) -> Result<Counts> {
        use_borrowed_rows(self.map, 2 * cx.source() as u64).await
    }
}

#[lamellar::test(pes = [1, 3])]
async fn a_map_travels_and_works_in_a_handler(world: World) -> Result<()> {
    let map = Counts::new(&world, add).await?;
    let map = world.spawn(next_pe(&world), UseRows { map }).await??;
    world.barrier().await?;
    assert_eq!(map.len().await?, world.num_pes());
    Ok(())
}

#[lamellar::test(pes = [3])]
async fn a_map_works_in_a_tokio_task(world: World) -> Result<()> {
    let map = Counts::new(&world, add).await?;
    let tokio = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    tokio.spawn(use_borrowed_rows(map.clone(), 2 * world.my_pe() as u64)).await.unwrap()?;
    world.barrier().await?;
    assert_eq!(map.len().await?, 3);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn construction_takes_its_place_when_called(world: World) -> Result<()> {
    let (map, barrier) = (Counts::new(&world, add), world.barrier());
    let map = match world.my_pe() {
        0 => futures::try_join!(map, barrier)?.0,
        _ => futures::try_join!(barrier, map)?.1,
    };
    assert_eq!(map.insert(world.my_pe() as u64, 1).await?, None);
    Ok(())
}

#[lamellar::test(pes = [1, 3])]
async fn a_panic_in_merge_reaches_the_caller_alone(world: World) -> Result<()> {
    let wary = |total: &mut u64, more| {
        assert_ne!(more, 13, "unlucky");
        *total += more;
    };
    let (map, key) = (Counts::new(&world, wary).await?, world.my_pe() as u64);
    let batch = map.batch_merge([1, 13, 2].map(|more| (key, more))).await;
    assert_eq!(expect_error(batch, ErrorKind::Panicked, "unlucky").pe(), Some(map.owner(&key)));
    expect_error(map.merge(key, 13).await, ErrorKind::Panicked, "unlucky");
    assert_eq!(map.get(key).await?, Some(3));
    world.quiesce().await
}

#[lamellar::test(pes = [2], builder = World::builder().max_message(1000))]
async fn what_is_too_large_is_an_error(world: World) -> Result<()> {
    let map = DistMap::<usize, Vec<u8>>::new(&world, |all, more| all.extend(more)).await?;
    let key = world.my_pe();
    let batch = map.batch_insert([1, 1001, 2].map(|len| (key, vec![0; len]))).await;
    expect_error(batch, ErrorKind::TooLarge, "MAX_MESSAGE");
    assert_eq!(map.get(key).await?, Some(vec![0]));

    map.batch_merge([600, 600].map(|len| (key, vec![0; len]))).await?;
    expect_error(map.get(key).await, ErrorKind::TooLarge, "MAX_MESSAGE");
    expect_error(map.remove(key).await, ErrorKind::TooLarge, "MAX_MESSAGE");
    expect_error(map.insert(key, vec![1]).await, ErrorKind::TooLarge, "MAX_MESSAGE");
    world.barrier().await?;
    let lens = map.with_local(|entries| entries.iter().map(|(_, all)| all.len()).sum()).await?;
    assert_eq!(world.all_reduce_value::<usize>(lens, lamellar::op::Sum).await?, 2 * 1201);
    Ok(())
}

#[lamellar::test(pes = [1, 3], builder = World::builder().max_message(1000))]
async fn a_batch_that_cannot_return_its_values_removes_none(world: World) -> Result<()> {
    let map = DistMap::<usize, Vec<u8>>::new(&world, |all, more| all.extend(more)).await?;
    if world.my_pe() == 0 {
        map.batch_insert((0..1001).map(|key| (key, vec![key as u8]))).await?;
        map.batch_merge([600, 600].map(|len| (500, vec![0; len]))).await?;
        expect_error(map.batch_remove(0..1100).await, ErrorKind::TooLarge, "MAX_MESSAGE");
        assert_eq!(map.len().await?, 1001);
        let small = || (0..1001).filter(|&key| key != 500);
        let values = map.batch_remove(small()).await?;
        assert!(values.into_iter().eq(small().map(|key| Some(vec![key as u8]))));
        assert_eq!(map.len().await?, 1);
    }
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_value_that_cannot_be_decoded_is_an_error_and_stays(world: World) -> Result<()> {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(try_from = "u8")]
    struct Digit(u8);

    impl TryFrom<u8> for Digit {
        type Error = &'static str;

        fn try_from(number: u8) -> Result<Self, &'static str> {
            if number < 10 { Ok(Self(number)) } else { Err("not a digit") }
        }
    }
    let map = DistMap::new(&world, |sum: &mut Digit, more| sum.0 += more.0).await?;
    expect_error(map.insert(0, Digit(10)).await, ErrorKind::Codec, "not a digit");
    assert!(map.is_empty().await?);
    world.barrier().await?;
    map.merge(0, Digit(7)).await?;
    world.barrier().await?;
    expect_error(map.remove(0).await, ErrorKind::Codec, "not a digit");
    assert_eq!(map.len().await?, 1);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn members_must_agree_on_the_types(world: World) -> Result<()> {
    // A mismatch ends a team's collectives, and the world's are needed to shut down.
    let team = reversed(&world).await?;
    let made = match team.my_pe() {
        0 => Counts::new(&team, add).await.map(drop),
        _ => DistMap::<String, u64>::new(&team, add).await.map(drop),
    };
    expect_error(made, ErrorKind::Mismatch, "collective calls differ");
    Ok(())
}
