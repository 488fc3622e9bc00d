//! `lamrun --host` over hosts of two PEs each.

use super::launchers::{COUNTS, LAMBDA};
use crate::support::namespaces::{Cluster, Family};
use crate::support::{Job, Outcome, SCENARIOS, block_until};

/// What is asked for, and what the world then calls its backend.
const BACKENDS: [(&str, &str); 2] = [("auto", "shmem+tcp"), ("tcp", "tcp")];

/// To be followed by a program.
fn lamrun(cluster: &Cluster, backend: &str) -> Job {
    let [hosts, agent] = cluster.lamrun_options(2);
    Job::lamrun(2 * cluster.num_hosts())
        .arg(hosts)
        .arg(agent)
        .arg(format!("--backend={backend}"))
        .env("LAMELLAR_PES_PER_HOST", "")
        .env("LAMELLAR_INTERFACE", "")
}

fn scenario(cluster: &Cluster, backend: &str, name: &str) -> Job {
    lamrun(cluster, backend).arg(Job::program(SCENARIOS)).arg(name)
}

fn assert_counts_kmers(cluster: &Cluster) {
    for (backend, _) in BACKENDS {
        let job = lamrun(cluster, backend).arg(Job::program("kmer_count"));
        let report = job.arg("-k").arg("11").arg(LAMBDA).run().expect_success();
        assert_eq!(report, COUNTS, "{backend}");
    }
}

#[test]
fn kmer_count_is_right_over_ipv4() {
    let Some(cluster) = Cluster::new(3, Family::V4) else { return };
    assert_counts_kmers(&cluster);
}

#[test]
fn kmer_count_is_right_over_ipv6_alone() {
    let Some(cluster) = Cluster::new(3, Family::V6) else { return };
    assert_counts_kmers(&cluster);
}

#[test]
fn a_job_of_128_pes_on_16_hosts_counts_kmers_and_words() {
    let Some(cluster) = Cluster::new(16, Family::V4) else { return };
    let [hosts, agent] = cluster.lamrun_options(8);
    let job = |name| {
        Job::lamrun(128).arg(&hosts).arg(&agent).arg("--backend=tcp").arg(Job::program(name))
    };
    let report = job("kmer_count").arg("-k").arg("11").arg(LAMBDA).run().expect_success();
    assert_eq!(report, COUNTS);

    let text = tempfile::NamedTempFile::new().unwrap();
    let lines = (0..100_000).map(|line| format!("w{} every\n", line % 20_000));
    std::fs::write(&text, String::from_iter(lines)).unwrap();
    let report = job("word_count").arg("--top=1").arg(text.path()).run().expect_success();
    assert_eq!(report, "words 200000\ndistinct 20001\n100000 every\n");
}

#[test]
fn namespaces_count_as_hosts() {
    let Some(cluster) = Cluster::new(3, Family::V4) else { return };
    for (backend, name) in BACKENDS {
        let stdout = scenario(&cluster, backend, "hosts").run().expect_success();
        assert_eq!(stdout, format!("{name}: [[0, 1], [2, 3], [4, 5]]\n"));
    }
}

#[test]
fn atomics_on_one_word_lose_no_update() {
    let Some(cluster) = Cluster::new(3, Family::V4) else { return };
    for (backend, _) in BACKENDS {
        let stdout = scenario(&cluster, backend, "draw-tickets").run().expect_success();
        assert_eq!(stdout, "3000 different tickets, and the next is 3000\n", "{backend}");
    }
}

#[test]
fn a_docker_bridge_with_the_same_address_everywhere_is_passed_over() {
    // Over IPv6, the decoy is the only IPv4 address.
    for family in [Family::V4, Family::V6] {
        let Some(cluster) = Cluster::new(3, family) else { return };
        let add_decoy = "ip link add docker0 type veth peer name container
            ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up; ip link set container up";
        for host in 0..3 {
            cluster.run_on(host, add_decoy);
        }
        let is_up = |host| cluster.run_on(host, "ip link show docker0").contains("state UP");
        block_until("the decoys are up", || (0..3).all(is_up));
        assert_counts_kmers(&cluster);
        let job = scenario(&cluster, "auto", "hosts").env("LAMELLAR_INTERFACE", "docker0");
        job.run().expect_failure(&["\"docker0\", which other hosts cannot reach"]);
    }
}

#[test]
fn an_unknown_interface_is_refused_with_the_real_ones() {
    let Some(cluster) = Cluster::new(3, Family::V4) else { return };
    let job = |interface| scenario(&cluster, "auto", "hosts").env("LAMELLAR_INTERFACE", interface);
    let real = format!("eth0 ({})", cluster.address(0));
    job("ib9").run().expect_failure(&["LAMELLAR_INTERFACE is \"ib9\"", &real]);
    job("eth0").run().expect_success();
}

#[test]
fn shmem_across_hosts_is_refused() {
    let Some(cluster) = Cluster::new(3, Family::V4) else { return };
    scenario(&cluster, "shmem", "hosts").run().expect_failure(&["shmem", "PE 2", "host"]);
}

#[test]
fn a_killed_pe_is_named_on_every_host() {
    let Some(cluster) = Cluster::new(3, Family::V4) else { return };
    for (backend, _) in BACKENDS {
        let outcome = scenario(&cluster, backend, "pe-is-killed").run();
        let outcome = outcome.expect_failure(&["lamrun: PE 1 on host0 was killed by SIGKILL\n"]);
        assert_eq!(outcome.status.code(), Some(137));
        assert_eq!(outcome.stdout.matches(": PeerFailed Some(1)\n").count(), 25, "{outcome:#?}");
    }
}

/// Checks who goes on once `split` has parted host 0 from the rest.
fn assert_one_side_goes_on(split: impl Fn(&Cluster)) {
    for (backend, _) in BACKENDS {
        let launch = |cluster: &Cluster, name| {
            lamrun(cluster, backend).arg("--keep-going").arg(Job::program(SCENARIOS)).arg(name)
        };
        assert_one_side_goes_on_under(launch, &split, |outcome| !outcome.status.success());
    }
}

/// `launch` gives a job that runs a scenario on two PEs of each host, and outlives their failures.
pub fn assert_one_side_goes_on_under(
    launch: impl Fn(&Cluster, &'static str) -> Job,
    split: impl Fn(&Cluster),
    have_losers_failed: fn(&Outcome) -> bool,
) {
    let splits: [(usize, &[usize]); 2] = [(3, &[2, 3, 4, 5]), (2, &[0, 1])];
    for (num_hosts, winners) in splits {
        let Some(cluster) = Cluster::new(num_hosts, Family::V4) else { return };
        let job = launch(&cluster, "go-on-after-a-split").env("LAMELLAR_PEER_SECONDS", "2").start();
        block_until("all have met", || job.stdout_so_far().lines().count() == 2 * num_hosts);
        split(&cluster);
        let outcome = job.finish();
        assert!(have_losers_failed(&outcome), "{outcome:#?}");
        let expected = format!("going on with {winners:?}\n").repeat(winners.len());
        let lines = outcome.stdout.split_inclusive('\n').filter(|line| line.starts_with("going"));
        assert_eq!(String::from_iter(lines), expected, "{outcome:#?}");
        assert_eq!(outcome.stderr.matches("NoQuorum").count(), 2, "{outcome:#?}");
    }
}

#[test]
fn one_side_of_a_split_goes_on_and_the_other_fails() {
    assert_one_side_goes_on(|cluster| cluster.cut(&[0]));
}

#[test]
fn one_side_of_a_rejecting_firewall_goes_on_and_the_other_fails() {
    if Cluster::new(0, Family::V4).is_some_and(|cluster| cluster.has_firewalls()) {
        assert_one_side_goes_on(|cluster| cluster.reject(0, "tcp reset"));
    }
}

#[test]
fn a_host_that_is_cut_off_is_named_by_the_others() {
    for (backend, _) in BACKENDS {
        let Some(cluster) = Cluster::new(3, Family::V4) else { return };
        let job = scenario(&cluster, backend, "meet-until-failure");
        let job = job.env("LAMELLAR_PEER_SECONDS", "2").start();
        block_until("all have met", || job.stdout_so_far().matches("met\n").count() == 6);
        cluster.cut(&[2]);
        let outcome = job.finish().expect_failure(&["LAMELLAR_PEER_SECONDS"]);
        for pe in 0..4 {
            let blames =
                |lost| outcome.stdout.contains(&format!("PE {pe}: PeerFailed Some({lost})"));
            assert!(blames(4) || blames(5), "{backend}: {outcome:#?}");
        }
    }
}

/// The PE that detects it needs new connections to tell the rest, while those that it has told leave.
#[test]
fn a_mismatch_reaches_every_host_before_the_exits_that_it_causes() {
    for _ in 0..15 {
        let job = Job::scenario("skip-barrier", 16).env("LAMELLAR_BACKEND", "auto");
        let outcome = job.env("LAMELLAR_PES_PER_HOST", "2").run().expect_failure(&["barrier"]);
        assert_eq!(outcome.stdout.matches("barrier: Mismatch").count(), 15, "{outcome:#?}");
    }
}
