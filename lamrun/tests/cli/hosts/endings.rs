//! Exit codes, blame, signals, and leaving no process behind.

use std::io::Read;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use rustix::process::{Signal, getpid, getppid, kill_process};

use super::{lamrun_across, shells_across};
use crate::support::{LIMIT, Running, as_pe, eventually, is_alive, pids, run, this_test};

#[test]
fn a_failure_names_its_host_and_ends_the_rest() {
    let script = "case $pe in 1) exit 7;; 2) sleep 0.2; echo report;; *) exec sleep 600;; esac";
    let job = run(&mut shells_across("--host localhost,a,b:2", script));
    job.assert_ended(7, "lamrun: PE 1 on a exited with code 7\nlamrun: had to end PEs 0, 3\n");
    assert_eq!(job.stdout, "report\n");
}

#[test]
fn a_killed_pe_is_blamed_though_its_host_reports_late() {
    as_pe(|job| {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let mine = format!("{} {}", listener.local_addr().unwrap(), getppid().unwrap());
        let theirs = job.all_gather(mine.as_bytes(), LIMIT).unwrap().remove(1 - job.my_pe());
        let (address, daemon) = str::from_utf8(&theirs).unwrap().split_once(' ').unwrap();
        if job.my_pe() == 1 {
            let _link = TcpStream::connect(address).unwrap();
            kill_process(getppid().unwrap(), Signal::STOP).unwrap();
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        assert_eq!(listener.accept().unwrap().0.read(&mut [0]).unwrap(), 0);
        let daemon = pids(&format!("pid {daemon}"))[0];
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(std::time::Duration::from_millis(200));
                kill_process(daemon, Signal::CONT).unwrap();
            });
            job.announce_failure("lost its peer");
        });
        1
    });
    let job = run(lamrun_across("--host a,b").args(this_test()));
    job.assert_ended(137, "lamrun: PE 1 on b was killed by SIGKILL\n");
}

#[test]
fn an_announced_cause_is_blamed_though_its_victim_exits_sooner() {
    as_pe(|job| {
        if job.my_pe() == 1 {
            job.announce_failure("panicked: boom");
        }
        job.all_gather(&[], LIMIT).unwrap();
        if job.my_pe() == 0 {
            return 1;
        }
        // This fails once the victim has exited.
        job.all_gather(&[], LIMIT).unwrap_err();
        101
    });
    let job = run(lamrun_across("--host a,b").args(this_test()));
    job.assert_ended(101, "lamrun: PE 1 on b panicked: boom\n");
}

#[test]
fn a_timeout_names_the_pes_that_still_ran() {
    let job = run(&mut lamrun_across("--host a:2,localhost --timeout 2 sleep 600"));
    job.assert_ended(124, "lamrun: timed out after 2s with PEs 0-2 still running\n");
}

#[test]
fn signals_are_relayed() {
    for (signal, name) in [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP")] {
        let script = format!("trap 'echo caught; exit' {name}; sleep 600 & echo ready; wait");
        let mut job = Running::start(&mut shells_across("--host a:2,localhost", &script));
        job.stdout.wait_for(3, "ready");
        job.signal(signal);
        let job = job.finish();
        job.assert_ended(128 + signal.as_raw(), &format!("lamrun: stopped by SIG{name}\n"));
        assert_eq!(job.stdout.matches("caught").count(), 3);
    }
}

#[test]
fn killing_the_launcher_leaves_nothing() {
    let script = "sleep 600 & printf 'pid %s\n' $! $$ $PPID $AGENT; wait";
    let mut job = Running::start(&mut shells_across("--host a:2,b", script));
    let processes = pids(&job.stdout.wait_for(12, "\n"));
    assert!(processes.iter().copied().all(is_alive));
    job.signal(Signal::KILL);
    eventually("all die", || !processes.iter().copied().any(is_alive));
}

#[test]
fn nothing_is_left_after_a_good_job() {
    let job =
        run(&mut shells_across("--host a,b", "sleep 600 & printf 'pid %s\n' $! $PPID $AGENT"));
    job.assert_ended(0, "");
    assert_eq!(Vec::from_iter(pids(&job.stdout).into_iter().map(is_alive)), [false; 6]);
}
