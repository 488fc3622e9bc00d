//! Per-outbox traffic statistics, updated once per frame or packet under the outbox's lock.

use super::Engine;
use crate::base::stats::{Stats, Traffic};

/// The name under which the extra hops of routed traffic are counted.
pub(crate) const RELAYED: &str = "(relayed)";

#[derive(Default)]
pub(super) struct TrafficStats {
    sealed: u64,
    rows: Vec<Row>,
}

struct Row {
    name: &'static str,
    traffic: Traffic,
    /// The number, from 1, of the last batch that had traffic of this name.
    last_batch: u64,
}

impl TrafficStats {
    #[inline]
    pub(super) fn count(&mut self, name: &'static str, messages: u32, bytes: usize) {
        let known =
            self.rows.iter().position(|row| std::ptr::eq(row.name, name) || row.name == name);
        let index = known.unwrap_or_else(|| self.add_row(name));
        let (batch, row) = (self.sealed + 1, &mut self.rows[index]);
        row.traffic.messages += u64::from(messages);
        row.traffic.bytes += bytes as u64;
        row.traffic.batches += u64::from(std::mem::replace(&mut row.last_batch, batch) != batch);
    }

    #[cold]
    fn add_row(&mut self, name: &'static str) -> usize {
        self.rows.push(Row { name, traffic: Traffic::default(), last_batch: 0 });
        self.rows.len() - 1
    }

    #[inline]
    pub(super) fn count_batch(&mut self) {
        self.sealed += 1;
    }

    fn add_to(&self, stats: &mut Stats, pe: usize, batch_len: u64) {
        let mut total = Traffic::default();
        for Row { name, traffic, .. } in &self.rows {
            let traffic = Traffic { capacity: traffic.batches * batch_len, ..*traffic };
            stats.by_type.entry((*name).into()).or_default().add(&traffic);
            total.add(&traffic);
        }
        (total.batches, total.capacity) = (self.sealed, self.sealed * batch_len);
        if !self.rows.is_empty() {
            stats.sent.add(&total);
            stats.by_destination.insert(pe, total);
        }
    }
}

/// Adds what every outbox has sent to `stats`.
pub(crate) fn add_all(engine: &Engine, stats: &mut Stats) {
    for (pe, peer) in engine.peers.iter() {
        peer.outbox.lock().traffic_stats.add_to(stats, pe, engine.limits.batch as u64);
    }
}
