//! Which PE runs where, and what it is given.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use lamellae::launch::{Agent, Hosts, Job};

use super::{FOLDER, Scratch, lamrun_across, shells_across};
use crate::support::{LAMRUN, LIMIT, Running, as_pe, assert_captured, run, shells, this_test};

const PLACE: &str = "echo $pe/$LAMELLAR_NUM_PES/$HOST";

#[test]
fn pes_fill_the_slots_in_order() {
    for (options, expected) in [
        ("--host a:2,b:2", &["0/4/a", "1/4/a", "2/4/b", "3/4/b"][..]),
        ("-H a -host localhost,b", &["0/3/a", "1/3/here", "2/3/b"]),
        ("-n 2 --host a,me@b:2,refuses", &["0/2/a", "1/2/me@b"]),
        ("-n 3 --host a,[fd00::1]", &["0/3/a", "1/3/a", "2/3/fd00::1"]),
        ("--host 127.0.0.1,[::1],n[09-10]", &["0/4/here", "1/4/here", "2/4/n09", "3/4/n10"]),
    ] {
        let job = run(shells_across(options, PLACE).env("HOST", "here"));
        assert_eq!(job.sorted_lines(), expected, "{options}");
    }
}

#[test]
fn localhost_needs_no_agent() {
    let job = run(&mut shells("--host localhost:2 --launch-agent ./absent", "echo $pe"));
    assert_eq!(job.sorted_lines(), ["0", "1"]);
}

#[test]
fn a_host_file_is_read_and_its_bad_line_named() {
    let folder = Scratch::new();
    let with_file = |text: &[u8]| {
        fs::write(folder.0.join("hosts"), text).unwrap();
        run(shells_across("-hostfile hosts", PLACE).current_dir(&folder.0))
    };
    let job = with_file(b"\xef\xbb\xbfa slots=2\r\n\r\n# caf\xe9\r\nb:1\r\n");
    assert_eq!(job.sorted_lines(), ["0/3/a", "1/3/a", "2/3/b"]);
    let job = with_file(b"a\nb slots=many\n");
    assert!(job.code == Some(2) && job.stderr.contains("hosts: line 2: "), "{job:?}");
}

#[test]
fn bad_hosts_are_refused_before_anything_runs() {
    for (options, hint) in [
        ("--host a,-v", "--host: entry 2: the host name \"-v\" may not start with '-'"),
        ("-n 5 --host a:2,b:2", "5 PEs do not fit in the 4 slots"),
        ("--host=", "no host"),
        ("--hostfile absent", "absent: No such file"),
        ("--hostfile /dev/zero", "too long"),
        ("--host a --hostfile b", "cannot be used with"),
        ("--host a --backend local", "cannot put PEs on host a"),
        ("--host a --launch-agent=", "names no command"),
        ("--host a -x LAMELLAR_PEER_SECONDS=soon", "LAMELLAR_PEER_SECONDS"),
    ] {
        let job = run(&mut shells_across(options, "echo ran"));
        let is_refused = job.code == Some(2) && job.stdout.is_empty();
        assert!(is_refused && job.stderr.contains(hint), "{job:?}");
    }
}

#[test]
fn arguments_reach_another_host_unchanged() {
    let awkward = ["--", "-np", "--host", "a  b", "'\"", "$HOME", "`id`;*", "\\", "\n", ""];
    let job = run(lamrun_across("--host a printf <%s>").args(awkward));
    assert_eq!(job.stdout, awkward.map(|argument| format!("<{argument}>")).concat());
    let mut command = shells_across("--host a", r#"printf %s "$0" | od -An -tx1"#);
    assert_eq!(run(command.arg(OsStr::from_bytes(b"\xff"))).stdout.trim(), "ff");
}

#[test]
fn the_directory_and_chosen_variables_go_along() {
    let folder = Scratch::new();
    let script = "echo $A,$B,${C-unset},$LAMELLAR_RDMA,$RUST_LOG,$LAMELLAR_THREADS; pwd -P";
    let mut command = shells_across("--host a -x A=1 -x B --threads 3", script);
    command.envs([("B", "2"), ("C", "3"), ("LAMELLAR_RDMA", "off"), ("RUST_LOG", "info")]);
    let job = run(command.env("LAMELLAR_THREADS", "9").current_dir(&folder.0));
    assert_eq!(job.stdout, format!("1,2,unset,off,info,3\n{}\n", folder.0.display()));
}

#[test]
fn lamrun_may_be_elsewhere_on_other_hosts() {
    let folder = Scratch::new();
    let path = folder.0.join("it's \"my\" $lamrun");
    symlink(LAMRUN, &path).unwrap();
    let mut command = lamrun_across("--host a --remote-lamrun");
    let job = run(command.arg(&path).args(["sh", "-c", "cat /proc/$PPID/cmdline"]));
    assert_eq!(job.stdout, format!("{}\0--serve-host\0", path.display()));
}

#[test]
fn the_key_is_on_no_command_line() {
    let key = format!("the key of test {}", std::process::id());
    let mut command = shells_across("--host a,b", "echo $LAMELLAR_JOB_KEY; exec sleep 600");
    let mut job = Running::start(command.env("LAMELLAR_JOB_KEY", &key));
    job.stdout.wait_for(2, &key);
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let lines = processes.filter_map(|process| fs::read(process.path().join("cmdline")).ok());
    let lines = Vec::from_iter(lines.map(|line| String::from_utf8_lossy(&line).into_owned()));
    assert!(lines.iter().any(|line| line.contains("pretend-ssh\0b\0")));
    assert!(!lines.iter().any(|line| line.contains(&key)));
}

#[test]
fn each_host_divides_its_own_cores() {
    let script = "grep Cpus_allowed_list /proc/self/status";
    let one_host = run(&mut shells("-n 2 --bind", script));
    let twice = Vec::from_iter(one_host.sorted_lines().into_iter().flat_map(|line| [line; 2]));
    assert_eq!(run(&mut shells_across("--host a:2,b:2 --bind", script)).sorted_lines(), twice);
}

#[test]
fn gathers_span_hosts_also_in_a_captured_job() {
    as_pe(|job| {
        for len in [0, 1, 1 << 20] {
            let parts = job.all_gather(&vec![job.my_pe() as u8; len], LIMIT).unwrap();
            assert!(parts == Vec::from_iter((0..5).map(|pe| vec![pe; len])));
        }
        assert_eq!(std::io::read_to_string(std::io::stdin()).unwrap(), "");
        if job.my_pe() != 3 {
            let error = job.all_gather(&[], LIMIT).unwrap_err();
            eprintln!("{error}");
        }
        0
    });
    let daemon = [LAMRUN, "--serve-host"];
    let agent = Agent::new(format!("{FOLDER}/pretend-ssh"), daemon, &Default::default());
    let (hosts, test) = (Hosts::from_list("a:2,localhost,b:2").unwrap(), this_test());
    let job = Job::new(&test[0], 5).args(&test[1..]).timeout(LIMIT).across(&hosts, agent).unwrap();
    assert_captured(&job.capture().unwrap(), 0, &"PE 3 exited before it joined\n".repeat(4));
}
