//! Threads for work that blocks. They start when needed and end when idle.

use crate::base::spawn::spawn_thread;
use std::collections::VecDeque;
use std::sync::Arc;

use std::time::Duration;

use async_task::Runnable;
use parking_lot::{Condvar, Mutex, MutexGuard};

const MAX_THREADS: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Pool {
    state: Mutex<State>,
    job_queued: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Runnable>,
    threads: usize,
    stopped: bool,
}

impl Pool {
    pub(super) fn run(self: &Arc<Self>, job: Runnable) {
        let mut state = self.state.lock();
        state.jobs.push_back(job);
        if self.job_queued.notify_one() || state.threads == MAX_THREADS {
            return;
        }
        let pool = self.clone();
        match spawn_thread("lamellar-block", Box::new(move || pool.serve())) {
            Ok(_) => state.threads += 1,
            Err(error) => {
                assert!(state.threads > 0, "cannot start a thread for blocking work: {error}")
            }
        }
    }

    /// Makes idle threads exit at once. Queued jobs still run.
    pub(super) fn stop(&self) {
        self.state.lock().stopped = true;
        self.job_queued.notify_all();
    }

    fn serve(&self) {
        let mut state = self.state.lock();
        loop {
            if let Some(job) = state.jobs.pop_front() {
                MutexGuard::unlocked(&mut state, || job.run());
            } else if state.stopped
                || self.job_queued.wait_for(&mut state, IDLE_LIMIT).timed_out()
                    && state.jobs.is_empty()
            {
                state.threads -= 1;
                return;
            }
        }
    }
}
