//! One PE's part of a trace, in the JSON trace event format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::fmt::{self, Write};
use std::time::Duration;

use lamellae::sort_by_number;

use super::Activity;
use crate::base::log::warn;
use crate::base::records::{Moment, Subject};
use crate::base::time;
use crate::collective::signature::CallId;

/// About 20 MiB in memory, and 30 in the file.
const MAX_SPANS: usize = 1 << 18;

#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) activity: Activity,
    pub(super) start: Moment,
    pub(super) end: Moment,
}

pub(super) struct Timeline {
    /// The timeline's start, on a clock that all PEs share.
    epoch: Duration,
    spans: Vec<Span>,
    left_out: u64,
}

/// Spans on one track must not overlap, so each kind of them gets as many tracks as it needs.
const KINDS: [&str; 3] = ["collectives", "waits", "handlers and tasks"];

#[derive(Default)]
struct Tracks {
    /// The tracks in use, each after the end time of its latest span.
    busy: BinaryHeap<Reverse<(u64, usize)>>,
    free: BTreeSet<usize>,
}

impl Tracks {
    fn count(&self) -> usize {
        self.busy.len() + self.free.len()
    }

    /// Returns a free track for the span. Spans must be placed in order of start time.
    fn place(&mut self, start: u64, end: u64) -> usize {
        while self.busy.peek().is_some_and(|&Reverse((busy_until, _))| busy_until <= start) {
            self.free.extend(self.busy.pop().map(|Reverse((_, track))| track));
        }
        let track = self.free.pop_first().unwrap_or(self.busy.len());
        self.busy.push(Reverse((end, track)));
        track
    }
}

impl Timeline {
    pub(super) fn new() -> Self {
        Self { epoch: time::since_epoch(), spans: Vec::new(), left_out: 0 }
    }

    pub(super) fn epoch(&self) -> Duration {
        self.epoch
    }

    pub(super) fn add(&mut self, span: Span) {
        if self.spans.len() < MAX_SPANS {
            self.spans.push(span);
        } else {
            self.left_out += 1;
        }
    }

    /// The timeline's events, separated by commas. Times are relative to `zero`.
    pub(super) fn into_json(mut self, pe: usize, zero: Duration) -> String {
        if self.left_out > 0 {
            let count = self.left_out;
            warn(&format_args!(
                "the trace of PE {pe} is full: its last {count} spans are left out"
            ));
        }
        sort_by_number(&mut self.spans, |span| span.start.0.get());
        let mut json = String::new();
        self.write(&mut json, pe, zero).expect("a string takes any text");
        json
    }

    fn write(&self, f: &mut impl fmt::Write, pe: usize, zero: Duration) -> fmt::Result {
        // Trace viewers treat id 0 specially, and need thread ids to be unique across processes.
        let pid = pe + 1;
        let tid = |kind: usize, track: usize| pid << 14 | kind << 12 | track.min(0xfff);
        write!(f, r#"{{"ph":"M","pid":{pid},"name":"process_name","args":{{"name":"PE {pe}"}}}}"#)?;
        let offset = self.epoch.saturating_sub(zero).as_nanos() as u64;
        let mut tracks: [Tracks; 3] = Default::default();
        for &Span { activity, start, end } in &self.spans {
            let (kind, name, site) = match activity {
                Activity::Waiting(Subject::Collective { call_id, .. }, site) => (
                    0,
                    bytemuck::cast::<_, CallId>(call_id).signature().to_string().replace('`', ""),
                    Some(site),
                ),
                Activity::Waiting(subject, site) => (1, subject.to_string(), Some(site)),
                Activity::Running(job) => {
                    (2, job.type_name().map_or_else(|| job.to_string(), String::from), None)
                }
            };
            let (start, end) = (start.0.get(), end.0.get());
            let (tid, name) = (tid(kind, tracks[kind].place(start, end)), Quoted(&name));
            let (ts, dur) = (Micros(offset + start), Micros(end - start));
            f.write_str(",\n")?;
            write!(f, r#"{{"ph":"X","pid":{pid},"tid":{tid},"ts":{ts},"dur":{dur},"name":{name}"#)?;
            match site {
                Some(site) => write!(f, r#","args":{{"at":{}}}}}"#, Quoted(&site.to_string()))?,
                None => f.write_char('}')?,
            }
        }
        for (kind, (name, tracks)) in KINDS.iter().zip(tracks).enumerate() {
            for tid in (0..tracks.count()).map(|track| tid(kind, track)) {
                f.write_str(",\n")?;
                write!(f, r#"{{"ph":"M","pid":{pid},"tid":{tid},"name":"thread_name","#)?;
                write!(f, r#""args":{{"name":"{name}"}}}}"#)?;
            }
        }
        Ok(())
    }
}

/// Nanoseconds, displayed as microseconds.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        for character in self.0.chars() {
            match character {
                '"' | '\\' | '\0'..' ' => write!(f, "\\u{:04x}", u32::from(character))?,
                _ => f.write_char(character)?,
            }
        }
        f.write_char('"')
    }
}
