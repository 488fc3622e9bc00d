//! The `heat` example, which also checks itself against a serial run.

use std::fs;
use std::io::Cursor;

use tempfile::TempDir;

use crate::support::{Job, Outcome};

/// Runs the example, and reads the picture if it has written one.
fn heat(pes: usize, options: &str) -> (Outcome, Option<Vec<u8>>) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("plate.png");
    let job = Job::example("heat", pes).arg("--output").arg(&path);
    (options.split(' ').fold(job, Job::arg).run(), fs::read(path).ok())
}

#[test]
fn every_number_of_pes_gives_one_result() {
    // More PEs than rows, and rows so long that a send waits for its receive.
    for plate in ["--rows 5 --columns 7", "--rows 1 --columns 1", "--rows 3 --columns 4096"] {
        let results = [1, 2, 3, 8].map(|pes| {
            let (outcome, picture) = heat(pes, plate);
            (outcome.expect_success(), picture.unwrap())
        });
        assert!(results[0].0.starts_with("converged in "), "{}", results[0].0);
        assert!(results.iter().all(|result| *result == results[0]), "{plate}");
    }
}

#[test]
fn the_picture_is_brightest_at_the_pipe_and_darkest_in_a_cold_corner() {
    let (outcome, picture) = heat(4, "--rows 24 --columns 32 --tolerance 1e-3");
    outcome.expect_success();
    let mut reader = png::Decoder::new(Cursor::new(picture.unwrap())).read_info().unwrap();
    assert_eq!(reader.info().size(), (640, 480));
    let mut pixels = vec![0; 640 * 480 * 3];
    reader.next_frame(&mut pixels).unwrap();
    let brightness = |(x, y): (usize, usize)| -> u32 {
        pixels[(y * 640 + x) * 3..][..3].iter().copied().map(u32::from).sum()
    };
    let from_cold_to_hot = [(639, 479), (320, 420), (320, 0), (190, 310)].map(brightness);
    assert!(from_cold_to_hot.is_sorted_by(|a, b| a < b), "{from_cold_to_hot:?}");
}

#[test]
fn a_bad_option_is_reported_once() {
    for option in ["--rows=0", "--columns=5000", "--tolerance=0", "--tolerance=nan"] {
        let (outcome, picture) = heat(3, option);
        let outcome = outcome.expect_failure(&[option.split('=').next().unwrap()]);
        assert_eq!(outcome.stderr.matches("invalid value").count(), 1, "{outcome:#?}");
        assert_eq!((outcome.status.code(), picture), (Some(2), None));
    }
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("missing/plate.png");
    let job = Job::example("heat", 3).arg("--rows=4").arg("--output").arg(&path);
    job.run().expect_failure(&[&format!("heat: cannot write {}: No such file", path.display())]);
}
