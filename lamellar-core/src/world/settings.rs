//! Settings, from the builder or else the environment.

use std::env;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use lamellae::{Config, MpiUse};

use crate::telemetry::delivery::Reports;
use crate::{Error, ErrorKind, Result, Routing};

/// A transport that comes with the runtime.
#[non_exhaustive]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// `Local` for one PE, and `Shmem` within a host. Between hosts, `Ofi` if every host has a
    /// hardware fabric, `Mpi` under an MPI's launcher, and otherwise `Tcp`.
    Auto,
    /// PEs are threads of one process.
    Local,
    /// PEs are processes on one host, which share memory.
    Shmem,
    /// PEs are processes on any hosts, joined by libfabric, which is loaded at run time.
    Ofi,
    /// PEs are processes on any hosts, joined by TCP.
    Tcp,
    /// All PEs take turns on one thread, under virtual time. See [`sim`](crate::sim).
    Sim,
    /// As `Auto`, with the launcher's MPI between hosts. That is loaded at run time.
    Mpi,
}

impl FromStr for Backend {
    type Err = Error;

    /// Takes the values of `LAMELLAR_BACKEND`.
    fn from_str(name: &str) -> Result<Self> {
        BACKEND.parse(name)
    }
}

/// What the program has chosen. The environment fills in the rest.
#[derive(Debug, Default)]
pub(super) struct Choices {
    pub(super) pes: Option<usize>,
    pub(super) backend: Option<Backend>,
    pub(super) threads: Option<usize>,
    pub(super) buffer_bytes: Option<usize>,
    pub(super) max_message: Option<usize>,
    pub(super) start_timeout: Option<Duration>,
    pub(super) rdma: Option<bool>,
    pub(super) routing: Option<Routing>,
    pub(super) peer_timeout: Option<Duration>,
    pub(super) job_key: Option<Secret>,
    pub(super) interface: Option<String>,
    pub(super) ofi_provider: Option<String>,
    pub(super) pes_per_host: Option<usize>,
    pub(super) stall_timeout: Option<Duration>,
    pub(super) keep_going: Option<bool>,
    pub(super) seed: Option<u64>,
    pub(super) stats: Option<bool>,
    pub(super) trace: Option<PathBuf>,
    pub(super) communicator: Option<usize>,
    pub(super) has_unvouched_transport: bool,
}

/// Text that `Debug` does not show.
pub(super) struct Secret(pub(super) String);

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

#[derive(Clone)]
pub(super) struct Settings {
    pub(super) pes: usize,
    pub(super) backend: Option<Backend>,
    pub(super) threads: Option<usize>,
    pub(super) buffer_bytes: usize,
    pub(super) max_message: usize,
    pub(super) rdma: bool,
    pub(super) routing: Routing,
    pub(super) stall_limit: Duration,
    pub(super) keep_going: bool,
    #[allow(dead_code, reason = "not every platform has processes")]
    pub(super) grace: Option<Duration>,
    pub(super) seed: Option<u64>,
    pub(super) reports: Reports,
    pub(super) joining: Config,
    /// An `MPI_Comm` for which the program has vouched.
    pub(super) communicator: Option<usize>,
    /// Whether the runtime is in a library that an interpreter has loaded.
    pub(super) is_embedded: bool,
    pub(super) has_unvouched_transport: bool,
}

impl Choices {
    pub(super) fn resolve(&self) -> Result<Settings> {
        Ok(Settings {
            rdma: RDMA.resolve(self.rdma)?.unwrap_or(true),
            routing: ROUTING.resolve(self.routing)?.unwrap_or(Routing::Auto),
            pes: PES.resolve(self.pes)?.unwrap_or(1),
            backend: BACKEND.resolve(self.backend)?,
            threads: THREADS.resolve(self.threads)?,
            buffer_bytes: BUFFER_BYTES.resolve(self.buffer_bytes)?.unwrap_or(32 << 20),
            max_message: MAX_MESSAGE.resolve(self.max_message)?.unwrap_or(1 << 30),
            stall_limit: STALL_SECONDS
                .resolve(self.stall_timeout)?
                .unwrap_or(Duration::from_secs(30)),
            keep_going: KEEP_GOING.resolve(self.keep_going)?.unwrap_or(false),
            grace: GRACE_SECONDS.resolve(None)?,
            seed: SEED.resolve(self.seed)?,
            reports: Reports {
                summary: STATS.resolve(self.stats)?.unwrap_or(false),
                trace: (self.trace.clone().map(PathBuf::into_os_string))
                    .or_else(|| env::var_os("LAMELLAR_TRACE"))
                    .filter(|path| !path.to_string_lossy().trim().is_empty()),
            },
            joining: self.joining()?,
            communicator: self.communicator,
            is_embedded: false,
            has_unvouched_transport: self.has_unvouched_transport,
        })
    }

    fn joining(&self) -> Result<Config> {
        let mut config = Config::default();
        config.start_timeout =
            START_SECONDS.resolve(self.start_timeout)?.unwrap_or(config.start_timeout);
        config.peer_timeout =
            PEER_SECONDS.resolve(self.peer_timeout)?.unwrap_or(config.peer_timeout);
        config.job_key = text("LAMELLAR_JOB_KEY", self.job_key.as_ref().map(|key| &key.0));
        config.interface = text("LAMELLAR_INTERFACE", self.interface.as_ref());
        config.ofi_provider = text("LAMELLAR_OFI_PROVIDER", self.ofi_provider.as_ref());
        config.pes_per_host = PES_PER_HOST.resolve(self.pes_per_host)?.and_then(NonZeroUsize::new);
        config.mpi = match BACKEND.resolve(self.backend)? {
            Some(Backend::Mpi) => MpiUse::Always,
            None | Some(Backend::Auto) => MpiUse::BetweenHosts,
            Some(_) => MpiUse::Never,
        };
        Ok(config)
    }
}

/// The text that was `chosen`, or else the variable's, unless that is blank.
fn text(variable: &str, chosen: Option<&String>) -> Option<String> {
    let text = chosen.cloned().or_else(|| Some(env::var_os(variable)?.to_string_lossy().into()))?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}

struct Setting<T> {
    variable: &'static str,
    good_values: &'static str,
    /// Parses trimmed, lower-case text.
    read: fn(&str) -> Option<T>,
    is_good: fn(&T) -> bool,
}

const PES: Setting<usize> = Setting {
    variable: "LAMELLAR_PES",
    good_values: "a whole number from 1 to 65536",
    read: |text| text.parse().ok(),
    is_good: |pes| (1..=1 << 16).contains(pes),
};

const THREADS: Setting<usize> = Setting { variable: "LAMELLAR_THREADS", ..PES };

const PES_PER_HOST: Setting<usize> = Setting { variable: "LAMELLAR_PES_PER_HOST", ..PES };

const BACKEND: Setting<Backend> = Setting {
    variable: "LAMELLAR_BACKEND",
    good_values: "one of auto, local, shmem, ofi, tcp, mpi, sim",
    read: |name| match name {
        "auto" => Some(Backend::Auto),
        "local" => Some(Backend::Local),
        "shmem" => Some(Backend::Shmem),
        "mpi" => Some(Backend::Mpi),
        "ofi" => Some(Backend::Ofi),
        "sim" => Some(Backend::Sim),
        "tcp" => Some(Backend::Tcp),
        _ => None,
    },
    is_good: |_| true,
};

const BUFFER_BYTES: Setting<usize> = Setting {
    variable: "LAMELLAR_BUFFER_BYTES",
    good_values: "a size of at least 64K, such as 1048576, 64M or 64MiB",
    read: read_size,
    is_good: |&bytes| (64 << 10..=LARGEST_SIZE).contains(&bytes),
};

const MAX_MESSAGE: Setting<usize> = Setting {
    variable: "LAMELLAR_MAX_MESSAGE",
    good_values: "a size above 0, such as 1048576, 64M or 64MiB",
    read: read_size,
    is_good: |&bytes| (1..=LARGEST_SIZE).contains(&bytes),
};

const START_SECONDS: Setting<Duration> = Setting {
    variable: "LAMELLAR_START_SECONDS",
    good_values: "a number of seconds above 0, such as 60 or 0.5",
    read: |text| Duration::try_from_secs_f64(text.parse().ok()?).ok(),
    is_good: |limit| !limit.is_zero(),
};

const PEER_SECONDS: Setting<Duration> =
    Setting { variable: "LAMELLAR_PEER_SECONDS", ..START_SECONDS };

const STALL_SECONDS: Setting<Duration> =
    Setting { variable: "LAMELLAR_STALL_SECONDS", ..START_SECONDS };

const GRACE_SECONDS: Setting<Duration> =
    Setting { variable: "LAMELLAR_GRACE_SECONDS", ..START_SECONDS };

const SEED: Setting<u64> = Setting {
    variable: "LAMELLAR_SEED",
    good_values: "a whole number from 0 to 2^64 - 1",
    read: |text| text.parse().ok(),
    is_good: |_| true,
};

const STATS: Setting<bool> = Setting { variable: "LAMELLAR_STATS", ..RDMA };

const KEEP_GOING: Setting<bool> = Setting { variable: "LAMELLAR_KEEP_GOING", ..RDMA };

const RDMA: Setting<bool> = Setting {
    variable: "LAMELLAR_RDMA",
    good_values: "on or off",
    read: |text| match text {
        "on" | "1" | "true" => Some(true),
        "off" | "0" | "false" => Some(false),
        _ => None,
    },
    is_good: |_| true,
};

const ROUTING: Setting<Routing> = Setting {
    variable: "LAMELLAR_ROUTING",
    good_values: "one of auto, direct, two-hop",
    read: |name| match name {
        "auto" => Some(Routing::Auto),
        "direct" => Some(Routing::Direct),
        "two-hop" => Some(Routing::TwoHop),
        _ => None,
    },
    is_good: |_| true,
};

/// Low enough that adding to a size cannot overflow.
const LARGEST_SIZE: usize = usize::MAX / 4;

impl<T: std::fmt::Debug> Setting<T> {
    fn resolve(&self, chosen: Option<T>) -> Result<Option<T>> {
        match chosen {
            Some(value) if (self.is_good)(&value) => Ok(Some(value)),
            Some(value) => Err(self.refuse(format_args!("{value:?}, set through the builder"))),
            None => text(self.variable, None).map(|text| self.parse(&text)).transpose(),
        }
    }

    fn parse(&self, text: &str) -> Result<T> {
        let value = (self.read)(&text.trim().to_lowercase());
        value.filter(self.is_good).ok_or_else(|| self.refuse(format_args!("{text:?}")))
    }

    fn refuse(&self, value: std::fmt::Arguments<'_>) -> Error {
        Error::new(
            ErrorKind::Config,
            format!("{} must be {}, but is {value}", self.variable, self.good_values),
        )
    }
}

/// Every unit is a power of 1024.
fn read_size(text: &str) -> Option<usize> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let shift = match unit.trim_start() {
        "" | "b" => 0,
        "k" | "kb" | "kib" => 10,
        "m" | "mb" | "mib" => 20,
        "g" | "gb" | "gib" => 30,
        "t" | "tb" | "tib" => 40,
        _ => return None,
    };
    number.parse::<usize>().ok()?.checked_mul(1 << shift)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_units_in_any_case() {
        for text in ["67108864", "64M", " 64mib ", "64 MiB", "65536k"] {
            assert_eq!(BUFFER_BYTES.parse(text).unwrap(), 64 << 20, "{text}");
        }
        for text in ["M", "-64M", "1.5G", "64X", "63K", "99999999999T"] {
            assert_eq!(BUFFER_BYTES.parse(text).unwrap_err().kind(), ErrorKind::Config, "{text}");
        }
    }
}
