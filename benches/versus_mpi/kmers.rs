//! The `kmer_count` example beside Jellyfish, on simulated reads.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use lamellar::lamellae::launch::Job;

use crate::Outcome;
use crate::launch::{SCRATCH, output_of, with_pes};
use crate::rows::{Row, Target, alone};

pub const ROW: Row = Row {
    target: Target::TimeRatio(1.0),
    ..alone("k-mers of 100 MB, against Jellyfish", 2, "s", "", 0.0)
};

const LAUNCHES: usize = 3;
const GENOME_BASES: usize = 2_000_000;
const READS: usize = 330_000;
const READ_BASES: usize = 150;
const BASES_PER_ERROR: usize = 200;
/// Enough for the 6.5 million distinct k-mers, so that Jellyfish never has to grow its table.
const JELLYFISH_SLOTS: &str = "10M";

/// Our seconds and Jellyfish's, for each launch.
pub fn measure() -> Outcome<Vec<(f64, Option<f64>)>> {
    let program = build_example()?;
    let folder = tempfile::tempdir_in(SCRATCH)?;
    let (reads, table) = (folder.path().join("reads.fq"), folder.path().join("counts.jf"));
    simulate(&reads)?;

    let jellyfish = |words: &str| Job::new("jellyfish", 1).args(words.split(' '));
    let options = format!("count -C -m 21 -t {} -s {JELLYFISH_SLOTS} -o", ROW.pes);
    let mut pairs = Vec::new();
    for _ in 0..LAUNCHES {
        let (theirs, _) = timed("jellyfish", jellyfish(&options).args([&table, &reads]))?;
        let (ours, counts) = timed("kmer_count", with_pes(ROW.pes, None).args([&program, &reads]))?;
        let statistics = output_of("jellyfish", jellyfish("stats").args([&table]))?;
        // Jellyfish lists unique, distinct, total and max.
        match figures(&statistics)[..] {
            [unique, distinct, total, max]
                if figures(&counts) == [total, distinct, unique, max] => {}
            _ => return Err(format!("kmer_count gave\n{counts}and Jellyfish\n{statistics}").into()),
        }
        pairs.push((ours, Some(theirs)));
    }
    Ok(pairs)
}

fn build_example() -> Outcome<PathBuf> {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let build = "build --release --example kmer_count --message-format json --manifest-path";
    let job = Job::new(env!("CARGO"), 1).args(build.split(' ')).args([manifest]);
    let program = output_of("cargo", job)?.lines().rev().find_map(|line| {
        serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str().map(Into::into)
    });
    Ok(program.ok_or("cargo did not say where it put kmer_count")?)
}

/// Writes reads from both strands of a random genome, with a few wrong bases, as FASTQ.
fn simulate(path: &Path) -> Outcome<()> {
    let mut random = fastrand::Rng::with_seed(1);
    let genome: Vec<_> = (0..GENOME_BASES).map(|_| random.usize(..4)).collect();
    let mut file = BufWriter::new(File::create(path)?);
    for number in 0..READS {
        let mut read = genome[random.usize(..=GENOME_BASES - READ_BASES)..][..READ_BASES].to_vec();
        if random.bool() {
            read = read.iter().rev().map(|base| 3 - base).collect();
        }
        let misread = |base| {
            let error = if random.usize(..BASES_PER_ERROR) == 0 { random.usize(1..4) } else { 0 };
            char::from(b"ACGT"[base ^ error])
        };
        let letters: String = read.into_iter().map(misread).collect();
        let qualities: String = (0..READ_BASES).map(|_| random.char('#'..='J')).collect();
        writeln!(file, "@read{number}\n{letters}\n+\n{qualities}")?;
    }
    Ok(file.flush()?)
}

fn timed(what: &str, job: Job) -> Outcome<(f64, String)> {
    let start = Instant::now();
    let output = output_of(what, job)?;
    Ok((start.elapsed().as_secs_f64(), output))
}

fn figures(report: &str) -> Vec<u64> {
    report.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
