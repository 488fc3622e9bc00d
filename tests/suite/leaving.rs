//! What a PE leaves unfinished is awaited or reported, and a failed `main` is named.

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use lamellar::prelude::*;
use lamellar::time::{now, sleep};
use lamellar::{Backend, ErrorKind, Result, sim};

use crate::support::data::LONG;
use crate::support::{Counter, Job, SCENARIOS, block_until, expect_error, next_pe};

fn under_lamrun(scenario: &str, pes: usize) -> Job {
    Job::lamrun(pes).arg(Job::program(SCENARIOS)).arg(scenario)
}

#[test]
fn a_detached_panic_fails_the_shutdown() {
    for variant in ["task", "slow-task", "blocking"] {
        let job = Job::scenario("detach-a-panic", 1).arg(variant);
        job.run().expect_failure(&["nobody awaited the task", "on PE 0: unseen"]);
    }
}

#[test]
fn a_task_that_never_returns_from_its_poll_fails_the_shutdown() {
    let job = Job::scenario("detach-a-panic", 1).arg("stuck-task");
    job.run()
        .expect_failure(&["the task spawned at tests/scenarios/leaving", "still held a thread"]);
}

#[test]
fn a_failure_after_the_last_quiesce_reaches_the_exit_code() {
    for scenario in ["panic-after-the-last-quiesce", "drop-a-task-after-shutdown"] {
        Job::scenario(scenario, 1).run().expect_failure(&["nobody awaited", "on PE 0: unseen"]);
    }
}

#[test]
fn shutdown_waits_for_blocking_work_and_says_so() {
    for variant in ["detached", "in-a-task"] {
        let (stdin, keep_open) = io::pipe().unwrap();
        let job = Job::scenario("leave-blocking-work", 1).arg(variant).stdin(stdin);
        let job = job.env("LAMELLAR_BACKEND", "local").env("LAMELLAR_STALL_SECONDS", "0.3").start();
        let report = "shutting down waits for the blocking work spawned at tests/scenarios/leaving";
        block_until("the wait is reported", || job.stderr_so_far().contains(report));
        drop(keep_open);
        let outcome = job.finish();
        assert!(outcome.status.success() && outcome.stdout == "written\n", "{outcome:#?}");
    }
}

#[test]
fn shutdown_finishes_what_detached_blocking_work_sends() {
    static ARRIVED: Counter = Counter::new();
    let (tell, counters) = std::sync::mpsc::channel();
    let code = World::builder().backend(Backend::Local).pes(3).run(move |world| {
        tell.send(ARRIVED.on(&world)).unwrap();
        let handle = world.clone();
        drop(world.spawn_blocking(move || {
            std::thread::sleep(Duration::from_millis(100));
            let count = remote!(|cx| _ = ARRIVED.add(cx.team(), 1));
            handle.block_on(handle.send(next_pe(&handle), count))
        }));
        async {}
    });
    assert_eq!(code, ExitCode::SUCCESS);
    let counts = counters.try_iter().map(|count| count.load(std::sync::atomic::Ordering::SeqCst));
    assert_eq!(Vec::from_iter(counts), [1; 3]);
}

#[test]
fn awaiting_a_task_that_never_ends_is_a_stall() {
    let job = Job::scenario("await-an-endless-task", 1).env("LAMELLAR_BACKEND", "local");
    let job = job.env("LAMELLAR_STALL_SECONDS", "0.3").start();
    block_until("it is reported", || job.stderr_so_far().contains("is awaited, and has not ended"));
    assert!(job.stderr_so_far().contains(job.stdout_so_far().trim()), "{}", job.stderr_so_far());
}

#[test]
fn a_slice_that_nobody_receives_fails_the_shutdown() {
    for (variant, len) in [("short", 5), ("long", 200_000), ("in-a-team", 5)] {
        let complaint = format!("PE 2 sent {len} × u32 with tag 42, which PE 1 never received");
        let job = || Job::scenario("leave-a-slice", 3).arg(variant);
        job().run().expect_failure(&[&complaint]);
        for seed in 0..10 {
            let job = job().env("LAMELLAR_BACKEND", "sim").env("LAMELLAR_SEED", &seed.to_string());
            let outcome = job.run().expect_failure(&[]);
            assert_eq!(outcome.stderr.matches(&complaint).count(), 3, "{outcome:#?}");
        }
    }
}

#[lamellar::test(pes = 3, seeds = 0..30)]
async fn a_slice_that_was_withdrawn_fails_no_shutdown(world: World) {
    drop(world.send_slice(next_pe(&world), 0, &vec![0_u8; LONG]));
}

#[test]
fn skipping_shutdown_with_messages_unconfirmed_fails_the_job() {
    for pes in [1, 3] {
        for (variant, words) in
            [("drop", "dropped its `World`"), ("exit", "exited"), ("forget", "exited")]
        {
            let outcome = under_lamrun("skip-shutdown", pes).arg(variant).run();
            outcome.expect_failure(&[words, "may not have been handled"]);
        }
    }
}

#[test]
fn skipping_shutdown_keeps_a_failure_code_and_is_no_failure_after_a_quiesce() {
    let outcome = under_lamrun("skip-shutdown", 1).arg("own-code").run();
    assert_eq!(outcome.status.code(), Some(6), "{outcome:#?}");
    under_lamrun("skip-shutdown", 1).arg("quiesce").run().expect_success();
}

#[test]
fn whatever_waits_for_a_failed_main_gets_its_pe_and_its_error() {
    for variant in ["barrier", "team", "receive", "receive-any", "send", "item", "panic"] {
        let outcome = Job::scenario("fail-main", 4).arg(variant).run().expect_failure(&["NoInput"]);
        let how = if variant == "panic" { "panicked" } else { "has left `main` with an error" };
        assert_eq!(outcome.stdout, format!("PeerFailed Some(1): PE 1 {how}: NoInput\n").repeat(3));
    }
}

/// Runs `others` on simulated PEs beside one whose `main` fails. Time is virtual, so it shows that
/// they wait for no time limit.
fn beside_a_failed_main(others: impl AsyncFn(&World) + Copy + Send + Sync + 'static) {
    const PES: usize = 12;
    for seed in 0..10 {
        let (tell, waits) = std::sync::mpsc::channel();
        let code = World::builder().backend(Backend::Sim).pes(PES).seed(seed).run(move |world| {
            let tell = tell.clone();
            async move {
                let start = now();
                sleep(Duration::from_micros(sim::random(300))).await;
                if world.my_pe() == seed as usize {
                    return Err(io::Error::other("no input"));
                }
                others(&world).await;
                tell.send(now() - start).unwrap();
                Ok(())
            }
        });
        assert_eq!(code, ExitCode::FAILURE);
        let waits = Vec::from_iter(waits.try_iter());
        assert_eq!(waits.len(), PES - 1);
        assert!(waits.iter().all(|wait| *wait < Duration::from_millis(200)), "{waits:?}");
    }
}

#[test]
fn a_failed_main_is_named_at_once() {
    beside_a_failed_main(async |world| {
        expect_error(world.barrier().await, ErrorKind::PeerFailed, "with an error: no input");
    });
}

/// A team's barrier never meets the world's shutdown, so no mismatch ends the wait. Time is virtual.
#[test]
fn a_failed_main_ends_a_teams_barrier_and_the_job_at_once() {
    const PES: usize = 12;
    for seed in 0..10 {
        let (tell, lingering) = std::sync::mpsc::channel();
        let code = World::builder().backend(Backend::Sim).pes(PES).seed(seed).run(move |world| {
            let tell = tell.clone();
            async move {
                let (pe, team) = (world.my_pe(), world.split(0, 0).await?);
                // The end of the shutdown cancels this.
                world.spawn_task(async move {
                    sleep(Duration::from_secs(1)).await;
                    tell.send(pe).unwrap();
                });
                sleep(Duration::from_micros(sim::random(300))).await;
                if pe == seed as usize {
                    return Err(lamellar::Error::new(ErrorKind::Config, "no input"));
                }
                team.barrier().await
            }
        });
        assert_eq!(code, ExitCode::FAILURE);
        assert_eq!(Vec::from_iter(lingering.try_iter()), [0; 0], "seed {seed}");
    }
}

#[test]
fn a_shrink_leaves_out_a_failed_main_at_once() {
    beside_a_failed_main(async |world| {
        assert_eq!(world.shrink().await.unwrap().num_pes(), world.num_pes() - 1);
    });
}

#[test]
fn a_failed_main_still_prints_the_failures_that_nobody_awaited() {
    let outcome = Job::scenario("fail-main-after-a-panic", 1).run();
    outcome.expect_failure(&["panicked on PE 0: unseen"]);
}

#[lamellar::test(pes = 3, seeds = 0..10)]
async fn what_a_death_leaves_unfinished_fails_no_shutdown_after_a_shrink(
    world: World,
) -> Result<()> {
    world.barrier().await?;
    if world.my_pe() == 0 {
        world.send_slice(1, 0, &[0_u8]).await?;
        drop(world.receive_vec(2, 0, vec![0_u8]));
        sim::kill(2, Duration::from_millis(10));
    }
    while world.barrier().await.is_ok() {
        sleep(Duration::from_millis(1)).await;
    }
    assert_eq!(world.shrink().await?.num_pes(), 2);
    Ok(())
}

#[test]
fn a_forked_child_is_refused_and_leaves_its_parents_job_alone() {
    under_lamrun("use-the-parents-world", 2).run().expect_success();
    under_lamrun("return-from-main-in-a-child", 2).run().expect_success();
}
