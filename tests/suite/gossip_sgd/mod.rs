//! The `gossip_sgd` example, and the files that it reads.

mod parsing;

use std::fs;

use tempfile::NamedTempFile;

use crate::support::{Job, Outcome, real_input};

const MODES: [&str; 3] = ["asynchronous", "notify", "acknowledged"];

fn job(pes: usize, options: &str) -> Job {
    options.split_whitespace().fold(Job::example("gossip_sgd", pes), Job::arg)
}

fn train(pes: usize, options: &str, table: &str) -> Outcome {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, table).unwrap();
    job(pes, options).arg(file.path()).run()
}

#[track_caller]
fn value(report: &str, name: &str) -> f64 {
    let text = report.lines().find_map(|line| line.strip_prefix(name));
    text.expect(report).trim().parse().unwrap()
}

/// Two classes, one after the other, with a gap between them that no one feature shows. The
/// features differ greatly in scale, and the third is constant.
fn generated(rows: usize) -> String {
    let mut random = fastrand::Rng::with_seed(3);
    let row = |index| {
        let label = u8::from(index < rows / 2);
        let (along, across) = (4.0 * random.f64(), f64::from(label) + 0.3 * random.f64());
        format!("{:.2},{:.6},7,{label}\n", 5e3 + 1e3 * along, 1e-2 * (across - along / 2.0))
    };
    (0..rows).map(row).collect()
}

#[test]
#[ignore = "needs LAMELLAR_TEST_DATA"]
fn four_pes_do_as_well_as_one_on_real_data() {
    let accuracy = |pes, options: &str| {
        let job = job(pes, options).arg(real_input("breast_cancer.csv"));
        let report = job.run().expect_success();
        assert!(report.starts_with("rows 569\nfeatures 30\n"), "{report}");
        value(&report, "accuracy")
    };
    let one = accuracy(1, "");
    for mode in MODES {
        let four = accuracy(4, &format!("--mode {mode}"));
        assert!(four > 0.93 && (four - one).abs() <= 0.02, "{mode}: {four} against {one}");
    }
}

#[test]
fn every_graph_and_mode_learns() {
    let table = generated(400);
    for (graph, edges) in [
        ("all-to-all", 12..=12),
        ("ring", 4..=4),
        ("exponential", 8..=8),
        ("halton", 4..=12),
        ("random", 4..=12),
        ("parameter-server", 6..=6),
        ("one-to-all", 3..=3),
        ("none", 0..=0),
    ] {
        for mode in MODES {
            let options = format!("--steps 200 --graph {graph} --mode {mode}");
            let report = train(4, &options, &table).expect_success();
            assert!(value(&report, "accuracy") > 0.97, "{options}: {report}");
            // Only with acknowledgements is every push used.
            let fewest = if mode == "acknowledged" { 200 * edges.start() } else { 0 };
            let received = value(&report, "received") as usize;
            assert!((fewest..=200 * edges.end()).contains(&received), "{options}: {report}");
        }
    }
}

#[test]
fn gossip_brings_the_models_together() {
    let spread = |graph| {
        let options = format!("--steps 200 --mode acknowledged --graph {graph}");
        value(&train(4, &options, &generated(60)).expect_success(), "spread")
    };
    let (together, apart) = (spread("ring"), spread("none"));
    assert!(together < apart / 10.0, "{together} against {apart}");
}

#[test]
fn more_pes_than_rows() {
    let report = train(5, "--steps 50 --mode acknowledged", "1,a\n2,a\n8,b\n9,b\n");
    assert_eq!(value(&report.expect_success(), "accuracy"), 1.0);
}

#[test]
fn the_plot_has_a_falling_curve_for_each_pe() {
    let plot = NamedTempFile::with_suffix(".svg").unwrap();
    let options = format!("--steps 50 --plot {}", plot.path().display());
    train(3, &options, &generated(100)).expect_success();
    let svg = fs::read_to_string(&plot).unwrap();
    for words in ["<svg ", ">time (ms)<", ">held-out loss", ">PE 2<", "</svg>"] {
        assert!(svg.contains(words), "no {words} in {svg}");
    }
    let lines = svg.split("points=\"").skip(1).map(|rest| rest.split('"').next().unwrap());
    let numbers = |line: &str| line.split([' ', ',']).map(|n| n.parse().unwrap()).collect();
    let curves: Vec<Vec<f64>> = lines.map(numbers).filter(|n: &Vec<_>| n.len() == 102).collect();
    assert_eq!(curves.len(), 3, "{svg}");
    for curve in curves {
        assert!(curve.iter().step_by(2).is_sorted(), "{curve:?}");
        // In SVG, y grows downwards.
        assert!(curve[101] > curve[1], "{curve:?}");
    }
}
