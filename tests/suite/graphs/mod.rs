//! The `triangles` and `bfs` examples, and the files that they read.

mod parsing;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use crate::support::{Job, Outcome, real_input, scaled};

fn file(content: impl AsRef<[u8]>) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(content.as_ref()).unwrap();
    file
}

fn bfs(pes: usize, path: &Path, source: &str) -> Outcome {
    Job::example("bfs", pes).arg("--source").arg(source).arg(path).run()
}

#[track_caller]
fn assert_answers(pes: usize, path: &Path, source: &str, [triangles, reached, depth]: [usize; 3]) {
    let counted = Job::example("triangles", pes).arg(path).run().expect_success();
    assert_eq!(
        counted + &bfs(pes, path, source).expect_success(),
        format!("triangles {triangles}\nreached {reached}\ndepth {depth}\n"),
        "{pes} PEs"
    );
}

/// Checks a triangle with a tail, whose end is `source`.
#[track_caller]
fn assert_kite(content: impl AsRef<[u8]>, source: &str) {
    println!("{:?}", String::from_utf8_lossy(content.as_ref()));
    assert_answers(2, file(content).path(), source, [1, 4, 2]);
}

/// The triangle counts are those of LAGraph.
#[test]
#[ignore = "needs LAMELLAR_TEST_DATA"]
fn real_data_gives_the_known_answers() {
    for (name, answers) in [
        ("karate.mtx", [45, 34, 3]),
        ("jagmesh7.mtx", [2016, 1138, 54]),
        ("bcsstk13.mtx", [342_300, 2003, 11]),
    ] {
        for pes in [1, 3, 8] {
            assert_answers(pes, &real_input(name), "1", answers);
        }
    }
}

fn serial_answers(edges: &[[u64; 2]], source: u64) -> [usize; 3] {
    let mut neighbours = HashMap::<u64, BTreeSet<u64>>::from([(source, BTreeSet::new())]);
    for &[a, b] in edges.iter().filter(|[a, b]| a != b) {
        neighbours.entry(a).or_default().insert(b);
        neighbours.entry(b).or_default().insert(a);
    }
    let mut corners = 0;
    for list in neighbours.values() {
        corners += list.iter().map(|v| neighbours[v].intersection(list).count()).sum::<usize>();
    }
    let mut distances = HashMap::from([(source, 0)]);
    let mut queue = VecDeque::from([(source, 0)]);
    while let Some((vertex, distance)) = queue.pop_front() {
        for &next in &neighbours[&vertex] {
            distances.entry(next).or_insert_with(|| {
                queue.push_back((next, distance + 1));
                distance + 1
            });
        }
    }
    [corners / 6, distances.len(), distances.into_values().max().unwrap()]
}

#[test]
fn generated_graphs_match_serial_code() {
    let mut random = fastrand::Rng::with_seed(7);
    let sizes = [(1, 1), (3, 9), (40, 900), (600, 500), (4000, 12_000)];
    for &(vertices, edges) in &sizes[..scaled(4, 5)] {
        // Low numbers are hubs, and all are too close together for a float to tell apart.
        let mut vertex = || {
            let limit = random.u64(1..=vertices);
            u64::MAX - 3 * random.u64(..limit)
        };
        let edges: Vec<_> = (0..edges).map(|_| [vertex(), vertex()]).collect();
        let list = file(edges.iter().map(|[a, b]| format!("{a} {b}\n")).collect::<String>());
        let answers = serial_answers(&edges, edges[0][0]);
        for pes in [1, 3, 8] {
            assert_answers(pes, list.path(), &edges[0][0].to_string(), answers);
        }
    }
}

#[test]
fn encodings_and_standard_input() {
    let text = "\u{feff}a b\r\nb c\r\nc a\r\nc é\r\n";
    assert_kite(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "é");
    assert_kite(text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), "é");
    assert_kite(b"a \xe8\n\xe8 c\nc a\nc \xe9\n", "é");
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    assert_kite(gzip.finish().unwrap(), "é");
    let job = Job::example("triangles", 3).arg("-").stdin(file(text).reopen().unwrap());
    assert_eq!(job.run().expect_success(), "triangles 1\n");
}
