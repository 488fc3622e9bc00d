//! The unexpected messages and posted receives of each tag, in order.

use std::collections::VecDeque;

use super::matching::{PostedRecv, RequestKey};
use super::message::TaggedMsg;
use crate::base::IdMap;

/// Enough for the tags of a stencil.
const SPARE_QUEUES: usize = 32;

/// What waits under one tag. No message here fits any receive here.
#[derive(Default)]
pub(super) struct Unmatched {
    pub(super) messages: VecDeque<TaggedMsg>,
    pub(super) receives: VecDeque<(RequestKey, PostedRecv)>,
}

impl Unmatched {
    fn is_empty(&self) -> bool {
        self.messages.is_empty() && self.receives.is_empty()
    }
}

/// What waits, by tag. The tag that was used last is quickest to reach, and its queues are reused for
/// the next once they are empty.
#[derive(Default)]
pub(super) struct ByTag {
    latest: (u64, Unmatched),
    others: IdMap<u64, Unmatched>,
    spare: Vec<Unmatched>,
}

impl ByTag {
    #[inline(always)]
    pub(super) fn get(&mut self, tag: u64) -> &mut Unmatched {
        if self.latest.0 != tag {
            self.turn_to(tag);
        }
        &mut self.latest.1
    }

    #[inline(never)]
    fn turn_to(&mut self, tag: u64) {
        let (last_tag, latest) = (std::mem::replace(&mut self.latest.0, tag), &mut self.latest.1);
        let is_empty = latest.is_empty();
        let next = match self.others.remove(&tag) {
            None if is_empty => return,
            next => next.or_else(|| self.spare.pop()).unwrap_or_default(),
        };
        let last = std::mem::replace(latest, next);
        if !is_empty {
            self.others.insert(last_tag, last);
        } else if self.spare.len() < SPARE_QUEUES {
            self.spare.push(last);
        }
    }

    /// Takes out every message that `is_wanted`.
    pub(super) fn extract(&mut self, is_wanted: impl Fn(&TaggedMsg) -> bool) -> Vec<TaggedMsg> {
        let mut extracted = Vec::new();
        for messages in self.messages() {
            for message in std::mem::take(messages) {
                if is_wanted(&message) {
                    extracted.push(message)
                } else {
                    messages.push_back(message)
                }
            }
        }
        self.others.retain(|_, unmatched| !unmatched.is_empty());
        extracted
    }

    pub(super) fn messages(&mut self) -> impl Iterator<Item = &mut VecDeque<TaggedMsg>> {
        self.others
            .values_mut()
            .chain([&mut self.latest.1])
            .map(|unmatched| &mut unmatched.messages)
    }
}

#[inline(always)]
pub(super) fn take_first<T>(queue: &mut VecDeque<T>, is_wanted: impl Fn(&T) -> bool) -> Option<T> {
    if is_wanted(queue.front()?) {
        queue.pop_front()
    } else {
        queue.remove(queue.iter().position(is_wanted)?)
    }
}

/// Only what a dropped request has given back belongs anywhere but at the end.
#[inline(always)]
pub(super) fn insert_in_order<T>(queue: &mut VecDeque<T>, item: T, order: impl Fn(&T) -> u64) {
    if queue.back().is_none_or(|last| order(last) < order(&item)) {
        return queue.push_back(item);
    }
    queue.insert(queue.partition_point(|earlier| order(earlier) < order(&item)), item);
}
