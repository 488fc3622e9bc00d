//! Giving PEs up, passing the notices on, and leaving.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::{EventLoop, Link, MembershipEvent, PeerState, Purpose};
use crate::contract::Departure;
use crate::membership::{Exit, PeerDown, linger_limit};
use crate::net::socket;

impl EventLoop {
    /// Notes what this PE has seen for itself.
    ///
    /// A PE that has given this one up closes its connections as a dead one does, and may go on or
    /// even finish. It first waits for a silence that this PE sees too. So for a while after any
    /// silence, a hang-up from another host does not prove a death.
    pub(super) fn record_observed(&mut self, mut peer_down: PeerDown) {
        let is_in_doubt = self.last_silence.is_some_and(|last| last.elapsed() < self.peer_timeout);
        let is_far = self.addresses[peer_down.pe].ip() != self.addresses[self.my_pe].ip();
        if peer_down.exit == Exit::Died && is_in_doubt && is_far {
            peer_down.exit =
                Exit::GivenUp("is lost: it hung up soon after a network failure".into());
        }
        self.record(peer_down);
    }

    pub(super) fn record(&mut self, peer_down: PeerDown) {
        let pe = peer_down.pe;
        if pe == self.my_pe {
            let reason = "is lost, since the job has given this PE up (see LAMELLAR_PEER_SECONDS)";
            return self.lose_all(&Exit::GivenUp(reason.into()), peer_down.exit);
        }
        if std::mem::replace(&mut self.states[pe], PeerState::Departed) == PeerState::Departed {
            return;
        }
        if matches!(peer_down.exit, Exit::CutOff | Exit::GivenUp(_)) {
            self.last_silence = Some(Instant::now());
        }
        self.links.iter_mut().for_each(|link| link.forward(&peer_down));
        self.links.extract_if(.., |link| link.pe == pe).for_each(|mut link| link.flush());
        // A PE that left in order may have accepted a call, and sent its last batches on it.
        let may_have_sent = matches!(peer_down.exit, Exit::Left(_));
        self.reconnects.retain(|reconnect| {
            reconnect.pe != pe
                || may_have_sent
                    && reconnect.purpose == Purpose::Data
                    && reconnect.connector.is_ok()
        });
        self.peer_downs.push(peer_down);
    }

    pub(super) fn report_departures(&mut self) {
        while let Some(peer_down) = self.peer_downs.get(self.num_reported)
            && self.reconnects.iter().all(|reconnect| reconnect.pe != peer_down.pe)
        {
            (self.on_event)(MembershipEvent::Departed(peer_down.clone()));
            self.num_reported += 1;
        }
    }

    pub(super) fn give_up(&mut self, peer_down: PeerDown, error: &io::Error) {
        self.fail_first_link(error);
        if socket::is_shortage(error) {
            return self.fail_for_lack_of_resources(error);
        }
        let host = self.addresses[peer_down.pe].ip();
        let is_rejected = peer_down.exit == Exit::CutOff && socket::is_hang_up(error);
        let is_host_lost = peer_down.exit == Exit::CutOff
            && !is_rejected
            && host != self.addresses[self.my_pe].ip();
        self.record_observed(peer_down);
        if is_rejected {
            self.probe_all();
        }
        for pe in 0..if is_host_lost { self.addresses.len() } else { 0 } {
            if self.addresses[pe].ip() == host {
                self.record(PeerDown { pe, exit: Exit::CutOff });
            }
        }
    }

    /// Whoever has given this PE up has told others, and they should not turn it away in turn.
    fn probe_all(&mut self) {
        if self.last_probe_all.is_none_or(|last| last.elapsed() >= self.peer_timeout) {
            self.last_probe_all = Some(Instant::now());
            let my_pe = self.my_pe;
            let others = (0..self.addresses.len()).filter(|&pe| pe != my_pe);
            others.for_each(|pe| self.dial(pe, Purpose::Probe));
        }
    }

    /// This PE can make no more connections, so it leaves the job and loses all the others.
    pub(super) fn fail_for_lack_of_resources(&mut self, error: &io::Error) {
        let cause = format!("cannot make a connection (see to `ulimit -n`): {error}");
        self.lose_all(
            &Exit::GivenUp(format!("is lost, since this PE {cause}")),
            Exit::GivenUp(cause),
        );
    }

    fn lose_all(&mut self, exit: &Exit, own_exit: Exit) {
        let my_pe = self.my_pe;
        for mut link in std::mem::take(&mut self.links) {
            link.queue(&PeerDown { pe: my_pe, exit: own_exit.clone() });
            link.flush();
        }
        let others = (0..self.addresses.len()).filter(|&other| other != my_pe);
        others.for_each(|pe| self.record(PeerDown { pe, exit: exit.clone() }));
    }

    pub(super) fn leave(mut self, how: Departure) {
        let (start, limit) = (Instant::now(), linger_limit(&how, self.peer_timeout));
        let peer_down = PeerDown { pe: self.my_pe, exit: Exit::Left(how) };
        self.links.iter_mut().for_each(|link| link.queue(&peer_down));
        while start.elapsed() < limit {
            self.links.iter_mut().for_each(Link::flush);
            let num_pes = self.addresses.len();
            self.links.retain_mut(|link| {
                link.read(num_pes, &mut Vec::new()).is_ok() && !link.is_delivered()
            });
            if self.links.is_empty() {
                return;
            }
            thread::sleep(Duration::from_micros(200));
        }
    }
}
