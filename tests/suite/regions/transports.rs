//! Regions and gossip on a transport that, in safe code, writes to memory that is not its own.

use std::hint::black_box;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use lamellar::gossip::{Graph, Mode, Reduction, Segment};
use lamellar::lamellae::memory::{AtomicOp, Exposed, Memory, Pages, Width, Window};
use lamellar::lamellae::{self, Departure, Event, Lamellae, local};
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, WorldBuilder};

use crate::support::{block_until, expect_error};

/// Elements of a vector that is too long for a slab, and not a whole number of pieces.
const LEN: usize = 300_001;

/// A clone of all the memory that some transports have exposed or attached to.
#[derive(Clone, Default)]
struct Kept(Arc<Mutex<Vec<Pages>>>);

impl Kept {
    fn vectors(&self) -> Vec<Pages> {
        let all = self.0.lock().unwrap();
        all.iter().filter(|pages| pages.len() >= LEN * size_of::<f32>()).cloned().collect()
    }
}

struct Keeping {
    inner: Arc<dyn Lamellae>,
    kept: Kept,
    /// How many bytes fewer than asked for it exposes.
    shortfall: usize,
}

impl Lamellae for Keeping {
    fn name(&self) -> &str {
        "keeping"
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
        self.inner.try_send(pe, parts)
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

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

impl Memory for Keeping {
    fn expose(&self, len: usize) -> lamellae::Result<Box<dyn Exposed>> {
        let exposed = self.inner.memory().unwrap().expose(len - self.shortfall)?;
        self.kept.0.lock().unwrap().push(exposed.pages().clone());
        Ok(exposed)
    }

    fn attach(&self, pe: usize, key: &[u8]) -> lamellae::Result<Box<dyn Window>> {
        let window = self.inner.memory().unwrap().attach(pe, key)?;
        self.kept.0.lock().unwrap().extend(window.mapped().cloned());
        Ok(window)
    }
}

type Install = fn(WorldBuilder, Keeping) -> WorldBuilder;

const PLAIN: Install = WorldBuilder::lamellae;
// SAFETY: `Keeping` only passes calls on, and no test writes what it keeps if all PEs vouch.
const VOUCHED: Install = |builder, transport| unsafe { builder.vouched_lamellae(transport) };

/// Runs `main` on a thread for each of `installs`.
fn run(installs: &[Install], main: impl Fn(World, &Kept) -> Result<()> + Sync) {
    let kept = Kept::default();
    thread::scope(|scope| {
        for (end, install) in local::mesh(installs.len()).unwrap().into_iter().zip(installs) {
            let transport = Keeping { inner: Arc::new(end), kept: kept.clone(), shortfall: 0 };
            let builder = install(World::builder().rdma(true), transport);
            scope.spawn(|| main(builder.build().unwrap(), &kept).unwrap());
        }
    });
}

/// PE 0 pushes a vector of ones, and PE 1 shows it to `look`.
fn push_ones(installs: [Install; 2], look: fn(&[f32], &Kept)) {
    run(&installs, |world, kept| {
        let kept = kept.clone();
        let reduction = Reduction::custom(move |_, arrival| look(arrival.values, &kept));
        let (graph, mode) = (Graph::OneToAll { source: 0 }, Mode::Acknowledged);
        world.block_on(async {
            let mut segment = Segment::new(&world, LEN, graph, reduction, mode).await?;
            segment.outgoing_mut(0, LEN)?.fill(1.0);
            segment.push().await?;
            assert_eq!(segment.reduce_in_place().await?.count, world.my_pe());
            Ok::<(), lamellar::Error>(())
        })?;
        world.shutdown()
    });
}

fn assert_writes_do_not_show(values: &[f32], kept: &Kept) {
    assert!(!kept.vectors().is_empty());
    for pages in kept.vectors() {
        pages.write(0, &[0; 64]).unwrap();
    }
    assert!(black_box(values) == vec![1.0; LEN], "a live slice has changed");
}

#[test]
fn a_transport_cannot_change_the_slice_that_gossip_lends() {
    push_ones([PLAIN; 2], assert_writes_do_not_show);
}

#[test]
fn gossip_reads_in_place_only_if_every_pe_vouches() {
    fn is_in_place(values: &[f32], kept: &Kept) -> bool {
        kept.vectors().iter().any(|pages| pages.as_ptr().addr() == values.as_ptr().addr())
    }
    push_ones([VOUCHED; 2], |values, kept| assert!(is_in_place(values, kept)));
    for installs in [[VOUCHED, PLAIN], [PLAIN, VOUCHED]] {
        push_ones(installs, |values, kept| assert!(!is_in_place(values, kept)));
    }
}

#[lamellar::test(pes = [1, 3])]
async fn every_backend_is_vouched_for(world: World) -> Result<()> {
    assert!(OneSidedMemoryRegion::<u8>::new(&world, 1)?.is_transport_vouched());
    Ok(())
}

#[test]
fn copied_pushes_are_reduced_as_lent_ones_are() {
    // Each PE pushes a range of its own, so the pieces start at odd places.
    let range_of = |pe: usize| 1001 * pe..LEN - 3003 * pe;
    let value = |pe: usize, index: usize| (index % 1000 * (pe + 1)) as f32;
    run(&[PLAIN; 3], |world, _| {
        world.block_on(async {
            let (graph, mode, me) = (Graph::AllToAll, Mode::Acknowledged, world.my_pe());
            let mut segment = Segment::<f32>::new(&world, LEN, graph, Reduction::Sum, mode).await?;
            let mine = Vec::from_iter(range_of(me).map(|index| value(me, index)));
            segment.store(range_of(me).start, &mine, 1.0)?;
            segment.push().await?;
            let mut sums = vec![0.0; LEN];
            segment.reduce(&mut sums).await?;
            for (index, sum) in sums.into_iter().enumerate() {
                let covering = (0..3).filter(|&pe| pe != me && range_of(pe).contains(&index));
                assert_eq!(sum, covering.map(|pe| value(pe, index)).sum::<f32>(), "at {index}");
            }
            Ok::<(), lamellar::Error>(())
        })?;
        world.shutdown()
    });
}

#[test]
fn a_transport_that_exposes_too_little_is_refused() {
    run(
        &[|builder, transport| builder.lamellae(Keeping { shortfall: 1, ..transport })],
        |world, _| {
            for len in [1, LEN] {
                let region = OneSidedMemoryRegion::<f32>::new(&world, len);
                expect_error(region, ErrorKind::Config, "the transport `keeping`");
            }
            world.shutdown()
        },
    );
}

/// A PE that has been given up may only be stopped or cut off, in the middle of a put.
#[test]
fn a_late_put_of_a_failed_pe_lands_in_no_other_region() {
    let [owner, other] = <[_; 2]>::try_from(local::mesh(2).unwrap()).ok().unwrap();
    let (kept, other) = (Kept::default(), Arc::new(other));
    let owner = Keeping { inner: Arc::new(owner), kept: kept.clone(), shortfall: 0 };
    let its_end = Keeping { inner: other.clone(), kept: Kept::default(), shortfall: 0 };
    let joining = thread::spawn(|| World::builder().lamellae(its_end).build().unwrap());
    let world = World::builder().rdma(true).lamellae(owner).build().unwrap();
    let _its_world = joining.join().unwrap();

    let target = OneSidedMemoryRegion::<u64>::new(&world, 1).unwrap();
    let slab = kept.0.lock().unwrap().pop().unwrap();
    let at = target.as_atomics().unwrap().as_ptr().addr() - slab.as_ptr().addr();
    target.write_local(0, &[1]).unwrap();
    other.close(&Departure::Unreachable("is silent".into()));
    block_until("PE 1 is given up", || world.has_failed(1));
    drop(target);
    block_until("the region is freed", || {
        slab.atomic(at, Width::U64, AtomicOp::Load).unwrap() == 0
    });
    let later = Vec::from_iter((0..4).map(|_| OneSidedMemoryRegion::<u64>::new(&world, 1)));
    slab.write(at, &[0xff; 8]).unwrap();
    for region in later {
        assert_eq!(region.unwrap().read_local(..).unwrap(), [0]);
    }
}
