//! Generated input files, at a multiple of their usual size.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::{Outcome, zipf};

const GENOME_BASES: usize = 10_000_000;
const READS: usize = 700_000;
const READ_BASES: usize = 150;
const BASES_PER_ERROR: usize = 100;

const TEXT_LINES: usize = 1_330_000;
const VOCABULARY: usize = 200_000;
const ORDERS: usize = 2_300_000;
const CITIES: usize = 10_000;

const VERTEX_BITS: u32 = 17;
const EDGES: usize = 16 << VERTEX_BITS;

/// Writes reads from both strands of a random genome, with a few wrong bases, as FASTQ.
pub fn write_reads(path: &Path, scale: usize) -> Outcome<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let genome: Vec<_> = (0..GENOME_BASES * scale).map(|_| random.u8(..4)).collect();
    let mut file = BufWriter::new(File::create(path)?);
    for number in 0..READS * scale {
        let mut read = genome[random.usize(..=genome.len() - READ_BASES)..][..READ_BASES].to_vec();
        if random.bool() {
            read = read.iter().rev().map(|base| 3 - base).collect();
        }
        let misread = |base: u8| {
            let error = if random.usize(..BASES_PER_ERROR) == 0 { random.u8(1..4) } else { 0 };
            char::from(b"ACGT"[usize::from(base ^ error)])
        };
        let letters: String = read.into_iter().map(misread).collect();
        let qualities: String = (0..READ_BASES).map(|_| random.char('#'..='J')).collect();
        writeln!(file, "@read{number}\n{letters}\n+\n{qualities}")?;
    }
    Ok(file.flush()?)
}

/// Writes the edges of a Kronecker graph with the Graph500's probabilities. Returns its likeliest vertex.
pub fn write_kronecker_graph(path: &Path, scale: usize) -> Outcome<usize> {
    let (mut random, bits) = (fastrand::Rng::with_seed(1), VERTEX_BITS + scale.ilog2());
    let mut names = Vec::from_iter(0..1 << bits);
    random.shuffle(&mut names);
    let mut file = BufWriter::new(File::create(path)?);
    for _ in 0..EDGES * scale {
        let (mut from, mut to) = (0, 0);
        for _ in 0..bits {
            let (row, column) = match random.u8(..100) {
                0..57 => (0, 0),
                57..76 => (0, 1),
                76..95 => (1, 0),
                _ => (1, 1),
            };
            (from, to) = (2 * from + row, 2 * to + column);
        }
        writeln!(file, "{} {}", names[from], names[to])?;
    }
    file.flush()?;
    Ok(names[0])
}

/// Writes lines of words with Zipf's frequencies.
pub fn write_text(path: &Path, scale: usize) -> Outcome<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut word = || String::from_iter((0..random.usize(2..12)).map(|_| random.lowercase()));
    let words = Vec::from_iter((0..VOCABULARY).map(|_| word()));
    let mut file = BufWriter::new(File::create(path)?);
    for _ in 0..TEXT_LINES * scale {
        let line = [(); 10].map(|()| &*words[zipf::draw(&mut random, VOCABULARY)]);
        writeln!(file, "{}", line.join(" "))?;
    }
    Ok(file.flush()?)
}

/// Writes orders as CSV. One in ten has a quoted cell.
pub fn write_orders(path: &Path, scale: usize) -> Outcome<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(file, "id,day,city,note,price")?;
    for id in 0..ORDERS * scale {
        let (day, city) = (random.u8(10..29), zipf::draw(&mut random, CITIES));
        let note = if id % 10 == 0 { "\"late, and dented\"" } else { "on time" };
        writeln!(
            file,
            "{id},2024-02-{day},city {city},{note},{}",
            f64::from(random.u32(..99_999)) / 100.0
        )?;
    }
    Ok(file.flush()?)
}
