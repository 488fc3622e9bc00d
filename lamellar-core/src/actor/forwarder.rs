//! Forwarding packets on their second hop, unopened and in order.
//!
//! A packet keeps its first hop's credit until the second hop has credit. That depends only on
//! actors, which never wait, so no cycle of waits can form.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::group_state::Hop;
use super::packet::{self, CreditGuard};
use super::service::ActorService;
use crate::base::lock::Lock;
use crate::base::records::RunningJob;
use crate::engine::frame::CreditClass;
use crate::engine::{Engine, credit, run_queue};

/// How many packets are forwarded before the thread does its other work.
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

pub(super) fn forward(engine: &Arc<Engine>, target: usize, packet: Vec<u8>, credit: CreditGuard) {
    let mut queue = ActorService::of(engine).forwarder.0.lock();
    queue.packets.push_back((target, packet, credit));
    if !std::mem::replace(&mut queue.has_task, true) {
        drop(queue);
        let its_engine = engine.clone();
        let what = RunningJob::Runtime("passing updates on");
        let task = poll_fn(move |cx| poll_forwarder(&its_engine, cx.waker()));
        run_queue::spawn_detached(engine, what, Box::pin(task));
    }
}

fn poll_forwarder(engine: &Engine, waker: &Waker) -> Poll<()> {
    for _ in 0..BURST {
        let mut queue = ActorService::of(engine).forwarder.0.lock();
        let Some(&(pe, ..)) = queue.packets.front() else {
            queue.has_task = false;
            return Poll::Ready(());
        };
        drop(queue);
        ready!(credit::poll_window(engine, pe, CreditClass::LastHop, waker));
        let next = ActorService::of(engine).forwarder.0.lock().packets.pop_front();
        if let Some((_, whole, credit)) = next {
            packet::append(
                &credit.team,
                Hop { pe, class: CreditClass::LastHop },
                "(relayed)",
                [&whole, &[]],
            );
            engine.pool.give(whole);
        }
    }
    waker.wake_by_ref();
    Poll::Pending
}
