//! The `mpi` backend, and `auto`'s choice of it, under each MPI.

use std::process::Command;

use super::hosts::assert_one_side_goes_on_under;
use super::launchers::{COUNTS, Launcher, kmer_count};
use super::own_network::output_of;
use super::slurm::{Slurm, with_slurm};
use crate::support::namespaces::Cluster;
use crate::support::{Job, SCENARIOS, skip};

const MPIEXEC: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mpiexec");

/// If not, this is a [`skip`].
fn is_installed(mpi: &str) -> bool {
    let works = Command::new(MPIEXEC).args([mpi, "--version"]).output().unwrap().status.success();
    if !works {
        skip(mpi);
    }
    works
}

fn assert_works_under(mpi: &str, other_library: &str) {
    if !is_installed(mpi) {
        return;
    }
    let launch = |backend, pes_per_host, job: Job| {
        let job = job.env("LAMELLAR_BACKEND", backend).env("LAMELLAR_PES_PER_HOST", pes_per_host);
        job.under(&["timeout", "-k", "5", "100", MPIEXEC, mpi, "-n", "4"])
    };
    let scenario = |name| Job::scenario(name, 1);
    for (backend, pes_per_host, used) in [
        ("mpi", "1", "mpi: "),
        ("mpi", "2", "shmem+mpi: "),
        ("mpi", "", "shmem: "),
        ("auto", "2", "shmem+mpi: "),
        ("tcp", "2", "tcp: "),
    ] {
        let stdout = launch(backend, pes_per_host, scenario("hosts")).run().expect_success();
        assert!(stdout.starts_with(used), "{backend}: {stdout}");
    }
    let without = launch("auto", "2", scenario("hosts").env("LAMELLAR_MPI_LIBRARY", "none"));
    assert!(without.run().expect_success().starts_with("shmem+tcp: "));

    assert_eq!(launch("mpi", "1", kmer_count()).run().expect_success(), COUNTS);
    launch("mpi", "2", scenario("many-worlds")).run().expect_success();
    let own = Job::example("hello", 3).env("LAMELLAR_BACKEND", "mpi");
    let stdout = own.env("LAMELLAR_MPIEXEC", &format!("{MPIEXEC} {mpi}")).run().expect_success();
    assert_eq!(stdout.matches(" of 3\n").count(), 3);

    for pes_per_host in ["", "1"] {
        let outcome = launch("mpi", pes_per_host, scenario("pe-exits-with-0")).run();
        assert!(
            outcome.stdout.contains("PeerFailed Some(1)") && outcome.status.code() != Some(124),
            "{outcome:#?}"
        );
    }

    let late = r#"[ "${PMIX_RANK-$PMI_RANK}" = 1 ] && exec sleep 200; exec "$@""#;
    let late =
        scenario("describe").env("LAMELLAR_START_SECONDS", "3").under(&["sh", "-c", late, "sh"]);
    for (job, words) in [
        (scenario("panic-in-main"), "PE 1 panicked"),
        (scenario("pe-is-killed"), ""),
        (late, "LAMELLAR_START_SECONDS"),
        (scenario("describe").env("LAMELLAR_MPI_LIBRARY", "/no/libmpi.so"), "/no/libmpi.so"),
        (scenario("describe").env("LAMELLAR_MPI_LIBRARY", "libc.so.6"), "no MPI 3 library"),
    ] {
        let outcome = launch("mpi", "1", job).run().expect_failure(&[words]);
        assert_ne!(outcome.status.code(), Some(124), "the job hung: {outcome:#?}");
    }

    // Another MPI may abort by itself, and otherwise makes each rank a job of one. It may leave files.
    let scratch = tempfile::tempdir().unwrap();
    let settings = [
        &format!("LAMELLAR_MPI_LIBRARY={other_library}"),
        &format!("TMPDIR={}", scratch.path().display()),
        "UCX_TLS=sm,self",
        "OMPI_MCA_oob_tcp_if_include=lo",
        "OMPI_MCA_btl=self",
    ];
    let job = scenario("describe").under(&[&["env"], &settings[..]].concat());
    let outcome = launch("mpi", "1", job).run().expect_failure(&[]);
    assert!(
        outcome.status.code() != Some(124) && !outcome.stdout.contains("1 PEs"),
        "{outcome:#?}"
    );
}

#[test]
fn open_mpi_4() {
    assert_works_under("open-mpi-4", "libmpich.so.12");
}

#[test]
fn open_mpi_5() {
    assert_works_under("open-mpi-5", "libmpich.so.12");
}

#[test]
fn mpich() {
    assert_works_under("mpich", "libmpi.so.40");
}

/// MPICH's ranks inherit their sockets to its launcher, and so can be moved to the hosts.
#[test]
fn one_side_of_a_split_goes_on() {
    let launch = |cluster: &Cluster, name| {
        let settings = "MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=eth0";
        // The launcher tells the survivors of a failure by SIGUSR1, which would end their shells.
        let enter = format!(
            r#"trap "" USR1; env {settings} {} host$((PMI_RANK / 2)) "$@" || echo "code $?" >&2"#,
            cluster.agent()
        );
        let ranks = (2 * cluster.num_hosts()).to_string();
        let job =
            Job::scenario(name, 1).env("LAMELLAR_BACKEND", "mpi").env("LAMELLAR_PES_PER_HOST", "");
        let job = job.env("LAMELLAR_INTERFACE", "").under(&["sh", "-c", &enter, "sh"]);
        job.under(&[
            "timeout",
            "-k",
            "5",
            "100",
            MPIEXEC,
            "mpich",
            "-disable-auto-cleanup",
            "-n",
            &ranks,
        ])
    };
    if is_installed("mpich") {
        // After a failure that it tolerates, this launcher's own code varies, so each rank's shell prints one.
        assert_one_side_goes_on_under(
            launch,
            |cluster| cluster.cut(&[0]),
            |outcome| {
                outcome.status.code() != Some(124)
                    && outcome.stderr.matches("code 1\n").count() == 2
            },
        );
    }
}

#[test]
fn survivors_of_a_death_that_the_launcher_tolerates_finish() {
    if !is_installed("open-mpi-4") {
        return;
    }
    let recovery = "--enable-recovery --mca orte_abort_on_non_zero_status 0";
    let launcher = format!("timeout -k 5 100 {MPIEXEC} open-mpi-4 {recovery} -n 4");
    for pes_per_host in ["", "1", "2"] {
        let job = Job::scenario("go-on-after-a-death", 1).env("LAMELLAR_BACKEND", "mpi");
        let job = job.env("LAMELLAR_PES_PER_HOST", pes_per_host);
        let outcome = job.under(&Vec::from_iter(launcher.split(' '))).run();
        assert_ne!(outcome.status.code(), Some(124), "the job hung: {outcome:#?}");
        assert_eq!(outcome.stdout, "going on with [0, 2, 3]\n".repeat(3), "{outcome:#?}");
    }
}

#[test]
fn between_slurms_nodes() {
    with_slurm(|slurm| assert_works_under_srun(slurm, Job::scenario("hosts", 1)));
}

/// Open MPI crashes on a message that comes while it is still in `MPI_Init`.
#[test]
fn nothing_is_sent_to_a_slurm_node_that_is_still_starting_mpi() {
    with_slurm(|slurm| {
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/suite/cluster/late_fence.c");
        output_of(slurm.command("cc -shared -fPIC -pthread -o late_fence.so").arg(source));
        let preload = format!("LD_PRELOAD={}", slurm.file("late_fence.so").display());
        assert_works_under_srun(slurm, Job::scenario("hosts", 1).under(&["env", &preload]));
    });
}

fn assert_works_under_srun(slurm: &Slurm, hosts: Job) {
    let job = hosts.env("LAMELLAR_BACKEND", "mpi");
    let job = job.env("OMPI_MCA_pml", "ob1").env("OMPI_MCA_btl", "tcp,self");
    let job = Launcher::slurm(slurm, "srun --mpi=pmix").command(4, job);
    assert_eq!(job.run().expect_success(), "shmem+mpi: [[0, 1], [2, 3]]\n");
}

#[test]
fn lamrun_names_the_launcher_to_use() {
    let job = Job::lamrun(2).arg(Job::program(SCENARIOS)).arg("describe");
    job.env("LAMELLAR_BACKEND", "mpi").run().expect_failure(&["use `mpiexec`"]);
}
