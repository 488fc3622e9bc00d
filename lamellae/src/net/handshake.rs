//! The handshake in which both ends prove that they have the job's key, without revealing it.
//!
//! 1. The listener sends a challenge: a greeting and a random number.
//! 2. The caller sends its claim, a random number of its own, and a MAC of all so far.
//! 3. The listener accepts by sending another MAC of the same, or else hangs up.
//!
//! Each step has a fixed length, and the claim is not looked at until its MAC is known to be good.

use std::io;
use std::net::TcpStream;

use hmac_sha256::HMAC;

use super::socket;
use crate::sys::random;

/// The last byte is the protocol's version.
const GREETING: [u8; 8] = *b"lamella\x02";
const MAC: usize = 32;
const NONCE: usize = 24;

pub(super) type Challenge = [u8; GREETING.len() + NONCE];
pub(super) type Response = [u8; size_of::<Claim>() + NONCE + MAC];
pub(super) type Acceptance = [u8; MAC];

/// A connector's identity and request. The acceptor's owner defines the words.
pub(crate) type Claim = [u64; 3];

/// An HMAC-SHA256 key.
#[derive(Clone)]
pub(crate) struct JobKey([u8; MAC]);

/// Keeps either end's MAC from passing as the other's.
#[derive(Clone, Copy)]
enum Role {
    Connector,
    Acceptor,
}

impl JobKey {
    /// The key of the job that `salt` names, among those whose PEs know `secret`.
    pub(crate) fn new(secret: Option<&str>, salt: &[u8]) -> Self {
        Self(HMAC::mac(salt, secret.unwrap_or_default()))
    }

    /// A secret number for messages that have no handshake. It does not reveal the key.
    pub(crate) fn token(&self) -> u64 {
        u64::from_le_bytes(HMAC::mac(b"token", self.0).as_chunks().0[0])
    }

    fn mac(&self, role: Role, challenge: &Challenge, response: &Response) -> HMAC {
        let signed = &response[..response.len() - MAC];
        let mut mac = HMAC::new(self.0);
        mac.update([&[role as u8], &challenge[..], signed].concat());
        mac
    }

    /// `None` if the challenge is not one of ours.
    pub(super) fn respond(
        &self,
        challenge: &Challenge,
        claim: Claim,
    ) -> io::Result<Option<Response>> {
        let mut response: Response = [0; _];
        let (words, rest) = response.split_at_mut(size_of::<Claim>());
        words.copy_from_slice(claim.map(u64::to_le_bytes).as_flattened());
        rest[..NONCE].copy_from_slice(&random::bytes::<NONCE>()?);
        let mac = self.mac(Role::Connector, challenge, &response).finalize();
        response[size_of::<Claim>() + NONCE..].copy_from_slice(&mac);
        Ok(challenge.starts_with(&GREETING).then_some(response))
    }

    /// The claim in a good response, and what to send to accept it.
    pub(super) fn check(
        &self,
        challenge: &Challenge,
        response: &Response,
    ) -> Option<(Claim, Acceptance)> {
        if !self.mac(Role::Connector, challenge, response).finalize_verify(response.last_chunk()?) {
            return None;
        }
        let claim = std::array::from_fn(|index| u64::from_le_bytes(response.as_chunks().0[index]));
        Some((claim, self.mac(Role::Acceptor, challenge, response).finalize()))
    }

    pub(super) fn is_accepted(
        &self,
        challenge: &Challenge,
        response: &Response,
        acceptance: &Acceptance,
    ) -> bool {
        self.mac(Role::Acceptor, challenge, response).finalize_verify(acceptance)
    }
}

pub(super) fn challenge() -> io::Result<Challenge> {
    let mut challenge: Challenge = random::bytes()?;
    challenge[..GREETING.len()].copy_from_slice(&GREETING);
    Ok(challenge)
}

/// Sends one step. A new connection always has room for it.
pub(super) fn send(stream: &TcpStream, step: &[u8]) -> io::Result<()> {
    let written = socket::write(stream, step)?;
    if written == step.len() { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) }
}

/// Reads one step of the handshake, which may arrive in pieces.
pub(super) struct StepReader<const N: usize> {
    bytes: [u8; N],
    filled: usize,
}

impl<const N: usize> StepReader<N> {
    pub(super) fn new() -> Self {
        Self { bytes: [0; N], filled: 0 }
    }

    /// The step, once it is whole. Nothing that follows it is read.
    pub(super) fn read(&mut self, stream: &TcpStream) -> io::Result<Option<[u8; N]>> {
        self.filled += socket::read(stream, &mut self.bytes[self.filled..])?;
        Ok((self.filled == N).then(|| std::mem::replace(self, Self::new()).bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_challenge_pass() {
        let (key, challenge) = (JobKey::new(Some("secret"), b"job"), challenge().unwrap());
        let response = key.respond(&challenge, [1, 2, 3]).unwrap().unwrap();
        let (claim, acceptance) = key.check(&challenge, &response).unwrap();
        assert_eq!(claim, [1, 2, 3]);
        assert!(key.is_accepted(&challenge, &response, &acceptance));

        for other in [JobKey::new(Some("Secret"), b"job"), JobKey::new(Some("secret"), b"next")] {
            assert!(other.check(&challenge, &response).is_none());
            assert!(!other.is_accepted(&challenge, &response, &acceptance));
        }
        assert!(key.check(&super::challenge().unwrap(), &response).is_none(), "a replay passed");
        let reflected = response.last_chunk().unwrap();
        assert!(!key.is_accepted(&challenge, &response, reflected));
        for byte in 0..response.len() {
            let mut altered = response;
            altered[byte] ^= 1;
            assert!(key.check(&challenge, &altered).is_none());
        }
    }
}
