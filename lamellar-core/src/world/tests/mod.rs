//! Engines stepped on one thread, under a clock that the test moves.

mod offered_vectors;

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use lamellae::{Departure, Lamellae};
use serde::{Deserialize, Serialize};

use super::services::all_services;
use crate::engine::{Awaited, Driver, Engine, EngineConfig, departure, driver_thread, run_queue};
use crate::{ActiveMessage, AmContext, ErrorKind, Result, Team};

/// A driver that does nothing, since the test steps the engines itself.
struct ManualDriver;

impl Driver for ManualDriver {
    fn is_current(&self) -> bool {
        true
    }

    fn busy_poll(&self, _: &Engine, _: u32, _: &dyn Awaited) -> bool {
        false
    }

    fn tick_soon(&self) {}

    fn work_queued(&self) {}

    fn listen(&self) {}

    fn run_blocking(&self, job: async_task::Runnable) {
        job.run();
    }
}

struct Job {
    pes: Vec<Team>,
    now: Instant,
}

impl Job {
    fn of_three() -> Self {
        Self::with_buffers(64 << 10)
    }

    fn with_buffers(buffer_bytes: usize) -> Self {
        Self::on(lamellae::local::mesh(3).unwrap(), buffer_bytes)
    }

    fn on(transports: impl IntoIterator<Item: Lamellae>, buffer_bytes: usize) -> Self {
        let mut pes = Vec::new();
        for end in transports {
            pes.push(Team::new(Engine::start(EngineConfig {
                transport: Arc::new(end),
                driver: Arc::new(ManualDriver),
                buffer_bytes,
                max_message: 4 << 20,
                max_threads: 1,
                rdma: true,
                host_id: 0,
                services: all_services(3),
                routing: crate::Routing::Auto,
            })));
        }
        for pe in &pes {
            run_queue::open_permits(pe.engine(), 1);
        }
        Self { pes, now: Instant::now() }
    }

    /// Steps every engine until none has anything to do. No time passes.
    fn settle(&self) {
        while self.pes.iter().fold(false, |busy, pe| busy | pe.engine().step(pe.group_ref())) {}
    }

    fn advance(&mut self, by: Duration) {
        self.now += by;
        for pe in &self.pes {
            pe.engine().tick(self.now);
        }
        self.settle();
    }
}

fn poll<F: Future + ?Sized>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

/// Goes round the PEs, and returns those that it visited, last first.
#[derive(Serialize, Deserialize)]
struct Tour {
    hops: usize,
}

impl ActiveMessage for Tour {
    type Output = Result<Vec<usize>>;

    async fn exec(self, cx: &AmContext) -> Self::Output {
        let mut visited = match self.hops {
            0 => Vec::new(),
            hops => cx.team().spawn((cx.my_pe() + 1) % 3, Tour { hops: hops - 1 }).await??,
        };
        visited.push(cx.my_pe());
        Ok(visited)
    }
}

crate::__register_message!(Tour);

const TICK: Duration = Duration::from_millis(1);

#[test]
fn a_batch_leaves_at_the_next_tick() {
    let mut job = Job::of_three();
    let mut reply = pin!(job.pes[0].spawn(1, Tour { hops: 4 }));
    job.settle();
    assert!(poll(reply.as_mut()).is_pending());
    assert!(job.pes[0].engine().needs_tick());

    job.advance(TICK);
    assert!(matches!(poll(reply), Poll::Ready(Ok(Ok(visited))) if visited == [2, 1, 0, 2, 1]));
    // The outbox that carried the reply stays listed until then.
    job.advance(Duration::from_millis(1));
    assert!(!job.pes.iter().any(|pe| pe.engine().needs_tick()));
}

#[test]
fn quiesce_ends_after_the_last_handler() {
    let job = Job::of_three();
    let mut reply = pin!(job.pes[2].spawn(0, Tour { hops: 30 }));
    let mut waiting: Vec<_> = job.pes.iter().map(|pe| Box::pin(pe.quiesce())).collect();
    for turn in (0..3).cycle().take(10_000) {
        waiting.retain_mut(|quiesce| poll(quiesce.as_mut()).map(Result::unwrap).is_pending());
        if waiting.len() < 3 {
            assert!(
                matches!(poll(reply.as_mut()), Poll::Ready(Ok(Ok(visited))) if visited.len() == 31)
            );
            return;
        }
        job.pes[turn].engine().step(job.pes[turn].group_ref());
    }
    panic!("quiesce never ended");
}

#[test]
fn a_send_waits_for_credit_until_its_receiver_steps() {
    let job = Job::of_three();
    let try_send =
        || poll(pin!(job.pes[0].send(1, Tour { hops: 0 }))).map(Result::unwrap).is_ready();
    let taken = (0..10_000).filter(|_| try_send()).count();
    assert!((1..100).contains(&taken), "{taken} sends were taken");

    job.pes[0].engine().flush();
    job.settle();
    assert!(try_send());
}

#[test]
fn a_barrier_in_flight_fails_a_moment_after_a_member_does() {
    let mut job = Job::of_three();
    let waiter = job.pes[0].clone();
    let mut barrier = pin!(waiter.barrier());
    // PE 0 waits only for PE 2, which is alive.
    std::mem::forget(job.pes[1].barrier());
    departure::close(job.pes[1].engine(), &Departure::Failed("fell over".into()));
    job.settle();
    job.advance(TICK);
    assert!(poll(barrier.as_mut()).is_pending());

    job.advance(Duration::from_millis(500));
    let Poll::Ready(Err(error)) = poll(barrier) else { panic!("the barrier did not fail") };
    assert_eq!(
        (error.kind(), error.pe(), &*error.to_string()),
        (ErrorKind::PeerFailed, Some(1), "PE 1 fell over")
    );
}

#[test]
fn a_receive_that_is_dropped_between_eager_chunks_loses_none() {
    let job = Job::with_buffers(64 << 20);
    let data = Vec::from_iter(0..60_000_u32);
    let mut buffer = vec![0_u32; data.len()];
    // Two steps take one frame and then eight, and so only half of the last slice's chunks.
    for (tag, len) in [(0, 1), (0, 1), (0, 1), (0, 1), (0, 1), (7, data.len())] {
        let sent = poll(pin!(job.pes[0].send_slice(1, tag, &data[..len])));
        assert!(matches!(sent, Poll::Ready(Ok(()))));
    }
    for _ in 0..2 {
        job.pes[1].engine().step(job.pes[1].group_ref());
    }
    assert!(poll(pin!(job.pes[1].receive_slice(0, 7, &mut buffer))).is_pending());
    assert_eq!((buffer[9_000], buffer[59_999]), (9_000, 0));

    buffer.fill(0);
    job.settle();
    let received = poll(pin!(job.pes[1].receive_slice(None, 7, &mut buffer)));
    assert!(matches!(received, Poll::Ready(Ok(_))) && buffer == data);
}

#[test]
fn a_driver_reuses_the_handles_of_its_own_replies_until_it_ends() {
    let job = Job::of_three();
    let handles = || [0, 1].map(|pe| Arc::strong_count(job.pes[pe].engine()));
    let [own, other] = handles();
    driver_thread::set_driver(Arc::as_ptr(&job.pes[0].engine().driver).cast());
    for pe in [0, 1, 0, 1] {
        let replies = Vec::from_iter((0..10).map(|_| job.pes[pe].spawn(2, Tour { hops: 0 })));
        job.pes[pe].engine().flush();
        job.settle();
        for reply in replies {
            assert!(matches!(poll(pin!(reply)), Poll::Ready(Ok(Ok(visited))) if visited == [2]));
        }
        assert_eq!(handles(), [own + 10, other]);
    }
    driver_thread::set_driver(std::ptr::null());
    assert_eq!(handles(), [own, other]);
}
