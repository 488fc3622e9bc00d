//! A blocked matrix product, C = A × B, that fetches the next tiles while it multiplies.
//!
//! ```text
//! LAMELLAR_PES=4 cargo run --release --example matrix_product -- --rows 1000 --tile 128
//! ```
//!
//! The three matrices lie in shared regions, and the PEs take the tiles of C in turn. A get advances
//! only while it is polled, so each fetch is a task: it runs on a handler thread while `main` computes.

use std::io::{self, Write};
use std::ops::Range;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use futures::try_join;
use lamellar::prelude::*;
use lamellar::{Result, Task};

type Failure = Box<dyn std::error::Error>;

/// Multiplies two distributed matrices tile by tile, and checks the result against a serial product.
#[derive(Parser)]
#[command(name = "matrix_product")]
struct Arguments {
    /// The rows of A and C
    #[arg(long, default_value_t = 300, value_parser = size())]
    rows: usize,
    /// The columns of A and the rows of B
    #[arg(long, default_value_t = 200, value_parser = size())]
    inner: usize,
    /// The columns of B and C
    #[arg(long, default_value_t = 250, value_parser = size())]
    columns: usize,
    /// The side of a tile, which need not divide any size
    #[arg(long, default_value_t = 64, value_parser = size())]
    tile: usize,
    /// Check one entry of C in every N
    #[arg(long, default_value_t = 1, value_parser = size(), value_name = "N")]
    check_every: usize,
}

fn size() -> RangedU64ValueParser<usize> {
    (1..=1 << 20).into()
}

/// A matrix whose bands of `tile` rows are dealt to the PEs in turn, and stored row by row.
#[derive(Clone)]
struct Matrix {
    region: SharedMemoryRegion<f64>,
    rows: usize,
    columns: usize,
    tile: usize,
}

impl Matrix {
    /// A matrix of zeros. Collective.
    async fn new(team: &Team, rows: usize, columns: usize, tile: usize) -> Result<Self> {
        let bands_each = rows.div_ceil(tile).div_ceil(team.num_pes());
        let region = SharedMemoryRegion::new(team, bands_each * tile.min(rows) * columns).await?;
        Ok(Self { region, rows, columns, tile })
    }

    /// The PE that holds an entry, and its position there.
    fn locate(&self, row: usize, column: usize) -> (usize, usize) {
        let (band, pes) = (row / self.tile, self.region.team().num_pes());
        let local_row = band / pes * self.tile + row % self.tile;
        (band % pes, local_row * self.columns + column)
    }

    /// Each row on this PE, and the position at which it starts.
    fn local_rows(&self) -> impl Iterator<Item = (usize, usize)> {
        (0..self.rows).filter_map(|row| {
            let (pe, at) = self.locate(row, 0);
            (pe == self.region.team().my_pe()).then_some((row, at))
        })
    }

    fn fill_local_rows(&self, entry: fn(usize, usize) -> f64) -> Result<()> {
        for (row, at) in self.local_rows() {
            let entries = Vec::from_iter((0..self.columns).map(|column| entry(row, column)));
            self.region.write_local(at, &entries)?;
        }
        Ok(())
    }

    async fn get_tile(&self, rows: &Span, columns: &Span, out: &mut Vec<f64>) -> Result<()> {
        out.resize(rows.len() * columns.len(), 0.0);
        let (pe, at) = self.locate(rows.start, columns.start);
        self.region.get_strided(pe, at, columns.len(), self.columns, out).await
    }

    async fn put_tile(&self, rows: &Span, columns: &Span, entries: &[f64]) -> Result<()> {
        let (pe, at) = self.locate(rows.start, columns.start);
        self.region.put_strided(pe, at, columns.len(), self.columns, entries).await
    }
}

/// The rows or the columns of a tile.
type Span = Range<usize>;

/// Cuts `0..len` into spans of `tile`. The last may be shorter.
fn spans(len: usize, tile: usize) -> impl Iterator<Item = Span> {
    (0..len).step_by(tile).map(move |start| start..len.min(start + tile))
}

/// One product of tiles: `C[rows, columns] += A[rows, inner] × B[inner, columns]`.
struct Step {
    rows: Span,
    inner: Span,
    columns: Span,
}

/// The tiles of A and B for one step.
#[derive(Default)]
struct Operands {
    a: Vec<f64>,
    b: Vec<f64>,
}

/// Starts both gets for `step` now, into the buffers of `room`.
fn fetch(a: &Matrix, b: &Matrix, step: Step, mut room: Operands) -> Task<Result<(Step, Operands)>> {
    let (team, a, b) = (a.region.team(), a.clone(), b.clone());
    team.spawn_task(async move {
        try_join!(
            a.get_tile(&step.rows, &step.inner, &mut room.a),
            b.get_tile(&step.inner, &step.columns, &mut room.b),
        )?;
        Ok((step, room))
    })
}

fn add_product(sums: &mut [f64], step: &Step, Operands { a, b }: &Operands) {
    let (depth, width) = (step.inner.len(), step.columns.len());
    for (sums_row, a_row) in sums.chunks_exact_mut(width).zip(a.chunks_exact(depth)) {
        for (factor, b_row) in a_row.iter().zip(b.chunks_exact(width)) {
            for (sum, entry) in sums_row.iter_mut().zip(b_row) {
                *sum += factor * entry;
            }
        }
    }
}

/// Computes this PE's tiles of `c`. Returns its fetches, and how many of them it had to wait for.
async fn multiply(team: &Team, a: &Matrix, b: &Matrix, c: &Matrix) -> Result<[usize; 2]> {
    let tiles = spans(c.rows, c.tile)
        .flat_map(|rows| spans(c.columns, c.tile).map(move |columns| (rows.clone(), columns)));
    let mut steps = tiles.skip(team.my_pe()).step_by(team.num_pes()).flat_map(|(rows, columns)| {
        let step = move |inner| Step { rows: rows.clone(), inner, columns: columns.clone() };
        spans(a.columns, c.tile).map(step)
    });

    // Two sets of buffers take turns: one is multiplied while the other fills.
    let mut ahead = steps.next().map(|step| fetch(a, b, step, Operands::default()));
    let (mut spare, mut sums) = (Operands::default(), Vec::new());
    let (mut fetches, mut waits) = (0, 0);
    while let Some(task) = ahead {
        fetches += 1;
        waits += usize::from(!task.is_finished());
        let (step, operands) = task.await??;
        ahead = steps.next().map(|next| fetch(a, b, next, spare));

        sums.resize(step.rows.len() * step.columns.len(), 0.0);
        add_product(&mut sums, &step, &operands);
        if step.inner.end == a.columns {
            c.put_tile(&step.rows, &step.columns, &sums).await?;
            sums.clear();
        }
        spare = operands;
    }
    Ok([fetches, waits])
}

// Entries are small whole numbers, so that sums are exact in any order.
fn entry_of_a(row: usize, column: usize) -> f64 {
    ((row * 31 + column * 17 + row * column) % 101) as f64 - 50.0
}

fn entry_of_b(row: usize, column: usize) -> f64 {
    ((row * 13 + column * 29 + row * column) % 103) as f64 - 51.0
}

/// Compares this PE's rows of `c` with plain dot products. Returns the entries checked and wrong.
fn check(c: &Matrix, inner: usize, every: usize) -> Result<[usize; 2]> {
    let (mut checked, mut wrong) = (0, 0);
    for (row, at) in c.local_rows() {
        let entries = c.region.read_local(at..at + c.columns)?;
        // Each row starts one column later, so that the samples cover the columns.
        for column in (row % every..c.columns).step_by(every) {
            let serial: f64 = (0..inner).map(|k| entry_of_a(row, k) * entry_of_b(k, column)).sum();
            checked += 1;
            wrong += usize::from(entries[column] != serial);
        }
    }
    Ok([checked, wrong])
}

async fn run(team: &Team, arguments: Arguments) -> Result<(), Failure> {
    let Arguments { rows, inner, columns, tile, check_every } = arguments;
    let a = Matrix::new(team, rows, inner, tile).await?;
    let b = Matrix::new(team, inner, columns, tile).await?;
    let c = Matrix::new(team, rows, columns, tile).await?;
    a.fill_local_rows(entry_of_a)?;
    b.fill_local_rows(entry_of_b)?;
    team.barrier().await?;

    let [fetches, waits] = multiply(team, &a, &b, &c).await?;
    team.barrier().await?;

    let [checked, wrong] = check(&c, inner, check_every)?;
    let mut totals = [checked, wrong, fetches, waits];
    team.reduce(0, &mut totals, op::Sum).await?;
    if team.my_pe() == 0 {
        let [checked, wrong, fetches, waits] = totals;
        if wrong > 0 {
            return Err(format!("{wrong} of {checked} entries differ from a serial product").into());
        }
        let mut out = io::stdout();
        writeln!(out, "checked {checked} of {} entries against a serial product", rows * columns)?;
        writeln!(
            out,
            "{} of {fetches} fetches were done before they were needed",
            fetches - waits
        )?;
    }
    Ok(())
}

#[lamellar::main]
async fn main(world: World, arguments: Arguments) -> ExitCode {
    if let Err(failure) = run(&world, arguments).await {
        eprintln!("matrix_product: {failure}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
