//! Progress, for a person who is watching.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::time::{Duration, Instant};

const INTERVAL: Duration = Duration::from_secs(1);

/// Reports on standard error, if that is a terminal.
pub struct Progress {
    next_report: Option<Instant>,
    positions: usize,
}

impl Progress {
    pub fn new(wanted: bool) -> Self {
        let is_watched = wanted && io::stderr().is_terminal();
        Self { next_report: is_watched.then(|| Instant::now() + INTERVAL), positions: 0 }
    }

    pub fn advance(&mut self, file: &Path, positions: usize) {
        self.positions += positions;
        if self.next_report.is_some_and(|due| due <= Instant::now()) {
            eprintln!(
                "{}: PE 0 is {:.1} million bases in",
                file.display(),
                self.positions as f64 / 1e6
            );
            self.next_report = Some(Instant::now() + INTERVAL);
        }
    }
}
