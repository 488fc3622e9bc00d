//! The problem, and Jacobi's method on some of its rows.

use std::ops::Range;

const TOP_TEMPERATURE: f64 = 0.6;

/// The centre of each pipe, as fractions of the height and width, and its temperature.
const PIPES: [(f64, f64, f64); 2] = [(0.65, 0.3, 1.0), (0.5, 0.72, 0.8)];
/// As a fraction of the shorter side.
const PIPE_RADIUS: f64 = 0.08;

/// A grid of cells, inside a frame whose top is warm and whose other sides are at 0.
#[derive(Clone, Copy)]
pub struct Plate {
    pub rows: usize,
    pub columns: usize,
}

impl Plate {
    /// The temperature at which a cell is held, if it is. Row 0 and column 0 are the frame's.
    fn fixed(self, row: usize, column: usize) -> Option<f64> {
        if row == 0 {
            return Some(TOP_TEMPERATURE);
        }
        if row > self.rows || column == 0 || column > self.columns {
            return Some(0.0);
        }
        let (height, width) = (self.rows as f64, self.columns as f64);
        PIPES.into_iter().find_map(|(y, x, temperature)| {
            let distance = (row as f64 - y * height).hypot(column as f64 - x * width);
            (distance < PIPE_RADIUS * height.min(width)).then_some(temperature)
        })
    }
}

/// Some rows of a plate, with a border of one cell all round.
pub struct Strip {
    width: usize,
    cells: Vec<f64>,
    next: Vec<f64>,
    is_fixed: Vec<bool>,
}

/// A strip's outermost row, and its copy of the row beyond.
pub struct Edge<'a> {
    pub own: &'a [f64],
    pub halo: &'a mut [f64],
}

impl Strip {
    pub fn new(plate: Plate, rows: Range<usize>) -> Self {
        let width = plate.columns + 2;
        let (cells, is_fixed): (Vec<_>, _) = (rows.start..rows.end + 2)
            .flat_map(|row| (0..width).map(move |column| plate.fixed(row, column)))
            .map(|fixed| (fixed.unwrap_or(0.0), fixed.is_some()))
            .unzip();
        Self { width, next: cells.clone(), cells, is_fixed }
    }

    /// The top edge and the bottom one.
    pub fn edges(&mut self) -> [Edge<'_>; 2] {
        let (above, rest) = self.cells.split_at_mut(self.width);
        let (own, below) = rest.split_at_mut(rest.len() - self.width);
        [
            Edge { own: &own[..self.width], halo: above },
            Edge { own: &own[own.len() - self.width..], halo: below },
        ]
    }

    /// Sets each free cell to the mean of its neighbours, and returns the largest change.
    pub fn relax(&mut self) -> f64 {
        let Self { width, cells, next, is_fixed } = self;
        let mut change = 0.0;
        for at in (*width..cells.len() - *width).filter(|&at| !is_fixed[at]) {
            next[at] =
                (cells[at - *width] + cells[at + *width] + cells[at - 1] + cells[at + 1]) / 4.0;
            change = f64::max(change, (next[at] - cells[at]).abs());
        }
        std::mem::swap(cells, next);
        change
    }

    /// Row by row, without the border.
    pub fn temperatures(&self) -> Vec<f64> {
        let rows = self.cells[self.width..self.cells.len() - self.width].chunks(self.width);
        rows.flat_map(|row| &row[1..self.width - 1]).copied().collect()
    }
}
