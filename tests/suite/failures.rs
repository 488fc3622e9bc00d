//! A PE that dies, panics or never joins is an error that names it, and nothing is left behind.

use std::fs;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Job, Outcome, SCENARIOS, block_until, is_running};

const PES: usize = 3;

/// The scenario as a job of processes, started in either way.
fn both_launchers(scenario: &str) -> [Job; 2] {
    let under_lamrun = Job::lamrun(PES).arg(Job::program(SCENARIOS)).arg(scenario);
    [Job::scenario(scenario, PES).in_processes(), under_lamrun]
}

/// Checks that each of the other PEs blamed PE 1 for the failure of each of `calls`.
#[track_caller]
fn assert_pe_1_is_blamed(outcome: &Outcome, calls: &[&str], kind: &str) {
    for call in calls {
        let report = format!("{call}: {kind} Some(1)\n");
        assert_eq!(outcome.stdout.matches(&report).count(), PES - 1, "{outcome:#?}");
    }
}

const CALLS: &[&str] = &["reply", "barrier", "quiesce", "spawn", "send"];

#[test]
fn a_killed_pe_fails_every_call_that_needs_it() {
    for job in both_launchers("pe-is-killed") {
        assert_pe_1_is_blamed(&job.run().expect_failure(&["PE 1", "KILL"]), CALLS, "PeerFailed");
    }
}

fn assert_death_interrupts(scenario: &str, calls: &[&str]) {
    let job = || Job::scenario(scenario, PES).in_processes();
    let on_two_hosts = job().env("LAMELLAR_BACKEND", "auto").env("LAMELLAR_PES_PER_HOST", "2");
    for job in [job().env("LAMELLAR_RDMA", "on"), job().env("LAMELLAR_RDMA", "off"), on_two_hosts] {
        let outcome = job.run().expect_failure(&["PE 1", "KILL"]);
        assert_pe_1_is_blamed(&outcome, calls, "PeerFailed");
        assert_eq!(outcome.stdout.matches("survivors: ok\n").count(), PES - 1, "{outcome:#?}");
    }
}

#[test]
fn a_death_during_a_long_collective_fails_only_the_teams_of_the_dead() {
    assert_death_interrupts("die-in-collective", &["all_reduce", "split"]);
}

#[test]
fn a_death_during_long_transfers_fails_only_those_that_need_the_dead() {
    assert_death_interrupts("die-in-transfer", &["send", "receive", "receive any", "later call"]);
}

#[test]
fn a_death_fails_every_call_on_its_teams_actor_groups() {
    for routing in ["direct", "two-hop"] {
        let job = Job::scenario("lose-actor", PES).in_processes().env("LAMELLAR_ROUTING", routing);
        let calls = ["ask", "flood", "trickle", "new sender", "end_epoch"];
        assert_pe_1_is_blamed(&job.run().expect_failure(&["PE 1", "KILL"]), &calls, "PeerFailed");
    }
}

#[test]
fn a_pe_that_exits_gives_the_job_its_code() {
    for job in both_launchers("pe-exits") {
        let outcome = job.run().expect_failure(&["PE 1"]);
        assert_pe_1_is_blamed(&outcome, CALLS, "PeerFailed");
        assert_eq!(outcome.status.code(), Some(5), "{outcome:#?}");
    }
}

#[test]
fn a_panic_in_main_ends_the_job() {
    let [own_processes, under_lamrun] = both_launchers("panic-in-main");
    for job in [Job::scenario("panic-in-main", PES), own_processes, under_lamrun] {
        let outcome = job.run().expect_failure(&["PE 1", "main gave up"]);
        assert!(outcome.elapsed < Duration::from_secs(5), "{outcome:#?}");
        // Had unwinding started a collective, this would be a success or a mismatch.
        assert_pe_1_is_blamed(&outcome, &["barrier"], "PeerFailed");
    }
}

#[test]
fn the_launcher_hears_the_cause_though_the_program_brings_its_own_transport() {
    let job = Job::lamrun(PES).arg(Job::program(SCENARIOS)).arg("panic-on-own-transport");
    job.run().expect_failure(&["lamrun: PE 1 panicked"]);
}

#[test]
fn a_pe_with_no_descriptor_for_a_connection_says_so() {
    for scenario in ["cannot-call", "cannot-answer"] {
        let job = Job::scenario(scenario, PES).env("LAMELLAR_BACKEND", "tcp");
        job.env("LAMELLAR_PEER_SECONDS", "1").run().expect_failure(&["ulimit -n"]);
    }
}

fn with_pe_1_running(command: &str, start_seconds: &str) -> Outcome {
    let script =
        format!(r#"if [ "$LAMELLAR_MY_PE" = 1 ]; then {command}; else exec "$0" join; fi"#);
    let job = Job::lamrun(PES).arg("sh").arg("-c").arg(script).arg(Job::program(SCENARIOS));
    job.env("LAMELLAR_START_SECONDS", start_seconds).run().expect_failure(&[])
}

#[test]
fn a_pe_that_never_joins_is_named() {
    assert_pe_1_is_blamed(&with_pe_1_running("exec sleep 100", "2"), &["join"], "Timeout");
}

#[test]
fn a_pe_that_exits_before_joining_is_named() {
    assert_pe_1_is_blamed(&with_pe_1_running("exit 0", "100"), &["join"], "PeerFailed");
}

/// Shared memory without a name cannot outlive the processes that map it.
fn assert_shared_memory_has_no_name(pid: i32) {
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    for mapping in maps.lines().filter(|mapping| mapping.contains(" rw-s ")) {
        let is_rdma_queue = mapping.contains(" /dev/infiniband/");
        assert!(mapping.ends_with("(deleted)") || is_rdma_queue, "{mapping}");
    }
}

enum Victim {
    Launcher,
    EveryPe,
}

fn assert_nothing_survives(victim: Victim) {
    for job in both_launchers("idle") {
        let mut job = job.start();
        block_until("every PE is up", || job.stdout_so_far().matches('\n').count() == PES);
        let pids: Vec<i32> = job.stdout_so_far().lines().map(|pid| pid.parse().unwrap()).collect();
        for &pid in &pids {
            assert_shared_memory_has_no_name(pid);
        }

        match victim {
            Victim::Launcher => job.kill(),
            Victim::EveryPe => {
                for &pid in &pids {
                    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
                }
            }
        }
        job.finish().expect_failure(&[]);
        block_until("every PE is gone", || !pids.iter().copied().any(is_running));
    }
    Job::example("ring", PES).in_processes().run().expect_success();
}

#[test]
fn nothing_survives_a_killed_launcher() {
    assert_nothing_survives(Victim::Launcher);
}

#[test]
fn nothing_survives_when_every_pe_is_killed() {
    assert_nothing_survives(Victim::EveryPe);
}
