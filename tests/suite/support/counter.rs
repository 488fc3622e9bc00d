//! State that handlers and the body of a test share.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use lamellar::Team;

const MAX_PES: usize = 64;

/// A static with a number for each PE, so that it is the same whether PEs are threads or processes.
pub struct Counter([AtomicUsize; MAX_PES]);

impl Counter {
    pub const fn new() -> Self {
        Self([const { AtomicUsize::new(0) }; MAX_PES])
    }

    pub fn on(&self, team: &Team) -> &AtomicUsize {
        &self.0[team.to_world(team.my_pe()).unwrap()]
    }

    /// Returns the new value.
    pub fn add(&self, team: &Team, amount: usize) -> usize {
        self.on(team).fetch_add(amount, SeqCst) + amount
    }

    pub fn get(&self, team: &Team) -> usize {
        self.on(team).load(SeqCst)
    }

    /// Leaves zero behind, for the test's next job.
    pub fn take(&self, team: &Team) -> usize {
        self.on(team).swap(0, SeqCst)
    }
}
