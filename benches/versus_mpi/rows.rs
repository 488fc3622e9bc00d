//! What is measured, against what, and to which target.

use lamellar::World;

use crate::buffer::MIB;
use crate::sample::Load;
use crate::{collectives, costs, gossip, irregular, maps, messages, regions, saving, sweep};

pub struct Row {
    pub name: &'static str,
    pub pes: usize,
    pub unit: &'static str,
    pub case: &'static str,
    pub rival: Option<Rival>,
    pub target: Target,
    /// The ratio that the project works towards.
    pub aim: Option<f64>,
    /// A backend that uses TCP over loopback, as Open MPI then does. Otherwise both share memory.
    pub network: Option<&'static str>,
}

/// The case that a row is measured beside.
#[derive(Clone, Copy)]
pub enum Rival {
    Mpi(&'static str),
    Ours(&'static str),
}

#[derive(Clone, Copy)]
pub enum Target {
    /// At most this multiple of the rival's time.
    TimeRatio(f64),
    /// At least this multiple of the rival's rate.
    RateRatio(f64),
    Under(f64),
}

use Target::{RateRatio, TimeRatio, Under};

/// The case that does nothing, whose figure is the time that the whole job takes.
pub const EMPTY: &str = "empty";

const fn versus(
    name: &'static str,
    pes: usize,
    unit: &'static str,
    case: &'static str,
    target: Target,
) -> Row {
    Row { name, pes, unit, case, rival: Some(Rival::Mpi(case)), target, aim: None, network: None }
}

pub const fn alone(
    name: &'static str,
    pes: usize,
    unit: &'static str,
    case: &'static str,
    most: f64,
) -> Row {
    Row { name, pes, unit, case, rival: None, target: Under(most), aim: None, network: None }
}

const fn beside_sends(name: &'static str, case: &'static str) -> Row {
    Row { rival: Some(Rival::Mpi("send_bw")), ..versus(name, 2, "GB/s", case, RateRatio(0.9)) }
}

const fn over(network: &'static str, row: Row) -> Row {
    Row { network: Some(network), ..row }
}

impl Row {
    const fn aiming_at(self, aim: f64) -> Self {
        Self { aim: Some(aim), ..self }
    }

    pub fn title(&self) -> String {
        self.network.map_or(self.name.into(), |network| format!("`{network}`: {}", self.name))
    }
}

pub const ROWS: &[Row] = &[
    versus("round trip", 2, "µs", "rtt", TimeRatio(1.25)).aiming_at(0.9),
    versus("round trip", 8, "µs", "rtt", TimeRatio(1.5)).aiming_at(0.5),
    versus("send rate", 2, "M/s", "msg_rate", RateRatio(10.0)).aiming_at(20.0),
    Row {
        case: "spawn_rate",
        ..versus("spawn rate", 2, "M/s", "msg_rate", RateRatio(3.0)).aiming_at(5.0)
    },
    versus("1 MiB message", 2, "GB/s", "send_bw", RateRatio(0.7)).aiming_at(1.2),
    Row {
        case: "send_bw",
        ..versus(
            "1 MiB message, if MPI too writes before each send",
            2,
            "GB/s",
            "written_bw",
            RateRatio(0.7),
        )
        .aiming_at(1.2)
    },
    versus("barrier", 2, "µs", "barrier", TimeRatio(1.5)).aiming_at(0.8),
    versus("barrier", 8, "µs", "barrier", TimeRatio(1.25)).aiming_at(0.5),
    versus("put, 8 bytes", 2, "µs", "put_lat", TimeRatio(1.0)).aiming_at(0.5),
    versus("fetch-add", 2, "µs", "fadd_lat", TimeRatio(1.0)).aiming_at(0.5),
    versus("put, 1 MiB", 2, "GB/s", "put_bw", RateRatio(0.9)).aiming_at(1.0),
    versus("get, 1 MiB", 2, "GB/s", "get_bw", RateRatio(0.95)).aiming_at(1.1),
    versus("all-reduce, 8 bytes", 2, "µs", "allreduce_8", TimeRatio(1.5)).aiming_at(0.8),
    versus("all-reduce, 1 MiB", 2, "µs", "allreduce_1m_inplace", TimeRatio(1.0)).aiming_at(0.5),
    versus("all-reduce, 64 MiB", 2, "µs", "allreduce_64m_inplace", TimeRatio(1.0)).aiming_at(0.5),
    versus("broadcast, 1 MiB", 2, "µs", "bcast_1m", TimeRatio(1.25)).aiming_at(0.9),
    versus("all-gather, 1 MiB", 2, "µs", "allgather_1m", TimeRatio(1.25)).aiming_at(0.9),
    versus("all-to-all, 1 MiB", 2, "µs", "alltoall_1m", TimeRatio(1.25)).aiming_at(0.9),
    Row {
        case: "actor_histo",
        ..versus("histogram by actor", 2, "M/s", "histo", RateRatio(1.0)).aiming_at(2.0)
    },
    Row {
        case: "hinted_histo",
        ..versus("histogram by actor, with `place_of`", 2, "M/s", "histo", RateRatio(1.0))
            .aiming_at(2.0)
    },
    versus("histogram by array", 2, "M/s", "histo", RateRatio(1.25)).aiming_at(2.0),
    Row {
        case: "sparse_histo",
        ..versus(
            "histogram by array, in batches shorter than it",
            2,
            "M/s",
            "histo",
            RateRatio(1.0),
        )
        .aiming_at(2.0)
    },
    versus("index-gather", 2, "M/s", "gather", RateRatio(1.0)).aiming_at(2.0),
    Row {
        rival: Some(Rival::Ours("all_reduce_4m")),
        ..versus("gossip of 4 MiB, against our all-reduce", 2, "µs", "gossip_4m", TimeRatio(1.25))
    },
    Row {
        rival: Some(Rival::Ours("all_reduce_steps")),
        ..versus(
            "gossip beside a PE ten times slower, against our all-reduce",
            4,
            "steps/s",
            "gossip_steps",
            RateRatio(1.0),
        )
    },
    versus("empty job", 2, "ms", EMPTY, TimeRatio(0.2)),
    alone("CPU of a waiting PE", 2, "%", "idle", 2.0),
    alone("peak memory in a flood", 8, "MiB", "flood", 128.0),
    over("tcp", versus("round trip", 2, "µs", "rtt", TimeRatio(1.25)).aiming_at(0.9)),
    over("tcp", versus("send rate", 2, "M/s", "msg_rate", RateRatio(200.0)).aiming_at(500.0)),
    over("tcp", versus("put, 1 MiB", 2, "GB/s", "put_bw", RateRatio(0.8)).aiming_at(1.2)),
    over("tcp", versus("histogram by array", 2, "M/s", "histo", RateRatio(0.75)).aiming_at(1.5)),
    over("ofi", versus("round trip", 2, "µs", "rtt", TimeRatio(1.75)).aiming_at(0.9)),
    over("ofi", versus("send rate", 2, "M/s", "msg_rate", RateRatio(200.0)).aiming_at(500.0)),
    over("ofi", versus("put, 1 MiB", 2, "GB/s", "put_bw", RateRatio(0.7)).aiming_at(1.2)),
    over("ofi", versus("histogram by array", 2, "M/s", "histo", RateRatio(0.75)).aiming_at(1.5)),
    over("mpi", versus("round trip", 2, "µs", "rtt", TimeRatio(1.3))),
    over("mpi", versus("send rate", 2, "M/s", "msg_rate", RateRatio(100.0))),
    over("mpi", beside_sends("puts of 1 MiB from a region, two at a time", "streamed_put_bw")),
    over("mpi", beside_sends("put of 1 MiB, beside MPI's sends", "put_bw")),
    over("mpi", beside_sends("slices of 1 MiB", "slice_bw")),
];

/// Runs on every PE. One of them prints `CASE VALUE`, as `mpi_peer` does.
pub async fn run_case(world: World, case: String) -> lamellar::Result<()> {
    if let Some(words) = case.strip_prefix(sweep::CASE_PREFIX) {
        return sweep::calls::run(&world, words).await;
    }
    // A case may have the suffixes `,zipf` and `,x10`.
    let load =
        Load { scale: if case.contains(",x10") { 10 } else { 1 }, is_zipf: case.contains(",zipf") };
    let figure = match case.split(',').next().unwrap_or_default() {
        EMPTY => return Ok(()),
        "rtt" => messages::round_trip(&world).await?,
        "msg_rate" => messages::send_rate(&world).await?,
        "spawn_rate" => messages::spawn_rate(&world).await?,
        "send_bw" => messages::bandwidth(&world).await?,
        "barrier" => collectives::barrier(&world).await?,
        "allreduce_8" => collectives::sum_one(&world).await?,
        "allreduce_1m_inplace" => collectives::sum(&world, MIB).await?,
        "allreduce_64m_inplace" => collectives::sum(&world, 64 * MIB).await?,
        "bcast_1m" => collectives::broadcast(&world).await?,
        "allgather_1m" => collectives::all_gather(&world).await?,
        "alltoall_1m" => collectives::all_to_all(&world).await?,
        "put_lat" => regions::put_latency(&world).await?,
        "fadd_lat" => regions::fetch_add_latency(&world).await?,
        "slice_bw" => messages::slice_bandwidth(&world).await?,
        "put_bw" => regions::put_bandwidth(&world).await?,
        "streamed_put_bw" => regions::streamed_put_bandwidth(&world).await?,
        "get_bw" => regions::get_bandwidth(&world).await?,
        "actor_histo" => irregular::actor_histogram::<false>(&world, load).await?,
        "hinted_histo" => irregular::actor_histogram::<true>(&world, load).await?,
        "histo" => irregular::histogram(&world, load, usize::MAX).await?,
        "sparse_histo" => irregular::histogram(&world, load, 1 << 20).await?,
        name @ ("map_integers" | "map_strings" | "plain_integers" | "plain_strings") => {
            maps::measure(&world, name, load).await?
        }
        name @ ("save" | "save_cyclic" | "plain_write") => {
            saving::measure(&world, name, load).await?
        }
        "gather" => irregular::gather(&world, load).await?,
        "gossip_4m" => gossip::exchange(&world).await?,
        "all_reduce_4m" => collectives::sum(&world, 4 * MIB).await?,
        "gossip_steps" => gossip::steps_beside_a_straggler(&world).await?,
        "all_reduce_steps" => gossip::steps_by_all_reduce(&world).await?,
        "idle" => costs::waiting_cpu(&world).await?,
        "flood" => costs::flood_memory(&world).await?,
        _ => panic!("there is no case `{case}`"),
    };
    if world.my_pe() == 0 {
        println!("{case} {figure}");
    }
    Ok(())
}
