//! The dialling side of the [`handshake`]. It never blocks.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use super::handshake::{self, Acceptance, Challenge, Claim, Response, StepReader};
use super::socket;
use crate::net::{JobKey, Stream};

pub(crate) struct Connector {
    /// Call [`advance`](Self::advance) when this is readable.
    pub(crate) stream: Stream,
    claim: Claim,
    challenge: StepReader<{ size_of::<Challenge>() }>,
    sent: Option<(Challenge, Response)>,
    acceptance: StepReader<{ size_of::<Acceptance>() }>,
}

impl Connector {
    /// The attempt, and the connection after it, fail after `silence` from the other host.
    pub(crate) fn start(address: SocketAddr, claim: Claim, silence: Duration) -> io::Result<Self> {
        let stream = socket::dial(address, silence)?;
        let (challenge, acceptance) = (StepReader::new(), StepReader::new());
        Ok(Self { stream, claim, challenge, sent: None, acceptance })
    }

    /// Returns whether the listener has accepted the connection.
    ///
    /// # Errors
    /// `ConnectionRefused` if nothing of this job listens there. A listener that has another key, or
    /// rejects the claim, just hangs up.
    pub(crate) fn advance(&mut self, key: &JobKey) -> io::Result<bool> {
        let wrong_listener =
            || io::Error::new(io::ErrorKind::ConnectionRefused, "another program answers");
        let Some((challenge, response)) = &self.sent else {
            if let Some(challenge) = self.challenge.read(&self.stream)? {
                let response = key.respond(&challenge, self.claim)?.ok_or_else(wrong_listener)?;
                handshake::send(&self.stream, &response)?;
                self.sent = Some((challenge, response));
            }
            return Ok(false);
        };
        match self.acceptance.read(&self.stream)? {
            Some(acceptance) if !key.is_accepted(challenge, response, &acceptance) => {
                Err(wrong_listener())
            }
            acceptance => Ok(acceptance.is_some()),
        }
    }
}
