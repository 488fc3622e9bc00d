//! The actors that number the vertices and collect their neighbours.

use std::hash::{BuildHasher, Hash};

use foldhash::HashMap;
use foldhash::quality::FixedState;
use lamellar::Value;
use lamellar::prelude::*;
use serde::{Deserialize, Serialize};

fn owner(name: &impl Hash, pes: usize) -> usize {
    FixedState::default().hash_one(name) as usize % pes
}

/// An edge goes to the owner of one end, on to that of the other, and back, trading each name for
/// a number on the way.
#[derive(Serialize, Deserialize)]
pub enum Step<N> {
    Start([N; 2]),
    Cross { from: usize, to: N },
    Return { from: usize, to: usize },
}

impl<N: Hash> Step<N> {
    /// The first step of `edge`, after the PE that takes it.
    pub fn first(edge: [N; 2], pes: usize) -> (usize, Self) {
        (owner(&edge[0], pes), Self::Start(edge))
    }
}

#[derive(Default)]
pub struct Builder<N> {
    pub neighbours: Vec<Vec<usize>>,
    pub numbers: HashMap<N, usize>,
}

impl<N: Value + Hash + Eq> Builder<N> {
    fn number(&mut self, name: N, cx: &ActorContext<'_, Self>) -> usize {
        *self.numbers.entry(name).or_insert_with(|| {
            self.neighbours.push(Vec::new());
            (self.neighbours.len() - 1) * cx.num_actors() + cx.index()
        })
    }
}

impl<N: Value + Hash + Eq> Actor for Builder<N> {
    type Message = Step<N>;
    type Reply = ();

    fn handle(&mut self, step: Step<N>, cx: &mut ActorContext<'_, Self>) {
        let pes = cx.num_actors();
        match step {
            Step::Start([from, to]) => {
                let from = self.number(from, cx);
                cx.send(owner(&to, pes), Step::Cross { from, to });
            }
            Step::Cross { from, to } => {
                let to = self.number(to, cx);
                if from != to {
                    self.neighbours[to / pes].push(from);
                    cx.send(from % pes, Step::Return { from, to });
                }
            }
            Step::Return { from, to } => self.neighbours[from / pes].push(to),
        }
    }
}
