//! The time and the memory of whole irregular jobs on two PEs, at one and ten times their usual size.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::Instant;

use lamellar::lamellae::launch::Job;

use crate::launch::{CASE_VARIABLE, SCRATCH, figure_in, output_of, with_pes};
use crate::report::three_digits;
use crate::sample::median;
use crate::{Outcome, inputs, irregular};

pub const HEADING: &str = "| Job | Size | Time | Memory | Rival | Its time | Its memory | Ratio | Must | Aim | Met |\n|---|--:|--:|--:|---|--:|--:|--:|---|---|---|";

const PES: usize = 2;

/// Multiples of the usual size, and the launches of each.
const SIZES: [(usize, usize); 2] = [(1, 3), (10, 1)];

enum Work {
    Kmers,
    Words,
    Sort,
    Groups,
    /// An example on a graph, and its options. `HUB` stands for the likeliest vertex.
    Graph(&'static str, &'static str),
    /// A case of this program, and the one that it is measured beside.
    Merges(&'static str, &'static str),
    Histogram(&'static str),
    Checkpoint(&'static str),
}

/// Each job's name, and the ratios to its rival that it must and aims to keep.
const JOBS: [(&str, Work, Option<[f64; 2]>); 14] = [
    ("`kmer_count`", Work::Kmers, Some([0.45, 0.25])),
    ("`word_count`", Work::Words, Some([0.6, 0.5])),
    ("`sort_lines`", Work::Sort, Some([1.0, 0.5])),
    ("`group_by`", Work::Groups, Some([1.5, 1.0])),
    ("checkpoint of an array", Work::Checkpoint("save"), Some([1.43, 1.0])),
    ("checkpoint of a cyclic array", Work::Checkpoint("save_cyclic"), Some([1.43, 1.0])),
    ("`bfs`, Kronecker graph", Work::Graph("bfs", "--source HUB"), None),
    ("`pagerank`, Kronecker graph", Work::Graph("pagerank", "--max-iterations 20"), None),
    ("map of integers", Work::Merges("map_integers", "plain_integers"), Some([0.8, 0.4])),
    ("map of integers, Zipf", Work::Merges("map_integers,zipf", "plain_integers,zipf"), None),
    ("map of strings", Work::Merges("map_strings", "plain_strings"), Some([1.2, 0.7])),
    ("map of strings, Zipf", Work::Merges("map_strings,zipf", "plain_strings,zipf"), None),
    ("histogram by array", Work::Histogram("histo"), None),
    ("histogram by array, Zipf", Work::Histogram("histo,zipf"), None),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    JOBS.iter().map(|(name, ..)| *name)
}

struct Run {
    seconds: f64,
    mebibytes: f64,
    output: String,
}

/// Our run, and the rival's.
type Pair = (Run, Option<Run>);

/// Runs `words` as `pes` PEs. Its memory is the peak of its largest process, times their number.
fn run(folder: &Path, pes: usize, words: &[&str]) -> Outcome<Run> {
    let peak = folder.join("peak");
    let job = with_pes(pes, None).args(["time", "-f", "%M", "-o"]).args([&peak]).args(words);
    let start = Instant::now();
    let output = output_of(&words.join(" "), job)?;
    let seconds = start.elapsed().as_secs_f64();
    let kibibytes: f64 = fs::read_to_string(peak)?.trim().parse()?;
    Ok(Run { seconds, mebibytes: kibibytes * pes as f64 / 1024.0, output })
}

/// Runs a case of this program. `seconds` converts its figure.
fn run_case(
    folder: &Path,
    case: &str,
    scale: usize,
    pes: usize,
    seconds: impl Fn(f64) -> f64,
) -> Outcome<Run> {
    let setting = format!("{CASE_VARIABLE}={case},x{scale}");
    let run = run(folder, pes, &["env", &setting, text(&std::env::current_exe()?)?])?;
    Ok(Run { seconds: seconds(figure_in(case, &run.output)?), ..run })
}

fn text(path: &Path) -> Outcome<&str> {
    Ok(path.to_str().ok_or("the benchmark needs paths in UTF-8")?)
}

fn build_example(name: &str) -> Outcome<PathBuf> {
    let manifest = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    let build = format!("build --release --example {name} --message-format json --manifest-path");
    let job = Job::new(env!("CARGO"), 1).args(build.split(' ')).args([manifest]);
    let program = output_of("cargo", job)?.lines().rev().find_map(|line| {
        serde_json::from_str::<serde_json::Value>(line).ok()?["executable"].as_str().map(Into::into)
    });
    Ok(program.ok_or_else(|| format!("cargo did not say where it put {name}"))?)
}

fn count_kmers(folder: &Path, program: &str, reads: &str) -> Outcome<Pair> {
    let kmc = ["kmc", "-hp", "-k31", "-ci1", "-t2", "-r", "-m4", reads];
    let theirs =
        run(folder, 1, &[&kmc[..], &[text(&folder.join("counts"))?, text(folder)?]].concat())?;
    let ours = run(folder, PES, &[program, "-k", "31", reads])?;
    let last_word = |run: &Run, label| {
        let line = run.output.lines().find(|line| line.trim_start().starts_with(label));
        line.and_then(|line| line.split(' ').next_back().map(str::to_owned))
    };
    for (our_label, their_label) in
        [("total", "Total no. of k-mers"), ("distinct", "No. of unique k-mers")]
    {
        if last_word(&ours, our_label)
            .is_none_or(|count| Some(count) != last_word(&theirs, their_label))
        {
            return Err(
                format!("kmer_count gave\n{}and KMC\n{}", ours.output, theirs.output).into()
            );
        }
    }
    Ok((ours, Some(theirs)))
}

/// Makes this program the rival of `word_count`, on the file that it names.
pub const WORDS_VARIABLE: &str = "VERSUS_MPI_WORDS";

pub fn count_words_on_one_thread(path: &str) -> Outcome<()> {
    let (mut file, mut line) = (BufReader::new(File::open(path)?), String::new());
    let mut counts = HashMap::<String, u64>::new();
    while file.read_line(&mut line)? > 0 {
        for word in line.split_whitespace() {
            match counts.get_mut(word) {
                Some(count) => *count += 1,
                None => drop(counts.insert(word.to_owned(), 1)),
            }
        }
        line.clear();
    }
    println!("words {}\ndistinct {}", counts.values().sum::<u64>(), counts.len());
    Ok(())
}

fn if_same(ours: Run, theirs: Run, is_same: bool) -> Outcome<Pair> {
    if is_same { Ok((ours, Some(theirs))) } else { Err("a rival's answer differs".into()) }
}

fn count_words(folder: &Path, program: &str, input: &str) -> Outcome<Pair> {
    let setting = format!("{WORDS_VARIABLE}={input}");
    let theirs = run(folder, 1, &["env", &setting, text(&std::env::current_exe()?)?])?;
    let ours = run(folder, PES, &[program, "--top=0", input])?;
    let is_same = ours.output == theirs.output;
    if_same(ours, theirs, is_same)
}

fn sort_lines(folder: &Path, program: &str, input: &str) -> Outcome<Pair> {
    let (our_file, their_file) = (format!("{input}.ours"), format!("{input}.theirs"));
    let sort = ["env", "LC_ALL=C", "sort", "--parallel=2", "-S4G", "-o", &their_file, input];
    let theirs = run(folder, 1, &sort)?;
    let ours = run(folder, PES, &[program, "--output", &our_file, input])?;
    if_same(ours, theirs, fs::read(our_file)? == fs::read(their_file)?)
}

fn sum_groups(folder: &Path, program: &str, input: &str) -> Outcome<Pair> {
    let sums =
        format!("SELECT city, round(sum(price), 2) FROM read_csv('{input}') GROUP BY 1 ORDER BY 1");
    let theirs =
        run(folder, 1, &["duckdb", "-list", "-noheader", "-c", &format!("SET threads=2; {sums}")])?;
    let ours = run(folder, PES, &[program, "--key=city", "--sum=price", input])?;
    let rows = |run: &Run, separator| {
        let rows = run.output.lines().filter_map(|row| row.split_once(separator));
        Vec::from_iter(rows.map(|(city, sum)| (city.to_owned(), sum.parse::<f64>())))
    };
    let is_same = !ours.output.is_empty() && rows(&ours, ',') == rows(&theirs, '|');
    if_same(ours, theirs, is_same)
}

fn launch(work: &Work, scale: usize, launches: usize) -> Outcome<Vec<Pair>> {
    let folder = tempfile::tempdir_in(SCRATCH)?;
    let (folder, input) = (folder.path(), folder.path().join("input.txt"));
    let repeat = |once: &dyn Fn() -> Outcome<_>| (0..launches).map(|_| once()).collect();
    match *work {
        Work::Kmers => {
            inputs::write_reads(&input, scale)?;
            let program = build_example("kmer_count")?;
            repeat(&|| count_kmers(folder, text(&program)?, text(&input)?))
        }
        Work::Words => {
            inputs::write_text(&input, scale)?;
            let program = build_example("word_count")?;
            repeat(&|| count_words(folder, text(&program)?, text(&input)?))
        }
        Work::Sort => {
            inputs::write_text(&input, scale)?;
            let program = build_example("sort_lines")?;
            repeat(&|| sort_lines(folder, text(&program)?, text(&input)?))
        }
        Work::Groups => {
            inputs::write_orders(&input, scale)?;
            let program = build_example("group_by")?;
            repeat(&|| sum_groups(folder, text(&program)?, text(&input)?))
        }
        Work::Graph(name, options) => {
            let hub = inputs::write_kronecker_graph(&input, scale)?.to_string();
            let (program, options) = (build_example(name)?, options.replace("HUB", &hub));
            let words: Vec<_> =
                [text(&program)?, text(&input)?].into_iter().chain(options.split(' ')).collect();
            repeat(&|| Ok((run(folder, PES, &words)?, None)))
        }
        Work::Merges(case, rival) => {
            let merge =
                |case, pes| run_case(folder, case, scale, pes, |milliseconds| milliseconds / 1e3);
            repeat(&|| Ok((merge(case, PES)?, Some(merge(rival, 1)?))))
        }
        Work::Checkpoint(case) => {
            let save = |case| run_case(folder, case, scale, PES, |milliseconds| milliseconds / 1e3);
            repeat(&|| Ok((save(case)?, Some(save("plain_write")?))))
        }
        Work::Histogram(case) => {
            let millions = (irregular::INDICES * scale * PES) as f64 / 1e6;
            repeat(&|| Ok((run_case(folder, case, scale, PES, |rate| millions / rate)?, None)))
        }
    }
}

/// Prints and returns the table's lines for the jobs that are wanted.
pub fn measure(is_wanted: &dyn Fn(&str) -> bool) -> Outcome<Vec<String>> {
    let mut lines = Vec::new();
    for (name, work, targets) in JOBS.iter().filter(|(name, ..)| is_wanted(name)) {
        for (scale, launches) in SIZES {
            let pairs = launch(work, scale, launches)?;
            let cell = |figure: &dyn Fn(&Pair) -> Option<f64>, unit| {
                median(pairs.iter().filter_map(figure))
                    .map_or(String::new(), |value| three_digits(value) + unit)
            };
            let ratio = |(ours, theirs): &Pair| Some(ours.seconds / theirs.as_ref()?.seconds);
            let verdict = match (targets, median(pairs.iter().filter_map(ratio))) {
                (&Some([must, aim]), Some(ratio)) => {
                    let met =
                        [(aim, "aim"), (must, "must")].into_iter().find(|&(most, _)| ratio <= most);
                    format!("time ≤ {must}× | {aim}× | {}", met.map_or("**no**", |(_, met)| met))
                }
                _ => " |  | ".into(),
            };
            let rival = match work {
                Work::Kmers => "KMC 3",
                Work::Words | Work::Merges(..) => "`HashMap`",
                Work::Sort => "GNU `sort`",
                Work::Groups => "DuckDB",
                Work::Checkpoint(_) => "A synced write",
                _ => "",
            };
            let cells = [
                format!("{name} | {scale}×"),
                cell(&|(ours, _)| Some(ours.seconds), " s"),
                cell(&|(ours, _)| Some(ours.mebibytes), " MiB"),
                rival.into(),
                cell(&|(_, theirs)| Some(theirs.as_ref()?.seconds), " s"),
                cell(&|(_, theirs)| Some(theirs.as_ref()?.mebibytes), " MiB"),
                cell(&ratio, "×"),
                verdict,
            ];
            lines.push(format!("| {} |", cells.join(" | ")));
            println!("{}", lines[lines.len() - 1]);
        }
    }
    Ok(lines)
}
