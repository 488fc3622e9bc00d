//! Environment variables and `World::builder()`.

use lamellar::{Backend, ErrorKind, World, WorldBuilder};

use crate::support::{Job, SCENARIOS, expect_error, is_on_verbs};

fn describe(pes: usize, backend: &str) -> Job {
    Job::scenario("describe", pes).env("LAMELLAR_BACKEND", backend).env("LAMELLAR_PES_PER_HOST", "")
}

#[test]
fn auto_picks_threads_for_one_pe_and_processes_for_more() {
    assert_eq!(describe(1, "auto").run().expect_success(), "local: 1 PEs in 1 processes\n");
    assert_eq!(describe(3, "auto").run().expect_success(), "shmem: 3 PEs in 3 processes\n");
}

#[test]
fn auto_uses_the_network_only_between_hosts() {
    let (network, both) = if is_on_verbs() { ("ofi", "shmem+ofi") } else { ("tcp", "shmem+tcp") };
    for (pes_per_host, backend) in [("1", network), ("2", both), ("3", "shmem")] {
        let job = describe(3, "auto").env("LAMELLAR_PES_PER_HOST", pes_per_host);
        assert_eq!(job.run().expect_success(), format!("{backend}: 3 PEs in 3 processes\n"));
    }
}

#[test]
fn pes_that_differ_in_backend_or_key_are_refused() {
    for (setting, words) in [
        ("LAMELLAR_BACKEND=shmem", ["LAMELLAR_BACKEND must agree", "shmem on PE 1"]),
        ("LAMELLAR_JOB_KEY=other", ["cannot connect to PE 1", "LAMELLAR_JOB_KEY"]),
    ] {
        let script = format!(r#"[ $LAMELLAR_MY_PE = 1 ] && export {setting}; exec "$0" describe"#);
        let job = Job::lamrun(2).arg("sh").arg("-c").arg(script).arg(Job::program(SCENARIOS));
        let job = job.env("LAMELLAR_BACKEND", "tcp").env("LAMELLAR_PEER_SECONDS", "1");
        job.run().expect_failure(&words);
    }
}

#[test]
fn a_choice_ignores_case_and_spaces() {
    assert_eq!(describe(3, " Local ").run().expect_success(), "local: 3 PEs in 1 processes\n");
    assert_eq!(describe(1, "SHMEM").run().expect_success(), "shmem: 1 PEs in 1 processes\n");
}

#[test]
fn an_empty_variable_counts_as_unset() {
    let job = describe(2, "").env("LAMELLAR_PES", "").env("LAMELLAR_THREADS", "");
    assert_eq!(job.run().expect_success(), "local: 1 PEs in 1 processes\n");
}

#[test]
fn sizes_take_units() {
    for size in ["64M", "64MiB", " 64mib ", "1048576"] {
        describe(1, "local").env("LAMELLAR_BUFFER_BYTES", size).run().expect_success();
    }
}

#[test]
fn lamrun_sets_the_size_of_the_job() {
    let job = Job::lamrun(4).arg(Job::program(SCENARIOS)).arg("describe");
    let stdout = job.env("LAMELLAR_PES", "2").run().expect_success();
    assert!(stdout.ends_with(": 4 PEs in 4 processes\n"), "{stdout}");
}

#[test]
fn the_builder_overrides_the_environment() {
    let job = Job::scenario("describe-three-threads", 2).env("LAMELLAR_BACKEND", "shmem");
    assert_eq!(job.run().expect_success(), "local: 3 PEs in 1 processes\n");
}

#[test]
fn an_unknown_backend_lists_the_known_ones() {
    describe(2, "pigeon").run().expect_failure(&["LAMELLAR_BACKEND", "pigeon", "local", "shmem"]);
}

#[test]
fn a_bad_variable_is_named_once_with_its_value() {
    for (name, value) in [
        ("LAMELLAR_PES", "0"),
        ("LAMELLAR_PES", "many"),
        ("LAMELLAR_THREADS", "0"),
        ("LAMELLAR_THREADS", "-1"),
        ("LAMELLAR_BUFFER_BYTES", "12"),
        ("LAMELLAR_BUFFER_BYTES", "64 bananas"),
        ("LAMELLAR_MAX_MESSAGE", "99999999999999G"),
        ("LAMELLAR_START_SECONDS", "soon"),
        ("LAMELLAR_START_SECONDS", "-3"),
    ] {
        let outcome =
            Job::example("hello", 3).env(name, value).run().expect_failure(&[name, value]);
        assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:#?}");
    }
}

#[test]
fn a_bad_builder_is_a_config_error() {
    let build = |builder: WorldBuilder| builder.backend(Backend::Local).build().map(drop);
    expect_error(build(World::builder().pes(0)), ErrorKind::Config, "PES");
    expect_error(build(World::builder().threads(0)), ErrorKind::Config, "THREADS");
    expect_error(build(World::builder().buffer_bytes(100)), ErrorKind::Config, "BUFFER_BYTES");
}
