//! One side of a tagged transfer.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::office::{self, HANG_UP, Letter, Side, TalkId, Wish};
use super::{Envelope, Received};
use crate::engine::Held;
use crate::engine::frame::{Header, Kind};
use crate::stall::{Subject, Wait};
use crate::transfer::{self, EAGER, Fetcher, Line, Step};
use crate::type_mark::TypeMark;
use crate::wakers::{WakeOnDrop, remember};
use crate::{Error, ErrorKind, Result, Team, codec};

/// If it is dropped unfinished, a send hangs up, and a receive leaves its letter to the next.
pub(super) struct Talk {
    team: Team,
    id: TalkId,
    /// The offer that a receive is fetching.
    fetching: Option<Letter>,
    ended: bool,
    wait: Wait,
}

impl Talk {
    /// Sends a letter. Returns a talk if the receiver has to fetch `bytes`.
    #[track_caller]
    pub(super) fn post(
        team: &Team,
        to: usize,
        envelope: Envelope,
        bytes: &[u8],
    ) -> Result<Option<Self>> {
        let (engine, pe) = (team.engine(), team.to_world(to)?);
        if let Some(departure) = engine.departure(pe) {
            return Err(departure.clone());
        }
        let send = |holds_offer: bool, contents: &[&[u8]]| {
            let header = Header::alone(Kind::Letter, team.id(), holds_offer.into());
            engine.count_post_sent(pe);
            engine.transmit_after(pe, [header.as_bytes(), bytemuck::bytes_of(&envelope)], contents);
        };
        if bytes.len() <= EAGER && engine.try_charge_letter(pe, office::cost(bytes.len())) {
            send(false, &[bytes]);
            return Ok(None);
        }
        let id =
            team.state().post.0.lock().open(Side { peer: Some((pe, None)), ..Side::default() });
        send(true, &[&id.to_ne_bytes(), &transfer::offer(bytes)]);
        Ok(Some(Self { team: team.clone(), id, fetching: None, ended: false, wait: Wait::new() }))
    }

    /// Begins a receive.
    #[track_caller]
    pub(super) fn expect(team: &Team, source: Option<usize>, tag: u64) -> Result<Self> {
        team.engine().check_process()?;
        let wish = Wish { source: source.map(|rank| team.to_world(rank)).transpose()?, tag };
        let mut woken = WakeOnDrop::default();
        let mut desk = team.state().post.0.lock();
        let id = desk.open(Side { wish: Some(wish), ..Side::default() });
        desk.seek_letter(id, wish, &mut woken);
        Ok(Self { team: team.clone(), id, fetching: None, ended: false, wait: Wait::new() })
    }

    /// Waits for the letter of a receive of `T`s.
    pub(super) async fn matched<T: 'static>(&self) -> Result<(Received, Letter)> {
        let take_letter = |side: &mut Side| {
            let letter = side.letter.take()?;
            (side.wish, side.peer) =
                (None, letter.lender.map(|lender| (letter.source, Some(lender))));
            Some(letter)
        };
        let letter = poll_fn(|cx| self.poll_side(cx.waker(), take_letter)).await?;
        letter.release_credit(self.team.engine());
        let (Envelope { tag, len, item }, pe) = (letter.envelope, letter.source);
        if item != TypeMark::of::<T>() {
            let wanted = std::any::type_name::<T>();
            let message = format!(
                "PE {pe} sent {len} × {item} with tag {tag}, but the receive is for {wanted}"
            );
            return Err(self.refuse(Error::on_pe(ErrorKind::Mismatch, pe, message)));
        }
        Ok((Received { source: self.team.state().rank_of(pe), len }, letter))
    }

    /// Completes a receive. `into` has the length of the letter's data.
    pub(super) async fn take(mut self, letter: Letter, into: &mut [u8]) -> Result<()> {
        if letter.lender.is_none() {
            into.copy_from_slice(&letter.contents);
            self.team.engine().recycle(letter.contents);
            return Ok(());
        }
        self.fetching = Some(letter);
        let fetched = self.fetch(into).await;
        (self.fetching, self.ended) = (None, true);
        fetched
    }

    async fn fetch(&self, into: &mut [u8]) -> Result<()> {
        let letter = self.fetching.as_ref().expect("there is an offer");
        let lender = self.team.state().rank_of(letter.source);
        let mut fetcher = Fetcher::new(self);
        fetcher.fetch(lender, &letter.contents, into, None).await?;
        fetcher.finish().await?;
        self.send(lender, Step::Confirmation, &[]);
        Ok(())
    }

    /// Completes a send that has offered `bytes`.
    pub(super) async fn lend(mut self, to: usize, bytes: &[u8]) -> Result<()> {
        let next = |side: &mut Side| {
            let (step, from, request) = side.steps.pop_front()?;
            side.peer = side.peer.map(|(pe, _)| (pe, Some(from)));
            Some((step == Step::Request as u32).then_some(request))
        };
        while let Some(request) = poll_fn(|cx| self.poll_side(cx.waker(), next)).await? {
            transfer::answer(&self, to, &request, bytes);
        }
        self.ended = true;
        Ok(())
    }

    /// Fails the other side, if it is waiting, with `error`.
    pub(super) fn refuse(&self, error: Error) -> Error {
        let peer = self.with_side(|side| side.peer.take());
        self.tell(peer, HANG_UP, &[&codec::to_bytes(&error).expect("an error can be encoded")]);
        error
    }

    fn tell(&self, peer: Option<(usize, Option<TalkId>)>, step: u32, parts: &[&[u8]]) {
        if let Some((pe, theirs)) = peer {
            let (header, ids) =
                (Header::alone(Kind::Talk, self.team.id(), step), [theirs.unwrap_or(0), self.id]);
            self.team.engine().count_post_sent(pe);
            self.team.engine().transmit_after(
                pe,
                [header.as_bytes(), bytemuck::bytes_of(&ids)],
                parts,
            );
        }
    }

    fn with_side<T>(&self, access: impl FnOnce(&mut Side) -> T) -> T {
        access(self.team.state().post.0.lock().sides.get_mut(&self.id).expect("the side is open"))
    }

    /// Waits until `ready` gives a value, or it never can.
    fn poll_side<T>(
        &self,
        waker: &Waker,
        ready: impl FnOnce(&mut Side) -> Option<T>,
    ) -> Poll<Result<T>> {
        let (team, engine) = (self.team.state(), self.team.engine());
        engine.check_process()?;
        let poll = self.with_side(|side| {
            if let Some(value) = ready(side) {
                self.wait.end(engine);
                return Poll::Ready(Ok(value));
            }
            match (side.peer, side.wish) {
                (Some((with, _)), _) => self.wait.on(engine, Subject::Transfer { with }),
                (None, Some(Wish { source: from, tag })) => {
                    self.wait.on(engine, Subject::Letter { from, tag });
                }
                (None, None) => {}
            }
            let failure =
                match side.peer.map(|(pe, _)| pe).or(side.wish.and_then(|wish| wish.source)) {
                    Some(pe) => side.hung_up.clone().or_else(|| engine.loss_of(pe)),
                    None => team.mailbox.failed_member(),
                };
            remember(&mut side.waker, waker);
            failure.map_or(Poll::Pending, |error| Poll::Ready(Err(error)))
        });
        if poll.is_pending() {
            engine.about_to_wait();
        }
        poll
    }
}

/// A talk has two sides, so ranks mean nothing to it.
impl Line for Talk {
    fn team(&self) -> &Team {
        &self.team
    }

    fn send(&self, _: usize, step: Step, parts: &[&[u8]]) {
        self.tell(self.with_side(|side| side.peer), step as u32, parts);
    }

    fn poll_receive(
        &self,
        from: Option<usize>,
        step: Step,
        waker: &Waker,
    ) -> Poll<Result<(usize, Held)>> {
        let next =
            |side: &mut Side| side.steps.pop_front_if(|(arrived, ..)| *arrived == step as u32);
        self.poll_side(waker, next)
            .map_ok(|(.., bytes)| (from.expect("a talk names its peer"), bytes))
    }
}

impl Drop for Talk {
    fn drop(&mut self) {
        if self.team.engine().is_forked() {
            return;
        }
        self.wait.end(self.team.engine());
        let mut woken = WakeOnDrop::default();
        let is_fetching = self.fetching.is_some();
        let side = self.team.state().post.0.lock().close(self.id, self.fetching.take(), &mut woken);
        if !self.ended && !is_fetching && side.peer.is_some() {
            let pe = self.team.engine().my_pe;
            let error = Error::on_pe(
                ErrorKind::Mismatch,
                pe,
                format!("PE {pe} dropped its side of a transfer unfinished"),
            );
            self.tell(
                side.peer,
                HANG_UP,
                &[&codec::to_bytes(&error).expect("an error can be encoded")],
            );
        }
    }
}
