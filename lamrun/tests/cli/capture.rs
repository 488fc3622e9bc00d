//! Jobs started from inside a larger process.

use std::{fs, thread};

use lamellae::ErrorKind;
use lamellae::launch::Job;
use rustix::process::{Signal, child_subreaper, kill_process};

use crate::support::{LIMIT, assert_captured, capture, pids};

#[test]
fn several_jobs_run_at_once() {
    let job = |code: u8| {
        let script = "cat; echo $CODE; [ $LAMELLAR_MY_PE = 0 ] || exit $CODE";
        let job = Job::new("sh", 2).args(["-c", script]).env("CODE", code.to_string());
        let job = job.timeout(LIMIT).capture().unwrap();
        assert_captured(&job, code, &format!("lamrun: PE 1 exited with code {code}\n"));
        assert_eq!(job.stdout, format!("{code}\n{code}\n"));
    };
    thread::scope(|scope| {
        for code in 1..=8 {
            scope.spawn(move || {
                for _ in 0..5 {
                    job(code);
                }
            });
        }
    });
}

#[test]
fn the_process_is_left_as_it_was() {
    let state = || {
        let status = fs::read_to_string("/proc/thread-self/status").unwrap();
        let lines = status.lines().filter(|line| line.starts_with("SigBlk"));
        let limits = fs::read_to_string("/proc/self/limits").unwrap();
        (lines.collect::<String>(), limits, child_subreaper().unwrap())
    };
    let before = state();
    assert_eq!(capture(1, "readlink /proc/self/fd/0").stdout, "/dev/null\n");
    assert_eq!(state(), before);
}

#[test]
fn a_descendant_that_holds_the_pipes_does_not_delay_the_end() {
    let job = capture(1, "sleep 120 & printf 'pid %s' $!");
    assert_captured(&job, 0, "");
    // This fails if the job has waited for it.
    kill_process(pids(&job.stdout)[0], Signal::KILL).unwrap();
    assert_eq!(capture(1, "yes >&2 &").code, 0);
}

#[test]
fn a_missing_program_is_an_outcome_and_no_pes_is_an_error() {
    let job = Job::new("./absent", 2).capture().unwrap();
    assert!(job.code == 127 && job.stderr.contains("./absent"), "{job:?}");
    assert_eq!(Job::new("true", 0).capture().unwrap_err().kind(), ErrorKind::Config);
}
