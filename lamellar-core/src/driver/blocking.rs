//! Threads for work that blocks. They start when needed and end when idle.

use crate::base::spawn::spawn_thread;
use std::collections::VecDeque;
use std::sync::Arc;

use std::time::Duration;

use async_task::Runnable;
use lamellae::Monitor;

const MAX_THREADS: usize = 256;
const IDLE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Pool {
    state: Monitor<State>,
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
        self.state.notify_one();
        if self.state.waiters() >= state.jobs.len() || state.threads == MAX_THREADS {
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
        self.state.notify_all();
    }

    fn serve(&self) {
        let is_idle = |state: &mut State| state.jobs.is_empty() && !state.stopped;
        loop {
            let mut state = self.state.wait_while(self.state.lock(), IDLE_LIMIT, is_idle);
            let Some(job) = state.jobs.pop_front() else {
                state.threads -= 1;
                return;
            };
            drop(state);
            job.run();
        }
    }
}
