//! The messages between the supervisor and a host daemon, after the greeting and the assignment.

use std::ops::Range;
use std::time::Duration;

use rustix::process::Signal;

use crate::control::{Fields, wire};
use crate::launch::job_outcome::Exit;
use crate::launch::local_procs::{HostCommand, HostStatus};
use crate::launch::output::{Stream, Writer};

/// The host daemon's first frame. The last number rises with each change to what follows.
pub(super) const GREETING: &str = concat!(env!("CARGO_PKG_VERSION"), " (protocol 2)");

#[derive(Debug, PartialEq)]
pub(super) enum ToDaemon {
    Command(HostCommand),
    /// Bytes for PE 0's stdin. An empty message is end of file.
    Input(Vec<u8>),
    /// Acknowledges this many bytes of output.
    OutputTaken(usize),
    /// Every PE of the job has exited.
    Finish,
}

#[derive(Debug, PartialEq)]
pub(super) enum FromDaemon {
    Status(HostStatus),
    Output(Writer, Vec<u8>),
    InputTaken(usize),
    /// The daemon has failed, and kills its PEs.
    Failed(String),
    /// Nothing is left on the host, and all output has been sent.
    Finished,
}

impl ToDaemon {
    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Command(HostCommand::Signal(signal)) => {
                wire::encode(&[0, signal.as_raw() as u64], &[])
            }
            Self::Command(HostCommand::Reply { pes, frame }) => {
                wire::encode(&[1], &[&list(pes), frame])
            }
            Self::Command(HostCommand::FindDying) => wire::encode(&[2], &[]),
            Self::Input(bytes) => wire::encode(&[3], &[bytes]),
            Self::OutputTaken(count) => wire::encode(&[4, *count as u64], &[]),
            Self::Finish => wire::encode(&[5], &[]),
        }
    }

    /// Parses a message for the daemon that runs `pes`.
    pub(super) fn parse(body: &[u8], pes: &Range<usize>) -> Option<Self> {
        let mut fields = Fields(body);
        Some(match fields.number()? {
            0 => Self::Command(HostCommand::Signal(Signal::from_named_raw(signal(&mut fields)?)?)),
            1 => Self::Command(HostCommand::Reply {
                pes: parse_list(&mut fields, pes)?,
                frame: fields.bytes()?.to_vec(),
            }),
            2 => Self::Command(HostCommand::FindDying),
            3 => Self::Input(fields.bytes()?.to_vec()),
            4 => Self::OutputTaken(fields.size()?),
            5 => Self::Finish,
            _ => return None,
        })
    }
}

impl FromDaemon {
    pub(super) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Status(status) => encode_status(status),
            Self::Output(Writer { process, stream, tag }, bytes) => {
                wire::encode(&[7, *process as u64, *stream as u64], &[tag.as_bytes(), bytes])
            }
            Self::InputTaken(count) => wire::encode(&[8, *count as u64], &[]),
            Self::Failed(why) => wire::encode(&[9], &[why.as_bytes()]),
            Self::Finished => wire::encode(&[10], &[]),
        }
    }

    /// Parses a message from the daemon that runs `pes`, and rejects one about any other PE.
    pub(super) fn parse(body: &[u8], pes: &Range<usize>) -> Option<Self> {
        let fields = &mut Fields(body);
        Some(match fields.number()? {
            7 => {
                let process = pe(fields, pes)?;
                let stream = *[Stream::Stdout, Stream::Stderr].get(fields.size()?)?;
                let writer = Writer { process, stream, tag: fields.text()? };
                Self::Output(writer, fields.bytes()?.to_vec())
            }
            8 => Self::InputTaken(fields.size()?),
            9 => Self::Failed(fields.text()?),
            10 => Self::Finished,
            tag => Self::Status(parse_status(tag, fields, pes)?),
        })
    }
}

fn encode_status(status: &HostStatus) -> Vec<u8> {
    match *status {
        HostStatus::CannotRun { pe, is_missing, ref why } => {
            wire::encode(&[0, pe as u64, is_missing.into()], &[why.as_bytes()])
        }
        HostStatus::Joined { pe, ref mine, limit } => {
            wire::encode(&[1, pe as u64, limit.as_nanos().try_into().unwrap_or(u64::MAX)], &[mine])
        }
        HostStatus::Announced { pe, ref reason } => {
            wire::encode(&[2, pe as u64], &[reason.as_bytes()])
        }
        HostStatus::HungUp { pe } => wire::encode(&[3, pe as u64], &[]),
        HostStatus::Exited { pe, exit: Exit::Code(code) } => {
            wire::encode(&[4, pe as u64, code.into()], &[])
        }
        HostStatus::Exited { pe, exit: Exit::Signal(signal) } => {
            wire::encode(&[5, pe as u64, signal as u64], &[])
        }
        HostStatus::Dying(ref pes) => wire::encode(&[6], &[&list(pes)]),
        HostStatus::Terminated => wire::encode(&[11], &[]),
    }
}

fn parse_status(tag: u64, fields: &mut Fields<'_>, pes: &Range<usize>) -> Option<HostStatus> {
    match tag {
        6 => return parse_list(fields, pes).map(HostStatus::Dying),
        11 => return Some(HostStatus::Terminated),
        _ => {}
    }
    let pe = pe(fields, pes)?;
    Some(match tag {
        0 => HostStatus::CannotRun { pe, is_missing: fields.number()? != 0, why: fields.text()? },
        1 => {
            let limit = Duration::from_nanos(fields.number()?);
            HostStatus::Joined { pe, mine: fields.bytes()?.to_vec(), limit }
        }
        2 => HostStatus::Announced { pe, reason: fields.text()? },
        3 => HostStatus::HungUp { pe },
        4 => HostStatus::Exited { pe, exit: Exit::Code(fields.number()?.try_into().ok()?) },
        5 => HostStatus::Exited { pe, exit: Exit::Signal(signal(fields)?) },
        _ => return None,
    })
}

fn pe(fields: &mut Fields<'_>, pes: &Range<usize>) -> Option<usize> {
    fields.size().filter(|pe| pes.contains(pe))
}

fn signal(fields: &mut Fields<'_>) -> Option<i32> {
    fields.number().filter(|&signal| signal < 128).map(|signal| signal as i32)
}

fn list(pes: &[usize]) -> Vec<u8> {
    wire::encode(&Vec::from_iter(pes.iter().map(|&pe| pe as u64)), &[])
}

fn parse_list(fields: &mut Fields<'_>, pes: &Range<usize>) -> Option<Vec<usize>> {
    let numbers = fields.bytes()?.chunks(size_of::<u64>());
    numbers.map(|number| pe(&mut Fields(number), pes)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_status_parses_only_whole_and_about_the_daemons_own_pes() {
        for status in [
            HostStatus::CannotRun { pe: 3, is_missing: true, why: "gone".into() },
            HostStatus::Joined { pe: 3, mine: vec![1, 2], limit: Duration::from_millis(1500) },
            HostStatus::Announced { pe: 3, reason: "panicked".into() },
            HostStatus::HungUp { pe: 3 },
            HostStatus::Dying(vec![2, 3]),
            HostStatus::Exited { pe: 3, exit: Exit::Code(200) },
            HostStatus::Exited { pe: 3, exit: Exit::Signal(9) },
        ] {
            let message = FromDaemon::Status(status);
            let body = message.encode();
            assert!((0..body.len()).all(|cut| FromDaemon::parse(&body[..cut], &(2..4)).is_none()));
            assert_eq!(FromDaemon::parse(&body, &(0..3)), None);
            assert_eq!(FromDaemon::parse(&body, &(2..4)), Some(message));
        }
    }
}
