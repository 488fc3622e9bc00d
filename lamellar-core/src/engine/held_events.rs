//! What arrives from a PE after an [offer](super::offers) that was declined. It is kept until the vector has
//! come in chunks, so that the PE's frames are still delivered in order, and each record after its vectors.

use std::collections::VecDeque;

use lamellae::Lease;

use super::{Engine, attachments};
use crate::base::IdMap;

/// A batch, or the head and body of a staged frame.
pub(super) struct HeldEvent(pub(super) Vec<u8>, pub(super) Option<Lease>);

/// By source. No queue is empty.
#[derive(Default)]
pub(super) struct HeldEvents(IdMap<usize, VecDeque<Entry>>);

enum Entry {
    Vector { key: u64, len: usize },
    Event(HeldEvent),
}

impl HeldEvents {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn holds(&self, source: usize) -> bool {
        self.0.contains_key(&source)
    }

    /// Holds the later events from `source` until its vector `key` has `len` bytes.
    pub(super) fn await_vector(&mut self, source: usize, key: u64, len: usize) {
        self.0.entry(source).or_default().push_back(Entry::Vector { key, len });
    }

    pub(super) fn push(
        &mut self,
        engine: &Engine,
        source: usize,
        head: &[u8],
        body: Option<Lease>,
    ) {
        let event = HeldEvent(engine.pool.join(&[head]), body);
        self.0.entry(source).or_default().push_back(Entry::Event(event));
    }

    /// Removes the events from `source` that follow no incomplete vector.
    pub(super) fn take_ready(&mut self, engine: &Engine, source: usize) -> Vec<HeldEvent> {
        let (mut queue, mut ready) = (self.0.remove(&source).unwrap_or_default(), Vec::new());
        while let Some(entry) = queue.pop_front() {
            match entry {
                Entry::Event(event) => ready.push(event),
                Entry::Vector { key, len } if attachments::received(engine, source, key) < len => {
                    queue.push_front(entry);
                    self.0.insert(source, queue);
                    break;
                }
                Entry::Vector { .. } => {}
            }
        }
        ready
    }

    /// Drops the events from a PE that has departed, as if they had never left it.
    pub(super) fn discard(&mut self, source: usize) {
        self.0.remove(&source);
    }
}
