//! Jobs that outlive the failure of a PE or a host.

use std::thread::sleep;
use std::time::Duration;

use lamellae::launch::{GRACE, Job};
use rustix::process::{Signal, kill_process};

use crate::hosts::{Scratch, shells_across};
use crate::support::{
    LIMIT, Running, as_pe, assert_captured, eventually, lamrun, pids, run, shells, this_test,
};

/// Once `news` is out and an ordinary job would have been ended, lets PE 0 read a line and go on.
fn outlive(job: &mut Running, news: &str) {
    job.stderr.wait_for(1, news);
    sleep(GRACE + Duration::from_millis(500));
    job.input("survived\n");
}

#[test]
fn each_failure_is_told_at_once_and_the_first_gives_the_code() {
    let script = "case $pe in 0) read word; echo $word; exit 3;; 1) kill -KILL $$;; esac";
    let mut job = Running::start(&mut shells("-n 3 --keep-going", script));
    outlive(&mut job, "PE 1");
    let job = job.finish();
    job.assert_ended(137, "lamrun: PE 1 was killed by SIGKILL\nlamrun: PE 0 exited with code 3\n");
    assert_eq!(job.stdout, "survived\n");
    run(&mut lamrun("-n 2 --keep-going true")).assert_ended(0, "");
}

#[test]
fn an_announced_cause_gives_the_code_though_its_victim_is_told_sooner() {
    as_pe(|job| {
        if job.my_pe() == 1 {
            job.announce_failure("panicked: boom");
        }
        job.all_gather(&[], LIMIT).unwrap();
        if job.my_pe() == 0 {
            return 1;
        }
        job.all_gather(&[], LIMIT).unwrap_err();
        let victim = std::env::var("VICTIM_IS_TOLD").unwrap();
        eventually("the victim is told", || std::fs::exists(&victim).unwrap());
        101
    });
    let folder = Scratch::new();
    let sign = folder.0.join("told");
    let mut command = lamrun("-n 2 --keep-going");
    let mut job = Running::start(command.args(this_test()).env("VICTIM_IS_TOLD", &sign));
    job.stderr.wait_for(1, "PE 0");
    std::fs::write(sign, "").unwrap();
    let message = "lamrun: PE 0 exited with code 1\n\
        lamrun: PE 1 panicked: boom\n\
        lamrun: PE 1 was the first to fail\n";
    job.finish().assert_ended(101, message);
}

#[test]
fn a_pe_that_dies_before_joining_fails_the_start() {
    as_pe(|job| {
        let error = job.all_gather(&[], LIMIT * 2).unwrap_err();
        assert_eq!(error.to_string(), "PE 1 exited before it joined");
        0
    });
    let script = r#"[ $LAMELLAR_MY_PE = 1 ] && exit 7; exec "$@""#;
    let job = Job::new("sh", 3).args(["-c", script, "sh"]).args(this_test()).keep_going(true);
    assert_captured(&job.timeout(LIMIT).capture().unwrap(), 7, "lamrun: PE 1 exited with code 7\n");
}

#[test]
fn a_signal_or_the_timeout_still_ends_the_job() {
    let (script, news) =
        ("[ $pe = 0 ] || exit 7; exec sleep 600", "lamrun: PE 1 exited with code 7\n");
    let mut job = Running::start(&mut shells("-n 2 --keep-going", script));
    job.stderr.wait_for(1, news);
    job.signal(Signal::INT);
    job.finish().assert_ended(130, &format!("{news}lamrun: stopped by SIGINT\n"));

    run(&mut shells("-n 2 --keep-going --timeout 3", script))
        .assert_ended(124, &format!("{news}lamrun: timed out after 3s with PE 0 still running\n"));
}

#[test]
fn the_rest_outlive_a_pe_an_agent_or_a_host() {
    for (victim, signal, code, news) in [
        ("$$", Signal::KILL, 137, "PE 1 on b was killed by SIGKILL"),
        (
            "$AGENT",
            Signal::KILL,
            125,
            "lost host b: the launch agent was killed by SIGKILL; PE 1 ran there",
        ),
        (
            "$PPID",
            Signal::STOP,
            125,
            "lost host b: silent for over 2s (LAMELLAR_PEER_SECONDS); PE 1 ran there",
        ),
    ] {
        let script = format!(
            "[ $pe = 1 ] && echo pid {victim} && exec sleep 600; echo ready; read word; echo $word"
        );
        let options = "--host a,b --keep-going -x LAMELLAR_PEER_SECONDS=2";
        let mut job = Running::start(&mut shells_across(options, &script));
        kill_process(pids(&job.stdout.wait_for(2, "\n"))[0], signal).unwrap();
        outlive(&mut job, news);
        let job = job.finish();
        job.assert_ended(code, &format!("lamrun: {news}\n"));
        assert!(job.stdout.ends_with("survived\n"), "{job:?}");
    }
}

#[test]
fn a_host_that_cannot_be_reached_still_ends_the_job() {
    let job = run(&mut shells_across("--host a,refuses --keep-going", "exec sleep 600"));
    assert!(job.code == Some(125) && job.stderr.contains("cannot reach host refuses"), "{job:?}");
}
