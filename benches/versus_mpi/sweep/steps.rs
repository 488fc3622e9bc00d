//! How much the time jumps at the sizes where an algorithm changes, and from one item type to another.

use super::{CALLS, CASE_PREFIX, ROUNDS, times_in};
use crate::Outcome;
use crate::launch::{output_of, own_job};
use crate::sample::median;

pub const HEADING: &str = "| Job | Largest step | Where | Slowest item type |\n|---|--:|---|---|";

const JOBS: [(usize, Option<&str>); 4] = [(2, None), (3, None), (2, Some("tcp")), (3, Some("tcp"))];

/// The longest slices that take one path. Each is compared with one of an odd length, 8 bytes longer.
const THRESHOLDS: [usize; 8] =
    [4 << 10, 16 << 10, 32 << 10, 64 << 10, 128 << 10, 255 << 10, (1 << 20) / 3 / 8 * 8, 512 << 10];

const TYPES: [&str; 4] = ["u8", "u16", "f32", "u64"];
const TYPE_SIZES: [usize; 3] = [4104, 40_008, 1_000_008];

/// The lines under [`HEADING`].
pub fn measure() -> Outcome<Vec<String>> {
    let mut lines = Vec::new();
    for (pes, network) in JOBS {
        let times = |call: &str, sizes: &[usize]| median_times(call, sizes, pes, network);
        let mut steps = Vec::new();
        for (call, name) in CALLS {
            let sizes = THRESHOLDS.map(|len| [len, len + 8]);
            for (len, pair) in THRESHOLDS.iter().zip(times(call, sizes.as_flattened())?.chunks(2)) {
                steps.push((pair[1] / pair[0], format!("{name}, {} KiB", len >> 10)));
            }
        }
        let (doubles, mut types) = (times("allreduce", &TYPE_SIZES)?, Vec::new());
        for name in TYPES {
            for (time, double) in
                times(&format!("allreduce-{name}"), &TYPE_SIZES)?.iter().zip(&doubles)
            {
                types.push((time / double, name.to_owned()));
            }
        }
        let [(step, place), (ratio, name)] = [steps, types].map(|all| {
            all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are sizes")
        });
        let backend = network.unwrap_or("shmem");
        lines.push(format!(
            "| {pes} PEs, `{backend}` | {step:.2}× | {place} | `{name}`, {ratio:.2}× |"
        ));
    }
    Ok(lines)
}

fn median_times(
    call: &str,
    sizes: &[usize],
    pes: usize,
    network: Option<&str>,
) -> Outcome<Vec<f64>> {
    let words = String::from_iter(sizes.iter().map(|size| format!(" {size}")));
    let mut launches = Vec::new();
    for _ in 0..ROUNDS {
        let job = own_job(&format!("{CASE_PREFIX}{call}{words}"), pes, network)?;
        launches.push(times_in(&output_of(call, job)?, sizes.len())?);
    }
    let of_size =
        |size| median(launches.iter().map(|times| times[size])).expect("there are launches");
    Ok((0..sizes.len()).map(of_size).collect())
}
