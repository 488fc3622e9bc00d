//! Plain records of what a PE runs and waits for. The engine keeps them, and telemetry reads them.

use std::any::Any;
use std::fmt;
use std::num::NonZeroU64;
use std::panic::Location;
use std::time::{Duration, Instant};

/// Where the program made a call.
pub(crate) type Site = &'static Location<'static>;

/// A `Site`, or a place in a program in another language.
pub type Place = &'static (dyn fmt::Display + Sync);

/// Returns a type's name. The pointer takes one word, where a `&str` takes two.
pub(crate) type TypeName = fn() -> &'static str;

/// What a call waits for. PEs are world ranks.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Reply {
        from: usize,
    },
    Credit {
        on: usize,
    },
    Collective {
        team: u64,
        /// The bits of the call's number and signature.
        call_id: [u64; 3],
    },
    /// A membership agreement: of a team that shrinks or, with no `team`, of the world at shutdown.
    Membership {
        team: Option<u64>,
        number: u32,
    },
    TaggedMsg {
        from: Option<usize>,
        tag: u64,
    },
    Transfer {
        with: usize,
    },
    Access {
        on: usize,
    },
    Item {
        at: usize,
    },
    Response {
        from: usize,
    },
    Actor(&'static str),
    /// A task, identified by where it was spawned.
    Task(Site),
    /// Blocking work that shutdown waits for, identified by where it was spawned.
    DetachedWork(Site),
    /// A handler that is suspended at an `await`.
    Handler {
        handler: TypeName,
        source: usize,
    },
}

/// The job that holds a worker permit.
#[derive(Clone, Copy)]
pub(crate) enum RunningJob {
    Handler(TypeName),
    /// An actor, identified by its type's name.
    Actor(&'static str),
    /// A task, identified by where it was spawned.
    Task(Site),
    /// Forwarding packets, or dropping a distributed value.
    Runtime(&'static str),
}

impl RunningJob {
    /// The type name of the message or actor.
    pub(crate) fn type_name(self) -> Option<&'static str> {
        match self {
            Self::Handler(name) => Some(name()),
            Self::Actor(name) => Some(name),
            Self::Task(_) | Self::Runtime(_) => None,
        }
    }
}

impl fmt::Display for RunningJob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Handler(name) => write!(f, "the handler of `{}`", name()),
            Self::Actor(name) => write!(f, "the actor `{name}`"),
            Self::Task(site) => write!(f, "the task spawned at {site}"),
            Self::Runtime(what) => f.write_str(what),
        }
    }
}

/// How long the stall detector has seen a wait or a job.
#[derive(Clone, Copy, Default)]
pub(crate) struct Age {
    pub(crate) first_seen: Option<Instant>,
    /// The age at the last report. The next report is due at twice that age.
    pub(crate) reported_at: Duration,
}

/// Nanoseconds since a recorder was made. It is one word, since every collective call has one.
#[derive(Clone, Copy)]
pub(crate) struct Moment(pub(crate) NonZeroU64);

impl Moment {
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.get().saturating_sub(earlier.0.get()))
    }
}

/// Times jobs and waits. An engine has one only if statistics or a trace are wanted.
pub(crate) trait Timer: Any + Send + Sync {
    fn now(&self) -> Moment;

    fn begin_wait(&self, subject: Subject) -> Moment;

    fn end_wait(&self, subject: Subject, site: Place, start: Moment);

    fn end_job(&self, job: RunningJob, start: Moment);
}
