//! Counting what passes through an outbox. It is done once for each run, under the outbox's lock.

use super::Engine;
use crate::registry::HandlerVTable;
use crate::stats::{Stats, Traffic};

/// What kind of thing was sent.
#[derive(Clone, Copy)]
pub(super) enum TrafficType {
    Message(&'static HandlerVTable),
    Named(&'static str),
}

impl TrafficType {
    fn name(self) -> &'static str {
        match self {
            Self::Message(code) => (code.name)(),
            Self::Named(name) => name,
        }
    }

    #[inline]
    fn is(self, other: Self) -> bool {
        match (self, other) {
            (Self::Message(mine), Self::Message(other)) => mine.type_id == other.type_id,
            (Self::Named(mine), Self::Named(other)) => mine == other,
            _ => false,
        }
    }
}

#[derive(Default)]
pub(super) struct TrafficStats {
    sealed: u64,
    rows: Vec<Row>,
}

struct Row {
    traffic_type: TrafficType,
    traffic: Traffic,
    /// The latest batch that had any, counted from 1.
    last_batch: u64,
}

impl TrafficStats {
    #[inline]
    pub(super) fn count(&mut self, traffic_type: TrafficType, messages: u32, bytes: usize) {
        let known = self.rows.iter().position(|row| row.traffic_type.is(traffic_type));
        let index = known.unwrap_or_else(|| self.add_row(traffic_type));
        let (batch, row) = (self.sealed + 1, &mut self.rows[index]);
        row.traffic.messages += u64::from(messages);
        row.traffic.bytes += bytes as u64;
        row.traffic.batches += u64::from(std::mem::replace(&mut row.last_batch, batch) != batch);
    }

    #[cold]
    fn add_row(&mut self, traffic_type: TrafficType) -> usize {
        self.rows.push(Row { traffic_type, traffic: Traffic::default(), last_batch: 0 });
        self.rows.len() - 1
    }

    #[inline]
    pub(super) fn count_batch(&mut self) {
        self.sealed += 1;
    }

    fn add_to(&self, stats: &mut Stats, pe: usize, batch_len: u64) {
        let mut total = Traffic::default();
        for Row { traffic_type, traffic, .. } in &self.rows {
            let traffic = Traffic { capacity: traffic.batches * batch_len, ..*traffic };
            stats.by_type.entry(traffic_type.name().into()).or_default().add(&traffic);
            total.add(&traffic);
        }
        (total.batches, total.capacity) = (self.sealed, self.sealed * batch_len);
        if !self.rows.is_empty() {
            stats.sent.add(&total);
            stats.by_destination.insert(pe, total);
        }
    }
}

impl Engine {
    pub(crate) fn stats(&self) -> Stats {
        if self.is_forked() {
            return Stats { pe: self.my_pe, ..Stats::default() };
        }
        self.flush_all();
        let times = self.recorder.get().map(|recorder| recorder.times());
        let mut stats = Stats { pe: self.my_pe, times, ..Stats::default() };
        for (pe, peer) in self.peers.iter().enumerate() {
            peer.outbox.lock().traffic_stats.add_to(&mut stats, pe, self.limits.batch as u64);
        }
        stats
    }
}
