//! The `kmer_count` example.

mod parsing;

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::{env, thread};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use crate::support::{Job, real_input, scaled};

const LAMBDA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/lambda_NC_001416.fa");

fn kmer_count(pes: usize, k: usize) -> Job {
    Job::example("kmer_count", pes).arg("-k").arg(k.to_string())
}

fn report([total, distinct, unique, max]: [usize; 4]) -> String {
    format!("total {total}\ndistinct {distinct}\nunique {unique}\nmax {max}\n")
}

/// The figures are those of `jellyfish count -C`.
fn assert_figures(path: &Path, k: usize, figures: [usize; 4]) {
    for pes in [1, 3, 8] {
        assert_eq!(
            kmer_count(pes, k).arg(path).run().expect_success(),
            report(figures),
            "{pes} PEs"
        );
    }
}

#[test]
fn lambda() {
    assert_figures(Path::new(LAMBDA), 11, [48492, 47379, 46289, 3]);
    assert_figures(Path::new(LAMBDA), 21, [48482, 48482, 48482, 1]);
}

#[test]
fn k_is_21_by_default() {
    let stdout = Job::example("kmer_count", 4).arg(LAMBDA).run().expect_success();
    assert_eq!(stdout, report([48482, 48482, 48482, 1]));
}

#[test]
#[ignore = "needs LAMELLAR_TEST_DATA"]
fn real_data_gives_the_known_figures() {
    assert_figures(&real_input("illumina_amplicon_2500.fq"), 21, [517447, 48620, 32593, 2335]);
    assert_figures(&real_input("illumina_amplicon_2500.fq"), 31, [492437, 61526, 43225, 1614]);
    assert_figures(&real_input("kmernator_1000.fastq"), 21, [56000, 5407, 6, 21]);
}

const READS: [&str; 5] = [
    "GGGCGGCGACCTCGCGGGTTTTCGCTATTTATGAAAATTTTCCGGTTTAAGG",
    "CCTTAAACCGGAAAATTTTCATAAATAGCGAAAACCCGCNTTTTTTTTTTTTTTTTTTTTTTTTTTTTTTTTTT",
    "ACG",
    "",
    "ACGTACGTACGTACGTACGTACGTACGTACGTACGTACGT",
];

/// The canonical k-mers, found the slow and obvious way.
fn kmers(read: &str, k: usize) -> impl Iterator<Item = Vec<u8>> {
    let complement = |base: &u8| b"ACGT".iter().position(|b| b == base).map(|at| b"TGCA"[at]);
    read.as_bytes().windows(k).filter_map(move |window| {
        let reverse = window.iter().rev().map(complement).collect::<Option<Vec<_>>>()?;
        Some(reverse.min(window.to_vec()))
    })
}

fn counts(reads: &[&str], k: usize) -> HashMap<Vec<u8>, usize> {
    let mut counts = HashMap::new();
    for kmer in reads.iter().flat_map(|read| kmers(read, k)) {
        *counts.entry(kmer).or_default() += 1;
    }
    counts
}

fn expected(reads: &[&str], k: usize) -> String {
    let counts = counts(reads, k);
    let unique = counts.values().filter(|&&count| count == 1).count();
    report([counts.values().sum(), counts.len(), unique, *counts.values().max().unwrap_or(&0)])
}

fn wrapped(text: &str, width: usize) -> String {
    let lines: Vec<_> = text.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
    lines.join("\n")
}

fn fasta(width: usize) -> String {
    READS.map(|read| format!(">a read\n{}\n", wrapped(read, width))).concat()
}

/// Its lines of qualities start like headers and separators.
fn fastq(width: usize) -> String {
    let record = |read: &str| {
        let qualities = &"@+>".repeat(read.len())[..read.len()];
        format!("@a read\n{}\n+\n{}\n", wrapped(read, width), wrapped(qualities, width))
    };
    READS.map(record).concat()
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

fn file_with(content: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, content).unwrap();
    file
}

fn count(content: impl AsRef<[u8]>, k: usize) -> String {
    let file = file_with(content);
    kmer_count(2, k).arg(file.path()).run().expect_success()
}

#[test]
fn the_shortest_and_longest_k() {
    for k in [1, 2, 31, 32] {
        assert_eq!(count(fasta(80), k), expected(&READS, k), "k = {k}");
    }
}

#[test]
fn several_files_are_counted_together() {
    let files = [file_with(fasta(80)), file_with(gzip(&fastq(80))), file_with(fasta(7))];
    for pes in [1, 2, 3, 5] {
        let job = files.iter().fold(kmer_count(pes, 9), |job, file| job.arg(file.path()));
        assert_eq!(job.run().expect_success(), expected(&READS.repeat(3), 9), "{pes} PEs");
    }
}

#[test]
fn standard_input_is_counted_once() {
    let figures = report([48492, 47379, 46289, 3]);
    for name in ["-", "/dev/stdin"] {
        let redirected = kmer_count(3, 11).arg(name).stdin(File::open(LAMBDA).unwrap());
        assert_eq!(redirected.run().expect_success(), figures, "{name} from a file");

        let (reader, mut writer) = io::pipe().unwrap();
        let feeder = thread::spawn(move || writer.write_all(&fs::read(LAMBDA)?));
        let piped = kmer_count(3, 11).arg(name).stdin(reader);
        assert_eq!(piped.run().expect_success(), figures, "{name} from a pipe");
        feeder.join().unwrap().unwrap();
    }
}

/// The output with `--median-below`, for reads that are named by their numbers.
fn expected_with_rare(reads: &[&str], k: usize, threshold: usize) -> String {
    let counts = counts(reads, k);
    let rare = reads.iter().enumerate().filter_map(|(number, read)| {
        let mut its_counts: Vec<_> = kmers(read, k).map(|kmer| counts[&kmer]).collect();
        its_counts.sort_unstable();
        let median = its_counts.get(its_counts.len() / 2).copied().unwrap_or(0);
        (median < threshold).then(|| format!("{number}\t{median}\n"))
    });
    expected(reads, k) + &rare.collect::<String>()
}

fn with_rare(pes: usize, k: usize, threshold: usize) -> Job {
    kmer_count(pes, k).arg("--median-below").arg(threshold.to_string())
}

/// Its headers and comments would count if they were taken for bases.
fn numbered_fasta(reads: &[&str], first: usize, width: usize) -> String {
    let record = |(read, number): (&&str, usize)| {
        let lines = wrapped(read, width).replacen('\n', "\n ;ACGTTGCAAC>\n", 1);
        format!(">{number} GATTACA>GATTACA\n{lines}\n")
    };
    reads.iter().zip(first..).map(record).collect()
}

/// Its lines of qualities start with `@`, `+` and bases.
fn numbered_fastq(reads: &[&str], first: usize, width: usize) -> String {
    let record = |(read, number): (&&str, usize)| {
        let qualities = &"@+A".repeat(read.len() + 1)[number % 3..][..read.len()];
        format!("@{number} x\n{}\n+\n{}\n", wrapped(read, width), wrapped(qualities, width))
    };
    reads.iter().zip(first..).map(record).collect()
}

fn lambda_bases() -> String {
    fs::read_to_string(LAMBDA).unwrap().lines().skip(1).collect()
}

/// Overlapping reads, some too short to have a k-mer.
fn sample(genome: &str, reads: usize) -> Vec<&str> {
    let mut random = fastrand::Rng::with_seed(1);
    (0..reads).map(|_| &genome[random.usize(..10 * reads)..][..random.usize(..100)]).collect()
}

#[test]
fn rare_reads_are_listed_in_the_order_of_the_input() {
    let genome = lambda_bases();
    let reads = sample(&genome, 300);
    let files = [
        file_with(numbered_fastq(&reads[..100], 0, 100)),
        file_with(gzip(&numbered_fastq(&reads[100..200], 100, 100))),
        file_with(numbered_fasta(&reads[200..], 200, 20)),
    ];
    for (pes, threshold) in [(1, 4), (2, 0), (3, 1), (5, 4), (7, 1000)] {
        let job = files.iter().fold(with_rare(pes, 15, threshold), |job, f| job.arg(f.path()));
        let expected = expected_with_rare(&reads, 15, threshold);
        assert_eq!(job.run().expect_success(), expected, "{pes} PEs");
    }
}

#[test]
fn a_report_can_be_larger_than_a_pe_keeps_in_memory() {
    let reads = ["ACGT"; 3000];
    let padding = "0".repeat(1000);
    let file = file_with(numbered_fasta(&reads, 0, 80).replace(" GATT", &format!("{padding} ")));
    let stdout = with_rare(2, 3, 10_000).arg(file.path()).run().expect_success();
    assert!(stdout == expected_with_rare(&reads, 3, 10_000).replace('\t', &format!("{padding}\t")));
}

#[test]
fn a_pipe_is_refused_for_the_second_pass() {
    for name in ["-", "/dev/stdin"] {
        let (reader, _) = io::pipe().unwrap();
        let outcome = with_rare(3, 9, 2).arg(LAMBDA).arg(name).stdin(reader).run();
        let outcome = outcome.expect_failure(&[name, "twice", "save it to a file"]);
        assert!(outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1, "{outcome:#?}");
    }
}

#[test]
fn qualities_that_look_like_records_are_not_counted() {
    let decoys = "@d\nGGGGG\n+\nIIIII\n".repeat(40);
    let long = "AC".repeat(decoys.replace('\n', "").len() / 2);
    let file = file_with(format!("@0\n{long}\n+\n{decoys}@1\nACGTT\n+\nIIIII\n"));
    for pes in [2, 5] {
        let stdout = with_rare(pes, 5, 1000).arg(file.path()).run().expect_success();
        assert_eq!(stdout, expected_with_rare(&[&long, "ACGTT"], 5, 1000), "{pes} PEs");
    }
}

/// Counts `texts`, which all hold `reads`, in one job, and lists every read.
fn assert_both_passes(texts: &[String], reads: &[&str], k: usize, pes: usize) {
    let files: Vec<_> = texts.iter().map(file_with).collect();
    let job = files.iter().fold(with_rare(pes, k, usize::MAX), |job, file| job.arg(file.path()));
    let model = expected_with_rare(&reads.repeat(texts.len()), k, usize::MAX);
    // Each file numbers its reads from 0.
    let renumber = |line: &str| match line.split_once('\t') {
        Some((n, median)) => format!("{}\t{median}\n", n.parse::<usize>().unwrap() % reads.len()),
        None => format!("{line}\n"),
    };
    let expected: String = model.lines().map(renumber).collect();
    assert_eq!(job.run().expect_success(), expected, "{pes} PEs on {:?}", texts[0]);
}

#[test]
fn a_file_can_be_cut_at_any_byte() {
    let reads = ["GGGCGGCGACCT", "", "ACG", "TCGCCGCCCNAATTAGC", "GGGCGGCGA"];
    let (fasta, fastq) = (numbered_fasta(&reads, 0, 3), numbered_fastq(&reads, 0, 80));
    let untidy = |text: &str| format!("\u{feff}{}", text.replace('\n', " \r\n\r\n"));
    let texts = [untidy(&fasta), untidy(&fastq), fasta, fastq, numbered_fastq(&reads, 0, 4)];
    for text in &texts {
        // Blank lines at one end put the middle of the file at `cut`.
        let centred = |cut: usize| {
            let rest = text.len() - cut;
            let blanks = |more: usize, less| "\n".repeat(more.saturating_sub(less));
            format!("{}{text}{}", blanks(rest, cut), blanks(cut, rest))
        };
        let cuts = (0..text.len()).step_by(scaled(5, 1));
        assert_both_passes(&cuts.map(centred).collect::<Vec<_>>(), &reads, 7, 2);
    }
    for pes in [3, 7, 24] {
        assert_both_passes(&texts.each_ref().map(|text| text.trim_end().into()), &reads, 7, pes);
    }
}

#[test]
fn one_record_can_span_every_pe() {
    let genome = lambda_bases();
    let texts = [70, 5, genome.len()].map(|width| numbered_fasta(&[&genome], 0, width));
    assert_both_passes(&texts, &[&genome], 21, 9);
}
