//! Keeps apart the gathers of the programs that a script runs one after another in each rank.

use std::time::{Duration, Instant};

use crate::control::{Gather, Reply};

pub(super) struct Programs {
    /// By PE, how many of its programs have ended.
    ended: Vec<usize>,
    /// Those of each PE's first program, of its second, and so on.
    gathers: Vec<Gather>,
    /// The first PE to exit, which joins no later program.
    exited: Option<usize>,
}

impl Programs {
    pub(super) fn new(num_pes: usize) -> Self {
        Self { ended: vec![0; num_pes], gathers: Vec::new(), exited: None }
    }

    fn current(&mut self, pe: usize) -> &mut Gather {
        if self.gathers.len() == self.ended[pe] {
            let mut gather = Gather::new(self.ended.len());
            if let Some(exited) = self.exited {
                gather.leave(exited);
            }
            self.gathers.push(gather);
        }
        &mut self.gathers[self.ended[pe]]
    }

    pub(super) fn join(&mut self, pe: usize, mine: Vec<u8>, limit: Duration) {
        self.current(pe).join(pe, mine, limit, Instant::now());
    }

    /// The program that had claimed `pe` has ended.
    pub(super) fn hang_up(&mut self, pe: usize) {
        self.current(pe).leave(pe);
        self.ended[pe] += 1;
    }

    /// `pe` will run no more programs.
    pub(super) fn exit(&mut self, pe: usize) {
        self.exited.get_or_insert(pe);
        for gather in self.gathers.iter_mut().skip(self.ended[pe]) {
            gather.leave(pe);
        }
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.gathers.iter().filter_map(Gather::deadline).min()
    }

    /// As [`Gather::settle`], for each program.
    pub(super) fn settle(&mut self, now: Instant) -> Vec<(Vec<usize>, Reply)> {
        self.gathers.iter_mut().filter_map(|gather| gather.settle(now)).collect()
    }
}
