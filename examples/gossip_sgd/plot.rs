//! A plot of loss against time.

use std::path::PathBuf;

const LEFT: f64 = 80.0;
const RIGHT: f64 = 620.0;
const TOP: f64 = 50.0;
const BOTTOM: f64 = 390.0;
/// The key has room for this many PEs.
const NAMED: usize = 16;

/// Refuses a name that promises another format.
pub fn svg_path(name: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(name);
    let fits = path.extension().is_none_or(|ending| ending.eq_ignore_ascii_case("svg"));
    fits.then_some(path).ok_or("the plot is SVG, so end its name with .svg")
}

/// Draws a curve of `[milliseconds, loss]` for each PE.
pub fn svg(curves: &[Vec<[f64; 2]>]) -> String {
    let points = || curves.iter().flatten();
    let time = Axis::new(points().map(|point| point[0]), LEFT, RIGHT);
    let loss = Axis::new(points().map(|point| point[1]), BOTTOM, TOP);
    let (centre, middle) = ((LEFT + RIGHT) / 2.0, (TOP + BOTTOM) / 2.0);
    let mut parts = vec![
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="720" height="450" font-family="sans-serif" font-size="14">"#.to_owned(),
        r#"<rect width="720" height="450" fill="white"/>"#.to_owned(),
        text([centre, TOP - 20.0], "middle", "Loss of each PE's model during training"),
        text([centre, BOTTOM + 45.0], "middle", "time (ms)"),
        format!(
            r#"<g transform="translate(25 {middle}) rotate(-90)">{}</g>"#,
            text([0.0, 0.0], "middle", "held-out loss (cross-entropy)")
        ),
    ];
    for (x, label) in time.ticks() {
        parts.push(line([[x, TOP], [x, BOTTOM]], "gainsboro"));
        parts.push(text([x, BOTTOM + 20.0], "middle", &label));
    }
    for (y, label) in loss.ticks() {
        parts.push(line([[LEFT, y], [RIGHT, y]], "gainsboro"));
        parts.push(text([LEFT - 8.0, y + 5.0], "end", &label));
    }
    parts.push(line([[LEFT, TOP], [LEFT, BOTTOM], [RIGHT, BOTTOM]], "black"));
    for (pe, curve) in curves.iter().enumerate() {
        let colour = format!("hsl({},70%,40%)", (210 + 360 * pe / curves.len()) % 360);
        parts.push(line(curve.iter().map(|&[t, l]| [time.place(t), loss.place(l)]), &colour));
        if pe < NAMED {
            let y = TOP + 10.0 + 20.0 * pe as f64;
            parts.push(line([[RIGHT + 15.0, y], [RIGHT + 35.0, y]], &colour));
            parts.push(text([RIGHT + 42.0, y + 5.0], "start", &format!("PE {pe}")));
        }
    }
    parts.join("\n") + "\n</svg>\n"
}

fn text([x, y]: [f64; 2], anchor: &str, words: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}">{words}</text>"#)
}

fn line(points: impl IntoIterator<Item = [f64; 2]>, colour: &str) -> String {
    let points: Vec<_> = points.into_iter().map(|[x, y]| format!("{x:.1},{y:.1}")).collect();
    format!(r#"<polyline fill="none" stroke="{colour}" points="{}"/>"#, points.join(" "))
}

/// Goes from 0 to past the greatest value, in round steps.
struct Axis {
    step: f64,
    steps: u32,
    from: f64,
    to: f64,
}

impl Axis {
    fn new(values: impl Iterator<Item = f64>, from: f64, to: f64) -> Self {
        let greatest = values.fold(1e-6, f64::max);
        let least_step = greatest / 8.0;
        let power = 10_f64.powf(least_step.log10().floor());
        let round = [1.0, 2.0, 5.0].into_iter().find(|round| round * power >= least_step);
        let step = round.unwrap_or(10.0) * power;
        Self { step, steps: (greatest / step).ceil() as u32, from, to }
    }

    fn place(&self, value: f64) -> f64 {
        self.from + (self.to - self.from) * value / (self.step * f64::from(self.steps))
    }

    fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let decimals = (-self.step.log10().floor()).max(0.0) as usize;
        let values = (0..=self.steps).map(|index| f64::from(index) * self.step);
        values.map(move |value| (self.place(value), format!("{value:.decimals$}")))
    }
}
