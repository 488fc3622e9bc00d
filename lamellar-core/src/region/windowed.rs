//! Puts, gets and atomics that the transport carries out, on a block that this process cannot map.
//!
//! An access outlives a future that is dropped. So it keeps the regions at both ends alive, and
//! counts as work for `quiesce`.

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use lamellae::memory::{Access, AtomicOp, Width, Window};

use super::heap::{self, Block, LONGEST_IN_SLAB};
use super::part::Part;
use super::remote;
use super::runs::{Destination, Origin, Runs, pieces_for_each, pieces_of};
use crate::Result;
use crate::base::completion::Completion;
use crate::base::lock::Lock;
use crate::base::records::Subject;
use crate::engine::objects::Handle;
use crate::engine::waits::Waiting;
use crate::engine::work_counts::CountPath;
use crate::transfer::pipeline;

/// The longest piece. The transport may have to copy one that is borrowed.
const PIECE: usize = 1 << 20;
const IN_FLIGHT: usize = 2 * PIECE;

pub(super) type Region = Arc<Handle<Part>>;

/// One PE's block, as the target of the transport's one-sided operations.
#[derive(Clone, Copy)]
pub(super) struct RmaTarget<'a> {
    pub(super) region: &'a Region,
    /// A world rank.
    pub(super) pe: usize,
    pub(super) window: &'a dyn Window,
    /// Where the block starts in the window.
    pub(super) offset: usize,
}

impl RmaTarget<'_> {
    /// `kept` lives until the access is over, and comes back with its outcome.
    fn start<K: Send + 'static>(
        self,
        at: usize,
        access: Access<'_>,
        kept: K,
    ) -> impl Future<Output = Result<(u64, K)>> + Send + use<K> {
        let completion = Arc::new(Lock::new(Completion::new(None)));
        let (region, its_completion) = (self.region.clone(), completion.clone());
        let (engine, team) = (region.part.team.engine().clone(), region.part.team.group().clone());
        let my_pe = engine.my_pe;
        team.count_sent(my_pe, CountPath::Direct, 1);
        let done = move |outcome: lamellae::Result<u64>| {
            let outcome = Some(outcome.map(|word| (word, kept)).map_err(Into::into));
            let mut completion = its_completion.lock();
            completion.state = outcome;
            let waker = completion.take_waker();
            drop(completion);
            // Dropping these may release handles, which must be counted before this access is.
            drop((region, its_completion));
            team.count_consumed(my_pe, CountPath::Direct, 1);
            if let Some(waker) = waker {
                waker.wake();
            }
        };
        self.window.start(self.offset + at, access, Box::new(done));
        let (waiting, on) = (Waiting::new(engine.clone()), self.pe);
        poll_fn(move |cx| {
            let mut completion = completion.lock();
            if let Some(outcome) = completion.state.take() {
                return Poll::Ready(outcome);
            }
            completion.register(cx.waker());
            drop(completion);
            waiting.on(Subject::Access { on });
            engine.about_to_wait();
            Poll::Pending
        })
    }

    pub(super) async fn atomic(self, at: usize, width: Width, op: AtomicOp) -> Result<u64> {
        let (previous, ()) = self.start(at, Access::Atomic(width, op), ()).await?;
        if op != AtomicOp::Load {
            self.wake_owner();
        }
        Ok(previous)
    }

    /// The owner has not seen the write, and may be asleep in `wait_until`.
    fn wake_owner(self) {
        remote::wake_owner(self.region.object_ref.id, &self.region.part, self.pe);
    }

    /// `written` is the region that `destination` lies in, if any.
    pub(super) async fn get(
        self,
        runs: Runs,
        destination: Destination<'_>,
        written: Option<&Region>,
    ) -> Result<()> {
        let Destination::Mapped(pages, start) = destination else {
            return self.get_staged(runs, destination).await;
        };
        let get_piece = |at, place: Range<usize>| {
            let into = pages.slice(start + place.start, place.len())?;
            Ok(self.start(at, Access::Get(into), written.cloned()))
        };
        pipeline::run(pieces_of(runs, PIECE), IN_FLIGHT, get_piece, |_, _| Ok(())).await
    }

    /// Borrowed memory may be gone before the bytes come, so they land in a block first.
    async fn get_staged(self, runs: Runs, mut destination: Destination<'_>) -> Result<()> {
        let get_piece = |at, place: Range<usize>| {
            let block = heap::allocate(self.region.part.team.engine(), place.len())?;
            let into = block.pages.slice(0, place.len())?;
            Ok(self.start(at, Access::Get(into), block))
        };
        let unload = |(_, block): (u64, Block), place| {
            destination.fill(place, Origin::Mapped(&block.pages, 0))
        };
        // The window fits in one slab, so that none is mapped and unmapped as blocks come and go.
        let window = 4 * LONGEST_IN_SLAB;
        pipeline::run(pieces_of(runs, LONGEST_IN_SLAB), window, get_piece, unload).await
    }
}

/// `read` is the region that `origin` lies in, if any.
pub(super) async fn put(
    targets: &[RmaTarget<'_>],
    runs: Runs,
    origin: Origin<'_>,
    read: Option<&Region>,
) -> Result<()> {
    let pieces = pieces_for_each(runs, PIECE, targets.len());
    let put_piece = |(target, at): (usize, usize), place: Range<usize>| {
        let access = match origin {
            Origin::Private(bytes) => Access::Write(&bytes[place]),
            Origin::Mapped(pages, start) => {
                Access::Put(pages.slice(start + place.start, place.len())?)
            }
        };
        Ok(targets[target].start(at, access, read.cloned()))
    };
    pipeline::run(pieces, IN_FLIGHT, put_piece, |_, _| Ok(())).await?;
    for target in targets {
        target.wake_owner();
    }
    Ok(())
}
