//! Passing packets on to their second hop, unopened and in order.
//!
//! A packet keeps its first hop's credit until the second hop has room. That room depends only on
//! actors, which never wait, so no cycle can form.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::group_state::Hop;
use super::packet::{self, CreditGuard};
use crate::engine::{CreditClass, Engine, RunningJob};
use crate::lock::Lock;

/// Packets passed on before the thread does its other work.
const BURST: usize = 256;

#[derive(Default)]
pub(crate) struct Forwarder(Lock<Queue>);

#[derive(Default)]
struct Queue {
    /// Each with the world rank of its target.
    packets: VecDeque<(usize, Vec<u8>, CreditGuard)>,
    has_task: bool,
}

impl Forwarder {
    pub(crate) fn discard(&self) {
        let _packets = std::mem::take(&mut self.0.lock().packets);
    }
}

impl Engine {
    pub(super) fn relay(self: &Arc<Self>, target: usize, packet: Vec<u8>, credit: CreditGuard) {
        let mut queue = self.relay.0.lock();
        queue.packets.push_back((target, packet, credit));
        if !std::mem::replace(&mut queue.has_task, true) {
            drop(queue);
            let engine = self.clone();
            let what = RunningJob::Runtime("passing updates on");
            self.spawn(what, poll_fn(move |cx| engine.poll_forwarder(cx.waker()))).detach();
        }
    }

    fn poll_forwarder(&self, waker: &Waker) -> Poll<()> {
        for _ in 0..BURST {
            let mut queue = self.relay.0.lock();
            let Some(&(pe, ..)) = queue.packets.front() else {
                queue.has_task = false;
                return Poll::Ready(());
            };
            drop(queue);
            ready!(self.poll_window(pe, CreditClass::LastHop, waker));
            let next = self.relay.0.lock().packets.pop_front();
            if let Some((_, whole, credit)) = next {
                packet::append(
                    &credit.team,
                    Hop { pe, class: CreditClass::LastHop },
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
