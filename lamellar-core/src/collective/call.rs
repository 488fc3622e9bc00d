//! One PE's part in one collective call.

use std::future::poll_fn;
use std::task::Poll;

use super::Signature;
use super::mailbox::Label;
use crate::engine::Held;
use crate::engine::frame::{Header, Kind};
use crate::{Error, ErrorKind, Result, Team, Value, codec};

/// A numbered call. Its parcels reach only the call of the same number on another member, in the
/// order in which they were sent for each `step`.
///
/// Unless it [ends](Self::end) well, this call and the team's later ones fail on every member.
pub(crate) struct Call<'a> {
    pub(crate) team: &'a Team,
    label: Label,
    ended: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn begin(team: &'a Team, signature: Signature) -> Result<Self> {
        let number = team.state().begin_call(team.engine(), signature)?;
        Ok(Self { team, label: Label { number, signature }, ended: false })
    }

    #[inline]
    pub(crate) fn end<T>(mut self, outcome: Result<T>) -> Result<T> {
        if let Err(error) = &outcome {
            self.fail(error);
        }
        self.ended = true;
        outcome
    }

    fn fail(&self, error: &Error) {
        self.team.state().break_from(self.team.engine(), self.label.number, error);
    }

    /// Sends at once, and never waits.
    #[inline]
    pub(crate) fn send(&self, to: usize, step: u32, bytes: &[u8]) {
        let team = self.team.state();
        let header = Header::alone(Kind::Parcel, team.id, step);
        self.team
            .engine()
            .transmit(team.pe_of(to), &[header.as_bytes(), bytemuck::bytes_of(&self.label), bytes]);
    }

    #[inline]
    pub(crate) fn receive(
        &self,
        from: usize,
        step: u32,
    ) -> impl Future<Output = Result<Held>> + Send {
        let (team, engine) = (self.team.state(), self.team.engine());
        let address = (team.pe_of(from), step);
        poll_fn(move |cx| {
            self.noting_wait(team.mailbox.poll_parcel(
                engine,
                self.label.number,
                address,
                cx.waker(),
            ))
        })
    }

    pub(crate) fn send_value(&self, to: usize, step: u32, value: &impl Value) -> Result<()> {
        codec::to_bytes(value).map(|bytes| self.send(to, step, &bytes))
    }

    pub(crate) async fn receive_value<V: Value>(&self, from: usize, step: u32) -> Result<V> {
        let bytes = self.receive(from, step).await?;
        let value = codec::decode(&bytes);
        self.team.engine().pool.release(bytes);
        value
    }

    /// Waits until `ready` gives a value. It is asked again whenever the team's mailbox is woken.
    pub(crate) async fn until<T>(&self, ready: impl Fn() -> Option<T>) -> Result<T> {
        let mailbox = &self.team.state().mailbox;
        poll_fn(move |cx| {
            self.noting_wait(mailbox.poll_until(self.label.number, cx.waker(), &ready))
        })
        .await
    }

    #[inline]
    fn noting_wait<T>(&self, poll: Poll<T>) -> Poll<T> {
        if poll.is_pending() {
            self.team.engine().about_to_wait();
        }
        poll
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.ended {
            self.abandon();
        }
        self.team.state().mailbox.end_call(self.label.number);
    }
}

impl Call<'_> {
    #[cold]
    fn abandon(&self) {
        let (pe, signature) = (self.team.engine().my_pe, self.label.signature);
        let message = format!(
            "PE {pe} dropped {signature} unfinished, so the team's collectives are out of step"
        );
        self.fail(&Error::on_pe(ErrorKind::Mismatch, pe, message));
    }
}
