use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::process::Command;

use fastrand::Rng;
use tempfile::NamedTempFile;

use crate::support::{Job, setting_or};

const PES: [usize; 4] = [1, 2, 3, 7];

fn file_of(contents: impl AsRef<[u8]>) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, contents).unwrap();
    file
}

#[test]
fn word_count_reads_files_and_standard_input() {
    let file = file_of("to be, or\r\nnot\u{a0}to be,\n\nto");
    for pes in PES {
        let job = Job::example("word_count", pes).arg("--top=3").arg(file.path()).arg("-");
        let output = job.stdin(File::open(&file).unwrap()).run().expect_success();
        assert_eq!(output, "words 14\ndistinct 4\n6 to\n4 be,\n2 not\n");
    }
    let outcome = Job::example("word_count", 3).arg("missing").run().expect_failure(&["missing"]);
    assert_eq!(outcome.stderr.matches("No such file").count(), 1);
}

#[test]
fn sort_lines_agrees_with_sort() {
    let mut rng = Rng::with_seed(3);
    for (pes, len) in PES.into_iter().zip([0, 9, 30_000, 5000]) {
        let bytes = Vec::from_iter((0..len).map(|_| b"\n\r\0\xffaaaaab"[rng.usize(..10)]));
        let file = file_of([b"a", &bytes[..]].concat());
        let expected = Command::new("sort").env("LC_ALL", "C").arg(file.path()).output().unwrap();
        let job = Job::example("sort_lines", pes).arg("--output").arg(file.path()).arg(file.path());
        assert_eq!(job.run().expect_success(), "");
        assert_eq!(fs::read(&file).unwrap(), expected.stdout);
    }
}

#[test]
fn descriptors_are_streams_even_if_they_lead_to_files() {
    let (input, log) = (file_of("b\na\n"), file_of("earlier\n"));
    let redirected = format!("exec \"$@\" 2>>{}", log.path().display());
    let job = Job::example("sort_lines", 3).arg("--output=/dev/stderr").arg("/dev/stdin");
    let job = job.under(&["sh", "-c", &redirected, "sh"]).stdin(File::open(&input).unwrap());
    let outcome = job.run();
    assert_eq!(fs::read_to_string(&log).unwrap(), "earlier\na\nb\n", "{outcome:#?}");
}

#[test]
fn group_by_sums_exactly_and_escapes_formulas() {
    let rows = "\"Oslo, N\",0.1\n=CMD(),-2\nRome,\n Rome ,0.2\n".repeat(1000);
    let file = file_of(format!("City,Price\n{rows}Bern,0.1\nBern,0.2\n"));
    for pes in PES {
        let job =
            Job::example("group_by", pes).arg("--key=city").arg("--sum=price").arg(file.path());
        assert_eq!(
            job.run().expect_success(),
            "'=CMD(),-2000\nBern,0.3\n\"Oslo, N\",100\nRome,200\n"
        );
    }
}

#[test]
fn components_counts_isolated_vertices() {
    let edges = file_of("1 2\n2 3\n7 7\n4 5\n3 1\n");
    let matrix = file_of("%%MatrixMarket matrix coordinate pattern general\n9 9 2\n1 2\n2 3\n");
    for pes in PES {
        let output = |file: &NamedTempFile| Job::example("components", pes).arg(file.path()).run();
        assert_eq!(output(&edges).expect_success(), "components 3\nlargest 3\n");
        assert_eq!(output(&matrix).expect_success(), "components 7\nlargest 3\n");
    }
}

#[test]
fn word_count_adds_to_a_checkpoint_on_any_number_of_pes() {
    let (file, folder) = (file_of("b a b"), tempfile::tempdir().unwrap());
    for (runs, pes) in (1..).zip(PES) {
        let job = Job::example("word_count", pes).arg("--save").arg(folder.path()).arg(file.path());
        let job = if runs > 1 { job.arg("--load").arg(folder.path()) } else { job };
        let expected = format!("words {}\ndistinct 2\n{} b\n{runs} a\n", 3 * runs, 2 * runs);
        assert_eq!(job.run().expect_success(), expected);
    }
}

/// Sizes from no row to a few blocks, so that shares start anywhere in a row.
#[test]
fn each_example_gives_the_serial_answer_at_any_size() {
    for seed in 0..setting_or("LAMELLAR_TEST_FILES", 12) {
        let mut rng = Rng::with_seed(seed);
        let (pes, rows) = (PES[seed as usize % 4], rng.usize(..1 << (seed * 5 % 16)));
        let vertices = 1 + rows.min(500);
        let pairs =
            Vec::from_iter((0..rows).map(|_| (rng.usize(..vertices), rng.usize(..vertices))));
        let end = ["\n", "\r\n"][rng.usize(..2)];
        let lines = Vec::from_iter(pairs.iter().map(|(a, b)| format!("{a} {b}")));
        let text = file_of(lines.join(end));
        let output = |job: Job, file: &NamedTempFile| job.arg(file.path()).run().expect_success();

        let mut counts = BTreeMap::<String, usize>::new();
        for word in lines.iter().flat_map(|line| line.split(' ')) {
            *counts.entry(word.to_owned()).or_default() += 1;
        }
        let mut top = Vec::from_iter(&counts);
        top.sort_by_key(|&(_, count)| Reverse(count));
        let top =
            String::from_iter(top.iter().take(10).map(|(word, count)| format!("{count} {word}\n")));
        let expected = format!("words {}\ndistinct {}\n{top}", 2 * rows, counts.len());
        assert_eq!(output(Job::example("word_count", pes), &text), expected, "seed {seed}");

        let joined = lines.join(end);
        let mut sorted = Vec::from_iter(joined.split_terminator('\n'));
        sorted.sort();
        let expected = String::from_iter(sorted.iter().map(|line| format!("{line}\n")));
        assert_eq!(
            output(Job::example("sort_lines", pes).arg("--output=-"), &text),
            expected,
            "seed {seed}"
        );

        let mut sums = BTreeMap::<String, usize>::new();
        let mut table = format!("key,amount{end}");
        for (key, amount) in &pairs {
            table += &format!("\"k\n{key}\",{amount}{end}");
            *sums.entry(format!("k\n{key}")).or_default() += amount;
        }
        let expected =
            String::from_iter(sums.iter().map(|(key, sum)| format!("\"{key}\",{sum}\n")));
        let job = Job::example("group_by", pes).arg("--key=key").arg("--sum=amount");
        assert_eq!(output(job, &file_of(table)), expected, "seed {seed}");

        let mut labels = BTreeMap::from_iter(pairs.iter().flat_map(|&(a, b)| [(a, a), (b, b)]));
        for (a, b) in &pairs {
            let (old, new) = (labels[a], labels[b]);
            if old != new {
                labels.values_mut().filter(|label| **label == old).for_each(|label| *label = new);
            }
        }
        let mut sizes = BTreeMap::<usize, usize>::new();
        for label in labels.into_values() {
            *sizes.entry(label).or_default() += 1;
        }
        let expected =
            format!("components {}\nlargest {}\n", sizes.len(), sizes.values().max().unwrap_or(&0));
        assert_eq!(output(Job::example("components", pes), &text), expected, "seed {seed}");
    }
}
