//! The checks that every transport must pass, yours included.
//!
//! ```
//! lamellae::conformance::run(|num_pes| lamellae::local::mesh(num_pes).unwrap());
//! ```

mod delivery;
mod departure;
mod end;
#[cfg(test)]
mod faults;
mod memory;
mod sleep;
#[cfg(all(test, target_os = "linux", not(lamellar_portable)))]
pub(crate) mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Barrier, OnceLock};
use std::thread;
use std::time::Duration;

use crate::contract::Lamellae;
use crate::sys::channel;
use end::End;

/// A check that takes longer than this counts as hung.
const LIMIT: Duration = Duration::from_secs(60);

/// A name, the number of PEs, and what each of them does.
type Check<L> = (&'static str, usize, fn(End<L>));

fn checks<L: Lamellae>() -> Vec<Check<L>> {
    vec![
        ("one PE knows its place", 1, delivery::identity),
        ("five PEs know their places", 5, delivery::identity),
        ("batches of every size arrive whole and in order", 3, delivery::sizes),
        ("staged bodies keep their order, and last while leased", 3, delivery::staging),
        ("threads can send at once", 2, delivery::concurrent_senders),
        ("a poll's callback can send", 2, delivery::sending_from_poll),
        ("an idle wait sleeps, up to its limit", 2, sleep::idle),
        ("a wake ends a wait, even an unstarted one", 1, sleep::wake),
        ("no batch fails to end a wait", 2, sleep::ping_pong),
        ("room for a refused batch ends a wait", 2, sleep::back_pressure),
        ("a goodbye follows the last batch", 3, departure::goodbye),
        ("a failure carries its reason", 3, departure::failure),
        ("a dropped end is a failure", 3, departure::dropped),
        ("exposed memory takes puts and gets", 3, memory::put_and_get),
        ("atomics are atomic", 3, memory::atomics),
        ("a pull gets the right bytes or declines", 2, memory::pull),
    ]
}

/// Checks a transport. `connect(n)` makes a new job of `n` PEs and returns its ends in PE order,
/// each of which is then driven by a thread of its own. The checks of exposed memory apply only to
/// a transport that has it. A later release may check more of what [`Lamellae`] already demands.
///
/// # Panics
/// At the first check that fails or hangs. The panicking thread is named after the check.
pub fn run<L: Lamellae>(mut connect: impl FnMut(usize) -> Vec<L>) {
    for (name, num_pes, check) in checks::<Box<dyn Lamellae>>() {
        let transports = connect(num_pes);
        assert_eq!(transports.len(), num_pes, "`connect` must return one end for each PE");
        let barrier = Barrier::new(num_pes);
        let threads: end::Barrier = Arc::new(move || _ = barrier.wait());
        let ((finished, outcomes), first_panic) = (channel(), Arc::new(OnceLock::new()));
        for (pe, transport) in transports.into_iter().enumerate() {
            let transport = Box::new(transport) as _;
            let end = End::new(transport, pe, num_pes, threads.clone(), first_panic.clone());
            let finished = finished.clone();
            let body = move || finished.send((pe, catch_unwind(AssertUnwindSafe(|| check(end)))));
            thread::Builder::new()
                .name(format!("{name} (PE {pe})"))
                .spawn(body)
                .expect("a thread starts");
        }
        for _ in 0..num_pes {
            let (pe, outcome) = outcomes
                .recv_timeout(LIMIT)
                .unwrap_or_else(|_| panic!("the check \"{name}\" hangs"));
            if let Err(panic) = outcome
                && first_panic.get().is_none_or(|&first| first == pe)
            {
                resume_unwind(panic);
            }
        }
    }
}
