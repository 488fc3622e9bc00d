//! Passing bundles on to their second hop, unopened and in order.
//!
//! A bundle keeps its first hop's credit until the second hop has room. That room depends only on
//! actors, which never wait, so no cycle can form.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::bundle::{self, Ticket};
use super::hub::Hop;
use crate::engine::{Engine, Lane, Occupant};
use crate::lock::Lock;

/// Bundles passed on before the thread does its other work.
const BURST: usize = 256;

#[derive(Default)]
pub(crate) struct Relay(Lock<Queue>);

#[derive(Default)]
struct Queue {
    /// Each with the world rank of its target.
    bundles: VecDeque<(usize, Vec<u8>, Ticket)>,
    has_task: bool,
}

impl Relay {
    pub(crate) fn discard(&self) {
        let _bundles = std::mem::take(&mut self.0.lock().bundles);
    }
}

impl Engine {
    pub(super) fn relay(self: &Arc<Self>, target: usize, bundle: Vec<u8>, ticket: Ticket) {
        let mut queue = self.relay.0.lock();
        queue.bundles.push_back((target, bundle, ticket));
        if !std::mem::replace(&mut queue.has_task, true) {
            drop(queue);
            let engine = self.clone();
            let what = Occupant::Runtime("passing updates on");
            self.spawn(what, poll_fn(move |cx| engine.poll_relay(cx.waker()))).detach();
        }
    }

    fn poll_relay(&self, waker: &Waker) -> Poll<()> {
        for _ in 0..BURST {
            let mut queue = self.relay.0.lock();
            let Some(&(pe, ..)) = queue.bundles.front() else {
                queue.has_task = false;
                return Poll::Ready(());
            };
            drop(queue);
            ready!(self.poll_window(pe, Lane::LastHop, waker));
            let next = self.relay.0.lock().bundles.pop_front();
            if let Some((_, whole, ticket)) = next {
                bundle::append(
                    &ticket.team,
                    Hop { pe, lane: Lane::LastHop },
                    "(relayed)",
                    [&whole, &[]],
                );
                self.pool.give(whole);
            }
        }
        waker.wake_by_ref();
        Poll::Pending
    }
}
