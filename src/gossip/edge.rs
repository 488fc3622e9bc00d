//! One edge: vector slots in the target's memory, and an atomic word with the state of each slot.
//!
//! # Why no vector is torn
//!
//! A slot is free, queued or being read. The source writes only to a slot that it has seen free, and
//! queues it once the put is done. The target reads only a slot that it has taken from the queue.
//! Each change is one compare-exchange of the word, and only the source claims free slots, so a slot
//! that it saw free stays free. There are two more slots than the queue holds, so one is always free.
//! With acknowledgements one slot is enough, since the source waits for it.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use lamellar_core::support::packed;
use serde::{Deserialize, Serialize};

use super::{Float, Mode};
use crate::{Error, ErrorKind, OneSidedMemoryRegion as Region, Result};

/// The acknowledgement count of a target that has failed or dropped its segment.
const ALL_ACKNOWLEDGED: u64 = u64::MAX;

#[derive(Clone, Copy)]
struct State {
    /// Oldest first.
    queue: [Option<u8>; 2],
    reading: Option<u8>,
    has_ended: bool,
    /// Pushes that a later one replaced. Each lets one reduce proceed without a push.
    replaced: u32,
}

impl State {
    const ENDED: u64 = 1 << 24;

    fn from_word(word: u64) -> Self {
        let [first, second, reading, ..] = word.to_le_bytes().map(|byte| byte.checked_sub(1));
        Self {
            queue: [first, second],
            reading,
            has_ended: word & Self::ENDED != 0,
            replaced: (word >> 32) as u32,
        }
    }

    fn to_word(self) -> u64 {
        let [first, second, reading] = [self.queue[0], self.queue[1], self.reading]
            .map(|slot| slot.map_or(0, |slot| slot + 1));
        u64::from(u32::from_le_bytes([first, second, reading, self.has_ended.into()]))
            | u64::from(self.replaced) << 32
    }

    fn with_queued(mut self, slot: u8, mode: Mode) -> Self {
        let place = usize::from(mode == Mode::Notify && self.queue[0].is_some());
        let is_replacing = self.queue[place].replace(slot).is_some();
        self.replaced = self.replaced.saturating_add((is_replacing && mode == Mode::Notify).into());
        self
    }

    fn with_oldest_taken(self) -> Self {
        let replaced = self.replaced.saturating_sub(self.queue[0].is_none().into());
        Self { queue: [self.queue[1], None], reading: self.queue[0], replaced, ..self }
    }
}

impl Mode {
    pub(super) fn slots(self) -> usize {
        match self {
            Self::Asynchronous => 3,
            Self::Notify => 4,
            Self::Acknowledged => 1,
        }
    }
}

/// An edge's memory, on its target.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "T: Float")]
pub(super) struct Slots<T> {
    vectors: Region<T>,
    /// The state, and then the start and end of each slot's push.
    words: Region<u64>,
}

impl<T: Float> Slots<T> {
    pub(super) fn new(team: &crate::Team, len: usize, mode: Mode) -> Result<Self> {
        let vectors = Region::new(team, len.saturating_mul(mode.slots()))?;
        Ok(Self { vectors, words: Region::new(team, 1 + 2 * mode.slots())? })
    }

    pub(super) fn bytes(&self) -> usize {
        self.vectors.len() * size_of::<T>() + self.words.len() * size_of::<u64>()
    }

    pub(super) fn close_from_source(&self) -> CloseEdge {
        CloseEdge { word: self.words.clone(), bits: State::ENDED }
    }

    /// The part of `slot` that holds `range` of a vector.
    fn place(&self, slot: u8, range: &Range<usize>) -> Result<Region<T>> {
        let start = usize::from(slot) * (self.vectors.len() / (self.words.len() / 2));
        self.vectors.sub_region(start + range.start..start + range.end)
    }
}

/// The source's end.
pub(super) struct OutEdge<T> {
    slots: Slots<T>,
    /// On this PE: how many pushes the target has reduced.
    acknowledged: Region<u64>,
    pushed: u64,
    /// Stays set if a push's future is dropped, since its put may still be writing.
    is_writing: bool,
}

impl<T: Float> OutEdge<T> {
    pub(super) fn new(slots: Slots<T>, acknowledged: Region<u64>) -> Self {
        Self { slots, acknowledged, pushed: 0, is_writing: false }
    }

    fn acknowledgements(&self) -> u64 {
        if self.acknowledged.team().has_failed(self.slots.words.owner()) {
            return ALL_ACKNOWLEDGED;
        }
        self.acknowledged.as_atomics().expect("the count is on this PE")[0].load(SeqCst)
    }

    pub(super) fn is_acknowledged(&self) -> bool {
        self.acknowledgements() >= self.pushed
    }

    /// Whether the target still has its segment.
    pub(super) fn is_open(&self) -> bool {
        self.acknowledgements() != ALL_ACKNOWLEDGED
    }

    pub(super) async fn until_acknowledged(&self) -> Result<()> {
        let target = self.slots.words.owner();
        self.acknowledged.wait_until_from(target, 0, |count| count >= self.pushed).await.map(drop)
    }

    /// With acknowledgements, the caller must first wait until the last push has been reduced.
    pub(super) async fn push(
        &mut self,
        vector: &[T],
        range: Range<usize>,
        mode: Mode,
    ) -> Result<()> {
        if std::mem::replace(&mut self.is_writing, true) {
            let message =
                format!("an earlier push to PE {} did not finish", self.slots.words.owner());
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let words = &self.slots.words;
        let mut seen = words.load(0).await?;
        let State { queue, reading, .. } = State::from_word(seen);
        let is_free = |&slot: &u8| !queue.contains(&Some(slot)) && reading != Some(slot);
        let slot = (0..mode.slots() as u8).find(is_free).expect("a slot is free");
        words.put(1 + 2 * usize::from(slot), [range.start as u64, range.end as u64]).await?;
        self.slots.place(slot, &range)?.put(0, &vector[range]).await?;
        loop {
            match words
                .compare_exchange(0, seen, State::from_word(seen).with_queued(slot, mode).to_word())
                .await?
            {
                previous if previous == seen => break,
                previous => seen = previous,
            }
        }
        (self.pushed, self.is_writing) = (self.pushed + 1, false);
        Ok(())
    }

    pub(super) fn close_from_source(&self) -> CloseEdge {
        self.slots.close_from_source()
    }
}

/// The target's end.
pub(super) struct InEdge<T> {
    pub(super) slots: Slots<T>,
    /// On the source: how many pushes this PE has reduced.
    acknowledged: Region<u64>,
    /// The push that is being read, and where it belongs in the vector.
    taken: Option<(Region<T>, Range<usize>)>,
    reduced: u64,
    last_acknowledged: u64,
}

impl<T: Float> InEdge<T> {
    pub(super) fn new(slots: Slots<T>, acknowledged: Region<u64>) -> Self {
        Self { slots, acknowledged, taken: None, reduced: 0, last_acknowledged: 0 }
    }

    fn word(&self) -> &AtomicU64 {
        &self.slots.words.as_atomics().expect("the slots are on this PE")[0]
    }

    fn change(&self, change: impl Fn(State) -> State) -> State {
        let changed = |word| Some(change(State::from_word(word)).to_word());
        State::from_word(
            self.word().fetch_update(SeqCst, SeqCst, changed).expect("it never declines"),
        )
    }

    /// Waits until a push is queued or has been replaced, or the stream has ended.
    pub(super) async fn until_pushed(&self) -> Result<()> {
        let has_news = |State { queue, has_ended, replaced, .. }| {
            queue[0].is_some() || has_ended || replaced > 0
        };
        let source = self.acknowledged.owner();
        self.slots
            .words
            .wait_until_from(source, 0, |word| has_news(State::from_word(word)))
            .await
            .map(drop)
    }

    /// Takes the oldest push, if there is one.
    pub(super) fn take(&mut self) -> Result<()> {
        self.taken = None;
        if let Some(slot) = self.change(State::with_oldest_taken).queue[0] {
            let mut bounds = [0; 2];
            self.slots.words.read_local_into(1 + 2 * usize::from(slot), &mut bounds)?;
            let range = bounds[0] as usize..bounds[1] as usize;
            self.taken = Some((self.slots.place(slot, &range)?, range));
        }
        Ok(())
    }

    /// The push that was taken.
    pub(super) fn taken(&self) -> Option<Push<'_, T>> {
        let (region, range) = self.taken.as_ref()?;
        // SAFETY: the slot is marked as being read until `take` or `release`, which end this borrow,
        // and the source's put to it completed before it was queued. Only that source has the handle,
        // and it never writes again after an unfinished push. Every PE's transport is vouched for, so
        // none writes without a request or after reporting completion.
        let in_place = region.is_transport_vouched().then(|| unsafe { region.as_slice() });
        let in_place = in_place.map(|values| values.expect("the slots are on this PE"));
        Some(Push { source: self.acknowledged.owner(), range: range.clone(), region, in_place })
    }

    /// Frees the slot that was taken, and acknowledges it if the mode requires that.
    pub(super) async fn release(&mut self, mode: Mode) -> Result<()> {
        if self.taken.take().is_some() {
            self.change(|state| State { reading: None, ..state });
            self.reduced += 1;
        }
        if mode == Mode::Acknowledged && self.last_acknowledged < self.reduced {
            self.acknowledged.fetch_max(0, self.reduced).await?;
            self.last_acknowledged = self.reduced;
        }
        Ok(())
    }

    pub(super) fn is_exhausted(&self) -> bool {
        let has_failed = self.acknowledged.team().has_failed(self.acknowledged.owner());
        let state = State::from_word(self.word().load(SeqCst));
        (state.has_ended || has_failed) && state.queue[0].is_none()
    }

    pub(super) fn close_from_target(&self) -> CloseEdge {
        CloseEdge::from_target(&self.acknowledged)
    }
}

/// A push that the target has taken.
pub(super) struct Push<'a, T> {
    pub(super) source: usize,
    /// The range of the vector that the push covers.
    pub(super) range: Range<usize>,
    region: &'a Region<T>,
    /// `None` if a transport could change the values.
    in_place: Option<&'a [T]>,
}

impl<T: Float> Push<'_, T> {
    /// The push's values for `range` of the vector: in place if that is sound, or else copied to
    /// `scratch`.
    #[inline]
    pub(super) fn values<'a>(&'a self, range: Range<usize>, scratch: &'a mut Vec<T>) -> &'a [T] {
        let at = range.start - self.range.start;
        if let Some(values) = self.in_place {
            return &values[at..][..range.len()];
        }
        scratch.resize(range.len(), T::zeroed());
        self.region.read_local_into(at, scratch).expect("the range is of a slot on this PE");
        scratch
    }
}

/// Sets bits in a neighbour's word, so that the neighbour stops waiting for this PE.
#[derive(Serialize, Deserialize)]
pub(super) struct CloseEdge {
    word: Region<u64>,
    bits: u64,
}

impl CloseEdge {
    pub(super) fn from_target(acknowledged: &Region<u64>) -> Self {
        Self { word: acknowledged.clone(), bits: ALL_ACKNOWLEDGED }
    }

    /// Sends the message without being awaited. `quiesce` waits for it.
    pub(super) fn send(self) {
        let (team, owner) = (self.word.team().clone(), self.word.owner());
        drop(team.spawn(owner, CloseEdges { edges: vec![self], if_failed: None }));
    }

    pub(super) async fn apply(self) -> Result<()> {
        self.word.fetch_or(0, self.bits).await.map(drop)
    }
}

/// The values of a PE's outcome word, once its part in making a segment has ended.
pub(super) const JOINED: u64 = 1;
pub(super) const FAILED: u64 = 2;

/// Closes `edges`. With `if_failed`, the receiver's outcome word, it does so only if the receiver fails
/// to make its segment.
#[crate::am]
pub(super) struct CloseEdges {
    #[serde(with = "packed")]
    pub(super) edges: Vec<CloseEdge>,
    #[serde(with = "packed")]
    pub(super) if_failed: Option<Region<u64>>,
}

impl crate::ActiveMessage for CloseEdges {
    type Output = Result<()>;

    async fn exec(self, cx: &crate::AmContext) -> Result<()> {
        let Some(outcome) = self.if_failed else {
            for edge in self.edges {
                edge.apply().await?;
            }
            return Ok(());
        };
        if outcome.wait_until_from(cx.my_pe(), 0, |outcome| outcome != 0).await? == FAILED {
            for edge in self.edges {
                edge.send();
            }
        }
        Ok(())
    }
}
