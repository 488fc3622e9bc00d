//! A wait that goes on too long says what it is for, and where it was made.

use std::time::Duration;

use crate::support::{Job, Running, block_until};

fn start(job: Job) -> Running {
    job.env("LAMELLAR_STALL_SECONDS", "0.8").start()
}

/// Waits for a line of a report that has each of `words`.
#[track_caller]
fn await_line(job: &Running, words: &[&str]) {
    let has_words = |line: &str| words.iter().all(|word| line.contains(word));
    block_until(&format!("{words:?} is reported"), || job.stderr_so_far().lines().any(has_words));
}

/// The place that the scenario has printed.
fn site(job: &Running) -> String {
    block_until("the scenario names its line", || job.stdout_so_far().contains('\n'));
    let printed = job.stdout_so_far();
    format!("survival.rs:{}:", printed.lines().next().unwrap().trim_start_matches("line "))
}

#[test]
fn awaiting_under_a_lock_names_the_call_and_the_handler() {
    let job = || Job::scenario("await-under-a-lock", 1);
    for job in [job(), job().env("LAMELLAR_BACKEND", "sim")].map(start) {
        await_line(&job, &["PE 0", "stalled"]);
        await_line(&job, &["TakeTheLock", "is stuck"]);
        await_line(&job, &[&site(&job), "a reply from PE 0"]);
    }
}

#[test]
fn a_barrier_names_exactly_those_that_have_not_arrived() {
    let job = start(Job::scenario("miss-a-barrier", 11));
    await_line(&job, &["`barrier` at", &site(&job), "waits for PEs 3, 9 to arrive"]);
}

#[test]
fn every_kind_of_wait_points_at_the_program() {
    let job = start(Job::scenario("wait-in-every-way", 2));
    for what in [
        "PE 1 to send with tag 77",
        "item 3 of a region",
        "a reply from PE 1",
        "an answer from an actor on PE 1",
        "room on PE 1",
    ] {
        await_line(&job, &["survival.rs:", what]);
    }
    await_line(&job, &["`shutdown`", "waits for PE 0 to arrive"]);
}

#[test]
fn a_job_that_only_sleeps_reports_nothing() {
    let job = Job::scenario("idle", 2).env("LAMELLAR_STALL_SECONDS", "0.5").start();
    block_until("both PEs are up", || job.stdout_so_far().matches('\n').count() == 2);
    // Starting may itself have taken long enough.
    std::thread::sleep(Duration::from_millis(200));
    let before = job.stderr_so_far();
    std::thread::sleep(Duration::from_millis(1500));
    assert_eq!(job.stderr_so_far(), before);
}
