//! Signals, and leaving no process behind.

use std::path::Path;

use rustix::process::{Signal, kill_process};

use crate::support::{
    LAMRUN, LIMIT, Running, as_pe, command, eventually, in_shell, is_alive, lamrun, pids, run,
    shells, skip, this_test,
};

#[test]
fn signals_are_relayed() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        let script = format!("trap 'echo caught; exit' {name}; sleep 600 & echo ready; wait");
        let mut job = Running::start(&mut shells("-n 2", &script));
        job.stdout.wait_for(2, "ready");
        job.signal(signal);
        let job = job.finish();
        job.assert_ended(128 + signal.as_raw(), &format!("lamrun: stopped by SIG{name}\n"));
        assert_eq!(job.stdout.matches("caught").count(), 2);
    }
}

/// The leader of the session, and the other end of a socket, have no id in such a container.
#[test]
fn pid_namespaces_do_no_harm() {
    as_pe(|job| job.all_gather(&[], LIMIT).map_or(1, |_| 0));
    let contain = "--map-root-user --pid --fork --mount-proc";
    let contained = || {
        let mut unshare = command("unshare");
        unshare.args(contain.split(' '));
        unshare
    };
    if !contained().arg("true").status().is_ok_and(|status| status.success()) {
        return skip("PID namespaces, and unshare");
    }
    let hang_up = ["sh", "-c", "kill -HUP $PPID; exec sleep 600"];
    let job = run(contained().args([LAMRUN, "-n", "1"]).args(hang_up));
    job.assert_ended(129, "lamrun: stopped by SIGHUP\n");
    let mut pes_contained = command("unshare");
    pes_contained.args(["--map-root-user", LAMRUN, "-n", "2", "unshare", "--pid", "--fork"]);
    run(pes_contained.args(this_test())).assert_ended(0, "");
}

#[test]
fn pes_that_ignore_a_signal_are_killed() {
    let mut job = Running::start(&mut shells("-n 3", "trap '' TERM; echo ready; exec sleep 600"));
    job.stdout.wait_for(3, "ready");
    job.signal(Signal::TERM);
    job.finish().assert_ended(143, "lamrun: stopped by SIGTERM\nlamrun: had to end PEs 0-2\n");
}

#[test]
fn an_ignored_hang_up_stays_ignored() {
    let mut job = Running::start(&mut in_shell(r#"trap '' HUP; exec "$0" cat"#));
    job.input("ready\n");
    job.stdout.wait_for(1, "ready");
    job.signal(Signal::HUP);
    job.finish().assert_ended(0, "");
}

#[test]
fn pes_start_with_no_signal_blocked() {
    let job = run(&mut lamrun("grep SigBlk /proc/self/status"));
    assert_eq!(job.stdout, "SigBlk:\t0000000000000000\n");
}

#[test]
fn killing_the_launcher_kills_the_pes() {
    let mut job = Running::start(&mut shells("-n 3", "echo pid $$; exec sleep 600"));
    let pes = pids(&job.stdout.wait_for(3, "\n"));
    job.signal(Signal::KILL);
    eventually("the PEs die", || !pes.iter().copied().any(is_alive));
}

#[test]
fn killing_the_launcher_kills_pes_behind_a_wrapper() {
    as_pe(|_| {
        println!("pid {}\nready", std::process::id());
        std::thread::sleep(LIMIT * 2);
        0
    });
    let mut job = Running::start(shells("-n 2", r#""$@"; exit"#).arg("sh").args(this_test()));
    let pes = pids(&job.stdout.wait_for(2, "ready"));
    assert_eq!(pes.len(), 2);
    job.signal(Signal::KILL);
    eventually("the PEs die", || !pes.iter().copied().any(is_alive));
}

#[test]
fn descendants_end_with_the_job_even_if_they_hold_its_pipes() {
    let script = "exec 3>&1; { setsid sh -c 'sleep 600 & echo pid $! >&3; echo; wait' & } | read _";
    let job = run(&mut shells("-n 2", script));
    job.assert_ended(0, "");
    assert_eq!(pids(&job.stdout).into_iter().map(is_alive).collect::<Vec<_>>(), [false; 2]);
}

#[test]
fn orphans_are_reaped_while_the_job_runs() {
    let mut job = Running::start(&mut shells("", "(sleep 600 & echo pid $!); echo ready; cat"));
    let orphan = pids(&job.stdout.wait_for(1, "ready"))[0];
    kill_process(orphan, Signal::KILL).unwrap();
    eventually("it is reaped", || !Path::new(&format!("/proc/{}", orphan.as_raw_pid())).exists());
    job.finish().assert_ended(0, "");
}

#[test]
fn children_from_before_the_job_are_spared() {
    let job = run(&mut in_shell(r#"sleep 600 >&- 2>&- & echo pid $!; exec "$0" true"#));
    let older = pids(&job.stdout)[0];
    assert!(is_alive(older));
    kill_process(older, Signal::KILL).unwrap();
}
