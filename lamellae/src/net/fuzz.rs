//! Tries to get through the handshake without the key.

use super::handshake::{Claim, StepReader, challenge};
use crate::net::JobKey;
use crate::net::fuzz_support::{Cuts, Peer, cut};

/// `input` is all that a peer without the key sends, as a connector or as an acceptor.
pub(crate) fn forgery(input: &[u8]) {
    let key = JobKey::new(Some("secret"), b"job");
    if let Some(response) = input.first_chunk() {
        assert!(key.check(&challenge().unwrap(), response).is_none());
    }
    if let Some((challenge, rest)) = input.split_first_chunk()
        && let Some(response) = key.respond(challenge, [0; _]).unwrap()
    {
        assert!(challenge.starts_with(b"lamella"));
        let echo = response.last_chunk();
        let mut acceptances = rest.first_chunk().into_iter().chain(echo);
        assert!(!acceptances.any(|acceptance| key.is_accepted(challenge, &response, acceptance)));
    }
}

/// `input` has cuts and a claim, and then between newlines the listener's secret and salt, the
/// caller's, and the damage to each of the three steps.
pub(crate) fn tampering(input: &[u8]) {
    let Some((&cuts, rest)) = input.split_first_chunk() else { return };
    let Some((claim, rest)) = rest.split_first_chunk::<{ size_of::<Claim>() }>() else { return };
    let claim: Claim = bytemuck::pod_read_unaligned(claim);
    let mut fields = rest.split(|&byte| byte == b'\n');
    let mut field = || fields.next().unwrap_or_default();
    // A secret comes from the environment, so it has no NUL.
    let origins = [(); 2].map(|()| (String::from_utf8_lossy(field()).replace('\0', ""), field()));
    let [listener, caller] =
        origins.each_ref().map(|(secret, salt)| JobKey::new(Some(secret), salt));
    let wire = Wire::new(cuts);

    let challenge = challenge().unwrap();
    let received = wire.carry(challenge, field());
    let Some(response) = caller.respond(&received, claim).unwrap() else {
        return assert_ne!(received, challenge);
    };
    let answered = wire.carry(response, field());
    let is_genuine = origins[0] == origins[1] && received == challenge && answered == response;
    let Some((claimed, acceptance)) = listener.check(&challenge, &answered) else {
        return assert!(!is_genuine, "a PE of the job was turned away");
    };
    assert!(is_genuine && claimed == claim, "a stranger got in");
    let accepted = wire.carry(acceptance, field());
    assert_eq!(caller.is_accepted(&received, &response, &accepted), accepted == acceptance);
}

struct Wire {
    peer: Peer,
    stream: super::socket::Stream,
    cuts: Cuts,
}

impl Wire {
    fn new(cuts: Cuts) -> Self {
        let (peer, stream) = Peer::new();
        Self { peer, stream, cuts }
    }

    /// `damage` has pairs of a place and the bits to flip there.
    fn carry<const N: usize>(&self, mut step: [u8; N], damage: &[u8]) -> [u8; N] {
        for &[at, bits] in damage.as_chunks().0 {
            step[usize::from(at) % N] ^= bits;
        }
        let (sent, mut arrival) = ([&step[..], b"next"].concat(), StepReader::new());
        let mut pieces = cut(&sent, self.cuts);
        let arrived = pieces.find_map(|piece| {
            assert!(self.peer.write(piece));
            arrival.read(&self.stream).unwrap()
        });
        assert!(arrived == Some(step) && pieces.all(|piece| self.peer.write(piece)));
        let next = StepReader::new().read(&self.stream).unwrap();
        assert_eq!(next, Some(*b"next"), "it read past its step");
        step
    }
}
