//! The first message to a host daemon, which says what to run.

use std::ffi::OsString;
use std::ops::Range;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::{env, io};

use rustix::termios::Winsize;

use crate::control::{Fields, wire};
use crate::launch::output::Terminals;
use crate::launch::{Job, MAX_PES};

/// The variables that are always forwarded. Others, such as `PATH`, may be wrong on another host.
const FORWARDED_PREFIXES: [&str; 3] = ["LAMELLAR_", "RUST_", "FI_"];

pub(super) struct Assignment {
    pub(super) job: Job,
    pub(super) pes: Range<usize>,
    pub(super) directory: PathBuf,
    pub(super) terminals: Terminals,
    /// Whether the daemon is a task of Slurm, which sends it the signals that are meant for the job.
    pub(super) is_slurm_task: bool,
}

impl Assignment {
    /// `pes` of `job`, with what they would inherit from this process.
    pub(super) fn new(job: &Job, pes: Range<usize>, terminals: Terminals) -> io::Result<Self> {
        let directory = env::current_dir()?;
        let forwarded = env::vars_os().filter(|(name, _)| {
            FORWARDED_PREFIXES.iter().any(|prefix| name.as_bytes().starts_with(prefix.as_bytes()))
        });
        let inherited = forwarded.chain([("PWD".into(), directory.clone().into())]);
        let job = Job { env: inherited.chain(job.env.clone()).collect(), ..job.clone() };
        let is_slurm_task = job.agent.as_ref().is_some_and(|agent| agent.is_srun);
        Ok(Self { job, pes, directory, terminals, is_slurm_task })
    }

    pub(super) fn encode(&self) -> Vec<u8> {
        let Self { job, pes, directory, terminals, is_slurm_task } = self;
        let counts = [job.num_pes, pes.start, pes.end, job.args.len(), job.env.len()];
        let mut numbers = counts.map(|count| count as u64).to_vec();
        numbers.extend([job.bind, job.tag_output, *is_slurm_task].map(u64::from));
        for terminal in terminals {
            let (rows, columns) = terminal.map_or((0, 0), |size| (size.ws_row, size.ws_col));
            numbers.extend([terminal.is_some().into(), u64::from(rows), columns.into()]);
        }
        let mut words = vec![directory.as_os_str().as_bytes(), job.program.as_bytes()];
        words.extend(job.args.iter().map(|argument| argument.as_bytes()));
        words.extend(job.env.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]));
        wire::encode(&numbers, &words)
    }

    pub(super) fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Fields(body);
        let (num_pes, pes) = (fields.size()?, fields.size()?..fields.size()?);
        let (num_args, num_variables) = (fields.size()?, fields.size()?);
        let (bind, tag_output) = (fields.number()? != 0, fields.number()? != 0);
        let is_slurm_task = fields.number()? != 0;
        let terminals = [terminal(&mut fields)?, terminal(&mut fields)?];

        let mut word = || Some(OsString::from_vec(fields.bytes()?.to_vec()));
        let directory = word()?.into();
        let mut job = Job::new(word()?, num_pes).bind(bind).tag_output(tag_output);
        job.args = (0..num_args).map(|_| word()).collect::<Option<_>>()?;
        job.env = (0..num_variables).map(|_| word().zip(word())).collect::<Option<_>>()?;
        let fits = !pes.is_empty() && pes.end <= num_pes && num_pes <= MAX_PES;
        fits.then_some(Self { job, pes, directory, terminals, is_slurm_task })
    }
}

fn terminal(fields: &mut Fields<'_>) -> Option<Option<Winsize>> {
    let is_terminal = fields.number()? != 0;
    let (ws_row, ws_col) = (fields.number()? as u16, fields.number()? as u16);
    Some(is_terminal.then_some(Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }))
}
