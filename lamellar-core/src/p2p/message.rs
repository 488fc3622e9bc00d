//! A tagged message that has arrived, and the data and credit that it holds.

use std::collections::VecDeque;

use super::Envelope;
use super::matching::{MatchQueues, RequestKey};
use crate::base::IdMap;
use crate::engine::group::Group;
use crate::engine::received::{self, RecvBuf};
use crate::engine::{Engine, credit, unobserved};
use crate::{Error, ErrorKind};

/// The credit that a message with `len` bytes of data takes.
#[inline]
pub(super) fn cost(len: usize) -> u64 {
    (len + size_of::<TaggedMsg>()) as u64
}

pub(super) struct TaggedMsg {
    /// A world rank.
    pub(super) source: usize,
    pub(super) envelope: Envelope,
    pub(super) contents: RecvBuf,
    /// `None` if `contents` is all the data.
    pub(super) rest: Option<Box<Rest>>,
    /// Its place among all the team's messages to this PE.
    pub(super) arrival: u64,
}

/// How a message's data comes, if not all with it.
pub(super) enum Rest {
    /// The contents are the first chunk of `len` bytes. A receive keeps those that it has `taken` until
    /// it has all, since it may be dropped.
    Stream { key: u64, len: usize, taken: Vec<RecvBuf> },
    /// The contents are the ready-to-send of this send request.
    Rendezvous(RequestKey),
}

impl TaggedMsg {
    #[inline]
    pub(super) fn sender(&self) -> Option<RequestKey> {
        match self.rest.as_deref()? {
            Rest::Rendezvous(sender) => Some(*sender),
            Rest::Stream { .. } => None,
        }
    }

    /// Drops a message that no receive will take, and reports that unless a member has failed.
    pub(super) fn discard(self, engine: &Engine, team: Option<&Group>) {
        let (Envelope { tag, len, item }, pe, to) = (self.envelope, self.source, engine.my_pe);
        self.release(engine, team);
        let team = team.unwrap_or(&engine.world);
        if team.failed_member().is_none() {
            let text =
                format!("PE {pe} sent {len} × {item} with tag {tag}, which PE {to} never received");
            unobserved::note_failure(engine, team, Error::on_pe(ErrorKind::Mismatch, pe, text));
        }
    }

    /// Frees the message's data, and gives its sender the credit back.
    #[inline]
    pub(super) fn release(self, engine: &Engine, team: Option<&Group>) {
        let len = match self.rest {
            None => Some(self.contents.len()),
            Some(rest) => rest.release(engine, team, self.source),
        };
        received::recycle(engine, self.contents);
        if let Some(len) = len {
            credit::release_eager(engine, self.source, cost(len));
        }
    }
}

impl Rest {
    /// Returns the bytes that were charged for, if any.
    #[inline(never)]
    fn release(self, engine: &Engine, team: Option<&Group>, source: usize) -> Option<usize> {
        let Self::Stream { key, len, taken } = self else { return None };
        if let Some(team) = team {
            MatchQueues::of(team).0.lock().streams.remove(&(source, key));
        }
        for chunk in taken {
            received::recycle(engine, chunk);
        }
        Some(len)
    }
}

/// The chunks of an eager message that no receive has taken yet.
#[derive(Default)]
pub(super) struct Stream {
    pub(super) chunks: VecDeque<RecvBuf>,
    /// The receive to wake for the next.
    pub(super) receive: RequestKey,
}

/// By source and key, from the first chunk until the message is released.
pub(super) type Streams = IdMap<(usize, u64), Stream>;
