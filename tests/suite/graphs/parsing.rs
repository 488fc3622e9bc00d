//! The files and options that PE 0 reads.

use std::path::Path;

use super::{assert_answers, assert_kite, bfs, file};
use crate::support::Job;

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
        "\t0\t1\n0\t1\t2\n1\t2\t3\n2\t3\t1\n3\t3\t4\n",
        "3\t1\n1 002\t1\n1002\t3\n3\t4\n",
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
        ("1 2\n\0\n", "binary", "binary"),
        ("c roads\np sp 2 1\na 1 2 7\n", "line 2", "a DIMACS graph"),
        ("c made by\nc a road program\np sp 2 1\n", "line 2", "DIMACS"),
        ("% bip unweighted\n1 1\n", "line 1", "bipartite KONECT"),
        ("4 5\n2 3 4\n1 3\n1 2 4\n1 3\n", "METIS", "METIS"),
        ("3 3 001\n2 9 3 9\n1 9 3 9\n1 9 2 9\n", "METIS", "METIS"),
        ("3 2\n2 3\n1\n1\n", "line 3", "METIS"),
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
