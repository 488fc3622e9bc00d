//! Progress of a long read, for a person who is watching.

use std::io::{self, IsTerminal, Read, Write};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::input::Bytes;

const INTERVAL: Duration = Duration::from_secs(2);

/// One member's, which stands for all.
pub(super) struct Progress {
    /// The bytes to read, if that is known.
    total: Option<u64>,
    /// The bytes so far, and the time of the last report.
    state: Mutex<(u64, Instant)>,
}

impl Progress {
    pub(super) fn on_terminal(total: Option<u64>) -> Option<Arc<Self>> {
        let state = Mutex::new((0, Instant::now()));
        io::stderr().is_terminal().then(|| Arc::new(Self { total, state }))
    }

    pub(super) fn count(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        Box::new(Counted(bytes, self.clone()))
    }

    pub(super) fn advance(&self, count: usize) {
        let (done, reported) = &mut *self.state.lock();
        *done += count as u64;
        if reported.elapsed() >= INTERVAL {
            *reported = Instant::now();
            let amount = match self.total {
                Some(total) if total > 0 => format!("{}%", (*done * 100 / total).min(100)),
                _ => format!("{} MB", *done / 1_000_000),
            };
            // A terminal that has gone must not fail the read.
            let _ = writeln!(io::stderr(), "read {amount}");
        }
    }
}

struct Counted(Bytes, Arc<Progress>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&count| self.1.advance(count))
    }
}
