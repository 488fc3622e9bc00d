//! One PE's part in one collective call.

use std::future::poll_fn;
use std::task::{Poll, Waker};

use super::Signature;
use super::mailbox::Label;
use crate::engine::Held;
use crate::engine::frame::{Header, Kind, Tag};
use crate::transfer::{Line, Step};
use crate::{Error, ErrorKind, Result, Team, Value};

/// A numbered call. Its parcels reach only the call of the same number on another member.
///
/// Unless it [ends](Self::end), this call and the team's later ones fail on every member.
pub(crate) struct Call<'a> {
    pub(crate) team: &'a Team,
    /// What came with the agreement.
    pub(super) cargo: Vec<u8>,
    label: Label,
    ended: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(crate) fn begin(team: &'a Team, signature: Signature) -> Result<Self> {
        let number = team.state().begin_call(team.engine(), signature)?;
        Ok(Self { team, cargo: Vec::new(), label: Label { number, signature }, ended: false })
    }

    #[inline]
    pub(crate) fn end<T>(mut self, output: T) -> Result<T> {
        self.ended = true;
        Ok(output)
    }

    /// Makes `error` the reason why this call fails everywhere.
    #[cold]
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.team.state().break_from(self.team.engine(), self.label.number, &error);
        error
    }

    /// Fails the team if a call before this one is still open here, and so was forgotten.
    pub(super) fn fail_earlier_calls(&self) {
        if let Some((number, signature)) =
            self.team.state().mailbox.open_call_before(self.label.number)
        {
            self.team.state().break_from(
                self.team.engine(),
                number,
                &self.unfinished("left", signature),
            );
        }
    }

    #[cold]
    fn unfinished(&self, verb: &str, signature: Signature) -> Error {
        let pe = self.team.engine().my_pe;
        let message = format!(
            "PE {pe} {verb} {signature} unfinished, so the team's collectives are out of step"
        );
        Error::on_pe(ErrorKind::Mismatch, pe, message)
    }

    #[inline]
    fn transmit(&self, pe: usize, step: Step, has_handles: bool, parts: &[&[u8]]) {
        let header = Header::new(
            Tag::new(Kind::Parcel, has_handles.into()),
            self.team.id(),
            step as u32,
            usize::MAX,
        );
        self.team.engine().transmit_after(
            pe,
            [header.as_bytes(), bytemuck::bytes_of(&self.label)],
            parts,
        );
    }

    pub(crate) fn send_value(&self, to: usize, value: &impl Value) -> Result<()> {
        let pe = self.team.state().pe_of(to);
        let (bytes, has_handles) =
            self.team.engine().encode_for(pe, value).map_err(|error| self.fail(error))?;
        self.transmit(pe, Step::Data, has_handles, &[&bytes]);
        Ok(())
    }

    pub(crate) async fn receive_value<V: Value>(&self, from: usize) -> Result<V> {
        let bytes = self.receive(from, Step::Data).await?;
        self.team.engine().decode(bytes).map_err(|error| self.fail(error))
    }

    /// Waits until `ready` gives a value. It is asked again whenever the team's mailbox is woken.
    pub(super) async fn until<T>(&self, ready: impl Fn() -> Option<T>) -> Result<T> {
        let mailbox = &self.team.state().mailbox;
        poll_fn(move |cx| self.follow_up(mailbox.poll_until(self.label.number, cx.waker(), &ready)))
            .await
    }

    #[inline]
    fn follow_up<T>(&self, poll: Poll<Result<T>>) -> Poll<Result<T>> {
        if poll.is_pending() {
            self.team.engine().about_to_wait();
        }
        poll.map_err(|error| self.fail(error))
    }
}

impl Line for Call<'_> {
    #[inline]
    fn team(&self) -> &Team {
        self.team
    }

    #[inline]
    fn send(&self, to: usize, step: Step, parts: &[&[u8]]) {
        self.transmit(self.team.state().pe_of(to), step, false, parts);
    }

    #[inline]
    fn poll_receive(
        &self,
        from: Option<usize>,
        step: Step,
        waker: &Waker,
    ) -> Poll<Result<(usize, Held)>> {
        let (team, engine) = (self.team.state(), self.team.engine());
        let address = (from.map(|rank| team.pe_of(rank)), step as u32);
        let parcel = team.mailbox.poll_parcel(engine, self.label.number, address, waker);
        self.follow_up(parcel)
            .map_ok(|(pe, bytes)| (from.unwrap_or_else(|| team.rank_of(pe)), bytes))
    }
}

impl Drop for Call<'_> {
    #[inline]
    fn drop(&mut self) {
        if !self.ended {
            self.fail(self.unfinished("dropped", self.label.signature));
        }
        self.team.state().mailbox.end_call(self.label.number);
        self.team.engine().pool.give(std::mem::take(&mut self.cargo));
    }
}
