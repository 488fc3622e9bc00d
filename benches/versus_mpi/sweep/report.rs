//! The sweep's figures as tables, and as plots of time against size.

use std::fmt::Write;
use std::fs;

use super::{CALLS, Point, SIZES, Sweep};
use crate::Outcome;
use crate::report::{docs, replace_table, three_digits};

pub const HEADING: &str =
    "| Sweep | Mean | Worst | Worst row | Must | Aim | Met |\n|---|--:|--:|---|---|---|---|";

const OURS: &str = "#1b78b4";
const THEIRS: &str = "#d95f02";
const PANEL: [usize; 2] = [280, 210];
const COLUMNS: usize = 3;

fn size_name(bytes: usize) -> String {
    let unit = bytes.ilog2() as usize / 10;
    format!("{} {}", bytes >> (10 * unit), ["B", "KiB", "MiB"][unit])
}

impl Sweep {
    fn rows(&self) -> impl Iterator<Item = (String, Point)> {
        CALLS.iter().zip(&self.points).flat_map(|((_, call), points)| {
            let name = move |size| format!("{call}, {}", size_name(size));
            SIZES.into_iter().map(name).zip(points.iter().copied())
        })
    }

    /// A line for each call and size.
    pub fn details(&self) -> String {
        let lines = self.rows().map(|(name, Point { ours, theirs, ratio, peer })| {
            let [ours, theirs] = [ours, theirs].map(three_digits);
            format!("{name:>20} {ours:>7} µs {theirs:>7} µs {ratio:5.2}× {peer}\n")
        });
        lines.collect()
    }

    /// The line under [`HEADING`].
    pub fn summary(&self) -> String {
        let logs = self.rows().map(|(_, point)| point.ratio.ln());
        let mean = (logs.sum::<f64>() / self.rows().count() as f64).exp();
        let worst = self.rows().max_by(|a, b| a.1.ratio.total_cmp(&b.1.ratio));
        let (row, Point { ratio: worst, .. }) = worst.expect("there are rows");
        let meets = |bounds: [f64; 2]| mean <= bounds[0] && worst <= bounds[1];
        let met = match (meets(self.setup.must), meets(self.setup.aim)) {
            (false, _) => "**no**",
            (true, false) => "must",
            (true, true) => "aim",
        };
        let [must, aim] = [self.setup.must, self.setup.aim].map(|[a, b]| format!("{a}×; {b}×"));
        let name = self.setup.name;
        format!("| {name} | {mean:.2}× | {worst:.2}× | {row} | {must} | {aim} | {met} |")
    }

    fn plot(&self) -> Outcome<String> {
        let [width, height] = [COLUMNS * PANEL[0], 36 + CALLS.len() / COLUMNS * PANEL[1]];
        let mut svg = format!(
            "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {width} {height}' \
             width='{width}' font-family='sans-serif' font-size='11'>\n\
             <rect width='100%' height='100%' fill='white'/>\n\
             <text x='12' y='22' font-size='15'>{}: µs a call, for \
             <tspan fill='{OURS}'>Lamellar</tspan> and \
             <tspan fill='{THEIRS}'>the fastest MPI (dashed)</tspan>, with the ratio</text>\n",
            self.setup.name.replace('`', "")
        );
        for (index, ((_, call), points)) in CALLS.iter().zip(&self.points).enumerate() {
            let (x, y) = (index % COLUMNS * PANEL[0], 36 + index / COLUMNS * PANEL[1]);
            writeln!(svg, "<g transform='translate({x} {y})'>\n{}</g>", panel(call, points)?)?;
        }
        Ok(svg + "</svg>\n")
    }
}

/// One call, on logarithmic axes.
fn panel(call: &str, points: &[Point]) -> Outcome<String> {
    let logs = points.iter().flat_map(|point| [point.ours.log10(), point.theirs.log10()]);
    let lowest = logs.clone().fold(f64::MAX, f64::min).floor();
    let highest = logs.fold(f64::MIN, f64::max).ceil();
    let x = |size: usize| 56 + 10 * (size.ilog2() - SIZES[0].ilog2());
    let y = |time: f64| 180.0 - 150.0 * (time.log10() - lowest) / (highest - lowest);

    let mut svg = format!("<text x='44' y='16' font-size='13'>{call}</text>\n");
    for power in lowest as i32..=highest as i32 {
        let (time, y) = (10f64.powi(power), y(10f64.powi(power)));
        writeln!(svg, "<path d='M44 {y:.1}H264' stroke='#ddd'/>")?;
        writeln!(svg, "<text x='40' y='{:.1}' text-anchor='end'>{time}</text>", y + 4.0)?;
    }
    let line = |time: fn(&Point) -> f64| {
        let place = |(size, point)| format!("{},{:.1} ", x(size), y(time(point)));
        String::from_iter(SIZES.into_iter().zip(points).map(place))
    };
    let (ours, theirs) = (line(|point| point.ours), line(|point| point.theirs));
    let style = "fill='none' stroke-width='2'";
    writeln!(
        svg,
        "<polyline points='{theirs}' {style} stroke='{THEIRS}' stroke-dasharray='5 3'/>"
    )?;
    writeln!(svg, "<polyline points='{ours}' {style} stroke='{OURS}'/>")?;
    for (size, point) in SIZES.into_iter().zip(points) {
        let (x, above) = (x(size), y(point.ours.max(point.theirs)) - 8.0);
        let name = size_name(size).replace(" KiB", "K").replace(" MiB", "M");
        writeln!(svg, "<text x='{x}' y='196' text-anchor='middle'>{name}</text>")?;
        writeln!(svg, "<text x='{x}' y='{above:.1}' text-anchor='end'>{:.2}</text>", point.ratio)?;
    }
    Ok(svg)
}

/// Replaces the sweep's table in `performance.md`, and draws a plot for each setup beside it.
pub fn update_docs(all: &[Sweep]) -> Outcome<()> {
    for sweep in all {
        let name =
            format!("sweep-{}-{}.svg", sweep.setup.network.unwrap_or("shmem"), sweep.setup.pes);
        fs::write(docs().join(name), sweep.plot()?)?;
    }
    replace_table(HEADING, all.iter().map(Sweep::summary).collect())
}
