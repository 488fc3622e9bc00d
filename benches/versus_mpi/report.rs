//! Figures as a table and a chart.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use crate::Outcome;
use crate::rows::{Rival, Row, Target};
use crate::sample::median;

pub const HEADING: &str = "| Case | PEs | Lamellar | Open MPI, or as named | Ratio | Must | Aim | Met |\n|---|--:|--:|--:|--:|---|---|---|";

/// The medians of a row's launches.
pub struct Figures {
    row: &'static Row,
    ours: Option<f64>,
    theirs: Option<f64>,
    ratio: Option<f64>,
}

impl Figures {
    pub fn new(row: &'static Row, pairs: &[(f64, Option<f64>)]) -> Self {
        Self {
            row,
            ours: median(pairs.iter().map(|pair| pair.0)),
            theirs: median(pairs.iter().filter_map(|pair| pair.1)),
            ratio: median(pairs.iter().filter_map(|&(ours, theirs)| Some(ours / theirs?))),
        }
    }

    pub fn line(&self) -> String {
        let Self { row, ours, theirs, ratio } = *self;
        let meets = |bound| match row.target {
            Target::TimeRatio(_) => ratio <= Some(bound),
            Target::RateRatio(_) => ratio >= Some(bound),
            Target::Under(_) => ours < Some(bound),
        };
        let (must, bound) = match row.target {
            Target::TimeRatio(most) => (format!("time ≤ {most}×"), most),
            Target::RateRatio(least) => (format!("rate ≥ {least}×"), least),
            Target::Under(most) => (format!("under {most} {}", row.unit), most),
        };
        let met = match (meets(bound), row.aim.is_some_and(meets)) {
            (false, _) => "**no**",
            (true, false) => "must",
            (true, true) => "aim",
        };
        let show = |value: Option<f64>, unit| {
            value.map_or(String::new(), |value| format!("{}{unit}", three_digits(value)))
        };
        let (unit, aim) = (format!(" {}", row.unit), row.aim.map(|aim| format!("{aim}×")));
        let figures = [show(ours, &*unit), show(theirs, &unit), show(ratio, "×")].join(" | ");
        let (title, aim) = (row.title(), aim.unwrap_or_default());
        format!("| {title} | {} | {figures} | {must} | {aim} | {met} |", row.pes)
    }

    /// How many times as fast as Open MPI.
    fn speed(&self) -> Option<f64> {
        let ratio = self.ratio.filter(|_| matches!(self.row.rival, Some(Rival::Mpi(_))))?;
        Some(if let Target::TimeRatio(_) = self.row.target { 1.0 / ratio } else { ratio })
    }
}

pub fn three_digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0);
    format!("{value:.*}", decimals as usize)
}

pub fn docs() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("docs")
}

/// Replaces the table in `performance.md` that starts as `heading` does.
pub fn replace_table(heading: &str, lines: Vec<String>) -> Outcome<()> {
    let page = fs::read_to_string(docs().join("performance.md"))?;
    let first_cells = String::from_iter(heading.split_inclusive('|').take(3));
    let (before, table) = page.split_once(&first_cells).ok_or("the page lacks a table")?;
    let after = table.split_once("\n\n").map_or("", |(_, after)| after);
    let page = format!("{before}{heading}\n{}\n\n{after}", lines.join("\n"));
    Ok(fs::write(docs().join("performance.md"), page)?)
}

/// Replaces the table in `performance.md`, and draws `ratios.svg` beside it.
pub fn update_docs(all: &[Figures]) -> Outcome<()> {
    replace_table(HEADING, all.iter().map(Figures::line).collect())?;
    Ok(fs::write(docs().join("ratios.svg"), chart(all)?)?)
}

/// Bars on a logarithmic scale, which start where the two are equally fast.
fn chart(all: &[Figures]) -> Outcome<String> {
    const WIDTH: f64 = 820.0;
    const STEP: usize = 20;
    const TOP: usize = 56;
    let x = |speed: f64| 420.0 + 36.0 * speed.log2().clamp(-2.5, 9.5);
    let bars: Vec<_> = all.iter().filter_map(|it| Some((it.row, it.speed()?))).collect();
    let bottom = TOP + STEP * bars.len();

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 {WIDTH} {}' width='{WIDTH}' \
         font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='12' y='22' font-size='15'>Speed as a multiple of Open MPI's (higher is better)</text>\n",
        bottom + 12
    );
    for speed in [0.25, 1.0, 4.0, 16.0, 64.0, 256.0] {
        let (x, colour) = (x(speed), if speed == 1.0 { "#333" } else { "#ddd" });
        writeln!(svg, "<path d='M{x} {}V{bottom}' stroke='{colour}'/>", TOP - 6)?;
        writeln!(svg, "<text x='{x}' y='{}' text-anchor='middle'>{speed}×</text>", TOP - 12)?;
    }
    for (y, (row, speed)) in (TOP..).step_by(STEP).zip(bars) {
        let (left, right) = (x(speed.min(1.0)), x(speed.max(1.0)));
        let (width, baseline) = (right - left, y + 11);
        let colour = if speed < 1.0 { "#d95f02" } else { "#1b78b4" };
        let crowd = if row.pes > 2 { format!(", {} PEs", row.pes) } else { String::new() };
        let title = row.title().replace('`', "") + &crowd;
        writeln!(svg, "<text x='320' y='{baseline}' text-anchor='end'>{title}</text>")?;
        writeln!(
            svg,
            "<rect x='{left:.1}' y='{y}' width='{width:.1}' height='14' fill='{colour}'/>"
        )?;
        writeln!(
            svg,
            "<text x='{:.1}' y='{baseline}'>{}×</text>",
            right + 5.0,
            three_digits(speed)
        )?;
    }
    Ok(svg + "</svg>\n")
}
