//! The hosts of a batch job, and the host files of other launchers.

use std::fs;

use super::{Scratch, shells_across};
use crate::support::{run, shells};

const PLACE: &str = "echo $pe@$HOST";

#[test]
fn a_batch_jobs_hosts_and_slots_are_used() {
    let folder = Scratch::new();
    let file = |name: &str, text: &str| {
        fs::write(folder.0.join(name), text).unwrap();
        folder.0.join(name).display().to_string()
    };
    let slurm =
        [("SLURM_JOB_NODELIST", "cn[1-2]".into()), ("SLURM_TASKS_PER_NODE", "2(x2)".into())];
    for variables in [
        &slurm[..],
        &[("PBS_NODEFILE", file("pbs", "cn1\ncn1\ncn2\ncn2\n"))],
        &[("LSB_MCPU_HOSTS", "cn1 2 cn2 2 ".into())],
        &[("PE_HOSTFILE", file("grid", "cn1 2 all.q@cn1 UNDEFINED\ncn2 2 all.q@cn2 <NULL>\n"))],
    ] {
        for (options, expected) in [
            ("", &["0@cn1", "1@cn1", "2@cn2", "3@cn2"][..]),
            ("-n 2", &["0@cn1", "1@cn2"]),
            ("-N 1", &["0@cn1", "1@cn2"]),
            ("-H other", &["0@other"]),
        ] {
            let job = run(shells_across(options, PLACE).envs(variables.iter().cloned()));
            assert_eq!(job.sorted_lines(), expected, "{options} {variables:?}");
        }
    }
}

#[test]
fn an_allocation_that_cannot_be_read_is_named() {
    let job = run(shells("", "echo ran").env("PBS_NODEFILE", "/absent"));
    assert_eq!((job.code, &*job.stdout), (Some(2), ""));
    assert!(job.stderr.contains("PBS_NODEFILE: /absent: No such file"), "{}", job.stderr);
}

#[test]
fn a_port_in_a_host_file_is_refused_with_its_place() {
    let folder = Scratch::new();
    let path = folder.0.join("hosts");
    fs::write(&path, "alpha port=2201 slots=1\n").unwrap();
    let job = run(&mut shells_across(&format!("--hostfile {}", path.display()), PLACE));
    assert_eq!((job.code, &*job.stdout), (Some(2), ""));
    assert!(job.stderr.contains("line 1") && job.stderr.contains("ssh"), "{}", job.stderr);
}

#[test]
fn this_machine_needs_no_agent_under_its_own_name() {
    let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let job = run(&mut shells(&format!("-H {name},127.0.0.1 --launch-agent ./absent"), "echo $pe"));
    assert_eq!(job.sorted_lines(), ["0", "1"]);
}
