//! A PE that floods its peers with batches and accesses, and checks its transport as they go.
//!
//! It prints `joined PE PID`, `connected PE` once every peer has served it, `lost PE PEER: how, why`
//! for each failure, and at last `ended PE` with the PEs that it could still talk to. The test directs
//! it with *signs*, which are files.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;
use std::{env, fs, process, ptr, slice, thread};

use lamellae::bootstrap::Bootstrap;
use lamellae::memory::{Access, AtomicOp, Pages, Width, Window};
use lamellae::{
    Config, Departure, Error, ErrorKind, Event, Lamellae, Result, auto, ofi, shmem, tcp,
};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

use crate::support::{LIMIT, as_pe};

// Variables.
pub const TRANSPORT: &str = "TRANSPORT";
pub const SIGNS: &str = "SIGNS";
/// Without it, nothing that waits for a silence can end before the test gives up.
pub const PEER_SECONDS: &str = "PEER_SECONDS";
pub const PES_PER_HOST: &str = "PES_PER_HOST";
/// Only so many PEs talk before the finish, so the others' first connections come then.
pub const TALKERS: &str = "TALKERS";
/// The most that are under way to each peer.
pub const ACCESSES: &str = "ACCESSES";

// Signs.
pub const FINISH: &str = "finish";
/// PE 1 leaves its transport alone while this is up.
pub const BE_BUSY: &str = "be-busy";
/// PE 1 dies in the middle of a batch for PE 0.
pub const TEAR: &str = "tear";
/// PE 1 forks a child that sleeps, and prints `forked`.
pub const FORK: &str = "fork";

const EXPOSED: usize = 64 << 10;
const LAST: &[u8] = b"last";
static PULLED: [u8; 8] = *b"pull me!";

struct Peer {
    window: Box<dyn Window>,
    key: Vec<u8>,
    /// Of its [`PULLED`].
    address: usize,
    sent: usize,
    received: usize,
    started: usize,
    completed: usize,
    was_sent_last: bool,
    has_sent_last: bool,
    departure: Option<Departure>,
}

struct Pe {
    transport: Box<dyn Lamellae>,
    peers: Vec<Peer>,
    done: Sender<(usize, Result<u64>)>,
    outcomes: Receiver<(usize, Result<u64>)>,
    pages: Pages,
}

fn setting(name: &str) -> Option<usize> {
    env::var(name).ok().map(|value| value.parse().unwrap())
}

pub fn connect(job: &dyn Bootstrap) -> Box<dyn Lamellae> {
    let (name, mut config) = (env::var(TRANSPORT).unwrap(), Config::default());
    config.peer_timeout =
        setting(PEER_SECONDS).map_or(10 * LIMIT, |limit| Duration::from_secs(limit as u64));
    config.pes_per_host = setting(PES_PER_HOST).and_then(|pes| pes.try_into().ok());
    config.ofi_provider = match &*name {
        "ofi" => Some("tcp".into()),
        // The layer that `verbs` needs too.
        "shmem+ofi" => Some("tcp;ofi_rxm".into()),
        _ => None,
    };
    let transport: Box<dyn Lamellae> = match &*name {
        "shmem" => Box::new(shmem::connect(job, &Config::default()).unwrap()),
        "tcp" => Box::new(tcp::connect(job, &config).unwrap()),
        "ofi" => Box::new(ofi::connect(job, &config).unwrap()),
        _ => auto::connect(job, &config).unwrap(),
    };
    assert_eq!(transport.name(), name);
    transport
}

/// In a PE, plays its part and exits. Elsewhere does nothing.
pub fn play() {
    as_pe(|job| {
        let transport = connect(job);
        let memory = transport.memory().unwrap();
        let exposed = memory.expose(EXPOSED).unwrap();
        let mine = [&PULLED.as_ptr().addr().to_le_bytes(), &exposed.key()[..]].concat();
        let meet = |(pe, theirs): (usize, &Vec<u8>)| {
            let (address, key) = theirs.split_first_chunk().unwrap();
            Peer {
                window: memory.attach(pe, key).unwrap(),
                key: key.into(),
                address: usize::from_le_bytes(*address),
                sent: 0,
                received: 0,
                started: 0,
                completed: 0,
                was_sent_last: false,
                has_sent_last: false,
                departure: None,
            }
        };
        let peers = job.all_gather(&mine, LIMIT).unwrap().iter().enumerate().map(meet).collect();
        println!("joined {} {}", job.my_pe(), process::id());
        let (done, outcomes) = channel();
        let mut pe =
            Pe { transport, peers, done, outcomes, pages: Pages::zeroed(EXPOSED).unwrap() };
        pe.talk();
        pe.finish();
        0
    });
}

impl Pe {
    fn living_peers(&self) -> Vec<usize> {
        let is_living = |&pe: &usize| self.peers[pe].departure.is_none();
        (0..self.peers.len()).filter(|&pe| pe != self.transport.my_pe()).filter(is_living).collect()
    }

    fn talk(&mut self) {
        let (my_pe, signs) = (self.transport.my_pe(), PathBuf::from(env::var(SIGNS).unwrap()));
        let (talkers, most) =
            (setting(TALKERS).unwrap_or(usize::MAX), setting(ACCESSES).unwrap_or(4));
        let mut is_connected = false;
        while !signs.join(FINISH).exists() {
            if my_pe == 1 && signs.join(TEAR).exists() {
                self.tear_batch();
            }
            if my_pe == 1 && fs::remove_file(signs.join(FORK)).is_ok() {
                super::forks::fork_a_sleeper();
                println!("forked");
            }
            if my_pe != 1 || !signs.join(BE_BUSY).exists() {
                for pe in self.living_peers().into_iter().filter(|&pe| pe.max(my_pe) < talkers) {
                    self.send_batch(pe);
                    for _ in self.peers[pe].started - self.peers[pe].completed..most {
                        self.start_access(pe);
                    }
                }
                self.poll();
                if !is_connected
                    && self
                        .peers
                        .iter()
                        .enumerate()
                        .all(|(pe, peer)| pe == my_pe || peer.completed > 0)
                {
                    is_connected = true;
                    println!("connected {my_pe}");
                }
            }
            // Leaves the cores to other tests.
            thread::sleep(Duration::from_millis(15));
        }
    }

    /// Waits for every access, and exchanges a last batch with each living peer.
    fn finish(&mut self) {
        for pe in self.living_peers() {
            self.start_access(pe);
        }
        self.until(|me| me.peers.iter().all(|peer| peer.completed == peer.started));
        for pe in self.living_peers() {
            self.until(|me| me.transport.try_send(pe, &[LAST]));
            self.peers[pe].was_sent_last = true;
        }
        self.until(|me| me.living_peers().iter().all(|&pe| me.peers[pe].has_sent_last));
        self.transport.close(&Departure::Goodbye);
        let my_pe = self.transport.my_pe();
        let has_talked = |peer: &Peer| peer.was_sent_last && peer.has_sent_last;
        let group = (0..self.peers.len()).filter(|&pe| pe == my_pe || has_talked(&self.peers[pe]));
        println!("ended {my_pe}{}", String::from_iter(group.map(|pe| format!(" {pe}"))));
    }

    /// It sleeps without a limit, so a lost wake-up is a hang.
    fn until(&mut self, is_done: impl Fn(&Self) -> bool) {
        while !is_done(self) {
            if !self.poll() {
                if is_done(self) {
                    return;
                }
                self.transport.wait(None);
            }
        }
    }

    fn send_batch(&mut self, pe: usize) {
        let batch = batch(self.peers[pe].sent, self.transport.max_batch());
        self.peers[pe].sent += usize::from(self.transport.try_send(pe, &[&batch]));
    }

    fn tear_batch(&self) {
        const LEN: usize = 2048;
        set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
        // SAFETY: the file is empty, so the first read of the mapping ends this process with SIGBUS,
        // and no value is ever taken from it.
        let deadly = unsafe {
            let file = libc::memfd_create(c"empty".as_ptr(), 0);
            let start =
                libc::mmap(ptr::null_mut(), LEN, libc::PROT_READ, libc::MAP_SHARED, file, 0);
            assert_ne!(start, libc::MAP_FAILED);
            slice::from_raw_parts(start.cast::<u8>(), LEN)
        };
        assert!(!self.transport.try_send(0, &[&[0; LEN], deadly]));
    }

    fn start_access(&mut self, pe: usize) {
        let peer = &mut self.peers[pe];
        // A provider may never end an atomic on a dead peer, so those are what pile up.
        let is_piling_up = peer.started - peer.completed >= 4;
        let access = match peer.started % 4 {
            0 if !is_piling_up => Access::Put(self.pages.clone()),
            1 if !is_piling_up => Access::Get(self.pages.clone()),
            _ if peer.window.has_atomics() => Access::Atomic(Width::U64, AtomicOp::Add(1)),
            _ => Access::Write(b"written"),
        };
        peer.started += 1;
        let done = self.done.clone();
        peer.window.start(0, access, Box::new(move |outcome| _ = done.send((pe, outcome))));
    }

    /// Returns whether anything happened.
    fn poll(&mut self) -> bool {
        let (mut departed, mut has_happened) = (Vec::new(), false);
        let longest = self.transport.max_batch();
        self.transport.poll(&mut |event| {
            has_happened = true;
            match event {
                Event::Batch { source, bytes } => {
                    let peer = &mut self.peers[source];
                    assert_eq!(peer.departure, None, "a batch followed PE {source}'s departure");
                    peer.has_sent_last = bytes == LAST;
                    assert!(
                        bytes == LAST || bytes == batch(peer.received, longest),
                        "a batch is wrong"
                    );
                    peer.received += 1;
                }
                Event::Departed { pe, how } => {
                    assert_eq!(self.peers[pe].departure.replace(how), None, "it departed twice");
                    departed.push(pe);
                }
                other => panic!("{other:?}"),
            }
        });
        for pe in departed {
            self.check_departed(pe);
        }
        for (pe, outcome) in self.outcomes.try_iter() {
            has_happened = true;
            self.peers[pe].completed += 1;
            if let Err(error) = outcome {
                assert!(self.peers[pe].departure.is_some(), "{error}");
                assert_blames(&error, pe);
            }
        }
        has_happened
    }

    fn check_departed(&self, pe: usize) {
        let (Peer { window, key, address, departure, .. }, transport) =
            (&self.peers[pe], &self.transport);
        assert_blames(&transport.memory().unwrap().attach(pe, key).expect_err("no attaching"), pe);
        assert!(!transport.pull(pe, *address, &mut [0; 8]), "pulled from PE {pe}");
        let batch = vec![0; transport.max_batch()];
        assert!((0..200).all(|_| transport.try_send(pe, &[&batch])), "PE {pe} has no room");
        // Mapped memory outlives its owner.
        if window.mapped().is_none() {
            let (done, outcome) = channel();
            window.start(0, Access::Write(b"late"), Box::new(move |result| _ = done.send(result)));
            assert_blames(&outcome.try_recv().unwrap().unwrap_err(), pe);
        }
        let (how, why) = match departure {
            Some(Departure::Failed(why)) => ("exited", why),
            Some(Departure::Unreachable(why)) => ("unreachable", why),
            _ => return,
        };
        println!("lost {} {pe}: {how}, {}", transport.my_pe(), why.replace("lost", "gone"));
    }
}

/// The batch with this `number`. Every other one is as long as can be.
fn batch(number: usize, longest: usize) -> Vec<u8> {
    vec![1 + (number % 251) as u8; if number.is_multiple_of(2) { longest } else { 1 + number % 99 }]
}

#[track_caller]
fn assert_blames(error: &Error, pe: usize) {
    assert_eq!((error.kind(), error.pe()), (ErrorKind::PeerFailed, Some(pe)), "{error}");
    assert!(error.to_string().starts_with(&format!("PE {pe} ")), "{error}");
}
