//! Sorting the rows of a team.
//!
//! Rows are sent before they are sorted. They are then encoded and freed in the order in which they were
//! allocated, which misses the cache far less often.

use std::cmp::Ordering;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::{Result, Team, TeamExt, Value, op};

/// The rows that are drawn for each member's share. Chance changes a share by about 1 in the root of this.
const DRAWN_PER_SHARE: usize = 1 << 14;

/// A share has about one part in this many too much of the drawn rows, at worst.
const OVERSAMPLING: usize = 32;

/// A row, its rank and its index there. Those tell equal rows apart.
type Sample<T> = (T, usize, usize);

pub(crate) async fn sample_sort<T: Value + Clone>(
    team: &Team,
    rows: Vec<T>,
    mut compare: impl FnMut(&T, &T) -> Ordering + Send,
) -> Result<Vec<T>> {
    let (me, size) = (team.my_pe(), team.num_pes());
    let total = team.all_reduce_value(rows.len(), op::Sum).await?;
    let samples = samples_of(&rows, total, team, &mut compare);
    let mut samples = team.shuffle(samples, |_| 0).await?;
    samples.sort_by(|a, b| compare(&a.0, &b.0));
    let chosen = (1..size).filter_map(|rank| samples.get(rank * samples.len() / size).cloned());
    let chosen = (me == 0).then_some(Vec::from_iter(chosen));
    let splitters = team.broadcast_value(0, chosen).await?;

    let (mut index, order) = (0, &mut compare);
    let owner = move |row: &T| {
        let place = (me, index);
        index += 1;
        splitters.partition_point(|(splitter, rank, at)| {
            order(splitter, row).then((*rank, *at).cmp(&place)).is_le()
        })
    };
    let mut mine = team.shuffle(rows, owner).await?;
    mine.sort_by(compare);
    Ok(mine)
}

/// Draws rows at random, and takes evenly spaced ones of those in their order, so that few have to travel.
fn samples_of<T: Clone>(
    rows: &[T],
    total: usize,
    team: &Team,
    mut compare: impl FnMut(&T, &T) -> Ordering,
) -> Vec<Sample<T>> {
    let (me, size) = (team.my_pe(), team.num_pes());
    // All members have the same steps, so that each sample stands for as many rows as any other.
    let stride = (total / (DRAWN_PER_SHARE * size)).max(1);
    let spacing = (total / stride / (OVERSAMPLING * size * size)).max(1);
    // Evenly spaced rows would misrepresent an input with a period.
    let draw = |start| {
        start + BuildHasherDefault::<DefaultHasher>::new().hash_one((me, start)) as usize % stride
    };
    let drawn = (0..rows.len()).step_by(stride).map(draw).filter(|&at| at < rows.len());
    let mut drawn = Vec::from_iter(drawn);
    drawn.sort_by(|&a, &b| compare(&rows[a], &rows[b]));
    drawn.into_iter().step_by(spacing).map(|at| (rows[at].clone(), me, at)).collect()
}
