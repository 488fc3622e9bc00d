//! Forwarding packets on their second hop, unopened and in order.
//!
//! A packet keeps its first hop's credit until the second hop has credit. That depends only on
//! actors, which never wait, so no cycle of waits can form. Each target has a queue of its own, so
//! a slow one delays only those who send to it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use super::group_state::Hop;
use super::packet::{self, CreditGuard};
use super::service::ActorService;
use crate::base::IdMap;
use crate::base::lock::Lock;
use crate::base::records::RunningJob;
use crate::engine::frame::CreditClass;
use crate::engine::traffic_stats::RELAYED;
use crate::engine::{Engine, credit, run_queue};

/// How many packets are forwarded before the thread does its other work.
const BURST: usize = 256;

/// The packets that wait for credit, by the world rank of their target. Each queue has a task, which
/// removes it once the last packet is in the outbox.
#[derive(Default)]
pub(crate) struct Forwarder(Lock<IdMap<usize, Queue>>);

type Queue = VecDeque<(Vec<u8>, CreditGuard)>;

impl Forwarder {
    pub(crate) fn discard(&self) {
        let _queues = std::mem::take(&mut *self.0.lock());
    }
}

/// Only the thread that is receiving calls this, so no packet can overtake another.
pub(super) fn forward(
    engine: &Arc<Engine>,
    target: usize,
    packet: &[u8],
    credit: CreditGuard,
    is_deferrable: bool,
) {
    let mut queues = ActorService::of(engine).forwarder.0.lock();
    let has_task = queues.contains_key(&target);
    if !has_task && credit::credit_left(engine, target, CreditClass::LastHop) > 0 {
        drop(queues);
        pass_on(target, packet, credit, is_deferrable);
        return engine.router.note_relayed();
    }
    queues.entry(target).or_default().push_back((engine.pool.join(&[packet]), credit));
    drop(queues);
    if !has_task {
        let its_engine = engine.clone();
        let what = RunningJob::Runtime("passing updates on");
        let task = poll_fn(move |cx| poll_queue(&its_engine, target, cx.waker()));
        run_queue::spawn_detached(engine, what, Box::pin(task));
    }
}

fn pass_on(pe: usize, packet: &[u8], credit: CreditGuard, is_deferrable: bool) {
    packet::append(
        &credit.team,
        Hop { pe, class: CreditClass::LastHop },
        RELAYED,
        [packet, &[]],
        is_deferrable,
    );
}

fn poll_queue(engine: &Engine, target: usize, waker: &Waker) -> Poll<()> {
    for _ in 0..BURST {
        ready!(credit::poll_window(engine, target, CreditClass::LastHop, waker));
        let mut queues = ActorService::of(engine).forwarder.0.lock();
        let Some((packet, credit)) = queues.get_mut(&target).and_then(Queue::pop_front) else {
            queues.remove(&target);
            return Poll::Ready(());
        };
        drop(queues);
        pass_on(target, &packet, credit, false);
        engine.pool.give(packet);
    }
    waker.wake_by_ref();
    Poll::Pending
}
