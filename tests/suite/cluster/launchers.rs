//! Jobs under the real launchers of Open MPI, MPICH and Slurm.

use std::{env, fs};

use super::own_network::in_own_network;
use super::slurm::{Slurm, with_slurm};
use crate::support::{Job, SCENARIOS, are_installed, skip};

pub const LAMBDA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/lambda_NC_001416.fa");
/// As `jellyfish count -C -m 11` has it.
pub const COUNTS: &str = "total 48492\ndistinct 47379\nunique 46289\nmax 3\n";

const OPEN_MPI_OPTIONS: &str = "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo";
const HYDRA: &str = "mpiexec.hydra -iface lo";

pub fn kmer_count() -> Job {
    Job::example("kmer_count", 1).arg("-k").arg("11").arg(LAMBDA)
}

fn scenario(name: &str) -> Job {
    Job::scenario(name, 1)
}

/// The start of a command line, which takes `-n PES` and a program.
pub struct Launcher(String);

impl Launcher {
    fn open_mpi(program: &str) -> Option<Self> {
        are_installed(&[program]).then(|| Self(format!("{program} {OPEN_MPI_OPTIONS}")))
    }

    pub fn slurm(slurm: &Slurm, command: &str) -> Self {
        Self(format!("env SLURM_CONF={} {command}", slurm.file("slurm.conf").display()))
    }

    pub fn command(&self, pes: usize, job: Job) -> Job {
        let line = format!("timeout -k 5 100 {} -n {pes}", self.0);
        job.under(&line.split(' ').collect::<Vec<_>>())
    }

    /// Like [`Self::command`], on a backend that needs no MPI.
    fn launch(&self, pes: usize, job: Job) -> Job {
        self.command(pes, job.in_processes())
    }

    fn assert_jobs_work(&self) {
        for pes in [1, 4] {
            assert_eq!(self.launch(pes, kmer_count()).run().expect_success(), COUNTS);
        }
        for (name, pes, line) in [
            ("two-worlds", 3, ": 3 PEs in 3 processes\n"),
            ("start-a-child", 2, ": 2 PEs in 2 processes\n"),
        ] {
            let stdout = self.launch(pes, scenario(name)).run().expect_success();
            assert_eq!(stdout.matches(line).count(), 2, "{name}: {stdout}");
        }
        let stdout = self.launch(3, scenario("fork-and-go-on")).run().expect_success();
        assert!(stdout.ends_with(": 3 PEs in 3 processes\n"), "{stdout}");
        let ours = Job::lamrun(3).arg(Job::program(SCENARIOS)).arg("describe");
        let stdout = self.launch(2, ours).run().expect_success();
        assert_eq!(stdout.matches(": 3 PEs in 3 processes\n").count(), 2, "{stdout}");
    }

    /// `late` is the PE that a timeout blames.
    fn assert_failures_end_the_job(&self, late: Option<usize>) {
        let fail = |pes, job, words| {
            let outcome = self.launch(pes, job).run().expect_failure(words);
            assert_ne!(outcome.status.code(), Some(124), "the job hung: {outcome:#?}");
            outcome
        };
        fail(3, scenario("panic-in-main"), &["PE 1 panicked", "main gave up"]);
        fail(3, scenario("pe-is-killed"), &[]);
        fail(3, scenario("fail-unnoticed"), &["PE 1 gives up"]);

        let script = r#"[ "${PMIX_RANK-$PMI_RANK}" = 1 ] && exec sleep 200; exec "$@""#;
        let job = scenario("join").env("LAMELLAR_START_SECONDS", "3");
        let outcome = fail(2, job.under(&["sh", "-c", script, "sh"]), &[]);
        assert!(outcome.stdout.contains(&format!("join: Timeout {late:?}\n")), "{outcome:#?}");
    }
}

#[test]
fn oshrun() {
    let Some(launcher) = Launcher::open_mpi("oshrun") else { return };
    launcher.assert_jobs_work();
    launcher.assert_failures_end_the_job(Some(1));
}

#[test]
fn mpirun() {
    let Some(launcher) = Launcher::open_mpi("mpirun.openmpi") else { return };
    launcher.assert_jobs_work();
    launcher.assert_failures_end_the_job(Some(1));
}

#[test]
fn hydra() {
    if are_installed(&["mpiexec.hydra"]) {
        let launcher = Launcher(HYDRA.into());
        launcher.assert_jobs_work();
        launcher.assert_failures_end_the_job(None);
        let on_a_port = Launcher(format!("{HYDRA} -pmi-port"));
        on_a_port.launch(2, kmer_count()).run().expect_failure(&["leave out `-pmi-port`"]);
    }
}

#[test]
fn a_forked_child_does_not_hide_a_death_from_the_launcher() {
    let hydra = are_installed(&["mpiexec.hydra"]).then(|| Launcher(HYDRA.into()));
    for launcher in [hydra, Launcher::open_mpi("mpirun.openmpi")].into_iter().flatten() {
        let outcome = launcher.launch(3, scenario("fork-and-die-unnoticed")).run();
        assert!(!matches!(outcome.status.code(), Some(0 | 124)), "{}: {outcome:#?}", launcher.0);
    }
}

#[test]
fn a_library_that_is_not_pmix_is_an_error() {
    for (library, cause) in [("/no/libpmix.so", "/no/libpmix.so"), ("libc.so.6", "PMIx_Init")] {
        let job = kmer_count().env("PMIX_RANK", "0").env("LAMELLAR_PMIX_LIBRARY", library);
        job.run().expect_failure(&[cause, "libpmix2", "LAMELLAR_PMIX_LIBRARY"]);
    }
}

#[test]
fn pmix_variables_without_a_server_are_an_error() {
    if are_installed(&["mpirun.openmpi"]) {
        in_own_network(|| {
            let job = kmer_count().env("PMIX_RANK", "0").env("PMIX_NAMESPACE", "gone");
            job.run().expect_failure(&["PMIX_RANK", "PMIx_Init returned"]);
        });
    }
}

#[test]
fn srun_with_pmi2() {
    with_slurm(|slurm| {
        let launcher = Launcher::slurm(slurm, "srun --quiet --mpi=pmi2");
        launcher.assert_jobs_work();
        launcher.assert_failures_end_the_job(None);
    });
}

#[test]
fn srun_with_pmix() {
    with_slurm(|slurm| {
        let launcher = Launcher::slurm(slurm, "srun --quiet --mpi=pmix");
        launcher.assert_jobs_work();
        launcher.assert_failures_end_the_job(Some(1));
    });
}

#[test]
fn python_under_srun() {
    let Some(python) = env::var_os("LAMELLAR_TEST_PYTHON") else {
        return skip("LAMELLAR_TEST_PYTHON, which ./run-tests sets");
    };
    let primes = concat!(env!("CARGO_MANIFEST_DIR"), "/python/examples/primes.py");
    with_slurm(|slurm| {
        for plugin in ["pmi2", "pmix"] {
            let srun = Launcher::slurm(slurm, &format!("srun --quiet --mpi={plugin}"));
            let job = Job::new(python.as_ref()).arg(primes).arg("1000000");
            let stdout = srun.launch(4, job).run().expect_success();
            assert!(stdout.starts_with("78498 primes") && stdout.lines().count() == 1, "{stdout}");
        }
    });
}

#[test]
fn srun_with_no_plugin_is_an_error_unless_there_is_one_task() {
    with_slurm(|slurm| {
        let srun = Launcher::slurm(slurm, "srun --quiet --mpi=none");
        let outcome = srun.launch(2, kmer_count()).run().expect_failure(&["srun --mpi=pmix"]);
        assert_eq!(outcome.stdout, "");
        assert_eq!(srun.launch(1, kmer_count()).run().expect_success(), COUNTS);
        let apart = kmer_count().env("LAMELLAR_LAUNCHER", "none");
        assert_eq!(srun.launch(2, apart).run().expect_success().matches("max 3\n").count(), 2);
    });
}

#[test]
fn a_batch_script_is_one_process() {
    with_slurm(|slurm| {
        let (script, output) = (slurm.file("script"), slurm.file("output"));
        fs::write(&script, "#!/bin/sh\nexec \"$@\"\n").unwrap();
        let sbatch = Launcher::slurm(slurm, &format!("sbatch --wait -o {}", output.display()));
        let job = scenario("describe").under(&[script.to_str().unwrap()]);
        sbatch.launch(2, job).run().expect_success();
        let output = fs::read_to_string(output).unwrap();
        assert!(output.ends_with(": 1 PEs in 1 processes\n"), "{output}");
    });
}
