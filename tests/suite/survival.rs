//! Going on after a death.

use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{ErrorKind, Result, sim};
use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Job, SCENARIOS, block_until, expect_error, is_running, reversed, setting_or};

#[lamellar::test(pes = [1, 4])]
async fn shrinking_with_nobody_lost_keeps_everyone(world: World) -> Result<()> {
    let team = reversed(&world).await?;
    let same = team.shrink().await?.shrink().await?;
    assert_eq!((same.my_pe(), same.num_pes()), (team.my_pe(), team.num_pes()));
    assert_eq!(same.all_gather_value(same.my_pe()).await?, Vec::from_iter(0..team.num_pes()));
    Ok(())
}

#[lamellar::test(pes = 3)]
async fn shrinking_acknowledges_a_mismatch_of_the_world(world: World) -> Result<()> {
    let mut values = vec![1u32; 1 + world.my_pe()];
    let error = world.all_reduce(&mut values, |a, b| a + b).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Mismatch);
    let team = world.shrink().await?;
    assert_eq!(team.all_gather_value(team.my_pe()).await?, [0, 1, 2]);
    Ok(())
}

#[lamellar::test(pes = 3, seeds = 0..12)]
async fn a_member_that_leaves_main_fails_a_shrink(world: World) -> Result<()> {
    let team = world.shrink().await?;
    let leaver = team.broadcast_value(0, Some(sim::random(3) as usize)).await?;
    if team.my_pe() != leaver {
        let error = expect_error(team.shrink().await, ErrorKind::Mismatch, "left `main`");
        assert_eq!(error.pe(), Some(leaver));
    }
    Ok(())
}

#[lamellar::test(pes = 5, seeds = 0..4)]
async fn gossip_leaves_out_a_dead_neighbour_and_converges(world: World) -> Result<()> {
    let mut segments = Vec::new();
    for mode in [Mode::Asynchronous, Mode::Notify, Mode::Acknowledged] {
        let average = Reduction::AverageWithOwn;
        segments.push(Segment::<f64>::new(&world, 2, Graph::AllToAll, average, mode).await?);
    }
    sim::kill(2, Duration::from_millis(20));
    for segment in &mut segments {
        segment.outgoing_mut(0, 2)?.fill(world.my_pe().pow(2) as f64);
    }
    for _ in 0..60 {
        for segment in &mut segments {
            segment.push().await?;
            sleep(Duration::from_millis(2)).await;
            segment.reduce_in_place().await?;
        }
    }
    let survivors = world.shrink().await?;
    for segment in &mut segments {
        assert_eq!(segment.failed_neighbours(), [2]);
        let values = survivors.all_gather_value(segment.outgoing()[0]).await?;
        assert!(values.iter().all(|value| (value - values[0]).abs() < 1e-9), "{values:?}");
        assert_eq!(segment.push().await?, 3 * 16);
        segment.end().await?;
        while !segment.reduce_in_place().await?.has_ended {
            sleep(Duration::from_millis(1)).await;
        }
    }
    Ok(())
}

#[test]
fn the_task_farm_gets_the_right_answer_after_losing_workers() {
    let answer = |pes| format!("78498 primes below 1000000, with {pes} PEs left\n");
    assert_eq!(Job::example("task_farm", 3).run().expect_success(), answer(3));
    let simulated = Job::example("task_farm", 3).env("LAMELLAR_BACKEND", "sim").arg("1").arg("2");
    assert!(simulated.run().expect_success().ends_with(&answer(1)));

    let job = Job::lamrun(4).arg("--keep-going").arg(Job::program("task_farm")).arg("2");
    let outcome = job.run().expect_failure(&["PE 2"]);
    assert!(outcome.stdout.contains("again, since PE 2"), "{outcome:#?}");
    assert!(
        outcome.stdout.ends_with(&answer(3)) && !outcome.stderr.contains("lamellar:"),
        "{outcome:#?}"
    );
}

#[test]
fn shutdown_waits_for_the_living_and_reports_an_unacknowledged_death() {
    let job = Job::scenario("ignore-a-death", 3).in_processes().env("LAMELLAR_KEEP_GOING", "on");
    let outcome = job.run().expect_failure(&["PE 0: PE 1 ", "PE 2: PE 1 "]);
    assert_eq!(outcome.stdout, "the late message ran\n");
}

#[test]
fn a_forked_child_can_build_a_world_of_its_own() {
    let job = Job::lamrun(2).arg(Job::program(SCENARIOS)).arg("fork-a-world");
    let stdout = job.run().expect_success();
    assert_eq!(stdout.matches(": 1 PEs in 1 processes\n").count(), 2, "{stdout}");
}

/// `LAMELLAR_TEST_KILLS` asks for more. With `--nocapture` it says how soon each was noticed.
#[test]
fn kills_at_random_moments_leave_no_hang_no_wrong_result_and_nothing_behind() {
    const PES: usize = 5;
    const KILLS: usize = PES - 2;
    for _ in 0..setting_or("LAMELLAR_TEST_KILLS", 3).div_ceil(KILLS as u64) {
        let job = Job::lamrun(PES).arg("--keep-going").arg(Job::program(SCENARIOS));
        let job = job.arg("work-until-two-are-left").start();
        let numbers = |text: &str, prefix| -> Vec<u128> {
            text.lines().filter_map(|line| line.strip_prefix(prefix)?.parse().ok()).collect()
        };
        block_until("every PE is up", || numbers(&job.stdout_so_far(), "process ").len() == PES);
        let mut pids = numbers(&job.stdout_so_far(), "process ");
        fastrand::shuffle(&mut pids);
        let mut last_kill = 0;
        for &pid in &pids[..KILLS] {
            thread::sleep(Duration::from_micros(fastrand::u64(..1_000 << fastrand::u32(..10))));
            last_kill = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros();
            kill_process(Pid::from_raw(pid as i32).unwrap(), Signal::KILL).unwrap();
        }
        let outcome = job.finish().expect_failure(&["KILL"]);
        let ends: Vec<_> =
            outcome.stdout.lines().filter(|line| line.starts_with("survivors")).collect();
        assert!(ends.len() == 2 && ends[0] == ends[1], "{outcome:#?}");
        assert!(outcome.stderr.lines().all(|line| line.starts_with("lamrun:")), "{outcome:#?}");
        assert!(!pids.iter().any(|&pid| is_running(pid as i32)));
        let last_error = numbers(&outcome.stdout, "error at ").into_iter().max().unwrap_or(0);
        println!("noticed within {} ms", last_error.saturating_sub(last_kill) / 1000);
    }
}
