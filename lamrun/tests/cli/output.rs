//! Standard streams that are pipes or files.

use std::fs::File;
use std::io::pipe;

use rustix::process::Signal;

use crate::support::{Collector, Running, eventually, in_shell, run, shells};

#[test]
fn streams_stay_apart_and_lines_are_tagged() {
    let job = run(&mut shells("--tag-output", r"printf 'a\n\nb\n'; echo c >&2"));
    assert_eq!(job.stdout, "[0] a\n[0] \n[0] b\n");
    job.assert_ended(0, "[0] c\n");
}

#[test]
fn long_lines_never_interleave() {
    let script = r"for i in 1 2 3; do head -c 300000 /dev/zero | tr '\0' $pe; echo; done";
    let job = run(&mut shells("-n 4", script));
    let expected: Vec<_> = (0..12).map(|line| (line / 3).to_string().repeat(300_000)).collect();
    assert!(job.sorted_lines() == expected);
}

#[test]
fn slow_lines_never_interleave() {
    let job = run(&mut shells("-n 2 --tag-output", "printf a$pe; sleep 0.3; echo b$pe"));
    assert_eq!(job.sorted_lines(), ["[0] a0b0", "[1] a1b1"]);
}

#[test]
fn a_last_line_without_a_newline_is_kept_and_joins_no_other() {
    assert_eq!(run(&mut shells("", "printf end")).stdout, "end");
    assert_eq!(run(&mut shells("-n 2", "printf end")).stdout, "end\nend");
    let job = run(&mut in_shell(r#""$0" sh -c 'printf end; exit 3' 2>&1"#));
    assert_eq!(job.stdout, "end\nlamrun: PE 0 exited with code 3\n");
}

#[test]
fn stdin_goes_to_pe_0_alone() {
    let script = "if [ $pe = 0 ]; then cat; else readlink /proc/self/fd/0; fi";
    let mut job = Running::start(&mut shells("-n 2 --tag-output", script));
    job.input("hello\n");
    assert_eq!(job.finish().sorted_lines(), ["[0] hello", "[1] /dev/null"]);
}

#[test]
fn a_reader_that_leaves_ends_the_job_quietly() {
    let job = run(&mut in_shell(r#"{ "$0" -n 2 yes; echo $? >&2; } | head -n 1"#));
    assert_eq!((&*job.stdout, &*job.stderr), ("y\n", "141\n"));
}

#[test]
fn output_that_cannot_be_written_fails_the_job() {
    let full = File::options().write(true).open("/dev/full").unwrap();
    let job = run(shells("", "echo lost").stdout(full));
    job.assert_ended(1, "lamrun: cannot forward output: No space left on device (os error 28)\n");
}

#[test]
fn a_stalled_reader_does_not_stall_the_timeout() {
    let (_unread, writer) = pipe().unwrap();
    let job = run(shells("-n 2 --timeout 1", "exec yes").stdout(writer));
    job.assert_ended(124, "lamrun: timed out after 1s with PEs 0, 1 still running\n");
}

#[test]
fn a_stalled_reader_does_not_stall_a_signal() {
    let (unread, writer) = pipe().unwrap();
    let job = Running::start(shells("", "seq 100000").stdout(writer));
    eventually("output begins", || rustix::io::ioctl_fionread(&unread).unwrap() > 0);
    job.signal(Signal::TERM);
    job.finish().assert_ended(143, "lamrun: stopped by SIGTERM\n");
}

#[test]
fn a_late_reader_of_a_non_blocking_pipe_loses_nothing() {
    let (reader, writer) = pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    let job = Running::start(shells("", "seq 20000").stdout(writer));
    std::thread::sleep(lamellae::launch::GRACE * 3 / 2);
    assert_eq!(Collector::new(Some(reader)).all().lines().count(), 20_000);
    job.finish().assert_ended(0, "");
}
