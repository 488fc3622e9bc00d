//! Lets one PE of each host read a gather from the launcher, and pass it on to the others.
//!
//! PMI and PMIx give one value for each request, and one thread answers all of a host's. If every PE
//! asked for every value, that would be a million requests for each gather on a host of a large job.
//! The cache only saves time: a PE that gets no good answer from it asks the launcher.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use super::timed::Timed;
use crate::control::{MAX_PAYLOAD, Reply};
use crate::net::poller::{self, readable};
use crate::sys::monitor::Monitor;
use crate::sys::{CloseOnFork, helper_thread, random, unix_socket};

/// How long the reading PE waits for another, which may have been stopped.
const CLIENT_LIMIT: Duration = Duration::from_secs(1);

type Gathered = Vec<Vec<u8>>;

pub(super) struct HostCache {
    name: String,
    /// Only the PE that reads has this.
    latest: Option<Arc<Latest>>,
    my_pe: usize,
    num_pes: usize,
    /// Ends each of this PE's values, so that it knows its own job's gather from another's of that name.
    nonce: [u8; 8],
}

/// The number of the last gather, and its encoded values unless it has failed.
type Latest = Monitor<(u64, Arc<[u8]>)>;

impl HostCache {
    /// The first of a host's PEs to call this will read for all. `job` is the launcher's name for the job.
    pub(super) fn join(job: &str, my_pe: usize, num_pes: usize) -> io::Result<Self> {
        let hash = BuildHasherDefault::<DefaultHasher>::new()
            .hash_one((job, rustix::process::geteuid().as_raw()));
        let name = format!("lamellar-gathers-{hash:016x}");
        let latest = CloseOnFork::open(|| unix_socket::listen_as(&name)).and_then(|listener| {
            let latest = Arc::new(Latest::default());
            let its_latest = latest.clone();
            helper_thread::spawn("lamellar-gathers", move || serve(&listener, &its_latest))?;
            Ok(latest)
        });
        Ok(Self { name, latest: latest.ok(), my_pe, num_pes, nonce: random::bytes()? })
    }

    /// One that always asks the launcher.
    #[cfg(any(test, fuzzing))]
    pub(super) fn none(num_pes: usize) -> Self {
        Self { name: String::new(), latest: Some(Arc::default()), my_pe: 0, num_pes, nonce: [0; _] }
    }

    /// What to give the launcher for `mine`.
    pub(super) fn seal(&self, mine: &[u8]) -> Vec<u8> {
        [mine, &self.nonce].concat()
    }

    /// The values of the gather `round`, which every PE has joined. `fetch` asks the launcher for all.
    pub(super) fn read(
        &self,
        round: u64,
        limit: Duration,
        fetch: impl FnOnce() -> io::Result<Gathered>,
    ) -> io::Result<Gathered> {
        let mut values = match &self.latest {
            None => self.ask(round, limit / 2).map_or_else(fetch, Ok)?,
            Some(latest) => {
                let fetched = fetch();
                let frame = fetched.as_ref().map(|all| Reply::Gathered(all.clone()).to_frame());
                *latest.lock() = (round, frame.unwrap_or_default().into());
                latest.notify_all();
                fetched?
            }
        };
        for value in &mut values {
            value.truncate(value.len().saturating_sub(self.nonce.len()));
        }
        Ok(values)
    }

    fn ask(&self, round: u64, limit: Duration) -> Option<Gathered> {
        let stream = unix_socket::connect(&self.name).ok()?;
        let mut stream = Timed::new(&*stream, limit);
        stream.write_all(&round.to_le_bytes()).ok()?;
        let reply = Reply::read(&mut stream, self.num_pes, MAX_PAYLOAD + self.nonce.len());
        let Ok(Reply::Gathered(values)) = reply else { return None };
        (values.len() == self.num_pes && values[self.my_pe].ends_with(&self.nonce))
            .then_some(values)
    }
}

/// No PE is more than one gather behind, since the next needs all.
fn serve(listener: &UnixListener, latest: &Latest) -> io::Result<()> {
    let answer = |stream: UnixStream| {
        let mut round = [0; 8];
        Timed::new(&stream, CLIENT_LIMIT).read_exact(&mut round)?;
        let round = u64::from_le_bytes(round);
        let known = latest.wait_while(latest.lock(), Duration::MAX, |known| round == known.0 + 1);
        let frame = if known.0 == round { known.1.clone() } else { Arc::default() };
        drop(known);
        Timed::new(&stream, CLIENT_LIMIT).write_all(&frame)
    };
    loop {
        poller::wait(&mut [readable(listener)], None)?;
        while let Some(stream) = unix_socket::accept(listener)? {
            let _ = answer(stream);
        }
    }
}
