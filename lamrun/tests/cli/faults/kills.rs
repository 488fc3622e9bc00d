//! PEs of one machine that are killed, stopped or busy.

use std::hash::{BuildHasher, RandomState};
use std::thread::sleep;
use std::time::Duration;

use rustix::process::Signal;

use super::pe::{ACCESSES, BE_BUSY, PEER_SECONDS, PES_PER_HOST, TALKERS, TEAR};
use super::{ALL, KILLED, Trial, at_once, launchers};

/// Kills each of `waves` of six PEs at once, at a random moment after the last has been reported.
fn kill_in_waves(talkers: usize, waves: &[&[usize]]) {
    for lamrun in launchers(ALL) {
        let mut trial = Trial::start(lamrun, 6, &[(PES_PER_HOST, 2), (TALKERS, talkers)]);
        let mut living = Vec::from_iter(0..6);
        for wave in waves {
            // The short waits meet connections that are still being made.
            let [scale, fraction] = [0, 1].map(|seed| RandomState::new().hash_one(seed));
            sleep(Duration::from_micros(fraction % (500 << (scale % 10))));
            for &pe in *wave {
                trial.signal(pe, Signal::KILL);
            }
            living.retain(|pe| !wave.contains(pe));
            trial.await_groups(&[&living]);
        }
        trial.finish(KILLED, &[&living]);
    }
}

#[test]
fn the_living_talk_on_as_others_are_killed_in_turn() {
    kill_in_waves(6, &[&[0], &[3], &[4]]);
}

#[test]
fn the_living_talk_on_when_neighbours_are_killed_at_once() {
    kill_in_waves(6, &[&[5, 0, 1]]);
}

#[test]
fn pes_that_never_spoke_hear_of_kills_and_then_connect() {
    kill_in_waves(0, &[&[1, 2, 3], &[5]]);
}

/// Each survivor has had a connection to a dead PE, whose record libfabric's `tcp` reuses.
#[test]
fn survivors_that_connect_to_each_other_at_once_lose_nothing() {
    for lamrun in launchers(&["ofi"]) {
        let mut trial = Trial::start(lamrun, 24, &[(TALKERS, 0)]);
        let (living, dead): (Vec<_>, Vec<_>) = (0..24).partition(|pe| pe % 2 == 0);
        for pe in dead {
            trial.signal(pe, Signal::KILL);
        }
        trial.await_groups(&[&living]);
        trial.finish(KILLED, &[&living]);
    }
}

#[test]
fn kills_are_exits_in_a_job_too_large_for_each_pe_to_watch_all_others() {
    for lamrun in launchers(&["tcp"]) {
        let mut trial = Trial::start(lamrun, 70, &[(TALKERS, 0)]);
        for signal in [Signal::STOP, Signal::KILL] {
            for pe in 4..70 {
                trial.signal(pe, signal);
            }
        }
        trial.await_groups(&[&[0, 1, 2, 3]]);
        trial.finish(KILLED, &[&[0, 1, 2, 3]]);
    }
}

#[test]
fn accesses_that_a_killed_pe_never_served_leave_room_for_the_living() {
    for lamrun in launchers(&["tcp", "ofi"]) {
        let mut trial = Trial::start(lamrun, 3, &[(ACCESSES, 3000)]);
        trial.await_connections();
        trial.signal(1, Signal::STOP);
        sleep(Duration::from_millis(500));
        trial.signal(1, Signal::KILL);
        trial.await_groups(&[&[0, 2]]);
        trial.finish(KILLED, &[&[0, 2]]);
    }
}

#[test]
fn a_pe_that_dies_halfway_through_a_batch_wedges_nobody() {
    for lamrun in launchers(&["shmem"]) {
        let mut trial = Trial::start(lamrun, 3, &[]);
        trial.put_up(TEAR);
        trial.await_groups(&[&[0, 2]]);
        trial.finish(128 + Signal::BUS.as_raw(), &[&[0, 2]]);
    }
}

#[test]
fn a_pe_that_is_busy_or_stopped_behind_full_buffers_is_not_dead() {
    at_once(&["tcp", "ofi"], |lamrun| {
        let mut trial = Trial::start(lamrun, 3, &[(PEER_SECONDS, 1)]);
        trial.await_connections();
        trial.put_up(BE_BUSY);
        trial.signal(2, Signal::STOP);
        sleep(Duration::from_secs(5));
        trial.take_down(BE_BUSY);
        trial.signal(2, Signal::CONT);
        trial.finish(0, &[&[0, 1, 2]]);
    });
}
