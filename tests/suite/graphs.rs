//! The `triangles` and `bfs` examples, and the files that they read.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use crate::support::{Job, Outcome, real_input};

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
    for (vertices, edges) in [(1, 1), (3, 9), (40, 900), (600, 500), (4000, 12_000)] {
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
fn edge_lists_of_numbers() {
    for text in [
        "1 2\n2 3\n3 1\n3 4",
        "\u{feff}1,2\r\n2, 3\r\n,\r\n3 ,1\r\n3,4,\r\n",
        "1;2;0,5\r2;3;1,5\r3;1;2\r3;4;0\r",
        "# a\n% b\n\n1\t2\n  2   3 # c\n3,1 #d\n3;4\n",
        "1 2 0,5\n2 1 1e-3\n1 2\n2 2\n2 3 -1\n3 1 NaN\n4 3 1 1700000000\n",
        "1 2 {'a': 1, 'b': 2}\n2 3 {}\n3 1 {}\n3 4 {}\n",
        "1.0 2.0\n02 3\n3.000e+00 +1\n\"3\" 4\n",
        "-1 99999999999999999999998\n99999999999999999999998 1\n1 -1\n1 4\n",
        "u v w\n1 2 1\n2 3 1\n3 1 1\n3 4 1\n",
        "My edges\nweight,Source,Target\n9,1,2\n9,2,3\nweight,Source,Target\n9,3,1\n9,3,4\n",
        "from\tto\n1 002\t１\n1002\t3\n3\t1\n3\t4\n",
        ",0,1\n0,1,2\n1,2,3\n2,3,1\n3,3,4\n",
    ] {
        assert_kite(text, "4");
    }
}

#[test]
fn edge_lists_of_names() {
    for (text, source) in [
        ("d c\na b\nb c\nc a\n", "d"),
        ("source target\ntarget x\nx source\nx sink\n", "sink"),
        ("from,to\nNew York,Rome\nRome,C#\nC#,New York\nC#,Room #5\n", "Room #5"),
        ("\"A, \"\"a\"\"\",b\nb,\"c\"\nc,\"A, \"\"a\"\"\"\nc,'t Zand\n", "'t Zand"),
        ("\"a a\" 'b;b'\n'b;b' c\nc \"a a\"\nc O'Neil\n", "O'Neil"),
        ("A, a\tb\tfriend\nb\tc\tfoe\nc\tA, a\tfoe\nc\tZoë\tfoe\n", "Zoë"),
        ("from,to\na;\tb,Na\nNa,c\nc,a;\u{a0}b\nc,d\n", "d"),
        ("1 x\nx X\nX 1\nX 1e0\n", "1e0"),
    ] {
        assert_kite(text, source);
    }
}

#[test]
fn a_header_is_no_edge_but_a_lone_first_edge_is_one() {
    for (text, name) in
        [("from to\na b\n", "from"), ("u v\n1 2\n", "u"), ("who whom hours\na b 2\n", "who")]
    {
        bfs(2, file(text).path(), name).expect_failure(&["has no vertex", name]);
    }
    for text in ["a b\n", "a b 1\nc d 2\n", "a,b,friend\nc,d,foe\n"] {
        assert_answers(2, file(text).path(), "a", [0, 2, 1]);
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

/// A Matrix Market file, with `|` for each line end.
fn matrix(rest: &str) -> String {
    format!("%%MatrixMarket matrix {rest}\n").replace('|', "\n")
}

#[test]
fn matrix_market() {
    for rest in [
        "coordinate pattern symmetric|% a||4 4 4|2 1|3 2|3 1|4 3",
        "Coordinate Real General|4 4 6|1 2 1.5|2 1 1D+0|2 3 0|3 1 -2e3|3 4 1|4 4 1",
        "coordinate complex hermitian|4 4 4|2 1 0 1|3 2 1 0|3 1 1 1|4 3 1 1",
        "coordinate integer skew-symmetric|9000000000 9000000000 4|2 1 1|3 2 1|3 1 1|4 3 1",
        "array real general|4 4|0|1|0|0|0|0|1|0|1|0|0|1|0|0|0|0.0",
        "array integer symmetric|4 4|5|1|1|0|5|1|0|5|1|5",
        "array complex skew-symmetric|4 4|0 1|1 0|0 0|1 1|0 0|1 1",
    ] {
        assert_kite(matrix(rest), "4");
    }
}

#[test]
fn isolated_and_unknown_sources() {
    let sparse = file(matrix("coordinate pattern general|5 5 1|1 2"));
    assert_answers(3, sparse.path(), "5", [0, 1, 0]);
    for source in ["0", "6", "x"] {
        bfs(3, sparse.path(), source).expect_failure(&["has no vertex", "1 to 5"]);
    }
    let empty = file("# nothing\n");
    bfs(3, empty.path(), "1").expect_failure(&["has no vertex \"1\""]);
    let counted = Job::example("triangles", 3).arg(empty.path()).run().expect_success();
    assert_eq!(counted, "triangles 0\n");
}

#[test]
fn errors_name_the_line_once() {
    let lists = [
        ("1 2\r\n\r\n3\r\n", "line 3", "two vertices"),
        ("1,2\n3,,4\n", "line 2", "two vertices"),
        ("a,b\nb,c\nNew York\n", "line 3", "two vertices"),
        ("a,b\n\"c,d\n", "line 2", "quote"),
        ("a b\nNew York Rome\n", "line 2", "not a weight"),
        ("New York Rome\nYork Leeds\n", "line 1", "not a weight"),
        ("1,2\n2,NaN\n", "line 2", "missing"),
        ("1,2\n#N/A,2\n", "line 2", "missing"),
        ("0 1 1 0 1\n", "line 1", "too many fields"),
        ("1 2\n\0\n", "line 2", "binary"),
    ];
    let matrices = [
        ("coordinate real", "line 1", "FORMAT FIELD SYMMETRY"),
        ("array pattern general|1 1", "line 1", "pattern"),
        ("coordinate real general|% a", "line 2", "truncated"),
        ("coordinate real general|2 3 0", "line 2", "square"),
        ("coordinate real general|2 2", "line 2", "ENTRIES"),
        ("coordinate real general|2 2 2|1 2 1", "line 3", "1 of 2 entries"),
        ("coordinate real general|2 2 1|1 2", "line 3", "expected 3 numbers"),
        ("coordinate real general|2 2 1|1 2 x", "line 3", "not a number"),
        ("coordinate pattern general|2 2 1|0 1", "line 3", "from 1 to 2"),
        ("coordinate pattern general|2 2 1|1 3", "line 3", "from 1 to 2"),
        ("coordinate pattern general|2 2 1|1 2|2 1", "line 4", "more than the 1"),
        ("array real symmetric|2 2|1|1", "line 4", "2 of 3 entries"),
    ];
    let lists = lists.map(|(text, line, cause)| (text.to_owned(), line, cause));
    let matrices = matrices.map(|(rest, line, cause)| (matrix(rest), line, cause));
    for (text, line, cause) in lists.into_iter().chain(matrices) {
        let outcome = Job::example("triangles", 3).arg(file(text).path()).run();
        let outcome = outcome.expect_failure(&[line, cause]);
        assert_eq!(outcome.stderr.matches(line).count(), 1, "{outcome:#?}");
        assert_eq!((outcome.status.code(), &*outcome.stdout), (Some(1), ""));
    }
}

#[test]
fn bad_arguments() {
    bfs(3, Path::new("missing.mtx"), "1").expect_failure(&["missing.mtx", "No such file"]);
    let outcome = Job::example("bfs", 3).arg("graph.mtx").run().expect_failure(&["--source"]);
    assert_eq!(outcome.status.code(), Some(2));
}
