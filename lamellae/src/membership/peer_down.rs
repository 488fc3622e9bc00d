//! The message that tells the surviving PEs that one has gone.

use crate::contract::Departure;
use crate::control::{Fields, LENGTH_BYTES, framed, wire};
use crate::sys::newer_std::truncated;

const LONGEST_REASON: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PeerDown {
    pub(crate) pe: usize,
    pub(crate) exit: Exit,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Exit {
    /// The PE announced its own departure, after sending all that it could.
    Left(Departure),
    /// A witness saw its watch end in order.
    Died,
    /// It does not answer, or does not let this PE in.
    CutOff,
    /// It may be running still, but cannot go on, for this reason.
    GivenUp(String),
}

impl Exit {
    pub(crate) fn departure(&self) -> Departure {
        match self {
            Self::Left(how) => how.clone(),
            Self::GivenUp(reason) => Departure::Unreachable(reason.clone()),
            Self::Died => Departure::died(),
            Self::CutOff => Departure::Unreachable(
                "is lost: it could not be reached for LAMELLAR_PEER_SECONDS".into(),
            ),
        }
    }
}

impl PeerDown {
    pub(super) const MAX_BODY: usize = 3 * size_of::<u64>() + LONGEST_REASON;
    pub(crate) const MAX_FRAME: usize = LENGTH_BYTES + Self::MAX_BODY;

    pub(crate) fn to_frame(&self) -> Vec<u8> {
        let (kind, reason) = match &self.exit {
            Exit::Left(Departure::Goodbye) => (0, ""),
            Exit::Left(Departure::Failed(reason) | Departure::Unreachable(reason)) => {
                (1, &**reason)
            }
            Exit::Died => (2, ""),
            Exit::CutOff => (3, ""),
            Exit::GivenUp(reason) => (4, &**reason),
        };
        let reason = truncated(reason, LONGEST_REASON);
        framed::encode(&wire::encode(&[self.pe as u64, kind], &[reason.as_bytes()]))
    }

    /// Takes the first frame of `bytes`, if it is whole and valid.
    pub(crate) fn take(bytes: &mut &[u8], num_pes: usize) -> Option<Self> {
        Self::parse(&framed::read(bytes, Self::MAX_BODY).ok()?, num_pes)
    }

    pub(super) fn parse(body: &[u8], num_pes: usize) -> Option<Self> {
        let mut fields = Fields(body);
        let pe = fields.size().filter(|&pe| pe < num_pes)?;
        let (kind, reason) = (fields.number()?, fields.text()?);
        let exit = match kind {
            0 => Exit::Left(Departure::Goodbye),
            1 => Exit::Left(Departure::Failed(reason)),
            2 => Exit::Died,
            3 => Exit::CutOff,
            4 => Exit::GivenUp(reason),
            _ => return None,
        };

        Some(Self { pe, exit })
    }
}

#[test]
fn none_is_taken_that_is_longer_than_the_longest() {
    let with_reason = |len| framed::encode(&wire::encode(&[0, 4], &[&vec![b'x'; len]]));
    assert!(PeerDown::take(&mut &with_reason(LONGEST_REASON)[..], 1).is_some());
    assert!(PeerDown::take(&mut &with_reason(LONGEST_REASON + 1)[..], 1).is_none());
}
