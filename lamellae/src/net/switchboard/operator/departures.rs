//! Giving PEs up, passing the notices on, and leaving.

use std::time::{Duration, Instant};
use std::{io, thread};

use super::{Link, News, Operator, Purpose, Standing};
use crate::Departure;
use crate::net::switchboard::linger_limit;
use crate::net::{Exit, Notice, socket};

impl Operator {
    /// Notes what this PE has seen for itself.
    ///
    /// A PE that has given this one up closes its connections as a dead one does, and may go on or
    /// even finish. It first waits for a silence that this PE sees too. So for a while after any
    /// silence, a hang-up from another host does not prove a death.
    pub(super) fn witness(&mut self, mut notice: Notice) {
        let is_in_doubt = self.last_silence.is_some_and(|last| last.elapsed() < self.peer_timeout);
        let is_far = self.addresses[notice.pe].ip() != self.addresses[self.my_pe].ip();
        if notice.exit == Exit::Died && is_in_doubt && is_far {
            notice.exit = Exit::GivenUp("is lost: it hung up soon after a network failure".into());
        }
        self.note(notice);
    }

    pub(super) fn note(&mut self, notice: Notice) {
        let pe = notice.pe;
        if pe == self.my_pe {
            let reason = "is lost, since the job has given this PE up (see LAMELLAR_PEER_SECONDS)";
            return self.lose_all(&Exit::GivenUp(reason.into()), notice.exit);
        }
        if std::mem::replace(&mut self.standing[pe], Standing::Departed) == Standing::Departed {
            return;
        }
        if matches!(notice.exit, Exit::CutOff | Exit::GivenUp(_)) {
            self.last_silence = Some(Instant::now());
        }
        self.links.iter_mut().for_each(|link| link.pass_on(&notice));
        self.links.extract_if(.., |link| link.pe == pe).for_each(|mut link| link.flush());
        // A PE that left in order may have accepted a call, and sent its last batches on it.
        let may_have_sent = matches!(notice.exit, Exit::Left(_));
        self.errands.retain(|errand| {
            errand.pe != pe
                || may_have_sent && errand.purpose == Purpose::Data && errand.call.is_ok()
        });
        self.notices.push(notice);
    }

    pub(super) fn tell_departures(&mut self) {
        while let Some(notice) = self.notices.get(self.told)
            && self.errands.iter().all(|errand| errand.pe != notice.pe)
        {
            (self.tell)(News::Departed(notice.clone()));
            self.told += 1;
        }
    }

    pub(super) fn give_up(&mut self, notice: Notice, error: &io::Error) {
        self.fail_first_link(error);
        if socket::is_shortage(error) {
            return self.run_out(error);
        }
        let host = self.addresses[notice.pe].ip();
        let is_turned_away = notice.exit == Exit::CutOff && socket::is_hang_up(error);
        let is_host_lost = notice.exit == Exit::CutOff
            && !is_turned_away
            && host != self.addresses[self.my_pe].ip();
        self.witness(notice);
        if is_turned_away {
            self.call_roll();
        }
        for pe in 0..if is_host_lost { self.addresses.len() } else { 0 } {
            if self.addresses[pe].ip() == host {
                self.note(Notice { pe, exit: Exit::CutOff });
            }
        }
    }

    /// Whoever has given this PE up has told others, and they should not turn it away in turn.
    fn call_roll(&mut self) {
        if self.roll_call.is_none_or(|last| last.elapsed() >= self.peer_timeout) {
            self.roll_call = Some(Instant::now());
            let my_pe = self.my_pe;
            let others = (0..self.addresses.len()).filter(|&pe| pe != my_pe);
            others.for_each(|pe| self.call(pe, Purpose::Probe));
        }
    }

    /// This PE can make no more connections, so it leaves the job and loses all the others.
    pub(super) fn run_out(&mut self, error: &io::Error) {
        let cause = format!("cannot make a connection (see to `ulimit -n`): {error}");
        self.lose_all(
            &Exit::GivenUp(format!("is lost, since this PE {cause}")),
            Exit::GivenUp(cause),
        );
    }

    fn lose_all(&mut self, exit: &Exit, own_exit: Exit) {
        let my_pe = self.my_pe;
        for mut link in std::mem::take(&mut self.links) {
            link.queue(&Notice { pe: my_pe, exit: own_exit.clone() });
            link.flush();
        }
        let others = (0..self.addresses.len()).filter(|&other| other != my_pe);
        others.for_each(|pe| self.note(Notice { pe, exit: exit.clone() }));
    }

    pub(super) fn leave(mut self, how: Departure) {
        let (start, limit) = (Instant::now(), linger_limit(&how, self.peer_timeout));
        let notice = Notice { pe: self.my_pe, exit: Exit::Left(how) };
        self.links.iter_mut().for_each(|link| link.queue(&notice));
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
