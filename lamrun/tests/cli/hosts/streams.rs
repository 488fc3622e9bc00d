//! Input and output.

use std::io::{BufRead, BufReader, pipe};

use rustix::process::Signal;

use super::{lamrun_across, shells_across, with_agent};
use crate::support::{Running, in_shell, run};

#[test]
fn long_lines_stay_whole_tagged_and_on_their_stream() {
    let script = r"for _ in 1 2 3; do head -c 700000 /dev/zero | tr '\0' $pe; echo; done
        [ $pe != 2 ] || printf unfinished >&2";
    let job = run(&mut shells_across("--host a:2,b,localhost --tag-output", script));
    job.assert_ended(0, "[2] unfinished");
    let mut lines = Vec::from_iter(job.stdout.lines());
    lines.sort_unstable();
    let expected = (0..12).map(|n| format!("[{}] {}", n / 3, (n / 3).to_string().repeat(700_000)));
    assert!(lines.into_iter().eq(expected));
}

#[test]
fn pe_0_gets_all_of_stdin() {
    let script = r#"seq 500000 | cksum
        seq 500000 | "$0" --launch-agent pretend-ssh --host a:2,b --tag-output cksum"#;
    let job = run(&mut with_agent(in_shell(script)));
    let lines = job.sorted_lines();
    assert_eq!(lines[1..], [&format!("[0] {}", lines[0]), "[1] 4294967295 0", "[2] 4294967295 0"]);
}

#[test]
fn endless_input_that_nobody_reads_holds_nothing_up() {
    let script = r#""$0" --launch-agent pretend-ssh --host a sleep 0.5 </dev/zero"#;
    run(&mut with_agent(in_shell(script))).assert_ended(0, "");
}

#[test]
fn output_without_a_reader_ends_the_job() {
    let (_, writer) = pipe().unwrap();
    run(lamrun_across("--host a,b yes").stdout(writer)).assert_ended(141, "");
}

#[test]
fn a_stalled_reader_holds_up_the_pes_but_no_signal() {
    let (reader, writer) = pipe().unwrap();
    let script = "seq 3000000; exit 3";
    let job = Running::start(shells_across("--host a", script).stdout(writer));
    let mut reader = BufReader::new(reader);
    reader.read_line(&mut String::new()).unwrap();
    // Time enough to finish, were the output piling up in memory.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let status = std::fs::read_to_string(format!("/proc/{}/io", job.pid())).unwrap();
    let read = status.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap();
    assert!(read.parse::<usize>().unwrap() < 2 << 20, "{status}");
    job.signal(Signal::TERM);
    job.finish().assert_ended(143, "lamrun: stopped by SIGTERM\n");
}
