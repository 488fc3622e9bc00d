//! Timing what a PE does, for statistics and the timeline. Unless either is wanted, an engine has no
//! recorder and reads no clock.

mod delivery;
mod timeline;

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

pub(crate) use delivery::Reports;

use crate::IdMap;
use crate::engine::{Engine, RunningJob};
use crate::stall::{Site, Subject};
use crate::stats::Times;
use crate::time;
use timeline::{Span, Timeline};

/// Nanoseconds since a recorder was made. It is one word, since every collective call has one.
#[derive(Clone, Copy)]
pub(crate) struct Moment(NonZeroU64);

impl Moment {
    fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }
}

#[derive(Clone, Copy)]
enum Activity {
    Running(RunningJob),
    Waiting(Subject, Site),
}

pub(crate) struct Recorder {
    /// What PE 0 has asked for.
    reports: Reports,
    origin: Instant,
    records: Mutex<Records>,
}

#[derive(Default)]
struct Records {
    handlers: IdMap<&'static str, Duration>,
    room: Gauge,
    collectives: Gauge,
    other_waits: Gauge,
    timeline: Option<Timeline>,
}

/// The time during which at least one wait of some kind was open.
#[derive(Default)]
struct Gauge {
    open: usize,
    since: Option<Moment>,
    closed: Duration,
}

impl Gauge {
    fn total(&self, now: Moment) -> Duration {
        self.closed + self.since.map_or(Duration::ZERO, |since| now.since(since))
    }
}

impl Records {
    fn gauge(&mut self, subject: Subject) -> &mut Gauge {
        match subject {
            Subject::Room { .. } => &mut self.room,
            Subject::Collective { .. } | Subject::Membership(_) => &mut self.collectives,
            _ => &mut self.other_waits,
        }
    }

    fn add(&mut self, span: Span) {
        self.timeline.iter_mut().for_each(|timeline| timeline.add(span));
    }
}

impl Recorder {
    pub(crate) fn new(reports: Reports) -> Self {
        let timeline = reports.trace.is_some().then(Timeline::new);
        let records = Mutex::new(Records { timeline, ..Records::default() });
        Self { reports, origin: time::now(), records }
    }

    #[cold]
    fn now(&self) -> Moment {
        let nanos = (time::now() - self.origin).as_nanos();
        Moment(NonZeroU64::MIN.saturating_add(nanos as u64))
    }

    #[cold]
    pub(crate) fn begin_wait(&self, subject: Subject) -> Moment {
        let records = &mut *self.records.lock();
        let (now, gauge) = (self.now(), records.gauge(subject));
        gauge.open += 1;
        gauge.since.get_or_insert(now);
        now
    }

    #[cold]
    pub(crate) fn end_wait(&self, subject: Subject, site: Site, start: Moment) {
        let records = &mut *self.records.lock();
        let (end, gauge) = (self.now(), records.gauge(subject));
        gauge.open -= 1;
        if gauge.open == 0 {
            (gauge.closed, gauge.since) = (gauge.total(end), None);
        }
        records.add(Span { activity: Activity::Waiting(subject, site), start, end });
    }

    #[cold]
    fn end_run(&self, job: RunningJob, start: Moment) {
        let (end, records) = (self.now(), &mut *self.records.lock());
        if let Some(name) = job.type_name() {
            *records.handlers.entry(name).or_default() += end.since(start);
        }
        records.add(Span { activity: Activity::Running(job), start, end });
    }

    pub(crate) fn times(&self) -> Times {
        let (records, now) = (self.records.lock(), self.now());
        let by_type = records.handlers.iter().map(|(&name, &time)| (name.into(), time));
        Times {
            elapsed: now.since(Moment(NonZeroU64::MIN)),
            handlers: records.handlers.values().sum(),
            handlers_by_type: by_type.collect(),
            waiting_for_room: records.room.total(now),
            collectives: records.collectives.total(now),
            other_waits: records.other_waits.total(now),
        }
    }
}

impl Engine {
    /// Runs user code, which does not unwind.
    #[inline(always)]
    pub(crate) fn timed(&self, job: RunningJob, run: impl FnOnce()) {
        let started = self.recorder.get().map(|recorder| (recorder, recorder.now()));
        run();
        started.into_iter().for_each(|(recorder, start)| recorder.end_run(job, start));
    }
}
