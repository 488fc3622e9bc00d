//! Answers that have arrived, and wait for their asker.

use std::task::{Poll, Waker};

use super::bundle::{InquiryId, Label, Purpose};
use super::framing::Layout;
use super::hub::Hub;
use crate::engine::Held;
use crate::lock::Lock;
use crate::wakers::{WakeOnDrop, remember};
use crate::{Error, IdMap, Result, codec};

/// One actor's answers to `left` questions in a row.
pub(super) struct Answers {
    pub(super) actor: usize,
    pub(super) left: u32,
    /// The encoded replies, or the error that one question met.
    pub(super) body: Result<Held>,
    pub(super) layout: Layout,
    /// How much of the body has been read.
    pub(super) at: usize,
}

#[derive(Default)]
pub(super) struct Inquiries(Lock<Table>);

#[derive(Default)]
struct Table {
    open: IdMap<InquiryId, Inquiry>,
    next_id: InquiryId,
}

#[derive(Default)]
struct Inquiry {
    arrived: Vec<Answers>,
    asker: Option<Waker>,
}

impl Hub {
    pub(super) fn open_inquiry(&self) -> InquiryId {
        let table = &mut *self.inquiries.0.lock();
        table.next_id = table.next_id.wrapping_add(1);
        while table.open.contains_key(&table.next_id) {
            table.next_id = table.next_id.wrapping_add(1);
        }
        table.open.insert(table.next_id, Inquiry::default());
        table.next_id
    }

    /// Failures among the answers that nobody has read, now or later, go to `quiesce`.
    pub(super) fn close_inquiry(&self, id: InquiryId, unread: impl Iterator<Item = Answers>) {
        let inquiry = self.inquiries.0.lock().open.remove(&id).unwrap_or_default();
        unread.chain(inquiry.arrived).for_each(|answers| self.discard(answers));
    }

    fn discard(&self, Answers { actor, left, body, layout, at }: Answers) {
        let (body, report) = match (body, self.report_err) {
            (Ok(body), Some(report)) => (body, report),
            (Ok(body), None) => return self.engine().recycle(body),
            (Err(error), _) => return self.engine().note_failure(self.team.state(), error),
        };
        let from = self.responder(actor);
        self.engine().report_later(self.team.state().clone(), move |engine, team| {
            let (bytes, _handles) = body.open();
            let mut unread = &bytes[at..];
            for _ in 0..left {
                let (format, reply) = layout.take(&mut unread);
                if codec::is_encoded_err(format, reply) {
                    report(engine, team, from, format, reply);
                }
            }
        });
    }

    pub(super) fn accept_answers(&self, label: Label, bytes: Held) {
        let layout = label.layout(&bytes);
        let (id, body) = match label.purpose() {
            Purpose::Failure(id) => {
                (id, Err(codec::decode::<Error>(&bytes).unwrap_or_else(|error| error)))
            }
            Purpose::Answers(id) => (id, Ok(bytes)),
            Purpose::Updates | Purpose::Questions(_) => unreachable!("those go to an actor"),
        };
        let answers =
            Answers { actor: label.actor as usize, left: label.count, body, layout, at: 0 };
        let mut table = self.inquiries.0.lock();
        let Some(inquiry) = table.open.get_mut(&id) else {
            drop(table);
            return self.discard(answers);
        };
        inquiry.arrived.push(answers);
        let asker = inquiry.asker.take();
        drop(table);
        asker.into_iter().for_each(Waker::wake);
    }

    pub(super) fn wake_askers(&self) {
        let mut woken = WakeOnDrop::default();
        self.inquiries
            .0
            .lock()
            .open
            .values_mut()
            .for_each(|inquiry| woken.add(inquiry.asker.take()));
    }

    /// Takes what has arrived, once there is any.
    pub(super) fn poll_answers(&self, id: InquiryId, waker: &Waker) -> Poll<Result<Vec<Answers>>> {
        let mut table = self.inquiries.0.lock();
        let inquiry = table.open.get_mut(&id).expect("the inquiry is open");
        if !inquiry.arrived.is_empty() {
            return Poll::Ready(Ok(std::mem::take(&mut inquiry.arrived)));
        }
        remember(&mut inquiry.asker, waker);
        drop(table);
        self.check_members()?;
        self.engine().about_to_wait();
        Poll::Pending
    }
}
