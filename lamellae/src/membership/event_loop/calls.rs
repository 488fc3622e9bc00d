//! Making and taking calls, and what a failed one shows.

use std::io;
use std::time::{Duration, Instant};

use super::{EventLoop, Link, MembershipEvent, PeerState, Purpose, Reconnect};
use crate::contract::Departure;
use crate::membership::{Exit, PeerDown};
use crate::net::{AuthedConn, Connector, Stream, socket};

const RETRY_DELAY: Duration = Duration::from_millis(20);

/// How long a refused call waits for a notice, since the PE may have left in order a moment ago.
const PEER_DOWN_DELAY: Duration = Duration::from_millis(400);

impl EventLoop {
    pub(super) fn dial(&mut self, pe: usize, purpose: Purpose) {
        let is_new = !self
            .reconnects
            .iter()
            .any(|reconnect| (reconnect.pe, reconnect.purpose) == (pe, purpose));
        if is_new && self.states[pe] != PeerState::Departed {
            let since = Instant::now();
            self.reconnects.push(Reconnect {
                pe,
                purpose,
                since,
                first_hang_up: None,
                connector: Err(since),
            });
        }
    }

    /// A link's silence and then a call's add up to the limit.
    fn silence(&self, purpose: Purpose) -> Duration {
        if purpose == Purpose::Data { self.peer_timeout } else { self.peer_timeout / 2 }
    }

    pub(super) fn advance_reconnects(&mut self, ready: &[bool]) {
        let (mut ready, mut diagnosed) = (ready.iter(), Vec::new());
        for mut reconnect in std::mem::take(&mut self.reconnects) {
            let Reconnect { pe, purpose, .. } = reconnect;
            let accepted = match &mut reconnect.connector {
                Ok(connector) if ready.next() == Some(&true) => connector.advance(&self.key),
                Err(retry_at) if *retry_at <= Instant::now() => {
                    let claim = [purpose as u64, self.my_pe as u64, pe as u64];
                    let connector =
                        Connector::start(self.addresses[pe], claim, self.silence(purpose));
                    connector.map(|connector| reconnect.connector = Ok(connector)).map(|()| false)
                }
                _ => Ok(false),
            };
            match (accepted, reconnect.connector) {
                (Ok(true), Ok(connector)) => self.open(pe, purpose, true, connector.stream),
                (Ok(_), connector) => self.reconnects.push(Reconnect { connector, ..reconnect }),
                (Err(_), _) if self.states[pe] == PeerState::Departed => {}
                (Err(error), _) => {
                    let (now, mut since) = (Instant::now(), reconnect.since);
                    if socket::is_hang_up(&error) {
                        since = *reconnect.first_hang_up.get_or_insert(now);
                    } else {
                        self.last_silence = Some(now);
                    }
                    let retry_at = now
                        + RETRY_DELAY.max(
                            reconnect.first_hang_up.map_or(RETRY_DELAY, |first| (now - first) / 8),
                        );
                    match self.diagnose(pe, purpose, since, &error) {
                        Some(exit) => diagnosed.push((PeerDown { pe, exit }, error)),
                        None => self
                            .reconnects
                            .push(Reconnect { connector: Err(retry_at), ..reconnect }),
                    }
                }
            }
        }
        diagnosed.into_iter().for_each(|(peer_down, error)| self.give_up(peer_down, &error));
    }

    /// What a failed call shows, if anything yet.
    fn diagnose(
        &mut self,
        pe: usize,
        purpose: Purpose,
        since: Instant,
        error: &io::Error,
    ) -> Option<Exit> {
        if error.kind() != io::ErrorKind::ConnectionRefused {
            return (since.elapsed() >= self.silence(purpose)).then_some(Exit::CutOff);
        }
        if self.states[pe] == PeerState::Vanished {
            return Some(Exit::Died);
        }
        self.states[pe] = PeerState::Refusing;
        self.fail_first_link(error);
        // PEs leave together, so the ones that would have passed on this one's goodbye may be gone.
        let goodbye = Exit::Left(Departure::Goodbye);
        let is_job_ending = self.peer_downs.iter().any(|peer_down| peer_down.exit == goodbye);
        (since.elapsed() >= PEER_DOWN_DELAY).then_some(if is_job_ending {
            goodbye
        } else {
            Exit::Died
        })
    }

    pub(super) fn fail_first_link(&mut self, error: &io::Error) {
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "it turns this PE away".into(),
            _ => error.to_string(),
        };
        self.first_link.take().map(|starter| starter.send(Err(cause)));
    }

    pub(super) fn accept(&mut self, authed: AuthedConn) {
        let [purpose, pe, callee] = authed.claim.map(|word| word as usize);
        let purposes = [Purpose::Link, Purpose::Data, Purpose::Probe, Purpose::Watch];
        let Some(&purpose) = purposes.get(purpose) else { return };
        if callee != self.my_pe
            || self.states.get(pe).is_none_or(|&state| state == PeerState::Departed)
        {
            return;
        }
        let is_my_attempt =
            |reconnect: &Reconnect| (reconnect.pe, reconnect.purpose) == (pe, Purpose::Data);
        // When two PEs call each other at once, the lower rank's call wins.
        let loses_race =
            self.is_connected[pe] || self.my_pe < pe && self.reconnects.iter().any(is_my_attempt);
        if purpose == Purpose::Data && loses_race {
            return;
        }
        let Ok(stream) = authed.accept() else { return };
        // The caller's own limits still watch the connection if this fails.
        let _ = socket::tune(&stream, self.silence(purpose));
        self.reconnects.retain(|reconnect| purpose != Purpose::Data || !is_my_attempt(reconnect));
        self.open(pe, purpose, false, stream);
    }

    fn open(&mut self, pe: usize, purpose: Purpose, is_outgoing: bool, stream: Stream) {
        if self.states[pe] == PeerState::Vanished {
            self.states[pe] = PeerState::Alive;
        }
        match purpose {
            Purpose::Data => {
                self.is_connected[pe] = true;
                self.add_partner(pe);
                let _ = socket::allow_back_pressure(&stream);
                (self.on_event)(MembershipEvent::Connected(pe, stream));
            }
            Purpose::Link | Purpose::Watch => {
                let mut link = Link::new(pe, purpose == Purpose::Link, is_outgoing, stream);
                self.peer_downs.iter().for_each(|peer_down| link.forward(peer_down));
                self.links.push(link);
            }
            Purpose::Probe => {}
        }
    }
}
