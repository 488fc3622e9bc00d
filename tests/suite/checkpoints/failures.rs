use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Duration;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};

use crate::support::{Folder, Job, block_until, expect_error, is_running, setting_or, skip};

pub fn parts_in(checkpoint: &Path) -> Vec<PathBuf> {
    let paths = |folder: &Path| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut parts =
        Vec::from_iter(paths(checkpoint).filter(|it| it.is_dir()).flat_map(|it| paths(&it)));
    parts.sort();
    parts
}

#[lamellar::test(pes = 2)]
async fn any_damage_is_named(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let (array, set) = (folder.path.join("array"), folder.path.join("set"));
    DistArray::from_local(&world, vec![1_u8; 3]).await?.save(&array).await?;
    let keys = DistSet::new(&world).await?;
    keys.batch_insert(0..20_u8).await?;
    keys.save(&set).await?;
    for path in [&array, &set] {
        let load = async || match path == &array {
            true => {
                DistArray::<u8>::load_checkpoint(&world, path, Distribution::Block).await.map(drop)
            }
            false => DistSet::<u8>::load(&world, path).await.map(drop),
        };
        for file in [parts_in(path).remove(1), path.join("lamellar.manifest")] {
            let (name, good) = (file.to_str().unwrap(), fs::read(&file)?);
            for at in (0..good.len()).step_by(7) {
                let mut changed = good.clone();
                changed[at] ^= 0x10;
                folder.write(name, changed).await?;
                expect_error(load().await, ErrorKind::InvalidData, &format!("{name}: it"));
            }
            folder.write(name, &good[..good.len() - 2]).await?;
            expect_error(load().await, ErrorKind::InvalidData, &format!("{name}: it is damaged"));
            folder.write(name, good).await?;
            load().await?;
        }
        let manifest = path.join("lamellar.manifest");
        let (name, text) = (manifest.to_str().unwrap(), fs::read_to_string(&manifest)?);
        folder.write(name, text.replace("checkpoint 1", "checkpoint 2")).await?;
        expect_error(
            load().await,
            ErrorKind::InvalidData,
            "has version 2, and this release reads 1",
        );
        folder.write(name, text.replace('\n', "\r\n")).await?;
        load().await?;
        if world.my_pe() == 0 {
            fs::remove_file(parts_in(path).remove(1))?;
        }
        expect_error(
            load().await,
            ErrorKind::InvalidData,
            "this part of the checkpoint is missing",
        );
    }
    world.barrier().await
}

#[lamellar::test(pes = 2)]
async fn another_type_or_folder_is_named(world: World) -> Result<()> {
    let folder = Folder::new(&world).await?;
    let (path, array) = (&folder.path, DistArray::from_local(&world, vec![1_u64]).await?);
    expect_error(DistSet::<u64>::load(&world, path).await, ErrorKind::Io, "there is no checkpoint");
    array.save(path).await?;
    let floats = DistArray::<f64>::load_checkpoint(&world, path, Distribution::Block).await;
    expect_error(floats, ErrorKind::InvalidData, "it holds array<u64>, not array<f64>");
    expect_error(DistSet::<u64>::load(&world, path).await, ErrorKind::InvalidData, "not set<u64>");

    let own = path.join(world.my_pe().to_string());
    expect_error(array.save(own).await, ErrorKind::Mismatch, "the checkpoints differ");
    let file = folder.write("file", "kept").await?;
    expect_error(array.save(&file).await, ErrorKind::Io, "file: File exists");
    let lock = File::open(path.join("lamellar.lock"))?;
    lock.lock_shared()?;
    expect_error(array.save(path).await, ErrorKind::Io, "another save to it is under way");
    world.barrier().await
}

#[lamellar::test(pes = 2)]
async fn what_would_not_load_is_not_saved(world: World) -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Lossy {
        #[serde(skip_serializing)]
        _needed: u8,
    }

    async fn save(folder: &Folder, item: impl lamellar::Value) -> Result<()> {
        let bag = DistBag::new(&folder.team).await?;
        bag.push(item).await?;
        bag.save(&folder.path).await
    }

    let folder = Folder::new(&world).await?;
    save(&folder, Some(Some(1_u8))).await?;
    expect_error(save(&folder, Some(None::<u8>)).await, ErrorKind::Codec, "another value");
    expect_error(save(&folder, Some(())).await, ErrorKind::Codec, "another value");
    expect_error(save(&folder, Lossy { _needed: 1 }).await, ErrorKind::Codec, "missing field");
    expect_error(save(&folder, Darc::new(&world, 1).await?).await, ErrorKind::Codec, "handle");
    let bag = DistBag::<Option<Option<u8>>>::load(&world, &folder.path).await?;
    assert_eq!(bag.drain_local().await?, [Some(Some(1))]);
    world.barrier().await
}

#[test]
fn a_kill_in_mid_save_leaves_the_last_checkpoint() {
    let (folder, mut rng, mut saved) =
        (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1), 0);
    for attempt in 0..setting_or("LAMELLAR_TEST_KILLS", 12) {
        let job = Job::scenario("save-for-ever", 1 + attempt as usize % 3).in_processes();
        let mut running = job.arg(folder.path()).start();
        block_until("it has saved", || {
            assert_eq!(running.stderr_so_far(), "");
            running.stdout_so_far().lines().count() > 1
        });
        thread::sleep(Duration::from_micros(rng.u64(..20_000)));
        let pes = fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.pid()))
            .unwrap_or_default();
        running.kill();
        let rounds = running.finish().stdout;
        block_until("the PEs have ended", || {
            !pes.split_whitespace().any(|pid| is_running(pid.parse().unwrap()))
        });
        let rounds = Vec::from_iter(rounds.lines().map(|round| round.parse::<u64>().unwrap()));
        assert!(rounds[0] >= saved, "round {saved} was saved, but {} was loaded", rounds[0]);
        saved = rounds[rounds.len() - 1];
        assert!(fs::read_dir(folder.path()).unwrap().count() <= 4);
    }
}

#[test]
fn a_full_disk_leaves_the_last_checkpoint_and_the_last_file() {
    let folder = tempfile::tempdir().unwrap();
    let mount =
        format!("mount -t tmpfs -o size=1m none {} && exec \"$@\"", folder.path().display());
    let wrapper = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", &mount, "sh"];
    if !Command::new(wrapper[0])
        .args(&wrapper[1..])
        .arg("true")
        .status()
        .is_ok_and(|it| it.success())
    {
        return skip("user and mount namespaces");
    }
    Job::scenario("fill-the-disk", 3).arg(folder.path()).under(&wrapper).run().expect_success();
}
