//! What each collective sends between hosts, as the transport counts it.

use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use lamellar::Result;
use lamellar::lamellae::{Departure, Event, Lamellae, local};
use lamellar::prelude::*;

use super::layouts::{PES_PER_HOST, interleaved, run_on};
use crate::support::data::LONG;

#[derive(Clone, Copy, Debug, Default)]
struct Traffic {
    batches: usize,
    bytes: usize,
}

/// Counts what goes to another host. It cannot pull, so every byte is in a batch.
struct Metered<L> {
    inner: L,
    traffic: Arc<Mutex<Traffic>>,
}

impl<L: Lamellae> Lamellae for Metered<L> {
    fn name(&self) -> &str {
        "metered"
    }

    fn my_pe(&self) -> usize {
        self.inner.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.inner.num_pes()
    }

    fn max_batch(&self) -> usize {
        self.inner.max_batch()
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        // Locked first, so that nothing arrives before it is counted.
        let mut traffic = self.traffic.lock().unwrap();
        let is_sent = self.inner.try_send(pe, parts);
        if is_sent && pe / PES_PER_HOST != self.my_pe() / PES_PER_HOST {
            traffic.batches += 1;
            traffic.bytes += parts.iter().map(|part| part.len()).sum::<usize>();
        }
        is_sent
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        self.inner.poll(on_event);
    }

    fn wait(&self, limit: Option<Duration>) {
        self.inner.wait(limit);
    }

    fn wake(&self) {
        self.inner.wake();
    }

    fn close(&self, how: &Departure) {
        self.inner.close(how);
    }
}

/// What `call` sends between the hosts of `pes` PEs: on the world, and with the ranks interleaved.
fn measure(
    pes: usize,
    call: impl AsyncFn(&Team) -> Result<()> + Clone + Send + 'static,
) -> [Traffic; 2] {
    let (traffic, gate) = (Arc::<Mutex<Traffic>>::default(), Arc::new(Barrier::new(pes)));
    let meter = |inner| Metered { inner, traffic: traffic.clone() };
    let transports = local::mesh(pes).unwrap().into_iter().map(meter).collect();
    let readings = run_on(transports, move |world| {
        let read = || {
            gate.wait();
            let reading = *traffic.lock().unwrap();
            gate.wait();
            reading
        };
        let shuffled = world.block_on(interleaved(&world)).unwrap();
        world.block_on(world.quiesce()).unwrap();
        let readings = [&world, &shuffled].map(|team: &Team| {
            let before = read();
            world.block_on(call(team)).unwrap();
            let after = read();
            Traffic { batches: after.batches - before.batches, bytes: after.bytes - before.bytes }
        });
        world.shutdown().unwrap();
        readings
    });
    readings[0]
}

/// Checks that `data` bytes have crossed, and little else.
#[track_caller]
fn assert_carries(readings: &[Traffic], data: usize) {
    for traffic in readings {
        let headers = (64 * traffic.batches).min(data / 50 + 4096);
        assert!((data..=data + headers).contains(&traffic.bytes), "{traffic:?} for {data} bytes");
    }
}

#[track_caller]
fn assert_batches(readings: [Traffic; 2], batches: usize) {
    assert_eq!(readings.map(|traffic| traffic.batches), [batches; 2]);
}

/// On hosts of 3, 3, 3 and 2.
const PES: usize = 11;
const HOSTS: usize = 4;
const OTHER_HOSTS: usize = HOSTS - 1;
/// The batches of a barrier, and of recursive doubling, among one PE of each host.
const BARRIER: usize = HOSTS * OTHER_HOSTS;
const DOUBLING: usize = HOSTS * HOSTS.ilog2() as usize;

/// Too long to ride on the barrier, but sent whole.
const MEDIUM: usize = 8 << 10;
/// It does not lead its host in either layout.
const ROOT: usize = 7;

#[test]
fn one_pe_of_each_host_signals() {
    assert_batches(measure(PES, async |team| team.barrier().await), BARRIER);
    assert_batches(measure(PES, async |team| team.all_reduce(&mut [1.0], op::Sum).await), BARRIER);
    let sum = async |team: &Team| team.all_reduce_value(1, op::Sum).await.map(drop);
    assert_batches(measure(PES, sum), BARRIER + DOUBLING);
    assert_batches(measure(PES, async |team| team.quiesce().await), BARRIER + 2 * DOUBLING);
}

#[test]
fn a_broadcast_enters_each_host_once() {
    for len in [1 << 10, MEDIUM, LONG] {
        let slice = async move |team: &Team| team.broadcast(ROOT, &mut vec![1_u8; len]).await;
        assert_carries(&measure(PES, slice), OTHER_HOSTS * len);
    }
    let value =
        async |team: &Team| team.broadcast_value(ROOT, Some("a".repeat(MEDIUM))).await.map(drop);
    assert_carries(&measure(PES, value), OTHER_HOSTS * MEDIUM);
}

#[test]
fn a_short_broadcast_enters_each_host_once_in_a_barrier_of_two_rounds() {
    let (hosts, len) = (9, 1 << 10);
    let slice = async move |team: &Team| team.broadcast(ROOT, &mut vec![1_u8; len]).await;
    assert_carries(&measure(hosts * PES_PER_HOST - 2, slice), (hosts - 1) * len);
}

#[test]
fn each_block_of_an_all_gather_enters_each_host_once() {
    for len in [1 << 10, MEDIUM] {
        let slice = async move |team: &Team| {
            team.all_gather(&vec![1_u8; len], &mut vec![0; PES * len]).await
        };
        assert_carries(&measure(PES, slice), OTHER_HOSTS * PES * len);
    }
    let value = async |team: &Team| team.all_gather_value("a".repeat(MEDIUM)).await.map(drop);
    assert_carries(&measure(PES, value), OTHER_HOSTS * PES * MEDIUM);
}

#[test]
fn a_reduction_sends_what_one_pe_of_each_host_would() {
    const WORDS: usize = LONG / 8;
    for (len, copies) in [(MEDIUM, DOUBLING), (LONG, 2 * OTHER_HOSTS)] {
        let sum =
            async move |team: &Team| team.all_reduce(&mut vec![1_u64; len / 8], op::Sum).await;
        assert_carries(&measure(PES, sum), copies * len);
    }
    let sum = async |team: &Team| team.reduce(ROOT, &mut vec![1_u64; WORDS], op::Sum).await;
    assert_carries(&measure(PES, sum), OTHER_HOSTS * (LONG + LONG / HOSTS));
    let sum = async |team: &Team| {
        team.reduce_scatter(&vec![1_u64; PES * MEDIUM / 8], &mut [0; MEDIUM / 8], op::Sum).await
    };
    assert_carries(&measure(PES, sum), OTHER_HOSTS * PES * MEDIUM);
}

#[test]
fn a_closure_sends_as_little_if_each_hosts_ranks_are_consecutive() {
    let slice = async |team: &Team| team.all_reduce(&mut [1_u64; MEDIUM / 8], |a, _| a).await;
    assert_carries(&measure(PES, slice)[..1], DOUBLING * MEDIUM);
    let value =
        async |team: &Team| team.all_reduce_value("a".repeat(MEDIUM), |a, _| a).await.map(drop);
    assert_carries(&measure(PES, value)[..1], DOUBLING * MEDIUM);
}
