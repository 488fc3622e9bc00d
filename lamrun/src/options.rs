//! The options, and the job that they describe.

use std::ffi::{OsStr, OsString};
use std::io;
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Parser, ValueEnum};
use lamellae::launch::{Allocation, Job};
use lamellae::{Config, auto, bootstrap};

use crate::hosts::HostOptions;

const BACKENDS: [&str; 5] = ["auto", "local", "shmem", "ofi", "tcp"];

/// Runs a program as the PEs of one job.
#[derive(Parser)]
#[command(
    name = "lamrun",
    version,
    args_override_self = true,
    override_usage = "lamrun [OPTIONS] <PROGRAM> [ARGS]..."
)]
pub(crate) struct Options {
    /// Number of PEs; also -np [default: LAMELLAR_PES, or all slots of the hosts, or 1]
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = parse_count)]
    num_pes: Option<NonZeroUsize>,

    /// Set a variable in every PE, or pass on its present value; may be repeated
    #[arg(
        short = 'x',
        value_name = "NAME[=VALUE]",
        value_parser = OsStringValueParser::new().try_map(parse_export)
    )]
    exports: Vec<Export>,

    /// Transport: auto, shmem, tcp, ofi, or local for threads of one process (sets LAMELLAR_BACKEND)
    #[arg(long, value_name = "NAME", value_parser = parse_backend)]
    backend: Option<&'static str>,

    /// Threads that may run handlers in each PE (sets LAMELLAR_THREADS)
    #[arg(long, value_name = "N", value_parser = parse_count)]
    threads: Option<NonZeroUsize>,

    /// Give each PE its own share of the cores
    #[arg(
        long,
        value_name = "TO",
        num_args = 0..=1,
        require_equals = true,
        ignore_case = true,
        default_missing_value = "core"
    )]
    bind: Option<Bind>,

    /// As --bind, under mpirun's name
    #[arg(long, value_name = "TO", ignore_case = true, overrides_with = "bind")]
    bind_to: Option<Bind>,

    /// The directory in which the PEs start
    #[arg(long, value_name = "DIR")]
    wdir: Option<PathBuf>,

    /// Who gets standard input
    #[arg(long, value_name = "PE", default_value = "0", value_parser = ["0", "none"])]
    stdin: String,

    /// Pass the whole environment to other hosts too
    #[arg(long)]
    genvall: bool,

    /// mpirun needs this, and lamrun does not
    #[arg(long, hide = true)]
    allow_run_as_root: bool,

    /// Start each line of output with its PE, as in `[3] line`
    #[arg(long)]
    tag_output: bool,

    /// Let the other PEs run on when one fails or a host is lost
    #[arg(long)]
    keep_going: bool,

    /// End the job after this long, with exit code 124
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,

    /// The time to save after SIGTERM [default: LAMELLAR_GRACE_SECONDS, or 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    grace: Option<Duration>,

    /// Say which launcher, backends and providers would be used here, and why
    #[arg(long)]
    pub(crate) info: bool,

    #[command(flatten)]
    hosts: HostOptions,

    /// The program that each PE runs
    #[arg(required_unless_present = "info")]
    program: Option<OsString>,

    /// Its arguments, passed on unchanged
    args: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Bind {
    #[value(alias = "hwthread")]
    Core,
    None,
}

#[derive(Clone)]
struct Export {
    name: OsString,
    /// `None` if it was not given and the variable is not set.
    value: Option<OsString>,
}

impl Options {
    /// The job to run, or what is wrong with a variable that stands in for an option.
    pub(crate) fn into_job(self, own_path: io::Result<PathBuf>) -> Result<Job, String> {
        let num_pes = self.or_variable(self.num_pes, "LAMELLAR_PES", parse_count)?;
        let backend = self.or_variable(self.backend, "LAMELLAR_BACKEND", parse_backend)?;
        let placement = self.hosts.read(backend != Some("local"))?;
        let num_pes =
            num_pes.map(NonZeroUsize::get).or(placement.as_ref().map(|it| it.hosts.slots()));
        let mut job = Job::new(self.program.as_deref().unwrap_or_default(), num_pes.unwrap_or(1))
            .args(&self.args)
            .bind(self.bind.or(self.bind_to) == Some(Bind::Core))
            .stdin(self.stdin != "none")
            .tag_output(self.tag_output)
            .keep_going(self.keep_going)
            .pes_as_threads(backend == Some("local"));
        if let Some(placement) = placement {
            let agent = self.hosts.agent(&placement, own_path, &self.limits()?)?;
            job = job.across(&placement.hosts, agent).map_err(|error| error.to_string())?;
        }
        if let Some(grace) =
            self.or_variable(self.grace, "LAMELLAR_GRACE_SECONDS", parse_seconds)?
        {
            job = job.grace(grace);
        }
        // libfabric's variables travel in any case, and one of them is set for each job.
        for (name, value) in std::env::vars_os()
            .filter(|(name, _)| self.genvall && !name.as_bytes().starts_with(b"FI_"))
        {
            job = job.env(name, value);
        }
        if let Some(directory) = &self.wdir {
            let entered =
                std::env::set_current_dir(directory).and_then(|()| std::env::current_dir());
            job = job.env(
                "PWD",
                entered.map_err(|why| format!("--wdir {}: {why}", directory.display()))?,
            );
        }
        for Export { name, value } in self.exports {
            if let Some(value) = value {
                job = job.env(name, value);
            }
        }
        if let Some(backend) = backend {
            job = job.env("LAMELLAR_BACKEND", backend);
        }
        if let Some(threads) = self.threads {
            job = job.env("LAMELLAR_THREADS", threads.to_string());
        }
        if let Some(limit) = self.timeout {
            job = job.timeout(limit);
        }
        Ok(job)
    }

    /// What `--info` prints.
    pub(crate) fn describe(&self) -> Result<String, String> {
        let text = |name| self.or_variable(None, name, |text| Ok(text.trim().to_owned()));
        let mut config = Config::default();
        config.interface = text("LAMELLAR_INTERFACE")?;
        config.ofi_provider = text("LAMELLAR_OFI_PROVIDER")?;
        let backend = match self.or_variable(self.backend, "LAMELLAR_BACKEND", parse_backend)? {
            Some(backend) => format!("{backend}, since --backend or LAMELLAR_BACKEND names it"),
            None => "auto, since none is named".into(),
        };
        let (launcher, backends) = (bootstrap::describe(), BACKENDS.join(", "));
        let allocation = match Allocation::detect().map_err(|why| why.to_string())? {
            Some(it) => format!(
                "{} slots on {} hosts, from {}",
                it.hosts.slots(),
                it.num_hosts(),
                it.system
            ),
            None => "none".into(),
        };
        Ok(format!(
            "launcher: {launcher}\nallocation: {allocation}\nbackends: {backends}\nbackend: {backend}\n{}\n",
            auto::describe(&config)
        ))
    }

    /// How long to wait for other hosts: as long as the PEs would.
    fn limits(&self) -> Result<Config, String> {
        let mut config = Config::default();
        for (name, limit) in [
            ("LAMELLAR_START_SECONDS", &mut config.start_timeout),
            ("LAMELLAR_PEER_SECONDS", &mut config.peer_timeout),
        ] {
            *limit = self.or_variable(None, name, parse_seconds)?.unwrap_or(*limit);
        }
        Ok(config)
    }

    /// `option`, or else the variable `name` from `-x` or the environment, unless it is empty.
    fn or_variable<T>(
        &self,
        option: Option<T>,
        name: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        let exported = self.exports.iter().rfind(|export| export.name == name);
        let value = exported.map_or_else(|| std::env::var_os(name), |export| export.value.clone());
        let value = value.unwrap_or_default().to_string_lossy().into_owned();
        if option.is_some() || value.trim().is_empty() {
            return Ok(option);
        }
        parse(&value).map(Some).map_err(|why| format!("invalid value '{value}' for {name}: {why}"))
    }
}

pub(crate) fn parse_count(text: &str) -> Result<NonZeroUsize, String> {
    text.trim().parse().map_err(|_| "expected a whole number, 1 or more".to_owned())
}

fn parse_backend(text: &str) -> Result<&'static str, String> {
    if text.trim().eq_ignore_ascii_case("mpi") {
        return Err(
            "only an MPI's own launcher can start that: use `mpiexec` in place of `lamrun`".into(),
        );
    }
    let found = BACKENDS.into_iter().find(|name| name.eq_ignore_ascii_case(text.trim()));
    found.ok_or_else(|| format!("expected one of {}", BACKENDS.join(", ")))
}

fn parse_seconds(text: &str) -> Result<Duration, String> {
    let limit =
        text.trim().parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    limit.filter(|limit| !limit.is_zero()).ok_or_else(|| "expected a number above 0".to_owned())
}

fn parse_export(text: OsString) -> Result<Export, &'static str> {
    let mut parts = text.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
    let name = parts.next().filter(|name| !name.is_empty()).ok_or("the name is missing")?;
    let value = parts.next().map(OsStr::to_owned).or_else(|| std::env::var_os(name));
    Ok(Export { name: name.to_owned(), value })
}
