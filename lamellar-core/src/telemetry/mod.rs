//! Timing what a PE does, for statistics and the timeline. Unless either is wanted, an engine has no
//! recorder and reads no clock.

pub(crate) mod delivery;
pub(crate) mod stalls;
mod timeline;

use std::any::Any;
use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use delivery::Reports;
use parking_lot::Mutex;
use timeline::{Span, Timeline};

use crate::base::records::{Moment, Place, RunningJob, Subject, Timer};
use crate::base::stats::{Stats, Times};
use crate::base::{IdMap, time};
use crate::engine::{Engine, outbox, traffic_stats};

#[derive(Clone, Copy)]
enum Activity {
    Running(RunningJob),
    Waiting(Subject, Place),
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
            Subject::Credit { .. } => &mut self.room,
            Subject::Collective { .. } | Subject::Membership { .. } => &mut self.collectives,
            _ => &mut self.other_waits,
        }
    }

    fn add(&mut self, span: Span) {
        if let Some(timeline) = &mut self.timeline {
            timeline.add(span);
        }
    }
}

impl Recorder {
    /// The engine's recorder, if it has one.
    pub(crate) fn of(engine: &Engine) -> Option<&Self> {
        (&**engine.timer.get()? as &dyn Any).downcast_ref()
    }

    pub(crate) fn new(reports: Reports) -> Self {
        let timeline = reports.trace.is_some().then(Timeline::new);
        let records = Mutex::new(Records { timeline, ..Records::default() });
        Self { reports, origin: time::now(), records }
    }

    pub(crate) fn times(&self) -> Times {
        let (records, now) = (self.records.lock(), self.now());
        let mut handlers_by_type = BTreeMap::new();
        for (&name, &time) in &records.handlers {
            handlers_by_type.insert(name.into(), time);
        }
        Times {
            elapsed: now.since(Moment(NonZeroU64::MIN)),
            handlers: records.handlers.values().sum(),
            handlers_by_type,
            waiting_for_room: records.room.total(now),
            collectives: records.collectives.total(now),
            other_waits: records.other_waits.total(now),
        }
    }
}

impl Timer for Recorder {
    fn now(&self) -> Moment {
        let nanos = (time::now() - self.origin).as_nanos();
        Moment(NonZeroU64::MIN.saturating_add(nanos as u64))
    }

    fn begin_wait(&self, subject: Subject) -> Moment {
        let records = &mut *self.records.lock();
        let (now, gauge) = (self.now(), records.gauge(subject));
        gauge.open += 1;
        gauge.since.get_or_insert(now);
        now
    }

    fn end_wait(&self, subject: Subject, site: Place, start: Moment) {
        let records = &mut *self.records.lock();
        let (end, gauge) = (self.now(), records.gauge(subject));
        gauge.open -= 1;
        if gauge.open == 0 {
            (gauge.closed, gauge.since) = (gauge.total(end), None);
        }
        records.add(Span { activity: Activity::Waiting(subject, site), start, end });
    }

    fn end_job(&self, job: RunningJob, start: Moment) {
        let (end, records) = (self.now(), &mut *self.records.lock());
        if let Some(name) = job.type_name() {
            *records.handlers.entry(name).or_default() += end.since(start);
        }
        records.add(Span { activity: Activity::Running(job), start, end });
    }
}

/// What this PE has sent and, if it has a recorder, where its time has gone.
pub(crate) fn stats(engine: &Engine) -> Stats {
    let mut stats = Stats { pe: engine.my_pe, ..Stats::default() };
    if !engine.is_forked() {
        outbox::flush_all(engine);
        stats.times = Recorder::of(engine).map(Recorder::times);
        traffic_stats::add_all(engine, &mut stats);
    }
    stats
}
