//! Six calls at six sizes, each beside the fastest of four MPIs.

pub mod calls;
mod peers;
pub mod report;
pub mod steps;

use crate::Outcome;
use crate::launch::{self, output_of};
use crate::sample::median;
use peers::PEERS;

/// Leads the case of a PE that runs the sweep.
pub const CASE_PREFIX: &str = "sweep ";

/// Each call's name in the programs, and in the report.
const CALLS: [(&str, &str); 6] = [
    ("pingpong", "ping-pong"),
    ("halo", "halo"),
    ("allreduce", "all-reduce"),
    ("bcast", "broadcast"),
    ("allgather", "all-gather"),
    ("alltoall", "all-to-all"),
];
const SIZES: [usize; 6] = [8, 256, 4 << 10, 32 << 10, 256 << 10, 4 << 20];

/// Launches of ours for each call, each beside one of every peer that is in the running.
/// There are so many because the host may move the cores between the two launches of a pair.
const ROUNDS: usize = 9;
/// A peer that takes this many times as long as the fastest at every size is not launched again.
const OUT_OF_THE_RUNNING: f64 = 2.0;

pub struct Setup {
    pub name: &'static str,
    pes: usize,
    /// A backend that uses TCP over loopback, as the MPIs then do.
    network: Option<&'static str>,
    /// The geometric mean and the worst ratio that a release should keep.
    must: [f64; 2],
    aim: [f64; 2],
}

const SHMEM: Setup =
    Setup { name: "2 PEs, `shmem`", pes: 2, network: None, must: [0.85, 1.35], aim: [0.6, 1.0] };

pub const SETUPS: [Setup; 4] = [
    SHMEM,
    Setup { name: "4 PEs, `shmem`", pes: 4, must: [0.75, 1.5], aim: [0.5, 1.0], ..SHMEM },
    Setup {
        name: "2 PEs, `tcp`",
        pes: 2,
        network: Some("tcp"),
        must: [0.9, 1.3],
        aim: [0.75, 1.0],
    },
    Setup {
        name: "2 PEs, `ofi`",
        pes: 2,
        network: Some("ofi"),
        must: [1.3, 2.0],
        aim: [1.0, 1.25],
    },
];

/// One call at one size, beside the peer that is hardest there. Times are in microseconds.
#[derive(Clone, Copy)]
struct Point {
    ours: f64,
    theirs: f64,
    ratio: f64,
    peer: &'static str,
}

pub struct Sweep {
    setup: &'static Setup,
    /// By call, and then by size.
    points: Vec<Vec<Point>>,
}

pub fn measure(setup: &'static Setup) -> Outcome<Sweep> {
    for peer in &PEERS {
        peer.build()?;
    }
    let points = CALLS.iter().map(|(call, _)| measure_call(setup, call));
    Ok(Sweep { setup, points: points.collect::<Outcome<_>>()? })
}

fn measure_call(setup: &Setup, call: &str) -> Outcome<Vec<Point>> {
    let arguments = format!("{call} {}", SIZES.map(|size| size.to_string()).join(" "));
    let mut ours = Vec::new();
    let mut rivals = Vec::from_iter(PEERS.iter().map(|peer| (peer, Vec::new())));
    for round in 0..ROUNDS {
        for (peer, launches) in &mut rivals {
            let job = peer.job(setup.pes, setup.network.is_some(), &arguments)?;
            launches.push(times_in(&output_of(peer.name, job)?, SIZES.len())?);
        }
        let job = launch::own_job(&format!("{CASE_PREFIX}{arguments}"), setup.pes, setup.network)?;
        ours.push(times_in(&output_of(call, job)?, SIZES.len())?);
        if round == 0 {
            let all = Vec::from_iter(rivals.iter().map(|(_, launches)| launches[0].clone()));
            let is_close = |time: f64, size: usize| {
                all.iter().all(|other| time < OUT_OF_THE_RUNNING * other[size])
            };
            rivals.retain(|(_, times)| (0..SIZES.len()).any(|size| is_close(times[0][size], size)));
        }
    }
    let hardest = |size: usize| {
        let beside = rivals.iter().filter_map(|(peer, theirs)| {
            Some(Point {
                ours: median(ours.iter().map(|times| times[size]))?,
                theirs: median(theirs.iter().map(|times| times[size]))?,
                ratio: median(ours.iter().zip(theirs).map(|(a, b)| a[size] / b[size]))?,
                peer: peer.name,
            })
        });
        beside.max_by(|a, b| a.ratio.total_cmp(&b.ratio)).expect("the fastest peer is kept")
    };
    Ok((0..SIZES.len()).map(hardest).collect())
}

fn times_in(output: &str, sizes: usize) -> Outcome<Vec<f64>> {
    let times =
        Vec::from_iter(output.lines().filter_map(|line| line.split_once(' ')?.1.parse().ok()));
    if times.len() == sizes { Ok(times) } else { Err(format!("a sweep printed {output:?}").into()) }
}
