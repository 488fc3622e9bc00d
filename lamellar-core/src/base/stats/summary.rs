//! Formats the statistics of one or more PEs as tables.

use std::collections::BTreeMap;
use std::fmt::{self, Formatter};
use std::time::Duration;

use super::{Stats, Times, Traffic};
use crate::base::IdMap;
use crate::base::sort::sort_by_number;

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
        let handlers = |name: &String| -> Option<Duration> {
            let spent = times().filter_map(|times| times.handlers_by_type.get(name)).copied();
            spent.reduce(|a, b| a + b)
        };
        let by_type = self.0.iter().flat_map(|pe| &pe.by_type);
        write_traffic(f, ["handlers", "type"], by_type, |name| {
            [handlers(name).map_or(String::new(), |time| format!("{time:.1?}")), name.clone()]
        })?;
        let by_destination = self.0.iter().flat_map(|pe| &pe.by_destination);
        write_traffic(f, ["", "destination"], by_destination, |pe| {
            [String::new(), format!("PE {pe}")]
        })?;
        self.write_imbalance(f)
    }
}

fn write_row(f: &mut Formatter<'_>, cells: [&dyn fmt::Display; 5], name: &str) -> fmt::Result {
    writeln!(f)?;
    for cell in cells {
        write!(f, "{:>12}", cell.to_string())?;
    }
    write!(f, "  {name}")
}

/// `describe` gives a row's last two cells.
fn write_traffic<'a, K: Ord + Clone + 'a>(
    f: &mut Formatter<'_>,
    [extra, name]: [&str; 2],
    parts: impl Iterator<Item = (&'a K, &'a Traffic)>,
    describe: impl Fn(&K) -> [String; 2],
) -> fmt::Result {
    let mut totals = BTreeMap::<K, Traffic>::new();
    for (key, part) in parts {
        totals.entry(key.clone()).or_default().add(part);
    }
    let mut rows = Vec::from_iter(totals.iter().map(|(key, total)| (describe(key), *total)));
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
    fn write_imbalance(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_row(f, [&"least", &"mean", &"most", &"on", &"most/mean"], "for each PE")?;
        let mut received = IdMap::<usize, u64>::default();
        for (&pe, traffic) in self.0.iter().flat_map(|pe| &pe.by_destination) {
            *received.entry(pe).or_default() += traffic.messages;
        }
        let mut count = |name, of: &dyn Fn(&Stats) -> u64| {
            self.write_spread(f, name, &|pe| Some(of(pe) as f64), |count| format!("{count:.0}"))
        };
        count("messages sent", &|pe| pe.sent.messages)?;
        count("bytes sent", &|pe| pe.sent.bytes)?;
        if self.0.len() > 1 {
            count("messages received", &|pe| received.get(&pe.pe).copied().unwrap_or(0))?;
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
        let values = Vec::from_iter(self.0.iter().filter_map(|pe| Some((value(pe)?, pe.pe))));
        let order = |a: &&(f64, usize), b: &&(f64, usize)| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1));
        let (Some(&(least, _)), Some(&(most, pe))) =
            (values.iter().min_by(order), values.iter().max_by(order))
        else {
            return Ok(());
        };
        let mean = values.iter().map(|(value, _)| value).sum::<f64>() / values.len() as f64;
        let imbalance = format!("{:.2}", if mean > 0.0 { most / mean } else { 1.0 });
        write_row(
            f,
            [&show(least), &show(mean), &show(most), &format!("PE {pe}"), &imbalance],
            name,
        )
    }
}
