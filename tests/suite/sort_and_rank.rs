//! The `sample_sort` and `pagerank` examples.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use tempfile::NamedTempFile;

use crate::support::{Job, real_input};

const BANNER: &str = "%%MatrixMarket matrix coordinate pattern general";

fn job(name: &str, pes: usize, options: &str) -> Job {
    options.split_whitespace().fold(Job::example(name, pes), Job::arg)
}

/// Checks the count and the balance, and returns the checksum. The example checks the order.
#[track_caller]
fn sort(pes: usize, keys: usize, options: &str) -> String {
    let output = job("sample_sort", pes, &format!("--keys {keys} {options}")).run();
    let output = output.expect_success();
    let (head, shares) = output.split_once("\nshares ").unwrap();
    let shares: Vec<usize> = serde_json::from_str(shares).unwrap();
    assert_eq!((shares.len(), shares.iter().sum()), (pes, keys), "{output}");
    let even = keys.div_ceil(pes);
    assert!(shares.iter().all(|&share| share <= even + even / 10), "{options}: {output}");
    head.strip_prefix(&format!("keys {keys}\nchecksum ")).unwrap().to_owned()
}

#[test]
fn sorting_stays_balanced_whatever_the_duplicates() {
    let mut checksums = BTreeSet::new();
    for options in ["", "--seed 1", "--distinct 1", "--distinct 2", "--distinct 37"] {
        let alone = sort(1, 20_011, options);
        for pes in [2, 3, 8] {
            assert_eq!(sort(pes, 20_011, options), alone, "{pes} PEs, {options}");
        }
        assert!(checksums.insert(alone), "{options} changed nothing");
    }
}

#[test]
fn sorting_few_keys_or_none() {
    for pes in [1, 5] {
        for keys in [0, 1, 4, 5, 6, 801] {
            sort(pes, keys, "");
            sort(pes, keys, "--distinct 1");
        }
    }
}

#[test]
fn sorting_refuses_bad_options() {
    for (options, word) in [
        ("--distinct 0", "--distinct"),
        ("--keys -1", "--keys"),
        ("--seed x", "--seed"),
        ("--keys 18446744073709551615", "sample_sort: "),
    ] {
        job("sample_sort", 2, options).run().expect_failure(&[word]);
    }
}

fn file(text: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, text).unwrap();
    file
}

fn pagerank(pes: usize, path: &Path, options: &str) -> String {
    job("pagerank", pes, options).arg(path).run().expect_success()
}

/// Power iteration on the whole transition matrix, for vertices 1 to `declared` and those of the
/// `edges`, which are one to a line.
fn serial_ranks(edges: &str, declared: usize, damping: f64, steps: usize) -> BTreeMap<String, f64> {
    let numbers = (1..=declared).map(|n| n.to_string());
    let names: BTreeSet<_> = edges.split_whitespace().map(String::from).chain(numbers).collect();
    let n = names.len();
    let mut matrix = vec![vec![0.0; n]; n];
    for (a, b) in edges.lines().map(|line| line.split_once(' ').unwrap()).filter(|(a, b)| a != b) {
        let [a, b] = [a, b].map(|end| names.iter().position(|name| name == end).unwrap());
        (matrix[a][b], matrix[b][a]) = (1.0, 1.0);
    }
    for row in &mut matrix {
        let degree: f64 = row.iter().sum();
        for entry in row {
            let step = if degree == 0.0 { 1.0 / n as f64 } else { *entry / degree };
            *entry = damping * step + (1.0 - damping) / n as f64;
        }
    }
    let mut ranks = vec![1.0 / n as f64; n];
    for _ in 0..steps {
        let into = |to: usize| matrix.iter().zip(&ranks).map(|(row, rank)| row[to] * rank).sum();
        ranks = (0..n).map(into).collect();
    }
    names.into_iter().zip(ranks).collect()
}

/// Checks that `output` lists each vertex once, with its rank, highest first.
#[track_caller]
fn assert_ranks(output: &str, mut expected: BTreeMap<String, f64>) {
    assert!(output.starts_with(&format!("vertices {}\n", expected.len())), "{output}");
    let mut previous = f64::INFINITY;
    for (rank, name) in output.lines().skip(3).map(|line| line.split_once(' ').unwrap()) {
        let (rank, wanted) = (rank.parse::<f64>().unwrap(), expected.remove(name).expect(name));
        assert!((rank / wanted - 1.0).abs() < 1e-6, "{name} should have {wanted}:\n{output}");
        assert!(rank <= previous, "{output}");
        previous = rank;
    }
    assert!(expected.is_empty(), "{expected:?} are missing:\n{output}");
}

#[track_caller]
fn assert_matches_serial(path: &Path, edges: &str, declared: usize) {
    for (pes, damping) in [(1, 0.85), (3, 0.85), (8, 0.5), (2, 0.0)] {
        let output = pagerank(pes, path, &format!("--top 1000 --damping {damping}"));
        assert!(output.contains("\nconverged true\n"), "{output}");
        assert_ranks(&output, serial_ranks(edges, declared, damping, 300));
    }
}

#[test]
fn ranks_of_edge_lists_match_serial_code() {
    let mut random = fastrand::Rng::with_seed(3);
    let generated: String =
        (0..90).map(|_| format!("{} {}\n", random.u32(..20), random.u32(..70))).collect();
    for edges in ["7 7\n", "1 2\n", "ann bo\nbo ann\nbo cy\ncy cy\nann di\ned ed\n", &generated] {
        assert_matches_serial(file(edges).path(), edges, 0);
    }
}

#[test]
fn vertices_that_no_entry_mentions_are_ranked() {
    for edges in ["", "2 5\n5 9\n5 11\n3 3\n"] {
        let matrix = file(&format!("{BANNER}\n12 12 {}\n{edges}", edges.lines().count()));
        assert_matches_serial(matrix.path(), edges, 12);
    }
    let vast = file(&format!("{BANNER}\n1000000000000 1000000000000 1\n2 9\n"));
    let output = pagerank(3, vast.path(), "--top 4");
    let names: Vec<_> = output.lines().skip(3).filter_map(|line| line.split(' ').nth(1)).collect();
    assert_eq!(names, ["2", "9", "1", "3"], "{output}");
}

#[test]
#[ignore = "needs LAMELLAR_TEST_DATA"]
fn ranks_of_real_data_match_serial_code() {
    let path = real_input("karate.mtx");
    let text = fs::read_to_string(&path).unwrap();
    let entries: Vec<_> = text.lines().filter(|line| !line.starts_with('%')).skip(1).collect();
    assert_matches_serial(&path, &entries.join("\n"), 34);
}

#[test]
fn the_top_is_the_same_on_any_number_of_pes() {
    let matrix = file(&format!("{BANNER}\n12 12 5\n11 2\n11 10\n11 9\n11 4\n3 3\n"));
    let all = pagerank(1, matrix.path(), "--top 12");
    for (pes, top) in [(1, 2), (2, 0), (2, 1), (3, 3), (5, 7)] {
        let output = pagerank(pes, matrix.path(), &format!("--top {top}"));
        assert!(output.lines().eq(all.lines().take(3 + top)), "{output}\n{all}");
    }
}

#[test]
fn ranking_stops_at_the_limit_or_the_tolerance() {
    let edges = "1 2\n2 3\n2 4\n5 5\n";
    let list = file(edges);
    let limited = pagerank(3, list.path(), "--tolerance 0 --max-iterations 3");
    assert!(limited.contains("\niterations 3\nconverged false\n"), "{limited}");
    assert_ranks(&limited, serial_ranks(edges, 0, 0.85, 3));

    let after = |steps| serial_ranks(edges, 0, 0.85, steps).into_values();
    let change = |step| after(step).zip(after(step - 1)).map(|(a, b)| (a - b).abs()).sum::<f64>();
    let steps = (1..100).find(|&step| change(step) < 0.01).unwrap();
    let rough = pagerank(3, list.path(), "--tolerance 0.01");
    assert!(rough.contains(&format!("\niterations {steps}\nconverged true\n")), "{rough}");
}

#[test]
fn ranking_refuses_bad_options_and_files() {
    let list = file("1 2\n");
    for (option, value) in [
        ("--damping", "1"),
        ("--damping", "-0.1"),
        ("--damping", "NaN"),
        ("--tolerance", "-1e-3"),
        ("--tolerance", "inf"),
        ("--max-iterations", "0"),
        ("--top", "-1"),
    ] {
        let job = job("pagerank", 2, option).arg(value).arg(list.path());
        job.run().expect_failure(&["invalid value", option, value]);
    }
    job("pagerank", 2, "missing.mtx").run().expect_failure(&["missing.mtx"]);
    let empty = file(&format!("{BANNER}\n0 0 0\n"));
    job("pagerank", 2, "").arg(empty.path()).run().expect_failure(&["no vertices"]);
}
