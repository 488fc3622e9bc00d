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
