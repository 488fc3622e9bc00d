//! Leaving `main`.

use crate::support::Job;

fn assert_all_messages_ran(stdout: &str, pes: usize) {
    assert_eq!(stdout, "all messages ran\n".repeat(pes));
}

fn send_and_leave(times: usize) {
    for pes in [2, 7, 14] {
        for _ in 0..times {
            let stdout = Job::scenario("send-and-leave", pes).run().expect_success();
            assert_all_messages_ran(&stdout, pes);
        }
    }
}

#[test]
fn pes_send_and_leave_at_once() {
    send_and_leave(3);
}

#[test]
#[ignore = "slow"]
fn pes_send_and_leave_at_once_200_times() {
    send_and_leave(200);
}

#[test]
fn a_failure_code_is_the_jobs_and_still_quiesces() {
    let outcome = Job::scenario("send-and-fail", 3).run();
    assert_eq!(outcome.status.code(), Some(7), "{outcome:#?}");
    assert_all_messages_ran(&outcome.stdout, 3);
}

#[test]
fn a_panic_that_nobody_awaited_fails_the_job() {
    Job::scenario("unawaited-panic", 3).run().expect_failure(&["PE 1", "nobody is waiting"]);
}

#[test]
fn leaving_while_the_rest_wait_in_a_barrier_is_a_mismatch() {
    let outcome = Job::scenario("skip-barrier", 3).run().expect_failure(&["barrier"]);
    assert_eq!(outcome.stdout.matches("Mismatch").count(), 2, "{outcome:#?}");
}

#[test]
fn leaving_while_the_rest_reduce_shows_both_calls() {
    let outcome = Job::scenario("skip-all-reduce", 3).run();
    let outcome = outcome.expect_failure(&["`all_reduce` of 4 × u32 by Sum", "left `main`"]);
    assert_eq!(outcome.stdout.matches("all_reduce: Mismatch").count(), 2, "{outcome:#?}");
}

#[test]
fn leaving_with_a_forgotten_collective_releases_the_rest() {
    let outcome = Job::scenario("forget-broadcast", 3).run();
    let outcome = outcome.expect_failure(&["PE 1 left `broadcast`", "unfinished"]);
    assert_eq!(outcome.stdout, "broadcast: Mismatch Some(1)\n".repeat(2));
}

#[test]
fn a_failed_main_does_not_wait_for_ever_for_a_pe_that_waits_for_it() {
    let outcome = Job::scenario("fail-while-awaited", 2).run();
    assert_eq!(outcome.status.code(), Some(9), "{outcome:#?}");
    assert_eq!(outcome.stdout, "receive: PeerFailed Some(1)\n");
}
