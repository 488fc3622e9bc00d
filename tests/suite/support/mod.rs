//! What several topics need.

mod counter;
pub mod data;
mod folder;
mod job;
pub mod namespaces;
pub mod programs;

use std::fmt::Debug;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

pub use counter::Counter;
pub use folder::Folder;
pub use job::{Job, Outcome, Running, SCENARIOS};
use lamellar::time::timeout;
use lamellar::{Error, ErrorKind, Team, World};

/// How long a test waits for something that should take milliseconds.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// A file of the real inputs, which are not ours to commit. A test that reads one is ignored, and
/// has `real_data` in its name, by which `.ci/run` knows it.
#[track_caller]
pub fn real_input(name: &str) -> PathBuf {
    let folder = env::var_os("LAMELLAR_TEST_DATA").filter(|folder| !folder.is_empty());
    let path = Path::new(&folder.expect("this test needs LAMELLAR_TEST_DATA")).join(name);
    assert!(path.is_file(), "this test needs {}", path.display());
    path
}

/// Says that a test is left out for want of `what`, or fails if `LAMELLAR_TEST_SKIP_NOTHING` is set.
#[track_caller]
pub fn skip(what: &str) {
    assert!(env::var_os("LAMELLAR_TEST_SKIP_NOTHING").is_none(), "this test needs {what}");
    let test = thread::current();
    // Unlike `eprintln!`, this shows although the test passes.
    let line = format!("skipped {}: it needs {what}\n", test.name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

/// If not, this is a [`skip`].
pub fn are_installed(programs: &[&str]) -> bool {
    let path = env::var_os("PATH").unwrap();
    let is_installed = |name: &str| env::split_paths(&path).any(|dir| dir.join(name).exists());
    if let Some(missing) = programs.iter().find(|name| !is_installed(name)) {
        skip(missing);
        return false;
    }
    true
}

/// A size that is smaller in a debug build. CI also runs the suite optimised, and so at full size.
pub const fn scaled(debug: usize, optimised: usize) -> usize {
    if cfg!(debug_assertions) { debug } else { optimised }
}

/// Whether the tests run on an RDMA device.
pub fn is_on_verbs() -> bool {
    env::var("LAMELLAR_OFI_PROVIDER").is_ok_and(|provider| provider == "verbs")
}

/// The number in `variable`, or `usual` if that is unset.
pub fn setting_or(variable: &str, usual: u64) -> u64 {
    env::var(variable).map_or(usual, |text| text.parse().expect(variable))
}

pub fn is_running(pid: i32) -> bool {
    // An orphan stays a zombie in a container whose first process reaps nothing. Its main thread
    // can be one while another, in `fsync`, still holds its files and their locks.
    fs::read_to_string(format!("/proc/{pid}/status"))
        .is_ok_and(|status| !(status.contains("State:\tZ") && status.contains("Threads:\t1\n")))
}

pub fn next_pe(team: &Team) -> usize {
    (team.my_pe() + 1) % team.num_pes()
}

pub fn previous_pe(team: &Team) -> usize {
    (team.my_pe() + team.num_pes() - 1) % team.num_pes()
}

/// A team of the same PEs in reverse, which a test may break without failing the world's shutdown.
pub async fn reversed(team: &Team) -> lamellar::Result<Team> {
    team.split(0, team.num_pes() - team.my_pe()).await
}

/// Polls `future` for a while, in which it must not finish.
pub async fn assert_waits(future: impl Future<Output: Debug>) {
    expect_error(timeout(Duration::from_millis(50), future).await, ErrorKind::Timeout, "");
}

/// Makes two tests of an `async fn(World)`: long slices are pulled in one, and sent in the other.
/// The time limit leaves room for Valgrind.
macro_rules! with_and_without_rdma {
    (pes = $pes:tt, $(#[$attribute:meta])* $test:ident) => {
        mod $test {
            use lamellar::{Result, World};

            #[lamellar::test(pes = $pes, timeout = 600, builder = World::builder().rdma(true))]
            $(#[$attribute])*
            async fn with_rdma(world: World) -> Result<()> {
                super::$test(world).await
            }

            #[lamellar::test(pes = $pes, timeout = 600, builder = World::builder().rdma(false))]
            $(#[$attribute])*
            async fn without_rdma(world: World) -> Result<()> {
                super::$test(world).await
            }
        }
    };
}
pub(crate) use with_and_without_rdma;

/// Blocks the thread, without a call to the runtime, until `condition` holds.
#[track_caller]
pub fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Builds a world by hand on each of `pes` threads, and runs `main` there.
pub fn with_own_worlds(pes: usize, main: fn(World) -> lamellar::Result<()>) {
    let (sender, results) = std::sync::mpsc::channel();
    for transport in lamellar::lamellae::local::mesh(pes).unwrap() {
        let sender = sender.clone();
        thread::spawn(move || {
            sender.send(World::builder().lamellae(transport).build().and_then(main))
        });
    }
    drop(sender);
    for _ in 0..pes {
        results.recv_timeout(PATIENCE).expect("a PE panicked or hangs").unwrap();
    }
}

/// Checks that `result` is an error of this `kind` whose text has `words` in it.
#[track_caller]
pub fn expect_error<T: Debug>(result: lamellar::Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.expect_err("this should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
    error
}
