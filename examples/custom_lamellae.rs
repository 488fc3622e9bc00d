//! A transport of one's own: check it against the conformance suite, then run a job on it.
//!
//! This one keeps a bounded queue under a lock for each PE, and its PEs are threads.
//!
//! ```text
//! cargo run --example custom_lamellae
//! ```

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

use lamellar::lamellae::{Departure, Event, Lamellae, conformance};
use lamellar::prelude::*;

/// The batches that may wait for one PE.
const CAPACITY: usize = 64;

enum Letter {
    Batch(Vec<u8>),
    Departed(Departure),
}

#[derive(Default)]
struct Inbox {
    letters: VecDeque<(usize, Letter)>,
    woken: bool,
    closed: bool,
}

#[derive(Default)]
struct Mailbox {
    inbox: Mutex<Inbox>,
    changed: Condvar,
}

impl Mailbox {
    fn change<T>(&self, change: impl FnOnce(&mut Inbox) -> T) -> T {
        let result = change(&mut self.inbox.lock().unwrap());
        self.changed.notify_all();
        result
    }

    fn wake(&self) {
        self.change(|inbox| inbox.woken = true);
    }
}

struct Post {
    my_pe: usize,
    mailboxes: Arc<[Mailbox]>,
}

impl Post {
    fn connect(num_pes: usize) -> Vec<Self> {
        let mailboxes: Arc<[_]> = (0..num_pes).map(|_| Mailbox::default()).collect();
        (0..num_pes).map(|my_pe| Self { my_pe, mailboxes: mailboxes.clone() }).collect()
    }

    fn mine(&self) -> &Mailbox {
        &self.mailboxes[self.my_pe]
    }
}

impl Lamellae for Post {
    fn name(&self) -> &str {
        "post"
    }

    fn my_pe(&self) -> usize {
        self.my_pe
    }

    fn num_pes(&self) -> usize {
        self.mailboxes.len()
    }

    fn max_batch(&self) -> usize {
        16 << 10
    }

    fn try_send(&self, pe: usize, parts: &[&[u8]]) -> bool {
        self.mailboxes[pe].change(|inbox| {
            let has_room = inbox.letters.len() < CAPACITY;
            if has_room && !inbox.closed {
                inbox.letters.push_back((self.my_pe, Letter::Batch(parts.concat())));
            }
            has_room || inbox.closed
        })
    }

    fn poll(&self, on_event: &mut dyn FnMut(Event<'_>)) {
        // The lock is released first, because `on_event` may send.
        let letters = std::mem::take(&mut self.mine().inbox.lock().unwrap().letters);
        if letters.len() >= CAPACITY {
            // Any PE may have been refused.
            for mailbox in self.mailboxes.iter() {
                mailbox.wake();
            }
        }
        for (pe, letter) in letters {
            match letter {
                Letter::Batch(bytes) => on_event(Event::Batch { source: pe, bytes: &bytes }),
                Letter::Departed(how) => on_event(Event::Departed { pe, how }),
            }
        }
    }

    fn wait(&self, limit: Option<Duration>) {
        let Mailbox { inbox, changed } = self.mine();
        let is_idle = |inbox: &mut Inbox| inbox.letters.is_empty() && !inbox.woken;
        let waited = changed.wait_timeout_while(
            inbox.lock().unwrap(),
            limit.unwrap_or(Duration::MAX),
            is_idle,
        );
        waited.unwrap().0.woken = false;
    }

    fn wake(&self) {
        self.mine().wake();
    }

    fn close(&self, how: &Departure) {
        if self.mine().change(|inbox| std::mem::replace(&mut inbox.closed, true)) {
            return;
        }
        for pe in (0..self.num_pes()).filter(|&pe| pe != self.my_pe) {
            self.mailboxes[pe].change(|inbox| {
                inbox.letters.push_back((self.my_pe, Letter::Departed(how.clone())))
            });
        }
    }
}

impl Drop for Post {
    fn drop(&mut self) {
        self.close(&Departure::Failed("dropped its transport".into()));
    }
}

fn run_pe(transport: Post) -> lamellar::Result<()> {
    let world = World::builder().lamellae(transport).build()?;
    let ranks = world.block_on(world.spawn_all(remote!(|cx| -> usize { cx.my_pe() })))?;
    assert_eq!(ranks, [0, 1, 2]);
    println!("PE {} reached {ranks:?} over `{}`", world.my_pe(), world.backend());
    world.shutdown()
}

fn main() -> lamellar::Result<()> {
    conformance::run(Post::connect);
    println!("the transport conforms");

    let pes: Vec<_> =
        Post::connect(3).into_iter().map(|end| thread::spawn(|| run_pe(end))).collect();
    for pe in pes {
        pe.join().expect("no PE panics")?;
    }
    Ok(())
}
