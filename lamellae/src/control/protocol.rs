//! The protocol between a PE and its launcher.
//!
//! The body of a [frame](framed) is a tag byte and then [`wire`] fields. The PE speaks first, with a
//! claim, and each request gets one reply.

use std::io::{self, Read};
use std::os::fd::AsFd;
use std::time::Duration;

use super::{Fields, Framed, LENGTH_BYTES, framed, wire};
use crate::contract::{Error, ErrorKind};

/// Holds the name of the launcher's socket.
pub(crate) const LAUNCHER_VARIABLE: &str = "LAMELLAR_LAUNCHER";
/// The value of `LAMELLAR_LAUNCHER` that makes a process ignore every launcher's variables.
pub(crate) const NO_LAUNCHER: &str = "none";
pub(crate) const MY_PE_VARIABLE: &str = "LAMELLAR_MY_PE";
pub(crate) const NUM_PES_VARIABLE: &str = "LAMELLAR_NUM_PES";

/// The most that a PE may give to one gather, or as its reason for failing.
pub(crate) const MAX_PAYLOAD: usize = 16 << 20;
/// The most that a request holds besides its payload.
const MAX_FIELDS: usize = 32;

/// Opens a claim. The last byte is the protocol's version.
const GREETING: u64 = u64::from_le_bytes(*b"lamrun\0\x01");

/// The kinds of error that a launcher reports, by their number on the wire.
const ERROR_KINDS: [ErrorKind; 3] = [ErrorKind::Config, ErrorKind::PeerFailed, ErrorKind::Timeout];

/// Refuses a part that is too long for one gather.
pub(crate) fn check_payload(mine: &[u8]) -> Result<(), Error> {
    if mine.len() > MAX_PAYLOAD {
        let message = format!("cannot gather {} bytes: the most is {MAX_PAYLOAD}", mine.len());
        return Err(Error::config(message));
    }
    Ok(())
}

/// From a PE to the launcher.
#[derive(Debug, PartialEq)]
pub(crate) enum Request {
    Claim { pe: usize, num_pes: usize },
    Gather { mine: Vec<u8>, limit: Duration },
    Announce { reason: String },
}

/// From the launcher to a PE.
#[derive(Debug)]
#[cfg_attr(test, derive(PartialEq))]
pub(crate) enum Reply {
    /// A claim or an announcement has been recorded.
    Ack,
    Gathered(Vec<Vec<u8>>),
    Failed(Error),
}

impl Request {
    pub(crate) fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Claim { pe, num_pes } => frame(0, &[GREETING, *pe as u64, *num_pes as u64], &[]),
            Self::Gather { mine, limit } => {
                frame(1, &[limit.as_nanos().try_into().unwrap_or(u64::MAX)], &[mine])
            }
            Self::Announce { reason } => frame(2, &[], &[reason.as_bytes()]),
        }
    }

    /// The next request, if all of it has arrived. A PE may send a payload only once it has a rank.
    pub(crate) fn try_read(from: &mut Framed<impl AsFd>, ranked: bool) -> io::Result<Option<Self>> {
        let body = from.receive(MAX_FIELDS + if ranked { MAX_PAYLOAD } else { 0 })?;
        body.map(|body| Self::parse(&body).ok_or(io::ErrorKind::InvalidData.into())).transpose()
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let (tag, rest) = body.split_first()?;
        let mut fields = Fields(rest);
        Some(match tag {
            0 if fields.number()? == GREETING => {
                Self::Claim { pe: fields.size()?, num_pes: fields.size()? }
            }
            1 => Self::Gather {
                limit: Duration::from_nanos(fields.number()?),
                mine: fields.bytes()?.to_vec(),
            },
            2 => Self::Announce { reason: fields.text()? },
            _ => return None,
        })
    }
}

impl Reply {
    pub(crate) fn to_frame(&self) -> Vec<u8> {
        match self {
            Self::Ack => frame(0, &[], &[]),
            Self::Gathered(parts) => {
                frame(1, &[], &parts.iter().map(Vec::as_slice).collect::<Vec<_>>())
            }
            Self::Failed(error) => {
                let kind = ERROR_KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
                let pe = error.pe().map_or(u64::MAX, |pe| pe as u64);
                frame(2, &[kind as u64, pe], &[error.to_string().as_bytes()])
            }
        }
    }

    /// Blocks for the next reply, which may hold `num_parts` parts of up to `part_len` bytes. One
    /// that is longer or malformed is `InvalidData`.
    pub(crate) fn read(from: &mut dyn Read, num_parts: usize, part_len: usize) -> io::Result<Self> {
        let max_len = num_parts.saturating_mul(LENGTH_BYTES + part_len).saturating_add(MAX_FIELDS);
        Self::parse(&framed::read(from, max_len)?).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let (tag, rest) = body.split_first()?;
        let mut fields = Fields(rest);
        Some(match tag {
            0 => Self::Ack,
            1 => {
                let mut parts = Vec::new();
                while !fields.0.is_empty() {
                    parts.push(fields.bytes()?.to_vec());
                }
                Self::Gathered(parts)
            }
            2 => {
                let (kind, pe) = (*ERROR_KINDS.get(fields.size()?)?, fields.number()?);
                let error = Error::new(kind, fields.text()?);
                Self::Failed(if pe == u64::MAX { error } else { error.with_pe(pe as usize) })
            }
            _ => return None,
        })
    }
}

fn frame(tag: u8, numbers: &[u64], byte_strings: &[&[u8]]) -> Vec<u8> {
    framed::encode(&[&[tag][..], &wire::encode(numbers, byte_strings)].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_parses_whole_and_never_when_cut_short() {
        for request in [
            Request::Claim { pe: 3, num_pes: 4 },
            Request::Gather { mine: vec![1, 2, 3], limit: Duration::from_millis(1500) },
            Request::Announce { reason: "panicked: boom".into() },
        ] {
            let body = &request.to_frame()[LENGTH_BYTES..];
            assert!((0..body.len()).all(|cut| Request::parse(&body[..cut]).is_none()));
            assert_eq!(Request::parse(body), Some(request));
        }
    }

    #[test]
    fn replies_survive_the_wire() {
        for reply in [
            Reply::Ack,
            Reply::Gathered(vec![vec![], vec![7; 300], vec![]]),
            Reply::Failed(Error::new(ErrorKind::Timeout, "late").with_pe(0)),
            Reply::Failed(Error::config("nobody's fault")),
        ] {
            assert_eq!(Reply::read(&mut &reply.to_frame()[..], 3, 300).unwrap(), reply);
        }
    }
}
