//! Running a program's `main` on simulated PEs.
//!
//! The simulation runs on its own thread. The calling thread is a real-time watchdog for code that
//! blocks that thread, and so all the other PEs.

use std::cell::RefCell;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use lamellae::{channel, sort_by_number};

use super::World;
use super::main_run::{FirstFailure, Main, run_main};
use super::services::start_engine;
use super::settings::Settings;
use crate::base::IdMap;
use crate::base::log::warn;
use crate::base::pe_list::list_pes;
use crate::base::spawn::spawn_thread;
use crate::driver::sim::scheduler::{MainFuture, Scheduler, Stop};
use crate::engine::Engine;
use crate::telemetry::stalls;

/// An exit code, and what to tell the user.
type Outcome = Result<(), (ExitCode, String)>;

/// The simulation's progress, shared with the watchdog thread.
#[derive(Default)]
struct Progress {
    engines: OnceLock<Vec<Weak<Engine>>>,
    turns: AtomicU64,
    running_pe: AtomicUsize,
    is_interrupted: AtomicBool,
}

/// `limit` is in real time.
pub(super) fn simulate(
    num_pes: usize,
    seed: u64,
    settings: &Settings,
    main: &Main,
    limit: Duration,
) -> Outcome {
    let (progress, (sender, outcome)) = (Arc::new(Progress::default()), channel::channel());
    let theirs = (settings.clone(), main.clone(), progress.clone());
    let simulation = move || drop(sender.send(run(num_pes, seed, theirs.0, &theirs.1, &theirs.2)));

    let outcome = match spawn_thread(&format!("sim, seed {seed}"), Box::new(simulation)) {
        Ok(_) => watch(&outcome, &progress, settings.stall_limit, limit),
        Err(cause) => Err((ExitCode::FAILURE, format!("cannot start a thread: {cause}"))),
    };
    let replay = format!("LAMELLAR_BACKEND=sim LAMELLAR_PES={num_pes} LAMELLAR_SEED={seed}");
    outcome.map_err(|(code, what)| (code, format!("{what}\nTo run it again, set {replay}")))
}

fn run(num_pes: usize, seed: u64, settings: Settings, main: &Main, progress: &Progress) -> Outcome {
    let mut scheduler = Scheduler::new(num_pes, seed, settings.joining.peer_timeout);
    let (settings, first) = (Rc::new(settings), Rc::new(RefCell::new(FirstFailure::default())));
    let mut engines = Vec::new();
    for pe in 0..num_pes {
        scheduler.add(|transport, driver| {
            let host_id = settings.joining.pes_per_host.map_or(0, |pes| (pe / pes) as u64);
            let team = start_engine(&settings, transport, driver, host_id, 1);
            engines.push(Arc::downgrade(team.engine()));
            let world = World::new(team.clone(), None);
            let (settings, main, first) = (settings.clone(), main.clone(), first.clone());
            let main_run: MainFuture = Box::pin(async move {
                let announce = |reason: &str| first.borrow_mut().note_announcement(pe, reason);
                let code = run_main(&world, &settings, &main, &announce).await;
                first.borrow_mut().note_end(pe, code);
            });
            (team.group_ref().clone(), main_run)
        });
    }
    progress.engines.get_or_init(|| engines);
    let stop = scheduler.run(|pe| {
        progress.running_pe.store(pe, Relaxed);
        progress.turns.store(progress.turns.load(Relaxed) + 1, Relaxed);
        !progress.is_interrupted.load(Relaxed)
    });
    match (stop, first.take().0) {
        (Stop::Deadlock, None) => Err((ExitCode::FAILURE, describe_deadlock(&mut scheduler))),
        (Stop::Deadlock, Some(first)) => {
            let deadlock = describe_deadlock(&mut scheduler);
            Err((first.code, format!("{first}, and then came a {deadlock}")))
        }
        (_, Some(first)) => Err((first.code, first.to_string())),
        (Stop::Finished | Stop::Interrupted, None) => Ok(()),
    }
}

/// Says what each living PE waits for.
fn describe_deadlock(scheduler: &mut Scheduler) -> String {
    // An arrival probe answers only from the second request on.
    for _ in 0..2 {
        for engine in scheduler.living_engines() {
            stalls::prepare_to_describe_waits(&engine);
        }
        scheduler.run_until_quiet();
    }
    let mut by_waits = IdMap::<_, Vec<_>>::default();
    for engine in scheduler.living_engines() {
        by_waits.entry(stalls::describe_waits(&engine)).or_default().push(engine.my_pe);
    }
    let mut groups: Vec<_> = by_waits.into_iter().map(|(waits, pes)| (pes, waits)).collect();
    sort_by_number(&mut groups, |(pes, _)| pes[0] as u64);
    let mut text = String::from("deadlock");
    for (pes, waits) in groups {
        let unknown = "\n  `main` awaits something that is not the runtime's";
        text += &format!("\n{}:{}", list_pes(pes), if waits.is_empty() { unknown } else { &waits });
    }
    text
}

fn watch(
    outcome: &channel::Receiver<Outcome>,
    progress: &Progress,
    stall_limit: Duration,
    limit: Duration,
) -> Outcome {
    let (start, mut turns, mut reported) = (Instant::now(), None, None);
    loop {
        let cause = match outcome
            .recv_timeout(stall_limit.min(limit.saturating_sub(start.elapsed())))
        {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Disconnected) => "the simulation panicked".into(),
            Err(_) if start.elapsed() >= limit => format!("the PEs did not end within {limit:?}"),
            Err(_) => {
                let now = Some(progress.turns.load(Relaxed));
                if std::mem::replace(&mut turns, now) == now && reported != now {
                    reported = now;
                    warn(&progress.describe_stalled_pe());
                }
                continue;
            }
        };
        progress.is_interrupted.store(true, Relaxed);
        return Err((ExitCode::FAILURE, cause));
    }
}

impl Progress {
    fn describe_stalled_pe(&self) -> String {
        let pe = self.running_pe.load(Relaxed);
        let engine = self.engines.get().and_then(|engines| engines[pe].upgrade());
        let waits = engine.map(|engine| stalls::describe_waits(&engine)).unwrap_or_default();
        format!(
            "PE {pe} is stalled, and keeps the simulation's one thread (LAMELLAR_STALL_SECONDS){waits}"
        )
    }
}
