//! Formats the statistics of one or more PEs as tables.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::time::Duration;

use lamellae::sort_by_number;

use super::{Stats, Times, Traffic};

/// Further rows, which have the fewest bytes, are summed into one.
const MOST_ROWS: usize = 16;

pub(super) struct Summary<'a>(pub(super) &'a [Stats]);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let times = || self.0.iter().filter_map(|pe| pe.times.as_ref());
        match self.0 {
            [one] => write!(f, "statistics of PE {}", one.pe)?,
            all => write!(f, "statistics of {} PEs", all.len())?,
        }
        if let Some(elapsed) = times().map(|times| times.elapsed).max() {
            write!(f, " over {elapsed:.1?}")?;
        }
        let (mut by_type, mut by_destination) = (BTreeMap::new(), BTreeMap::new());
        for pe in self.0 {
            add_traffic(&mut by_type, &pe.by_type);
            add_traffic(&mut by_destination, &pe.by_destination);
        }
        let mut rows = Vec::new();
        for (name, total) in &by_type {
            let mut handlers = None;
            for times in times() {
                if let Some(&spent) = times.handlers_by_type.get(name) {
                    *handlers.get_or_insert(Duration::ZERO) += spent;
                }
            }
            let handlers = handlers.map_or(String::new(), |time| format!("{time:.1?}"));
            rows.push(([handlers, name.clone()], *total));
        }
        write_traffic(f, ["handlers", "type"], rows)?;
        let mut rows = Vec::new();
        for (pe, total) in &by_destination {
            rows.push(([String::new(), format!("PE {pe}")], *total));
        }
        write_traffic(f, ["", "destination"], rows)?;
        self.write_imbalance(f, &by_destination)
    }
}

fn write_row(f: &mut Formatter<'_>, cells: [&dyn fmt::Display; 5], name: &str) -> fmt::Result {
    writeln!(f)?;
    for cell in cells {
        write!(f, "{:>12}", cell.to_string())?;
    }
    write!(f, "  {name}")
}

fn add_traffic<K: Ord + Clone>(totals: &mut BTreeMap<K, Traffic>, parts: &BTreeMap<K, Traffic>) {
    for (key, part) in parts {
        totals.entry(key.clone()).or_default().add(part);
    }
}

/// Each row comes with its last two cells.
fn write_traffic(
    f: &mut Formatter<'_>,
    [extra, name]: [&str; 2],
    mut rows: Vec<([String; 2], Traffic)>,
) -> fmt::Result {
    sort_by_number(&mut rows, |(_, total)| u64::MAX - total.bytes);
    if rows.len() > MOST_ROWS + 1 {
        let (mut rest, name) = (Traffic::default(), format!("{} more", rows.len() - MOST_ROWS));
        for (_, total) in rows.drain(MOST_ROWS..) {
            rest.add(&total);
        }
        rows.push(([String::new(), name], rest));
    }
    if !rows.is_empty() {
        write_row(f, [&"messages", &"batches", &"bytes", &"fill", &extra], name)?;
    }
    for ([extra, name], total) in &rows {
        let fill = format!("{:.1}%", 100.0 * total.fill());
        write_row(f, [&total.messages, &total.batches, &total.bytes, &fill, extra], name)?;
    }
    Ok(())
}

impl Summary<'_> {
    fn write_imbalance(
        &self,
        f: &mut Formatter<'_>,
        received: &BTreeMap<usize, Traffic>,
    ) -> fmt::Result {
        write_row(f, [&"least", &"mean", &"most", &"on", &"most/mean"], "for each PE")?;
        let mut count = |name, of: &dyn Fn(&Stats) -> u64| {
            self.write_spread(f, name, &|pe| Some(of(pe) as f64), |count| format!("{count:.0}"))
        };
        count("messages sent", &|pe| pe.sent.messages)?;
        count("bytes sent", &|pe| pe.sent.bytes)?;
        if self.0.len() > 1 {
            count("messages received", &|pe| received.get(&pe.pe).map_or(0, |it| it.messages))?;
        }
        let mut time = |name, of: fn(&Times) -> Duration| {
            let seconds = |pe: &Stats| Some(of(pe.times.as_ref()?).as_secs_f64());
            let show = |seconds| format!("{:.1?}", Duration::from_secs_f64(seconds));
            self.write_spread(f, name, &seconds, show)
        };
        time("in handlers", |times| times.handlers)?;
        time("waiting for room", |times| times.waiting_for_room)?;
        time("in collectives", |times| times.collectives)?;
        time("in other waits", |times| times.other_waits)
    }

    fn write_spread(
        &self,
        f: &mut Formatter<'_>,
        name: &str,
        value: &dyn Fn(&Stats) -> Option<f64>,
        show: fn(f64) -> String,
    ) -> fmt::Result {
        let (mut least, mut sum, mut count) = (f64::INFINITY, 0.0, 0);
        let mut greatest: Option<(f64, usize)> = None;
        for stats in self.0 {
            let Some(value) = value(stats) else { continue };
            (least, sum, count) = (least.min(value), sum + value, count + 1);
            // Of equal PEs, the first in the world is named.
            if greatest.is_none_or(|(most, pe)| (value, pe) > (most, stats.pe)) {
                greatest = Some((value, stats.pe));
            }
        }
        let Some((most, pe)) = greatest else { return Ok(()) };
        let mean = sum / f64::from(count);
        let imbalance = format!("{:.2}", if mean > 0.0 { most / mean } else { 1.0 });
        write_row(
            f,
            [&show(least), &show(mean), &show(most), &format!("PE {pe}"), &imbalance],
            name,
        )
    }
}
