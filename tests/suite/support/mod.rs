//! What several topics need.

mod counter;
mod job;

use std::fmt::Debug;
use std::thread;
use std::time::{Duration, Instant};

pub use counter::Counter;
pub use job::{Job, Outcome, SCENARIOS};
use lamellar::{Error, ErrorKind, Team};

/// How long a test waits for something that should take milliseconds.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub fn next_pe(team: &Team) -> usize {
    (team.my_pe() + 1) % team.num_pes()
}

/// Blocks the thread, without a call to the runtime, until `condition` holds.
#[track_caller]
pub fn block_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Checks that `result` is an error of this `kind` whose text has `words` in it.
#[track_caller]
pub fn expect_error<T: Debug>(result: lamellar::Result<T>, kind: ErrorKind, words: &str) -> Error {
    let error = result.expect_err("this should have failed");
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "no {words:?} in: {error}");
    error
}
