//! Jobs that meet by `RANK`, `WORLD_SIZE`, `MASTER_ADDR` and `MASTER_PORT`.

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use rustix::thread::gettid;
use tempfile::{NamedTempFile, TempDir};

use super::launchers::{COUNTS, kmer_count};
use super::own_network::{callers, in_own_network, ip, listeners, output_of};
use crate::support::{Job, PATIENCE, Running, SCENARIOS, block_until};

const PORT: u16 = 7000;
const HERE: &str = "MASTER_ADDR=127.0.0.1 MASTER_PORT=7000";
/// For a PE that is meant to time out.
const BRIEFLY: &str = "LAMELLAR_START_SECONDS=1";

/// `variables` are `NAME=value` words.
fn with(job: Job, variables: &str) -> Job {
    let pairs = variables.split_whitespace().map(|word| word.split_once('=').unwrap());
    pairs.fold(job.in_processes(), |job, (name, value)| job.env(name, value))
}

fn pe_of(scenario: &str, rank: usize, variables: &str) -> Job {
    with(Job::scenario(scenario, 1), &format!("RANK={rank} {variables}"))
}

fn pe(rank: usize, variables: &str) -> Job {
    pe_of("say-rank", rank, variables)
}

/// Starts PE 0, and waits until it listens.
fn start_listener(job: Job) -> Running {
    let before = listeners().len();
    let running = job.start();
    block_until("PE 0 listens", || listeners().len() > before);
    running
}

/// Checks that the PEs, given in order, formed one job in which each had its own rank.
#[track_caller]
fn assert_one_job(pes: impl IntoIterator<Item = Running>) {
    let outputs: Vec<_> = pes.into_iter().map(|pe| pe.finish().expect_success()).collect();
    let ranks: Vec<_> = (0..outputs.len()).map(|rank| rank.to_string()).collect();
    for (rank, output) in outputs.iter().enumerate() {
        assert!(output.ends_with(&format!("{rank} of {}\n", ranks.join(" "))), "{outputs:?}");
    }
}

#[track_caller]
fn assert_all_fail(pes: impl IntoIterator<Item = Running>, words: &str) {
    for pe in pes {
        pe.finish().expect_failure(&[words]);
    }
}

fn is_loopback(listener: &(String, u16)) -> bool {
    listener.0 == format!("{:08X}", u32::from_ne_bytes([127, 0, 0, 1]))
}

#[test]
fn each_pe_needs_only_some_of_the_variables() {
    in_own_network(|| {
        for (first, others) in [
            ("MASTER_PORT=7000", "MASTER_ADDR=localhost:7000"),
            ("", "MASTER_ADDR=127.0.0.1"),
            ("MASTER_ADDR=::1 MASTER_PORT=7000", "MASTER_ADDR=[::1]:7000"),
            ("LAMELLAR_JOB_KEY=k", "LAMELLAR_JOB_KEY=k MASTER_ADDR=127.0.0.1"),
        ] {
            let first = with(kmer_count(), &format!("RANK=0 WORLD_SIZE=3 {first}")).start();
            let others = [1, 2].map(|rank| with(kmer_count(), &format!("RANK={rank} {others}")));
            let others = others.map(Job::start);
            assert_eq!(first.finish().expect_success(), COUNTS);
            assert_eq!(others.map(|pe| pe.finish().expect_success()), ["", ""]);
        }
    });
}

#[test]
fn workers_may_start_first_and_in_any_order() {
    in_own_network(|| {
        // Each is known to have called in vain before the next starts.
        let decoy = TcpListener::bind(("127.0.0.1", PORT)).unwrap();
        let mut started = 0;
        let [two, three, one] = [2, 3, 1].map(|rank| {
            let worker = pe(rank, HERE).start();
            started += 1;
            block_until("the worker calls", || callers(PORT) == started);
            worker
        });
        drop(decoy);
        block_until("the port is free", || listeners().is_empty());
        assert_one_job([pe(0, &format!("{HERE} WORLD_SIZE=4")).start(), one, two, three]);
    });
}

#[test]
fn second_worlds_children_and_failures_behave_as_under_a_launcher() {
    in_own_network(|| {
        let run = |scenario| {
            let start = |rank| pe_of(scenario, rank, &format!("{HERE} WORLD_SIZE=3")).start();
            [0, 1, 2].map(start).map(Running::finish)
        };
        let [worlds, ..] = run("two-worlds").map(|pe| pe.expect_success());
        assert_eq!(worlds.matches(": 3 PEs in 3 processes\n").count(), 2, "{worlds}");
        for child in run("start-a-child").map(|pe| pe.expect_success()) {
            assert!(child.ends_with(": 2 PEs in 2 processes\n"), "{child}");
        }
        for pe in run("panic-in-main") {
            pe.expect_failure(&["PE 1", "main gave up"]);
        }
    });
}

#[test]
fn a_pe_that_never_starts_is_named() {
    in_own_network(|| {
        let variables = format!("{HERE} WORLD_SIZE=4");
        let [first, second] = [0, 1].map(|rank| pe(rank, &variables).start());
        block_until("PE 1 has called", || callers(PORT) == 1);
        let impatient = pe(3, &format!("{variables} {BRIEFLY}")).start();
        assert_all_fail([first, second, impatient], "PE 2 did not join within 1s");

        pe(1, &format!("{HERE} {BRIEFLY}")).run().expect_failure(&["PE 0", "port 7000"]);
    });
}

#[test]
fn an_impossible_claim_fails_every_pe() {
    in_own_network(|| {
        for (rank, size, words) in [
            (1, 4, "two processes claim to be PE 1"),
            (4, 4, "PE 4 is out of range in a job of 4"),
            (3, 5, "is 4 on PE 0 and 5 on PE 3"),
        ] {
            let start = |rank, size| pe(rank, &format!("{HERE} WORLD_SIZE={size}")).start();
            let honest = [0, 1, 2].map(|rank| start(rank, 4));
            block_until("the honest PEs have called", || callers(PORT) == 2);
            assert_all_fail([start(rank, size)].into_iter().chain(honest), words);
        }
    });
}

#[test]
fn eight_jobs_share_the_default_ports() {
    in_own_network(|| {
        let variables = |job| format!("MASTER_ADDR=127.0.0.1 LAMELLAR_JOB_KEY=key-{job}");
        // All eight listen at once, and their sizes differ, so a stray worker would show.
        let size = |job| 2 + job % 2;
        let first = |job| pe(0, &format!("{} WORLD_SIZE={}", variables(job), size(job)));
        let mut jobs: Vec<_> = (0..8).map(|job| vec![start_listener(first(job))]).collect();
        first(0).run().expect_failure(&["two processes claim to be PE 0"]);
        for (job, pes) in jobs.iter_mut().enumerate().rev() {
            pes.extend((1..size(job)).map(|rank| pe(rank, &variables(job)).start()));
        }
        for job in jobs {
            assert_one_job(job);
        }
    });
}

#[test]
fn a_named_port_in_use_is_an_error() {
    in_own_network(|| {
        let _taken = TcpListener::bind(("127.0.0.1", PORT)).unwrap();
        // An error that waited for the limit would outlast the test's own.
        let first = pe(0, &format!("{HERE} WORLD_SIZE=2 LAMELLAR_START_SECONDS=9999"));
        first.run().expect_failure(&["port 7000", "in use"]);
    });
}

fn peak_kilobytes(pe: &Running) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", pe.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    peak.trim_end_matches("kB").trim().parse().unwrap()
}

/// Has strangers call `ports`, where `pes` listen. Returns those that stay silent.
fn call_as_strangers(ports: &[u16], pes: &[&Running]) -> Vec<TcpStream> {
    let peak = || pes.iter().map(|pe| peak_kilobytes(pe)).sum::<usize>();
    let (before, mut silent) = (peak(), Vec::new());
    for &port in ports {
        let call = || TcpStream::connect(("127.0.0.1", port)).unwrap();
        for _ in 0..50 {
            drop(call());
        }
        call().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
        for length in [1 << 30, u64::MAX] {
            let mut stream = call();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            stream.set_write_timeout(Some(PATIENCE)).unwrap();
            stream.write_all(&length.to_le_bytes()).unwrap();
            let refusal = io::copy(&mut io::repeat(1).take(64 << 20), &mut stream).unwrap_err();
            assert_ne!(refusal.kind(), io::ErrorKind::WouldBlock, "the stranger was kept");
        }
        let other_job = format!("MASTER_ADDR=127.0.0.1:{port} LAMELLAR_JOB_KEY=other {BRIEFLY}");
        pe(1, &other_job).run().expect_failure(&["PE 0 did not let PE 1 join"]);
        // More than a listener has room for.
        silent.extend((0..150).map(|_| call()));
    }
    assert!(peak() < before + 8000, "memory grew from {before} to {} kB", peak());
    silent
}

#[test]
fn strangers_at_the_rendezvous_do_no_harm() {
    in_own_network(|| {
        for key in ["", "LAMELLAR_JOB_KEY=ours"] {
            let variables = format!("{HERE} WORLD_SIZE=2 {key}");
            let first = start_listener(pe(0, &variables));
            let _silent = call_as_strangers(&[PORT], &[&first]);
            assert_one_job([first, pe(1, &variables).start()]);
        }
    });
}

#[test]
fn strangers_at_the_tcp_backend_do_no_harm() {
    in_own_network(|| {
        let (stdin, pause) = io::pipe().unwrap();
        let variables = format!("{HERE} WORLD_SIZE=4 LAMELLAR_BACKEND=tcp");
        let start =
            |rank| pe_of("pause-for-stdin", rank, &variables).stdin(stdin.try_clone().unwrap());
        let pes = [0, 1, 2, 3].map(|rank| start(rank).start());
        block_until("all have joined", || pes.iter().all(|pe| pe.stdout_so_far() == "joined\n"));
        assert!(listeners().iter().all(is_loopback));
        let ports: Vec<_> = listeners().iter().map(|listener| listener.1).collect();
        assert!(ports.len() == 4 && !ports.contains(&PORT), "{ports:?}");
        let _silent = call_as_strangers(&ports, &pes.each_ref());
        drop(pause);
        assert_one_job(pes);
    });
}

#[test]
fn with_no_key_only_the_same_user_gets_in() {
    in_own_network(|| {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
        let program = folder.path().join(SCENARIOS);
        let install = Command::new("install").arg(Job::program(SCENARIOS)).arg(&program).status();
        assert!(install.unwrap().success());
        // The wrapper drops the path of the program that it is given, which may be out of reach.
        let script = r#"shift; exec setpriv --reuid 65534 --regid 65534 --clear-groups "$0" "$@""#;
        let as_nobody = |job: Job| job.under(&["sh", "-c", script, program.to_str().unwrap()]);

        let variables = format!("{HERE} WORLD_SIZE=2");
        let first = start_listener(as_nobody(pe(0, &variables)));
        pe(1, &format!("{HERE} {BRIEFLY}")).run().expect_failure(&["did not let PE 1 join"]);
        assert_one_job([first, as_nobody(pe(1, &variables)).start()]);
    });
}

#[test]
fn an_address_beyond_loopback_needs_a_key() {
    in_own_network(|| {
        ip("address add 192.0.2.1/32 dev lo");
        let variables = "MASTER_ADDR=192.0.2.1 WORLD_SIZE=2";
        assert_all_fail([0, 1].map(|rank| pe(rank, variables).start()), "LAMELLAR_JOB_KEY");
        let keyed = format!("{variables} LAMELLAR_JOB_KEY=k");
        assert_one_job([0, 1].map(|rank| pe(rank, &keyed).start()));
    });
}

/// Runs `job` with its own `/etc/hosts`.
fn resolving(job: Job, hosts: &NamedTempFile) -> Job {
    let script = r#"mount --bind "$0" /etc/hosts && exec "$@""#;
    job.under(&["unshare", "--mount", "sh", "-c", script, hosts.path().to_str().unwrap()])
}

#[test]
fn a_name_that_resolves_to_loopback_serves_one_host_or_several() {
    in_own_network(|| {
        let [own_view, others_view] = ["127.0.1.1 head\n", "192.0.2.1 head\n"].map(|line| {
            let hosts = NamedTempFile::new().unwrap();
            fs::write(&hosts, line).unwrap();
            hosts
        });
        let variables = "MASTER_ADDR=head WORLD_SIZE=2";
        for first in [variables, "WORLD_SIZE=2"] {
            let first = start_listener(resolving(pe(0, first), &own_view));
            assert!(listeners().iter().all(is_loopback), "{:?}", listeners());
            assert_one_job([first, resolving(pe(1, variables), &own_view).start()]);
        }

        let keyed = "MASTER_ADDR=head WORLD_SIZE=3 LAMELLAR_JOB_KEY=k LAMELLAR_BACKEND=auto";
        let (head, mut far) = (gettid().as_raw_pid(), None);
        in_own_network(|| {
            ip(&format!("link add far type veth peer name near netns {head}"));
            let at_head = |arguments: &str| {
                let mut command = Command::new("nsenter");
                command.arg(format!("--net=/proc/{head}/ns/net")).arg("ip");
                output_of(command.args(arguments.split(' ')))
            };
            at_head("address add 192.0.2.1/24 dev near");
            at_head("link set near up");
            ip("address add 192.0.2.2/24 dev far");
            ip("link set far up");
            // The kernel takes up to a second to report a new link as running.
            block_until("both ends are up", || {
                [at_head("link show near"), ip("link show far")]
                    .iter()
                    .all(|link| link.contains("state UP"))
            });
            far = Some(resolving(pe(2, keyed), &others_view).start());
        });
        let near = [0, 1].map(|rank| resolving(pe(rank, keyed), &own_view).start());
        assert_one_job(near.into_iter().chain(far));
    });
}

#[test]
fn torchrun_keeps_its_port_and_its_runs_stay_apart() {
    in_own_network(|| {
        let store = TcpListener::bind(("127.0.0.1", PORT)).unwrap();
        let worker = |rank, more: &str| {
            let variables = format!(
                "MASTER_ADDR=head.invalid MASTER_PORT={PORT} WORLD_SIZE=2 LOCAL_WORLD_SIZE=2 \
                 TORCHELASTIC_RUN_ID=a TORCHELASTIC_RESTART_COUNT=1 {more}"
            );
            pe(rank, &variables)
        };
        for port in ["", "LAMELLAR_PORT=7001"] {
            let first = start_listener(worker(0, port));
            assert_eq!(listeners().iter().any(|listener| listener.1 == 7001), !port.is_empty());
            for other in ["MASTER_PORT=7002", "TORCHELASTIC_RUN_ID=b"] {
                let stale = worker(1, &format!("{port} {other} {BRIEFLY}"));
                stale.run().expect_failure(&["did not let PE 1 join"]);
            }
            // The agent on a node that has replaced another has counted no restart.
            let replacement = worker(1, &format!("{port} TORCHELASTIC_RESTART_COUNT=0"));
            assert_one_job([first, replacement.start()]);
        }
        store.set_nonblocking(true).unwrap();
        assert!(store.accept().is_err(), "a PE called torchrun's store");
    });
}
