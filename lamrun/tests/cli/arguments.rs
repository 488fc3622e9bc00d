//! Options, variables, and the program's own arguments.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use rustix::thread::{CpuSet, sched_getaffinity};

use crate::support::{lamrun, run, shells};

const RANK: &str = "echo $pe/$LAMELLAR_NUM_PES/${LAMELLAR_PES-unset}";

#[test]
fn the_count_has_several_spellings() {
    for options in ["-n 2", "-np 2", "-n2", "--np 2", "--np=2", "-n 5 -n 2", "-n 2 --"] {
        let job = run(shells(options, RANK).env("LAMELLAR_PES", "7"));
        assert_eq!(job.sorted_lines(), ["0/2/unset", "1/2/unset"], "{options}");
    }
}

#[test]
fn the_count_defaults_to_the_variable_and_then_to_one() {
    let job = run(shells("", RANK).env("LAMELLAR_PES", " 2 "));
    assert_eq!(job.sorted_lines(), ["0/2/unset", "1/2/unset"]);
    assert_eq!(run(shells("", RANK).env("LAMELLAR_PES", "")).sorted_lines(), ["0/1/unset"]);
    assert_eq!(run(&mut shells("", RANK)).sorted_lines(), ["0/1/unset"]);
}

#[test]
fn arguments_reach_the_program_unchanged() {
    let awkward = ["--", "-np", "3", "--help", "--bind", "core", "a b", "'\"", "$HOME", "", "--"];
    for skipped in 0..4 {
        let arguments = &awkward[skipped..];
        // Each is the very first argument in turn; `echo` interprets none of them.
        let job = run(lamrun("--bind echo").args(arguments));
        assert_eq!(job.stdout, arguments.join(" ") + "\n");
    }
    let job = run(lamrun("printf <%s>").args(awkward));
    assert_eq!(job.stdout, awkward.map(|argument| format!("<{argument}>")).concat());
}

#[test]
fn arguments_and_variables_need_not_be_utf8() {
    let mut command = lamrun("-x");
    command.arg(OsStr::from_bytes(b"ODD=\xfe"));
    command.args(["sh", "-c", r#"printf %s "$ODD$0" | od -An -tx1"#]);
    assert_eq!(run(command.arg(OsStr::from_bytes(b"\xff"))).stdout.trim(), "fe ff");
}

#[test]
fn options_set_variables() {
    let script = "echo $A,$B,${C-unset},${D-unset},$LAMELLAR_THREADS,$LAMELLAR_BACKEND";
    let mut command = shells("-x A=1=2 -x B -x C= -x D --threads 3 --backend ShMem", script);
    assert_eq!(run(command.env("B", "b").env_remove("D")).stdout, "1=2,b,,unset,3,shmem\n");
}

#[test]
fn the_local_backend_gets_one_process_and_no_rank() {
    let script = "env | grep ^LAMELLAR_";
    let mut by_variable = shells("-n 3", script);
    by_variable.env("LAMELLAR_BACKEND", " Local ").env("LAMELLAR_LAUNCHER", "outer");
    let by_option = shells("-n 3 --backend local --tag-output", script);
    for mut command in [by_variable, by_option, shells("-n 3 -x LAMELLAR_BACKEND=local", script)] {
        assert_eq!(
            run(&mut command).sorted_lines(),
            ["LAMELLAR_BACKEND=local", "LAMELLAR_LAUNCHER=none", "LAMELLAR_PES=3"]
        );
    }
    run(&mut shells("-n 3 --backend local", "echo mine >&2; exit 4")).assert_ended(4, "mine\n");
}

#[test]
fn bad_values_are_refused_before_anything_runs() {
    let mut bad_variable = shells("", "echo ran");
    bad_variable.env("LAMELLAR_PES", "many");
    for (mut command, hint) in [
        (shells("-n 0", "echo ran"), "1 or more"),
        (shells("--threads -1", "echo ran"), "1 or more"),
        (shells("--backend pigeon", "echo ran"), "auto, local, shmem"),
        (shells("--timeout nan", "echo ran"), "above 0"),
        (shells("--bind=socket", "echo ran"), "core, none"),
        (shells("-x =1", "echo ran"), "name is missing"),
        (shells("--frobnicate", "echo ran"), "--frobnicate"),
        (lamrun("-n 2"), "<PROGRAM>"),
        (bad_variable, "LAMELLAR_PES"),
    ] {
        let job = run(&mut command);
        assert!(
            job.code == Some(2) && job.stdout.is_empty() && job.stderr.contains(hint),
            "{job:?}"
        );
    }
}

#[test]
fn binding_gives_each_pe_its_own_core() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let mut each_twice: Vec<_> = cpus.flat_map(|cpu| [cpu.to_string(), cpu.to_string()]).collect();
    each_twice.sort();
    let script = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    for bind in ["--bind", "--bind core", "--bind=core"] {
        let job = run(&mut shells(&format!("-n {} {bind}", each_twice.len()), script));
        assert_eq!(job.sorted_lines(), each_twice, "{bind}");
    }
    let unbound = run(&mut shells("", script)).stdout;
    assert_eq!(run(&mut shells("-n 2 --bind none", script)).stdout, unbound.repeat(2));
}

#[test]
fn info_says_what_would_be_used_and_why() {
    let plain = run(lamrun("--info").env("LAMELLAR_BACKEND", "")).stdout;
    for words in ["launcher: none", "backend: auto", "lo (127.0.0.1)", "libfabric: "] {
        assert!(plain.contains(words), "no {words:?} in {plain}");
    }
    let mut command = lamrun("--info --backend TCP -x LAMELLAR_INTERFACE=nonesuch");
    let told = run(command.env("PMIX_RANK", "0").env("PMIX_NAMESPACE", "job")).stdout;
    for words in ["launcher: PMIx", "backend: tcp", "\"nonesuch\", which is no interface"] {
        assert!(told.contains(words), "no {words:?} in {told}");
    }
}
