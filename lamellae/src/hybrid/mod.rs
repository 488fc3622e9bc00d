//! Shared memory to the PEs of this host, and a network to the rest.

mod relay;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::Context;
use crate::memory::{Exposed, Memory, Pages, Window};
use crate::mesh::Mesh;
use crate::net::Network;
use crate::wire::{self, Fields};
use crate::{Departure, Error, ErrorKind, Event, Lamellae, Result};
use relay::Relay;

/// A poll of the network may take a system call, which is as long as a round trip within the host.
const NETWORK_INTERVAL: Duration = Duration::from_micros(2);

pub(crate) struct Hybrid {
    name: String,
    /// Its ranks are places in `neighbours`.
    near: Arc<Mesh>,
    neighbours: Vec<usize>,
    /// Each PE's place in `neighbours`, if it has one.
    places: Box<[Option<usize>]>,
    /// It spans the whole job, but carries nothing between neighbours.
    far: Arc<dyn Network>,
    far_is_due: Mutex<Instant>,
    relay: Relay,
}

impl Hybrid {
    pub(crate) fn new(near: Mesh, neighbours: Vec<usize>, far: Box<dyn Network>) -> Result<Self> {
        let (near, far): (_, Arc<dyn Network>) = (Arc::new(near), far.into());
        Ok(Self {
            name: format!("{}+{}", near.name(), far.name()),
            places: (0..far.num_pes()).map(|pe| neighbours.binary_search(&pe).ok()).collect(),
            relay: Relay::start(far.clone(), near.clone()).cannot("start a thread")?,
            far_is_due: Mutex::new(Instant::now()),
            near,
            neighbours,
            far,
        })
    }

    /// An event of `near`, which knows PEs by their places.
    fn ranked_in_job<'a>(&self, event: Event<'a>) -> Event<'a> {
        match event {
            Event::Batch { source, bytes } => {
                Event::Batch { source: self.neighbours[source], bytes }
            }
            Event::Departed { pe, how } => Event::Departed { pe: self.neighbours[pe], how },
        }
    }

    fn memories(&self) -> (&dyn Memory, &dyn Memory) {
        self.near.memory().zip(self.far.memory()).expect("both transports expose memory")
    }
}

impl Lamellae for Hybrid {
    fn name(&self) -> &str {
        &self.name
    }

    fn my_pe(&self) -> usize {
        self.far.my_pe()
    }

    fn num_pes(&self) -> usize {
        self.places.len()
    }

    fn max_batch(&self) -> usize {
        self.near.max_batch().min(self.far.max_batch())
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        match self.places[pe] {
            Some(place) => self.near.has_given_up(place) || self.near.try_send(place, parts),
            None => self.far.try_send(pe, parts),
        }
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        let mut due = self.far_is_due.lock();
        self.near.poll(&mut |event| on_event(self.ranked_in_job(event)));
        if self.relay.has_fired() || *due <= Instant::now() {
            self.far.poll(&mut |event| match event {
                // A neighbour that other hosts have given up must be gone for this PE too.
                Event::Departed { pe, how } => match self.places[pe] {
                    Some(place) => self
                        .near
                        .give_up(place, how, &mut |event| on_event(self.ranked_in_job(event))),
                    None => on_event(Event::Departed { pe, how }),
                },
                event => on_event(event),
            });
            *due = Instant::now() + NETWORK_INTERVAL;
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        self.relay.arm();
        self.near.wait(limit);
    }

    fn wake(&self) {
        self.near.wake();
    }

    fn close(&self, how: &Departure) {
        self.near.close(how);
        self.far.close(how);
    }

    fn pull(&self, pe: usize, address: usize, into: &mut [u8]) -> bool {
        self.places[pe].is_some_and(|place| self.near.pull(place, address, into))
    }

    fn memory(&self) -> Option<&dyn Memory> {
        Some(self)
    }
}

/// Shared memory that is registered with the network too.
struct Twice {
    // Withdrawn from the network before it is freed.
    far: Box<dyn Exposed>,
    near: Box<dyn Exposed>,
}

impl Memory for Hybrid {
    fn expose(&self, len: usize) -> Result<Box<dyn Exposed>> {
        let near = self.memories().0.expose(len)?;
        Ok(Box::new(Twice { far: self.far.register(near.pages().clone())?, near }))
    }

    fn attach(&self, pe: usize, key: &[u8]) -> Result<Box<dyn Window>> {
        let ((near, far), mut fields) = (self.memories(), Fields(key));
        match (self.places[pe], fields.bytes(), fields.bytes()) {
            // The mesh would name the PE by its place.
            (Some(place), Some(key), _) => near.attach(place, key).map_err(|error| {
                self.near.departure_of(place).map_or(error, |how| how.as_error(pe))
            }),
            (None, _, Some(key)) => far.attach(pe, key),
            _ => Err(Error::new(ErrorKind::Config, "this is not a key to exposed memory")),
        }
    }
}

impl Exposed for Twice {
    fn pages(&self) -> &Pages {
        self.near.pages()
    }

    fn key(&self) -> Vec<u8> {
        wire::encode(&[], &[&self.near.key(), &self.far.key()])
    }
}
