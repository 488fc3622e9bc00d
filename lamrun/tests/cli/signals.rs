//! The signals by which a batch system warns a job, and ends it.

use rustix::process::Signal;

use crate::hosts::shells_across;
use crate::support::Running;

const WAIT: &str = "echo ready; while :; do sleep 0.05; done 2>/dev/null";

#[test]
fn warnings_reach_every_pe_and_end_nothing() {
    let script = format!("trap 'echo one' USR1; trap 'echo two; exit 0' USR2; {WAIT}");
    let mut job = Running::start(&mut shells_across("-H localhost,a:2", &script));
    job.stdout.wait_for(3, "ready");
    job.signal(Signal::USR1);
    job.stdout.wait_for(3, "one");
    job.signal(Signal::USR2);
    assert_eq!(job.finish().sorted_lines(), [["one"; 3], ["ready"; 3], ["two"; 3]].concat());
}

#[test]
fn a_slow_save_after_sigterm_is_not_cut_short() {
    let script = format!("trap 'trap \"\" TERM; sleep 3; echo saved; exit 0' TERM; {WAIT}");
    let mut job = Running::start(&mut shells_across("-H localhost,a", &script));
    job.stdout.wait_for(2, "ready");
    job.signal(Signal::TERM);
    let job = job.finish();
    job.assert_ended(143, "lamrun: stopped by SIGTERM\n");
    assert_eq!(job.stdout.matches("saved").count(), 2);
}

#[test]
fn the_time_to_save_can_be_set() {
    let script = "trap 'sleep 10; echo saved; exit 0' TERM; ".to_owned() + WAIT;
    for (options, variable) in [("--grace 0.1", "600"), ("", "0.1")] {
        let mut command = shells_across(&format!("-H localhost,a {options}"), &script);
        let mut job = Running::start(command.env("LAMELLAR_GRACE_SECONDS", variable));
        job.stdout.wait_for(2, "ready");
        job.signal(Signal::TERM);
        let job = job.finish();
        job.assert_ended(143, "lamrun: stopped by SIGTERM\nlamrun: had to end PEs 0, 1\n");
        assert!(!job.stdout.contains("saved"));
    }
}
