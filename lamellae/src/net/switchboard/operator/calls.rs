//! Making and taking calls, and what a failed one shows.

use std::io;
use std::time::{Duration, Instant};

use super::{Errand, Link, News, Operator, Purpose, Standing};
use crate::Departure;
use crate::net::call::Call;
use crate::net::door::Visitor;
use crate::net::socket::{self, Stream};
use crate::net::{Exit, Notice};

const REDIAL: Duration = Duration::from_millis(20);

/// How long a refused call waits for a notice, since the PE may have left in order a moment ago.
const NOTICE_DELAY: Duration = Duration::from_millis(400);

impl Operator {
    pub(super) fn call(&mut self, pe: usize, purpose: Purpose) {
        let is_new =
            !self.errands.iter().any(|errand| (errand.pe, errand.purpose) == (pe, purpose));
        if is_new && self.standing[pe] != Standing::Departed {
            let since = Instant::now();
            self.errands.push(Errand { pe, purpose, since, turned_away: None, call: Err(since) });
        }
    }

    /// A link's silence and then a call's add up to the limit.
    fn silence(&self, purpose: Purpose) -> Duration {
        if purpose == Purpose::Data { self.peer_timeout } else { self.peer_timeout / 2 }
    }

    pub(super) fn advance_errands(&mut self, ready: &[bool]) {
        let (mut ready, mut verdicts) = (ready.iter(), Vec::new());
        for mut errand in std::mem::take(&mut self.errands) {
            let Errand { pe, purpose, .. } = errand;
            let accepted = match &mut errand.call {
                Ok(call) if ready.next() == Some(&true) => call.advance(&self.key),
                Err(redial) if *redial <= Instant::now() => {
                    let claim = [purpose as u64, self.my_pe as u64, pe as u64];
                    let call = Call::start(self.addresses[pe], claim, self.silence(purpose));
                    call.map(|call| errand.call = Ok(call)).map(|()| false)
                }
                _ => Ok(false),
            };
            match (accepted, errand.call) {
                (Ok(true), Ok(call)) => self.open(pe, purpose, true, call.stream),
                (Ok(_), call) => self.errands.push(Errand { call, ..errand }),
                (Err(_), _) if self.standing[pe] == Standing::Departed => {}
                (Err(error), _) => {
                    let (now, mut since) = (Instant::now(), errand.since);
                    if socket::is_hang_up(&error) {
                        since = *errand.turned_away.get_or_insert(now);
                    } else {
                        self.last_silence = Some(now);
                    }
                    let redial = now
                        + REDIAL.max(errand.turned_away.map_or(REDIAL, |first| (now - first) / 8));
                    match self.verdict(pe, purpose, since, &error) {
                        Some(exit) => verdicts.push((Notice { pe, exit }, error)),
                        None => self.errands.push(Errand { call: Err(redial), ..errand }),
                    }
                }
            }
        }
        verdicts.into_iter().for_each(|(notice, error)| self.give_up(notice, &error));
    }

    /// What a failed call shows, if anything yet.
    fn verdict(
        &mut self,
        pe: usize,
        purpose: Purpose,
        since: Instant,
        error: &io::Error,
    ) -> Option<Exit> {
        if error.kind() != io::ErrorKind::ConnectionRefused {
            return (since.elapsed() >= self.silence(purpose)).then_some(Exit::CutOff);
        }
        if self.standing[pe] == Standing::Vanished {
            return Some(Exit::Died);
        }
        self.standing[pe] = Standing::Refusing;
        self.fail_first_link(error);
        // PEs leave together, so the ones that would have passed on this one's goodbye may be gone.
        let goodbye = Exit::Left(Departure::Goodbye);
        let is_job_ending = self.notices.iter().any(|notice| notice.exit == goodbye);
        (since.elapsed() >= NOTICE_DELAY).then_some(if is_job_ending {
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

    pub(super) fn receive(&mut self, visitor: Visitor) {
        let [purpose, pe, callee] = visitor.claim.map(|word| word as usize);
        let purposes = [Purpose::Link, Purpose::Data, Purpose::Probe, Purpose::Watch];
        let Some(&purpose) = purposes.get(purpose) else { return };
        if callee != self.my_pe
            || self.standing.get(pe).is_none_or(|&standing| standing == Standing::Departed)
        {
            return;
        }
        let is_my_call = |errand: &Errand| (errand.pe, errand.purpose) == (pe, Purpose::Data);
        // When two PEs call each other at once, the lower rank's call wins.
        let is_beaten =
            self.is_connected[pe] || self.my_pe < pe && self.errands.iter().any(is_my_call);
        if purpose == Purpose::Data && is_beaten {
            return;
        }
        let Ok(stream) = visitor.accept() else { return };
        // The caller's own limits still watch the connection if this fails.
        let _ = socket::tune(&stream, self.silence(purpose));
        self.errands.retain(|errand| purpose != Purpose::Data || !is_my_call(errand));
        self.open(pe, purpose, false, stream);
    }

    fn open(&mut self, pe: usize, purpose: Purpose, is_outgoing: bool, stream: Stream) {
        if self.standing[pe] == Standing::Vanished {
            self.standing[pe] = Standing::Living;
        }
        match purpose {
            Purpose::Data => {
                self.is_connected[pe] = true;
                self.add_partner(pe);
                let _ = socket::allow_back_pressure(&stream);
                (self.tell)(News::Connected(pe, stream));
            }
            Purpose::Link | Purpose::Watch => {
                let mut link = Link::new(pe, purpose == Purpose::Link, is_outgoing, stream);
                self.notices.iter().for_each(|notice| link.pass_on(notice));
                self.links.push(link);
            }
            Purpose::Probe => {}
        }
    }
}
