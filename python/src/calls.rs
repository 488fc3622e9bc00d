//! Remote calls on their way. A handler runs no Python: it queues the call, and waits for a Python thread.

use std::cell::Cell;
use std::collections::HashMap;
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use lamellar::prelude::*;
use lamellar::time::sleep;
use lamellar::{Error, ErrorKind, Result};
use lamellar_core::binding;
use parking_lot::Mutex;
use pyo3::Python;

use crate::inbox::{Answer, Arrival, Inbox, Origin};
use crate::job::{JobState, Partner};
use crate::parcel::Parcel;
use crate::waiting;

/// How long a wait lasts before it asks whether its partner's program has ended, and between such questions.
const QUESTION_INTERVAL: Duration = Duration::from_secs(2);

#[am]
pub struct PythonCall {
    inbox: Darc<Inbox>,
    number: u64,
    origin: Origin,
    /// A bare vector, so that a long one travels beside the message.
    parcel: Vec<u8>,
}

impl ActiveMessage for PythonCall {
    type Output = Vec<u8>;

    async fn exec(self, cx: &AmContext) -> Vec<u8> {
        let (origin, answer) = (self.origin, Arc::<Answer>::default());
        let arrival = Arrival { origin, parcel: Parcel(self.parcel), answer: answer.clone() };
        self.inbox.add(cx.source(), self.number, arrival);
        poll_fn(|cx| answer.poll(cx.waker())).await.0
    }
}

/// The call that a thread is serving.
#[derive(Clone, Copy)]
pub struct Served {
    job: *const JobState,
    pub thread: usize,
    id: u64,
    chain: u64,
}

thread_local! {
    static SERVED: Cell<Option<Served>> = const { Cell::new(None) };
}

pub fn served(job: &JobState) -> Option<Served> {
    SERVED.get().filter(|served| std::ptr::eq(served.job, job) && !job.is_forked())
}

#[derive(Default)]
pub struct Outgoing {
    /// How many calls each PE has been sent.
    sent: Mutex<HashMap<usize, u64>>,
    last_id: AtomicU64,
}

impl Outgoing {
    /// A PE's program has the id that comes before its first fresh one.
    fn program_id(world: &World) -> u64 {
        (world.my_pe() as u64) << 44
    }

    /// A number that no PE has had before.
    pub fn fresh_id(&self, world: &World) -> u64 {
        Self::program_id(world) + self.last_id.fetch_add(1, Relaxed) + 1
    }

    /// Makes a call on behalf of this thread.
    pub fn prepare(
        &self,
        job: &JobState,
        actor: Option<u64>,
        parcel: Parcel,
        is_background: bool,
    ) -> PythonCall {
        let served = served(job);
        let caller = served.map_or(Self::program_id(&job.world), |served| served.id);
        let chain = match served {
            Some(served) if !is_background => served.chain,
            _ => self.fresh_id(&job.world),
        };
        let origin = Origin { caller, chain, actor };
        PythonCall { inbox: job.inbox.clone(), number: 0, origin, parcel: parcel.0 }
    }
}

pub async fn send(job: &JobState, pe: usize, mut call: PythonCall) -> Result<Parcel> {
    {
        let mut sent = job.outgoing.sent.lock();
        let count = sent.entry(pe).or_default();
        call.number = std::mem::replace(count, *count + 1);
    }
    job.world.spawn(pe, call).await.map(Parcel)
}

/// Answers the last call of `thread`, and waits for its next.
pub fn next(
    py: Python<'_>,
    job: &JobState,
    thread: usize,
    mut outcome: Option<Parcel>,
) -> Option<Parcel> {
    // One call is often followed by another. Before the first, this thread leaves the engine to the program.
    let (mut started, has_served) = (None, outcome.is_some());
    {
        // Answered from within the wait, so that this thread sends the reply and wakes no other for it.
        let mut next = pin!(poll_fn(|cx| {
            if let Some(outcome) = outcome.take() {
                job.inbox.finish(thread, outcome);
            }
            job.inbox.poll_start(thread, cx.waker()).map(|call| started = call)
        }));
        // With a call at hand the GIL is kept, since a thread that computes would be slow to give it back.
        if binding::poll_once(&job.world, next.as_mut()) == Poll::Pending {
            py.detach(|| waiting::wait_undisturbed(&job.world, next, has_served));
        }
    }
    let id = job.outgoing.fresh_id(&job.world);
    SERVED.set(started.as_ref().map(|(origin, _)| Served { job, thread, id, chain: origin.chain }));
    started.map(|(_, parcel)| parcel)
}

/// Waits until the program of each PE that could be `partner` has ended, and gives the error that says so.
pub async fn until_ended(job: &JobState, partner: Partner) -> Error {
    let me = job.world.my_pe();
    let (mut pes, who) = match partner {
        Partner::None => (Vec::new(), String::new()),
        Partner::Pe(pe) => (vec![pe], format!("PE {pe}")),
        Partner::AnyOf(team) => {
            let members = (0..team.num_pes()).filter_map(|rank| team.to_world(rank).ok());
            (members.filter(|&pe| pe != me).collect(), "every other member".into())
        }
    };
    let Some(&first) = pes.first() else { return pending().await };
    while !pes.is_empty() {
        sleep(QUESTION_INTERVAL).await;
        while let Some(&pe) = pes.last() {
            let inbox = job.inbox.clone();
            let has_ended = remote!(|_, inbox: Darc<Inbox>| -> bool { inbox.has_ended() });
            if !matches!(job.world.spawn(pe, has_ended).await, Ok(true)) {
                break;
            }
            pes.pop();
        }
    }
    // Where there are remote calls, a later one may yet do the partner's part.
    if job.inbox.has_been_called() || !job.outgoing.sent.lock().is_empty() {
        return pending().await;
    }
    let message = format!("PE {me} waits in vain: {who} has reached the end of its program");
    Error::new(ErrorKind::Mismatch, message).with_pe(first)
}
