//! `lamrun` and programs in the scripts and shells of a real Slurm.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::{env, fs};

use super::own_network::output_of;
use super::slurm::{Slurm, with_slurm};
use crate::support::{Job, SCENARIOS, block_until, programs};

/// Runs `line` with `lamrun` and the examples on the path.
fn run(slurm: &Slurm, line: &str) -> String {
    let ours =
        [programs::lamrun(), Job::program(SCENARIOS)].map(|it| it.parent().unwrap().to_owned());
    let path =
        env::join_paths(ours.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())));
    let mut command = slurm.command("timeout -k 5 100 sh -c");
    output_of(command.arg(line).env("PATH", path.unwrap()).env_remove("LAMELLAR_BACKEND"))
}

fn write_script(slurm: &Slurm, name: &str, text: &str) {
    fs::write(slurm.file(name), text).unwrap();
    fs::set_permissions(slurm.file(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn read(slurm: &Slurm, name: &str) -> String {
    fs::read_to_string(slurm.file(name)).unwrap_or_default()
}

#[test]
fn lamrun_fills_the_jobs_nodes() {
    with_slurm(|slurm| {
        let script = "#!/bin/sh -e
            lamrun sh -c 'echo $LAMELLAR_MY_PE@$(hostname)' | sort | xargs
            lamrun scenarios hosts
            lamrun -N 1 scenarios hosts
            lamrun scenarios pe-is-killed 2>&1 >/dev/null | grep ^lamrun:.PE";
        write_script(slurm, "script", script);
        run(slurm, "sbatch --wait -o output -e errors -N 3 -n 5 script");
        let expected = "0@node1 1@node1 2@node2 3@node2 4@node3\n\
                        shmem+tcp: [[0, 1], [2, 3], [4]]\n\
                        tcp: [[0], [1], [2]]\n\
                        lamrun: PE 1 on node1 was killed by SIGKILL\n";
        assert_eq!(read(slurm, "output"), expected);
    });
}

#[test]
fn programs_work_in_the_shell_of_srun() {
    with_slurm(|slurm| {
        let typed =
            "exec >output 2>&1; LAMELLAR_PES=2 hello; scenarios panic-in-main >/dev/null 2>&1
            hello; lamrun scenarios hosts; exit\n";
        fs::write(slurm.file("typed"), typed).unwrap();
        for plugin in ["none", "pmi2", "pmix"] {
            let srun = format!("srun --mpi={plugin} -N 2 -n 4 --pty bash --norc");
            run(slurm, &format!("script -qc '{srun}' /dev/null <typed"));
            let output = read(slurm, "output");
            for line in ["PE 1 of 2", "PE 0 of 1", "shmem+tcp: [[0, 1], [2, 3]]"] {
                assert!(output.contains(line), "{plugin}: no {line:?} in {output}");
            }
        }
    });
}

/// The number after `words` in the output of the job `id`, once it is there.
fn wait_for(slurm: &Slurm, id: usize, words: &str) -> u64 {
    let find = || {
        let output = read(slurm, &format!("slurm-{id}.out"));
        output.split_once(words)?.1.split_once('\n')?.0.parse().ok()
    };
    block_until(&format!("job {id} says {words:?}"), || find().is_some());
    find().unwrap()
}

#[test]
fn the_manuals_script_saves_on_the_warning_and_resumes() {
    let manual = include_str!("../../../docs/slurm.md");
    let script = manual.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    // The second job ends soon after the place where the first has saved.
    let collatz = r#"#!/bin/sh
        exec collatz $1 $2 $(awk -v last=$3 '/^saved/ { last = $3 + 1000 } END { print last }' slurm-1.out)"#;
    with_slurm(|slurm| {
        write_script(slurm, "script", script);
        write_script(slurm, "collatz", collatz);
        run(slurm, "sbatch script");
        assert_eq!(wait_for(slurm, 1, "starting after "), 0);
        run(slurm, "scancel --signal=USR1 1");
        let saved = wait_for(slurm, 1, "saved after ");
        assert_eq!(wait_for(slurm, 2, "starting after "), saved);
        block_until("there is a result", || read(slurm, "result").ends_with('\n'));

        let mut counts = BTreeMap::<usize, u64>::new();
        for start in 1..=saved + 1000 {
            let next = |&it: &u64| (it > 1).then(|| if it % 2 == 0 { it / 2 } else { 3 * it + 1 });
            *counts.entry(std::iter::successors(Some(start), next).count() - 1).or_default() += 1;
        }
        let most = format!("{} of {} numbers", counts.values().max().unwrap(), saved + 1000);
        assert!(read(slurm, "result").starts_with(&most), "{most}: {}", read(slurm, "result"));
    });
}

#[test]
fn a_warning_to_the_script_reaches_the_pes_through_lamrun() {
    with_slurm(|slurm| {
        write_script(
            slurm,
            "script",
            "#!/bin/sh\nexec lamrun collatz --checkpoint state 100000000000",
        );
        run(slurm, "sbatch -n 6 script");
        wait_for(slurm, 1, "starting after ");
        run(slurm, "scancel --batch --signal=USR1 1");
        assert!(wait_for(slurm, 1, "saved after ") > 0);
    });
}
