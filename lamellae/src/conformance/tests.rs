//! The suite against the transports between processes.

use std::io::Write;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, Mutex};
use std::thread;
use std::time::Duration;

use super::run;
use crate::auto;
use crate::contract::{Bootstrap, Config, Lamellae, Result};
use crate::transports::{shmem, tcp};

/// A job whose PEs are threads.
struct Threads<'a> {
    my_pe: usize,
    board: &'a Mutex<Vec<Vec<u8>>>,
    threads: &'a Barrier,
}

/// Counts the gathers of another bootstrap.
struct Counted<'a>(&'a dyn Bootstrap, AtomicUsize);

impl Bootstrap for Counted<'_> {
    fn my_pe(&self) -> usize {
        self.0.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.0.num_pes()
    }

    fn all_gather(&self, mine: &[u8], limit: Duration) -> Result<Vec<Vec<u8>>> {
        self.1.fetch_add(1, Relaxed);
        self.0.all_gather(mine, limit)
    }
}

#[test]
fn a_job_of_any_size_starts_in_the_same_few_gathers() {
    for (num_pes, pes_per_host, gathers) in [(2, 2, 3), (12, 12, 3), (4, 2, 8), (12, 3, 8)] {
        let config = Config {
            pes_per_host: pes_per_host.try_into().ok(),
            ofi_provider: Some("none".into()),
            ..Config::default()
        };
        let ends = connect_threads(num_pes, &config, |job, config| {
            let job = Counted(job, AtomicUsize::new(0));
            Ok((auto::connect(&job, config)?, job.1.into_inner()))
        });
        assert!(ends.iter().all(|(_, count)| *count == gathers), "{num_pes} PEs: {}", ends[0].1);
    }
}

impl Bootstrap for Threads<'_> {
    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.board.lock().unwrap().len()
    }

    fn all_gather(&self, mine: &[u8], _: Duration) -> Result<Vec<Vec<u8>>> {
        self.board.lock().unwrap()[self.my_pe] = mine.to_vec();
        self.threads.wait();
        let all = self.board.lock().unwrap().clone();
        self.threads.wait();
        Ok(all)
    }
}

/// Runs the suite on PEs that `connect` joins.
pub(crate) fn run_on_threads<L: Lamellae>(
    config: &Config,
    connect: impl Fn(&dyn Bootstrap, &Config) -> Result<L> + Sync,
) {
    run(|num_pes| connect_threads(num_pes, config, &connect));
}

/// Runs the checks for a job of this size, as one of its processes.
pub(crate) fn run_in_process<L: Lamellae>(job: &'static dyn Bootstrap, connect: impl Fn() -> L) {
    for (name, _, check) in super::checks::<L>().into_iter().filter(|it| it.1 == job.num_pes()) {
        let barrier = std::sync::Arc::new(move || drop(job.all_gather(&[], super::LIMIT).unwrap()));
        check(super::End::new(connect(), job.my_pe(), job.num_pes(), barrier, Default::default()));
        println!("passed: {name}");
    }
}

pub(crate) fn connect_threads<L: Send>(
    num_pes: usize,
    config: &Config,
    connect: impl Fn(&dyn Bootstrap, &Config) -> Result<L> + Sync,
) -> Vec<L> {
    let (board, threads) = (&Mutex::new(vec![Vec::new(); num_pes]), &Barrier::new(num_pes));
    let connect = &connect;
    thread::scope(|scope| {
        let join = |my_pe| scope.spawn(move || connect(&Threads { my_pe, board, threads }, config));
        let joining: Vec<_> = (0..num_pes).map(join).collect();
        joining.into_iter().map(|pe| pe.join().unwrap().unwrap()).collect()
    })
}

#[test]
fn shmem_conforms() {
    run_on_threads(&Config::default(), shmem::connect);
}

#[test]
fn tcp_conforms() {
    run_on_threads(&Config::default(), tcp::connect);
}

#[test]
fn tcp_conforms_over_ipv6() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("skipped: this host has no IPv6 loopback");
    }
    run_on_threads(&Config { interface: Some("::1".into()), ..Config::default() }, tcp::connect);
}

#[test]
fn shmem_beside_tcp_conforms() {
    run_on_threads(&Config { pes_per_host: 2.try_into().ok(), ..Config::default() }, auto::connect);
}

/// Says that a test is left out for want of `what`, or fails if `LAMELLAR_TEST_SKIP_NOTHING` is set.
pub(crate) fn skip(what: &str) {
    assert!(std::env::var_os("LAMELLAR_TEST_SKIP_NOTHING").is_none(), "this test needs {what}");
    // Not `eprintln`, which the harness captures.
    let _ = writeln!(std::io::stderr(), "skipped a test that needs {what}");
}
