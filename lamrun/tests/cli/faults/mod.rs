//! What the transports make of real kills, stops and cuts, in jobs that keep going.

mod forks;
mod kills;
#[path = "../../../../tests/suite/support/namespaces.rs"]
#[expect(dead_code, reason = "the runtime's tests use the rest")]
mod namespaces;
mod pe;
mod splits;

use std::collections::BTreeSet;
use std::process::Command;
use std::{env, fs, thread};

use lamellae::bootstrap::Alone;
use lamellae::{Config, ofi};
use rustix::process::{Pid, Signal, kill_process};

use crate::hosts::Scratch;
use crate::support::{Running, eventually as block_until, lamrun, skip, this_test};

const ALL: &[&str] = &["shmem", "tcp", "ofi", "shmem+tcp", "shmem+ofi"];
const KILLED: i32 = 137;

/// `lamrun` for each of the transports `names` that can run here, and for `ofi` with libfabric 2 as
/// well. A PE plays its part instead.
fn launchers(names: &[&'static str]) -> impl Iterator<Item = Command> {
    pe::play();
    let mut choices = Vec::from_iter(names.iter().map(|&name| (name, None)));
    if names.contains(&"ofi") {
        if ofi::connect(&Alone, &Config::default()).is_err() {
            skip("libfabric");
            choices.retain(|(name, _)| !name.ends_with("ofi"));
        }
        match env::var_os("LAMELLAR_TEST_LIBFABRIC_2") {
            None => skip("libfabric 2 (LAMELLAR_TEST_LIBFABRIC_2 names its folder)"),
            folder => choices.push(("ofi", folder)),
        }
    }
    choices.into_iter().map(|(name, folder)| {
        // Shown if the test fails.
        println!("on {name}, with libraries from {folder:?}");
        let mut command = lamrun("--keep-going --timeout 120");
        command.args(["-x", &format!("{}={name}", pe::TRANSPORT)]);
        command.envs(folder.map(|folder| ("LD_LIBRARY_PATH", folder)));
        command
    })
}

/// Runs `trial` with all the [`launchers`] at once, for trials that mostly wait.
fn at_once(names: &[&'static str], trial: impl Fn(Command) + Sync) {
    // The PEs find their test by the thread's name.
    let name = thread::current().name().unwrap().to_owned();
    thread::scope(|scope| {
        for lamrun in launchers(names) {
            thread::Builder::new()
                .name(name.clone())
                .spawn_scoped(scope, || trial(lamrun))
                .unwrap();
        }
    });
}

/// A job of [`pe::play`].
struct Trial {
    job: Running,
    signs: Scratch,
    pids: Vec<Pid>,
}

impl Trial {
    /// Returns once every PE has joined. Each of `settings` is a variable of [`pe`] and its value.
    fn start(mut lamrun: Command, num_pes: usize, settings: &[(&str, usize)]) -> Self {
        let signs = Scratch::new();
        for (name, value) in settings {
            lamrun.args(["-x", &format!("{name}={value}")]);
        }
        lamrun.args(["-x", &format!("{}={}", pe::SIGNS, signs.0.display())]);
        let mut job = Running::start(lamrun.arg(format!("-n={num_pes}")).args(this_test()));
        let mut joined = numbers(&job.stdout.wait_for(num_pes, "joined"), "joined");
        joined.sort();
        let pids = joined.iter().map(|line| Pid::from_raw(line[1] as i32).unwrap()).collect();
        Self { job, signs, pids }
    }

    fn await_connections(&mut self) {
        self.job.stdout.wait_for(self.pids.len(), "connected");
    }

    fn signal(&self, pe: usize, signal: Signal) {
        kill_process(self.pids[pe], signal).unwrap();
    }

    fn put_up(&self, sign: &str) {
        fs::write(self.signs.0.join(sign), "").unwrap();
    }

    fn take_down(&self, sign: &str) {
        fs::remove_file(self.signs.0.join(sign)).unwrap();
    }

    /// Waits until `is_final` holds for whom each PE takes to be alive.
    fn await_views(&mut self, is_final: impl Fn(&[BTreeSet<usize>]) -> bool) {
        let mut views = vec![BTreeSet::from_iter(0..self.pids.len()); self.pids.len()];
        let mut count = 0;
        while !is_final(&views) {
            let losses = numbers(&self.job.stdout.wait_for(count + 1, "lost"), "lost");
            for loss in &losses {
                views[loss[0]].remove(&loss[1]);
            }
            count = losses.len();
        }
    }

    /// Waits until the PEs of each of `groups` have lost all but each other.
    fn await_groups(&mut self, groups: &[&[usize]]) {
        self.await_views(|views| {
            groups.iter().all(|group| {
                group.iter().all(|&pe| views[pe].iter().all(|other| group.contains(other)))
            })
        });
    }

    /// Checks that the job ends with `code`, and returns the groups of PEs that could still talk.
    fn finish_in_groups(self, code: i32) -> BTreeSet<BTreeSet<usize>> {
        self.put_up(pe::FINISH);
        let job = self.job.finish();
        // Shown if the test fails.
        println!("{}{}", job.stdout, job.stderr);
        assert_eq!(job.code, Some(code));
        // The trials that kill cut nothing, and the others must succeed.
        let wrong = if code == 0 { "exited" } else { "unreachable" };
        assert!(!job.stdout.contains(&format!(": {wrong}, ")), "a PE was reported as {wrong}");
        let endings = numbers(&job.stdout, "ended");
        let groups: BTreeSet<BTreeSet<_>> =
            endings.iter().map(|ending| ending.iter().copied().collect()).collect();
        assert_eq!(groups.iter().flatten().count(), endings.len(), "the PEs disagree");
        groups
    }

    fn finish(self, code: i32, groups: &[&[usize]]) {
        let expected = groups.iter().map(|group| group.iter().copied().collect()).collect();
        assert_eq!(self.finish_in_groups(code), expected);
    }
}

/// The numbers after `word` in each line that starts with it, up to any colon.
fn numbers(output: &str, word: &str) -> Vec<Vec<usize>> {
    let lines = output.lines().filter_map(|line| line.strip_prefix(word)?.split(':').next());
    lines.map(|line| line.split_whitespace().map(|word| word.parse().unwrap()).collect()).collect()
}
