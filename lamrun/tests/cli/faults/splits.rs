//! Hosts, made of network namespaces, that lose each other.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::namespaces::{Cluster, Family};
use super::pe::{BE_BUSY, FINISH, PEER_SECONDS, TALKERS};
use super::{KILLED, Trial, at_once, launchers};
use crate::support::{eventually, is_alive};

const NETWORKS: &[&str] = &["tcp", "ofi", "shmem+tcp", "shmem+ofi"];
const SILENCE: Duration = Duration::from_secs(2);

/// For each network, runs `test` on a job with two PEs on each host.
fn on_hosts(num_hosts: usize, talkers: usize, test: impl Fn(&Cluster, Trial) + Sync) {
    on_networks(NETWORKS, num_hosts, talkers, test);
}

fn on_networks(
    networks: &[&'static str],
    num_hosts: usize,
    talkers: usize,
    test: impl Fn(&Cluster, Trial) + Sync,
) {
    at_once(networks, |mut lamrun| {
        let Some(cluster) = Cluster::new(num_hosts, Family::V4) else { return };
        lamrun.args(cluster.lamrun_options(2));
        let settings = [(PEER_SECONDS, SILENCE.as_secs() as usize), (TALKERS, talkers)];
        let mut trial = Trial::start(lamrun, 2 * num_hosts, &settings);
        if talkers > 0 {
            trial.await_connections();
        }
        test(&cluster, trial);
    });
}

/// From now on the packets from host `from` to host `to` go to a hardware address that nobody has.
fn misdirect(cluster: &Cluster, from: usize, to: usize) {
    let address = cluster.address(to);
    cluster.run_on(from, &format!("ip neighbour replace {address} lladdr 2:0:0:0:0:1 dev eth0"));
}

#[test]
fn a_host_that_is_cut_off_stays_lost_when_it_comes_back() {
    on_hosts(3, 6, |cluster, mut trial| {
        let groups: &[&[usize]] = &[&[0, 1, 4, 5], &[2, 3]];
        cluster.cut(&[1]);
        trial.await_groups(groups);
        cluster.cut(&[]);
        sleep(SILENCE);
        trial.finish(0, groups);
    });
}

#[test]
fn each_half_of_a_split_goes_on_alone_though_it_was_idle() {
    on_hosts(4, 0, |cluster, mut trial| {
        let groups: &[&[usize]] = &[&[0, 1, 4, 5], &[2, 3, 6, 7]];
        cluster.cut(&[1, 3]);
        trial.await_groups(groups);
        trial.finish(0, groups);
    });
}

/// Both sides would go on, if either took the other for dead.
fn split_by_firewall(networks: &[&'static str], talkers: usize, answer: &str) {
    on_networks(networks, 2, talkers, |cluster, mut trial| {
        if !cluster.has_firewalls() {
            return trial.finish(0, &[&[0, 1, 2, 3]]);
        }
        let groups: &[&[usize]] = &[&[0, 1], &[2, 3]];
        cluster.reject(1, answer);
        trial.await_groups(groups);
        trial.finish(0, groups);
    });
}

#[test]
fn a_firewall_that_resets_busy_connections_is_no_death() {
    split_by_firewall(NETWORKS, 4, "tcp reset");
}

#[test]
fn a_firewall_that_resets_idle_connections_is_no_death() {
    split_by_firewall(&["shmem+tcp"], 0, "tcp reset");
}

#[test]
fn a_firewall_that_answers_by_icmp_is_no_death() {
    split_by_firewall(&["tcp"], 4, "icmp port-unreachable");
}

#[test]
fn a_firewall_is_no_death_in_a_job_too_large_for_each_pe_to_watch_all_others() {
    for mut lamrun in launchers(&["tcp"]) {
        let Some(cluster) = Cluster::new(2, Family::V4).filter(Cluster::has_firewalls) else {
            return;
        };
        lamrun.args(cluster.lamrun_options(34));
        let mut trial = Trial::start(lamrun, 68, &[(PEER_SECONDS, 6), (TALKERS, 0)]);
        let pes = Vec::from_iter(0..68);
        let groups = [&pes[..34], &pes[34..]];
        cluster.reject(1, "tcp reset");
        trial.await_groups(&groups);
        trial.finish(0, &groups);
    }
}

#[test]
fn the_last_pe_knows_that_whole_hosts_of_others_have_exited() {
    on_hosts(3, 6, |_, mut trial| {
        // Stopped first, so that none passes on the news of another.
        for signal in [Signal::STOP, Signal::KILL] {
            for pe in 0..5 {
                trial.signal(pe, signal);
            }
        }
        trial.await_groups(&[&[5]]);
        trial.finish(KILLED, &[&[5]]);
    });
}

#[test]
fn two_hosts_that_lose_only_each_other_cost_no_third() {
    // Hosts 0 and 2 are not neighbours in the ring of PEs that watch each other.
    on_hosts(4, 8, |cluster, mut trial| {
        misdirect(cluster, 0, 2);
        misdirect(cluster, 2, 0);
        let are_apart = |group: &BTreeSet<usize>| {
            group.is_disjoint(&[0, 1].into()) || group.is_disjoint(&[4, 5].into())
        };
        trial.await_views(|views| views.iter().all(are_apart));
        // Both may have spoken, and then the job loses both.
        sleep(SILENCE);
        let groups = trial.finish_in_groups(0);
        assert!(groups.iter().all(are_apart), "{groups:?}");
        assert!(groups.iter().any(|group| group.is_superset(&[2, 3, 6, 7].into())), "{groups:?}");
        assert_eq!(groups.iter().flatten().count(), 8, "{groups:?}");
    });
}

#[test]
fn pes_that_were_given_up_unawares_find_out() {
    on_hosts(3, 6, |cluster, mut trial| {
        for pe in [2, 3] {
            trial.signal(pe, Signal::STOP);
        }
        cluster.cut(&[1]);
        trial.await_groups(&[&[0, 1, 4, 5]]);
        // Wait until no `PeerDown` can still be in flight.
        sleep(SILENCE);
        cluster.cut(&[]);
        for pe in [2, 3] {
            trial.signal(pe, Signal::CONT);
        }
        let groups: &[&[usize]] = &[&[0, 1, 4, 5], &[2, 3]];
        trial.await_groups(groups);
        trial.finish(0, groups);
    });
}

/// They would go on too, if they took the others for dead.
fn wake_after_the_rest_have_finished(talkers: usize) {
    on_hosts(3, talkers, |cluster, mut trial| {
        trial.signal(2, Signal::STOP);
        trial.signal(3, Signal::STOP);
        cluster.cut(&[1]);
        trial.await_groups(&[&[0, 1, 4, 5]]);
        trial.put_up(FINISH);
        eventually("the rest have exited", || {
            [0, 1, 4, 5].iter().all(|&pe| !is_alive(trial.pids[pe]))
        });
        cluster.cut(&[]);
        trial.signal(2, Signal::CONT);
        trial.signal(3, Signal::CONT);
        // The kernel may still be sending a `PeerDown` for a PE that has exited. If PE 2 or 3 gets
        // its own, it gives up the other too.
        let groups = Vec::from_iter(trial.finish_in_groups(0).into_iter().map(Vec::from_iter));
        let together = [vec![0, 1, 4, 5], vec![2, 3]];
        let apart = [vec![0, 1, 4, 5], vec![2], vec![3]];
        assert!(groups == together || groups == apart, "{groups:?}");
    });
}

#[test]
fn idle_pes_that_wake_after_the_rest_have_finished_take_them_for_unreachable() {
    wake_after_the_rest_have_finished(0);
}

#[test]
fn busy_pes_that_wake_after_the_rest_have_finished_take_them_for_unreachable() {
    wake_after_the_rest_have_finished(6);
}

#[test]
fn a_host_whose_pes_are_busy_and_stopped_is_not_lost() {
    on_hosts(2, 4, |_, trial| {
        trial.put_up(BE_BUSY);
        trial.signal(0, Signal::STOP);
        sleep(3 * SILENCE);
        trial.take_down(BE_BUSY);
        trial.signal(0, Signal::CONT);
        trial.finish(0, &[&[0, 1, 2, 3]]);
    });
}
