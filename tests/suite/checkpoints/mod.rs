//! Saving and loading every container.

mod failures;
mod format;

use std::collections::BTreeMap;
use std::path::Path;

use lamellar::prelude::*;
use lamellar::{Result, checkpoint};
use serde::{Deserialize, Serialize};

use crate::support::{Folder, scaled};

#[derive(Clone, Copy, Debug, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Edge {
    ends: [u32; 2],
    weight: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Dot,
    Line(i128, Option<bool>),
    Named { name: char, sizes: BTreeMap<(u8, bool), f32> },
}

fn edge(index: usize) -> Edge {
    Edge { ends: [index as u32, 7], weight: index as f64 / 2.0 }
}

fn entry(index: usize) -> (String, Option<Shape>) {
    let sizes = BTreeMap::from([((1, true), f32::INFINITY)]);
    let shapes = [
        None,
        Some(Shape::Dot),
        Some(Shape::Line(i128::MIN, Some(true))),
        Some(Shape::Named { name: 'é', sizes }),
    ];
    (format!("key {index}"), shapes[index % 4].clone())
}

/// A checkpoint of each kind, with `len` items. The committed sample is made so, so this must not change.
async fn save_all(team: &Team, folder: &Path, len: usize) -> Result<()> {
    let mine = (team.my_pe()..len).step_by(team.num_pes());
    let numbers =
        DistArray::from_fn(team, len + 2, Distribution::BlockCyclic(3), |it| it as i64 - 1).await?;
    numbers.sub_array(1..=len)?.save(folder.join("numbers")).await?;
    DistArray::from_fn(team, len, Distribution::Block, edge)
        .await?
        .save(folder.join("edges"))
        .await?;

    let map = DistMap::new(team, |_, _| {}).await?;
    map.batch_insert(mine.clone().map(entry)).await?;
    map.save(folder.join("map")).await?;
    let set = DistSet::new(team).await?;
    set.batch_insert(mine.clone()).await?;
    set.save(folder.join("set")).await?;
    let bag = DistBag::new(team).await?;
    bag.batch_push(mine.clone().map(|it| vec![it as u32; it % 3])).await?;
    bag.save(folder.join("bag")).await?;
    let sets = DistDisjointSet::new(team).await?;
    sets.batch_union(mine.map(|it| (it, it % 3))).await?;
    sets.save(folder.join("sets")).await
}

async fn check_all(team: &Team, folder: &Path, len: usize) -> Result<()> {
    let numbers =
        DistArray::<i64>::load_checkpoint(team, folder.join("numbers"), Distribution::Block)
            .await?;
    assert_eq!(numbers.get(..).await?, Vec::from_iter(0..len as i64));
    let edges =
        DistArray::<Edge>::load_checkpoint(team, folder.join("edges"), Distribution::Cyclic)
            .await?;
    assert_eq!(edges.get(..).await?, Vec::from_iter((0..len).map(edge)));

    let map = DistMap::<String, Option<Shape>>::load(team, folder.join("map"), |_, _| {}).await?;
    let (keys, values): (Vec<_>, Vec<_>) =
        (0..len).map(entry).map(|(key, it)| (key, Some(it))).unzip();
    assert_eq!((map.len().await?, map.batch_get(keys).await?), (len, values));
    let set = DistSet::<usize>::load(team, folder.join("set")).await?;
    assert_eq!((set.len().await?, set.batch_contains(0..len).await?), (len, vec![true; len]));

    let mine = DistBag::<Vec<u32>>::load(team, folder.join("bag")).await?.drain_local().await?;
    assert!(mine.len().abs_diff(len / team.num_pes()) <= 1);
    let mut all = team.all_gather_value(mine).await?.concat();
    let mut expected = Vec::from_iter((0..len).map(|it| vec![it as u32; it % 3]));
    all.sort();
    expected.sort();
    assert_eq!(all, expected);

    let sets = DistDisjointSet::<usize>::load(team, folder.join("sets")).await?;
    assert_eq!(sets.num_sets().await?, len.min(3));
    assert_eq!(sets.batch_find(0..len).await?, sets.batch_find((0..len).map(|it| it % 3)).await?);
    Ok(())
}

#[lamellar::test(pes = 7)]
async fn every_container_loads_on_any_number_of_pes(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    assert_eq!(checkpoint::describe(&world, folder.path.join("map")).await?, None);
    for (savers, loaders, len) in [(1, 7, 2), (7, 2, 0), (3, 3, 100), (2, 3, 1001), (7, 1, 5)] {
        if let Some(team) = world.subteam(&Vec::from_iter(0..savers)).await? {
            save_all(&team, &folder.path, len).await?;
        }
        if let Some(team) = world.subteam(&Vec::from_iter((0..7).rev().take(loaders))).await? {
            check_all(&team, &folder.path, len).await?;
        }
    }
    let contents = checkpoint::describe(&world, folder.path.join("map")).await?.unwrap();
    assert_eq!(contents.to_string(), "map<String, Option<Shape>>");
    assert_eq!(std::fs::read_dir(folder.path.join("map"))?.count(), 3);
    world.barrier().await
}

#[lamellar::test(pes = 2)]
async fn a_members_share_may_take_several_blocks_and_parts(world: World) -> Result<()> {
    let (folder, len) = (Folder::new(&world).await?, scaled(1 << 20, 70 << 20));
    let own = if world.my_pe() == 1 {
        Vec::from_iter((0..len).map(|it| (it % 251) as u8))
    } else {
        Vec::new()
    };
    DistArray::from_local(&world, own.clone()).await?.save(&folder.path).await?;
    let array = DistArray::<u8>::load_checkpoint(&world, &folder.path, Distribution::Block).await?;
    assert!(array.len() == len && array.get(..own.len()).await? == own);

    let (bag, texts) = (
        DistBag::new(&world).await?,
        Vec::from_iter((0..own.len() >> 16).map(|it| format!("{it:65535}"))),
    );
    bag.batch_push(texts.clone()).await?;
    bag.save(&folder.path).await?;
    assert!(DistBag::<String>::load(&world, &folder.path).await?.drain_local().await? == texts);
    world.barrier().await
}
