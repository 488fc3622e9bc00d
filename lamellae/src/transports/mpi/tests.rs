//! The conformance checks, in processes under each MPI.

use std::process::Command;
use std::{env, thread};

use crate::bootstrap::{Alone, detect};
use crate::conformance::tests::{run_in_process, skip};
use crate::contract::{Config, MpiUse};

/// The script that starts the MPI `name`, if that is installed.
fn mpiexec(name: &str) -> Option<String> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/mpiexec");
    let is_installed =
        Command::new(script).args([name, "--version"]).output().is_ok_and(|it| it.status.success());
    is_installed.then(|| format!("{script} {name}"))
}

fn assert_conforms(mpiexec: Option<String>) {
    if env::var_os("IS_RANK").is_some() {
        let config = Config { mpi: MpiUse::Always, ..Config::default() };
        let job = detect(&config).unwrap().unwrap();
        run_in_process(job, || super::connect(job, &config).unwrap());
        let hybrid = Config { pes_per_host: 2.try_into().ok(), ..config };
        return run_in_process(job, || crate::auto::connect(job, &hybrid).unwrap());
    }
    let Some(mpiexec) = mpiexec else { return skip("this MPI") };
    for pes in ["2", "3", "5"] {
        let mut command = Command::new("timeout");
        command.args(["-k", "5", "120"]).args(mpiexec.split_whitespace()).args(["-n", pes]);
        command.arg(env::current_exe().unwrap()).args([
            thread::current().name().unwrap(),
            "--exact",
            "--nocapture",
        ]);
        let output = command.env("IS_RANK", "1").output().unwrap();
        let (stdout, stderr) =
            (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
        assert!(
            output.status.success() && stderr.is_empty() && stdout.contains("passed: "),
            "{pes} PEs:\n{stdout}{stderr}"
        );
    }
}

#[test]
fn open_mpi_4_conforms() {
    assert_conforms(mpiexec("open-mpi-4"));
}

#[test]
fn open_mpi_5_conforms() {
    assert_conforms(mpiexec("open-mpi-5"));
}

#[test]
fn mpich_conforms() {
    assert_conforms(mpiexec("mpich"));
}

#[test]
fn another_bootstrap_is_refused() {
    let refusal = super::connect(&Alone, &Config::default()).err().unwrap().to_string();
    assert!(refusal.contains("needs an MPI's launcher"), "{refusal}");
}
