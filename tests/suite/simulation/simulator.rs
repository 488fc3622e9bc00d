//! What the simulator itself promises.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use futures::future::try_join;
use lamellar::prelude::*;
use lamellar::time::{now, sleep};
use lamellar::{Backend, ErrorKind, Result, sim};

use super::exit;
use super::workloads::{flood, leads_once_all_have_joined, wander};
use crate::support::{Job, expect_error};

/// When each PE finished, in order, and what it saw of things that race.
fn history(seed: u64) -> Vec<String> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let shared = log.clone();
    let code = World::builder().backend(Backend::Sim).pes(5).seed(seed).run(move |world| {
        let log = shared.clone();
        async move {
            let (start, mut random) = (now(), fastrand::Rng::with_seed(world.my_pe() as u64));
            wander(&world, &mut random, &mut Vec::new()).await?;
            flood(&world, &mut random).await?;
            let map = DistMap::<u32, usize>::new(&world, |_, _| {}).await?;
            map.batch_insert((0..30).map(|key| (key, world.my_pe()))).await?;
            let entries = map.with_local(|entries| format!("{entries:?}")).await?;
            log.lock().unwrap().push(format!("{:?} {entries}", now() - start));
            Result::<()>::Ok(())
        }
    });
    assert_eq!(code, ExitCode::SUCCESS);
    std::mem::take(&mut log.lock().unwrap())
}

#[test]
fn a_seed_gives_one_run_and_other_seeds_others() {
    assert_eq!(history(7), history(7));
    assert_ne!(history(7), history(8));
}

#[test]
fn the_seed_decides_which_put_lands_last() {
    static LAST: Mutex<BTreeSet<u8>> = Mutex::new(BTreeSet::new());
    for seed in 0..16 {
        let code = World::builder().backend(Backend::Sim).pes(2).seed(seed).run(async |world| {
            let region = SharedMemoryRegion::<u8>::new(&world, 1).await?;
            if world.my_pe() == 0 {
                try_join(region.put(1, 0, 1), region.put(1, 0, 2)).await?;
                let last = region.get(1, ..).await?;
                LAST.lock().unwrap().extend(last);
            }
            Result::<()>::Ok(())
        });
        assert_eq!(code, ExitCode::SUCCESS);
    }
    assert_eq!(*LAST.lock().unwrap(), BTreeSet::from([1, 2]));
}

#[lamellar::test(pes = 3, seeds = 0..2)]
async fn a_year_passes_on_one_thread(world: World) -> Result<()> {
    const YEAR: Duration = Duration::from_secs(365 * 86_400);
    let (start, thread) = (now(), || format!("{:?}", thread::current().id()));
    sleep(YEAR).await;
    assert!((YEAR..YEAR + Duration::from_secs(1)).contains(&(now() - start)));
    assert_eq!(
        world.all_gather_value(world.spawn_blocking(thread).await?).await?,
        vec![thread(); 3]
    );
    expect_error(world.shutdown(), ErrorKind::Mismatch, "simulation");
    Ok(())
}

#[lamellar::test(pes = 2, seeds = 0..50)]
#[should_panic(expected = "LAMELLAR_PES=2 LAMELLAR_SEED=")]
async fn a_failure_gives_its_seed(_world: World) {
    assert_ne!(sim::random(8), 0);
}

#[lamellar::test(pes = 12, seeds = 0..1)]
#[should_panic(expected = "waits for PE 9 to arrive\nPE 9:\n  the call at tests/suite/simulation")]
async fn a_deadlock_says_what_each_pe_waits_for(world: World) -> Result<()> {
    if world.my_pe() == 9 {
        world.receive_slice(0, 5, &mut [0u8]).await?;
    }
    world.barrier().await
}

#[lamellar::test(pes = 2, seeds = 0..1)]
#[should_panic(expected = "waits for item 0 of a region")]
async fn waits_that_look_again_hide_no_deadlock(world: World) -> Result<()> {
    let region = SharedMemoryRegion::<u64>::new(&world, 1).await?;
    if world.my_pe() == 1 {
        region.wait_until(0, |item| item > 0).await?;
    }
    Ok(())
}

#[lamellar::test(pes = 3, seeds = 0..4)]
async fn a_cut_link_is_reported_after_the_peer_limit(world: World) -> Result<()> {
    if leads_once_all_have_joined(&world).await {
        let start = now();
        sim::cut(1, 0, Duration::ZERO);
        let error =
            expect_error(world.spawn(1, remote!(|_| {})).await, ErrorKind::PeerFailed, "cut");
        assert_eq!((error.pe(), (now() - start).as_secs()), (Some(1), 30));
    }
    let survivors = world.shrink().await;
    if world.my_pe() == 1 {
        expect_error(survivors, ErrorKind::NoQuorum, "without PEs 0, 2");
        return exit(&world).await;
    }
    assert_eq!(survivors?.num_pes(), 2);
    Ok(())
}

#[test]
fn a_program_with_its_own_main_is_told_what_to_use() {
    expect_error(
        World::builder().backend(Backend::Sim).build(),
        ErrorKind::Config,
        "lamellar::main",
    );
}

fn count_kmers(pes: usize, backend: &str) -> String {
    let genome = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/lambda_NC_001416.fa");
    let job = Job::example("kmer_count", pes).env("LAMELLAR_BACKEND", backend);
    job.env("LAMELLAR_SEED", "7").arg(genome).run().expect_success()
}

#[test]
fn an_unchanged_program_gives_the_same_answer() {
    assert_eq!(count_kmers(40, "sim"), count_kmers(1, "local"));
}

#[test]
#[ignore = "slow"]
fn kmer_count_is_right_on_1024_pes() {
    assert_eq!(count_kmers(1024, "sim"), count_kmers(1, "local"));
}

#[test]
#[ignore = "slow"]
fn barriers_grow_with_the_logarithm_and_buffers_stay_within_the_budget() {
    for (pes, rounds) in [(16, 2.0), (128, 3.0)] {
        let report = Job::scenario("scale", pes).run().expect_success();
        let figure = |name| figure_in(&report, name);
        assert!((1.0..=7.0 * rounds).contains(&figure("batches for a barrier")), "{report}");
        assert!((1.0..=4096.0).contains(&figure("buffer KiB")), "{report}");
    }
}

fn figure_in(report: &str, name: &str) -> f64 {
    report.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().parse().unwrap()
}

#[test]
#[ignore = "slow"]
fn memory_follows_the_peers_that_a_pe_talks_to() {
    let report = Job::scenario("talk-to-a-few", 1024).run().expect_success();
    assert!((1.0..=128.0).contains(&figure_in(&report, "peak KiB")), "{report}");
}

#[test]
#[ignore = "slow"]
fn a_hot_element_leaves_batches_long() {
    let report = Job::scenario("add-at-random", 256).run().expect_success();
    let [uniform, skewed] =
        ["uniform", "skewed"].map(|name| figure_in(&report, &format!("{name} updates in a batch")));
    assert!(uniform >= 329.0 && skewed >= f64::max(250.0, uniform / 2.0), "{report}");
}

#[test]
#[ignore = "slow"]
fn two_hops_make_an_arrays_batches_longer() {
    let [direct, routed] = ["direct", "auto"].map(|routing| {
        let job =
            Job::scenario("add-at-random", 144).arg("4096").env("LAMELLAR_BUFFER_BYTES", "8M");
        figure_in(
            &job.env("LAMELLAR_ROUTING", routing).run().expect_success(),
            "uniform updates in a batch",
        )
    });
    assert!(routed > 1.5 * direct, "{routed} against {direct}");
}
