//! Many PEs, few descriptors, and idling.

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};

use crate::support::{
    LIMIT, Running, as_pe, assert_captured, capture, eventually, in_pe, in_shell, run, shells,
    this_test,
};

#[test]
fn many_pes_fit_in_1024_descriptors() {
    as_pe(|job| {
        assert_eq!(getrlimit(Resource::Nofile).current, Some(1024));
        assert_eq!(job.all_gather(&[1; 64], LIMIT).unwrap().len(), job.num_pes());
        println!("gathered");
        0
    });
    // A hard limit too leaves no room for pidfds, so the last case watches with threads.
    for (limit, num_pes) in [("-Sn", 64), ("-Sn", 256), ("-n", 256)] {
        let script = format!(r#"ulimit {limit} 1024 && exec "$0" -n {num_pes} "$@""#);
        let job = run(in_shell(&script).args(this_test()));
        job.assert_ended(0, "");
        assert_eq!(job.stdout.matches("gathered\n").count(), num_pes);
    }
}

#[test]
fn a_guest_short_of_descriptors_still_sees_exits() {
    if in_pe() {
        let job = capture(4, "[ $pe != 2 ]");
        return assert_captured(&job, 1, "lamrun: PE 2 exited with code 1\n");
    }
    run(in_shell(r#"ulimit -n 64 && exec "$@""#).args(this_test())).assert_ended(0, "");
}

#[test]
fn running_out_of_descriptors_is_explained() {
    let job = run(&mut in_shell(r#"ulimit -n 64 && exec "$0" -n 64 sleep 600"#));
    let explained = job.stderr.starts_with("lamrun: cannot start PE")
        && job.stderr.contains("Too many open files");
    assert!(job.code == Some(125) && explained, "{job:?}");
}

#[test]
fn an_idle_launcher_never_wakes() {
    let mut job = Running::start(&mut shells("-n 2 --timeout 600", "echo ready; exec cat 2>&-"));
    job.stdout.wait_for(2, "ready");
    let activity = || {
        let threads = fs::read_dir(format!("/proc/{}/task", job.pid().as_raw_pid())).unwrap();
        let statuses =
            threads.map(|thread| fs::read_to_string(thread.unwrap().path().join("status")));
        let statuses: String = statuses.map(Result::unwrap).collect();
        let lines = statuses.lines().filter(|line| line.contains("ctxt") || line.contains("State"));
        lines.collect::<String>()
    };
    eventually("it sleeps through half a second", || {
        let before = activity();
        std::thread::sleep(Duration::from_millis(500));
        activity() == before && !before.contains("running")
    });
}
