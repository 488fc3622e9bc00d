//! The files and options that the example accepts and refuses.

use std::path::Path;

use super::{LAMBDA, READS, count, expected, fasta, fastq, file_with, gzip, kmer_count, report};
use crate::support::Job;

#[test]
fn the_way_a_file_was_saved_makes_no_difference() {
    for text in [fasta(80), fasta(7), fastq(80), fastq(7)] {
        let (head, tail) = text.split_at(text.len() / 2);
        let variants: [(&str, Vec<u8>); _] = [
            ("plain", text.clone().into()),
            ("lower case", text.to_lowercase().into()),
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("CR", text.replace('\n', "\r").into()),
            ("blank lines", format!("\n \n{}\n", text.replace('\n', "\n\n")).into()),
            ("trailing spaces", text.replace('\n', " \t\n").into()),
            ("no last newline", text.trim_end().into()),
            ("byte-order mark", format!("\u{feff}{text}").into()),
            (
                "UTF-16",
                format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
            ),
            ("gzip", gzip(&text)),
            ("several gzip members", [gzip(head), gzip(tail), gzip("")].concat()),
        ];
        for (name, content) in variants {
            assert_eq!(count(content, 9), expected(&READS, 9), "{name} of\n{text}");
        }
    }
}

#[test]
fn a_file_without_sequences_counts_nothing() {
    for content in [Vec::new(), b"\n\r\n".into(), b">only a header".into(), gzip("")] {
        assert_eq!(count(content, 5), report([0; 4]));
    }
}

#[track_caller]
fn assert_refused(path: &Path, cause: &str) {
    // After a good file, so that it falls to other PEs than PE 0.
    let outcome = kmer_count(4, 9).arg(LAMBDA).arg(path).run();
    let outcome = outcome.expect_failure(&[path.to_str().unwrap(), cause]);
    assert!(outcome.stdout.is_empty() && outcome.stderr.lines().count() == 1, "{outcome:#?}");
}

#[test]
fn a_file_that_cannot_be_opened_gives_one_message() {
    let folder = tempfile::tempdir().unwrap();
    assert_refused(&folder.path().join("missing.fa"), "No such file");
    assert_refused(folder.path(), "directory");
}

#[test]
fn comments_and_padding_count_for_nothing() {
    let fasta = "# made by an assembler\n>one\nGATTA\n# GATTACA\nCAGGC\n";
    for content in [fasta.into(), [gzip(fasta), vec![0; 20]].concat()] {
        let output = kmer_count(3, 5).arg(file_with(&content).path()).run().expect_success();
        assert!(output.starts_with("total 6\n"), "{output}");
    }
}

#[test]
fn a_damaged_file_gives_one_message() {
    let (text, zipped) = (fastq(80), gzip(&fasta(80)));
    let late = format!("{}@b\nACGT\n+\nIIIII\n{text}", text.repeat(20));
    let cases: [(&[u8], &str); _] = [
        (b"name,sequence\n", "not FASTA or FASTQ"),
        (&text.as_bytes()[..text.len() - 5], "truncated FASTQ"),
        (b"@a\nACGT\n+\nIIII\n@b\nAC", "truncated FASTQ"),
        (b"@a\nACGT\n+\nIIII\n@b\nACGT\n+\nIIIII\n", "record 2 (b)"),
        (b"@a\nACGT\nIIII\n@b\nACGT\n+\nIIII\n", "record 1 (a)"),
        (b"@a\nACGT\n+\nIIII\nb\nACGT\n+\nIIII\n", "record 2: it starts with 'b'"),
        (late.as_bytes(), "record 101 (b)"),
        (b";comment\nACGT\n", "not FASTA or FASTQ"),
        (b"\xff\xfe>\0a", "truncated UTF-16"),
        (&zipped[..5], "gzip"),
        (&zipped[..zipped.len() / 2], "gzip"),
        (&zipped[..zipped.len() - 1], "gzip"),
    ];
    for (content, cause) in cases {
        assert_refused(file_with(content).path(), cause);
    }
}

#[test]
fn usage_is_explained_once() {
    for k in [0, 33] {
        let outcome = kmer_count(3, k).arg(LAMBDA).run().expect_failure(&["1..=32"]);
        assert_eq!(outcome.stderr.matches("error").count(), 1, "{outcome:#?}");
        assert!(outcome.stdout.is_empty() && !outcome.stderr.contains("PE"), "{outcome:#?}");
    }
    let help = Job::example("kmer_count", 3).arg("--help").run().expect_success();
    assert_eq!(help.matches("Usage:").count(), 1, "{help}");
}
