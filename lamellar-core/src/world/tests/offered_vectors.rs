//! Vectors that are offered for their receiver to pull.

use std::cell::{Cell, RefCell};

use lamellae::Event;

use super::*;
use crate::base::huge_pages;
use crate::engine::offers::has_unsent;

thread_local! {
    static HANDLED: RefCell<Vec<(usize, Vec<u32>)>> = RefCell::default();
    /// How many more times a transport says that a process can be read.
    static PERMISSIONS: Cell<u32> = const { Cell::new(u32::MAX) };
}

/// A transport that may lose its permission to read other processes.
struct Restricted<L>(L);

impl<L: Lamellae> Lamellae for Restricted<L> {
    fn name(&self) -> &str {
        "restricted"
    }

    fn my_pe(&self) -> usize {
        self.0.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.0.num_pes()
    }

    fn max_batch(&self) -> usize {
        self.0.max_batch()
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        self.0.try_send(pe, parts)
    }

    fn staged_len(&self, pe: usize) -> Option<usize> {
        self.0.staged_len(pe)
    }

    fn try_stage(&self, pes: &[usize], head: &[u8], body: &[u8]) -> usize {
        self.0.try_stage(pes, head, body)
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        self.0.poll(on_event);
    }

    fn wait(&self, limit: Option<Duration>) {
        self.0.wait(limit);
    }

    fn wake(&self) {
        self.0.wake();
    }

    fn close(&self, how: &Departure) {
        self.0.close(how);
    }

    fn readable_process(&self, pe: usize) -> Option<u32> {
        self.0
            .readable_process(pe)
            .filter(|_| PERMISSIONS.replace(PERMISSIONS.get().saturating_sub(1)) > 0)
    }
}

#[derive(Serialize, Deserialize)]
struct Keep(Vec<u32>);

impl ActiveMessage for Keep {
    type Output = ();

    async fn exec(self, cx: &AmContext) {
        HANDLED.with_borrow_mut(|handled| handled.push((cx.my_pe(), self.0)));
    }
}

crate::__register_message!(Keep, 0);

/// More than a ring holds, so chunks need their sender to go on stepping.
const LONG: u32 = 800_001;

fn items(first: u32, len: u32) -> Vec<u32> {
    (first..first + len).collect()
}

impl Job {
    /// Offers every long vector. It is `None` where the system lets no process be read, and so none is offered.
    fn offering() -> Option<Self> {
        huge_pages::assume_all_is_advised();
        let job =
            Self::on(lamellae::local::mesh(3).unwrap().into_iter().map(Restricted), 256 << 20);
        job.pes[0].engine().transport.readable_process(1).map(|_| job)
    }

    fn send(&self, from: usize, to: usize, items: Vec<u32>) {
        assert!(matches!(poll(pin!(self.pes[from].send(to, Keep(items)))), Poll::Ready(Ok(()))));
        self.pes[from].engine().flush();
    }

    fn settle_pe(&self, pe: usize) {
        while self.pes[pe].engine().step(self.pes[pe].group_ref()) {}
    }
}

#[test]
fn a_receiver_pulls_without_its_sender() {
    let Some(job) = Job::offering() else { return };
    job.send(0, 1, items(7, LONG));
    job.settle_pe(1);
    assert!(HANDLED.take() == [(1, items(7, LONG))]);
    assert!(has_unsent(job.pes[0].engine()));
    job.settle_pe(0);
    assert!(!has_unsent(job.pes[0].engine()));
}

#[test]
fn what_follows_a_declined_offer_waits_for_the_chunks() {
    let Some(job) = Job::offering() else { return };
    let (slice, mut buffer) = (items(3, 50_000), vec![0_u32; 50_000]);
    job.send(0, 1, items(1, LONG));
    job.send(0, 1, items(2, 10));
    assert!(poll(pin!(job.pes[0].send_slice(1, 0, &slice))).is_ready());
    PERMISSIONS.set(0);
    job.settle_pe(1);

    // A vector that is pulled does not overtake, and another sender is not held.
    PERMISSIONS.set(u32::MAX);
    job.send(0, 1, items(4, LONG));
    job.send(2, 1, items(5, 10));
    job.settle_pe(1);
    assert!(HANDLED.take() == [(1, items(5, 10))]);

    job.settle();
    assert!(HANDLED.take() == [(1, items(1, LONG)), (1, items(2, 10)), (1, items(4, LONG))]);
    assert!(poll(pin!(job.pes[1].receive_slice(0, 0, &mut buffer))).is_ready() && buffer == slice);

    // Having declined once, the PE gets chunks.
    job.send(0, 1, items(6, LONG));
    job.settle_pe(1);
    assert!(HANDLED.take().is_empty());
    job.settle();
    assert!(HANDLED.take() == [(1, items(6, LONG))]);
}

#[test]
fn two_pes_can_decline_each_other() {
    let Some(job) = Job::offering() else { return };
    for first in 0..2 {
        job.send(0, 1, items(first, LONG));
        job.send(1, 0, items(first + 2, LONG));
    }
    PERMISSIONS.set(0);
    job.settle();
    let mut handled = HANDLED.take();
    handled.sort();
    assert!(handled == [(0, 2), (0, 3), (1, 0), (1, 1)].map(|(pe, at)| (pe, items(at, LONG))));
}

#[test]
fn the_offer_of_a_failed_sender_runs_no_handler() {
    let Some(job) = Job::offering() else { return };
    job.send(0, 1, items(1, 10));
    job.send(0, 1, items(2, LONG));
    departure::close(job.pes[0].engine(), &Departure::Failed("fell over".into()));
    job.settle_pe(1);
    assert!(HANDLED.take() == [(1, items(1, 10))]);
    assert_eq!(job.pes[1].engine().departure(0).unwrap().to_string(), "PE 0 fell over");
}

#[test]
fn a_pull_counts_only_if_its_sender_is_still_there_afterwards() {
    let Some(job) = Job::offering() else { return };
    job.send(0, 1, items(1, LONG));
    PERMISSIONS.set(1);
    job.settle_pe(1);
    assert!(HANDLED.take().is_empty());
    job.settle();
    assert!(HANDLED.take() == [(1, items(1, LONG))]);
}

#[test]
fn a_failed_receiver_is_not_waited_for() {
    let Some(job) = Job::offering() else { return };
    job.send(0, 1, items(1, LONG));
    departure::close(job.pes[1].engine(), &Departure::Failed("fell over".into()));
    assert!(has_unsent(job.pes[0].engine()));
    job.settle_pe(0);
    assert!(!has_unsent(job.pes[0].engine()));
}
