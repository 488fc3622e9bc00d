//! PEs that fork.

use std::sync::mpsc::channel;
use std::time::Duration;
use std::{process, thread};

use lamellae::bootstrap::{self, Bootstrap};
use lamellae::memory::Access;
use lamellae::{Config, Departure, ErrorKind, Event, Lamellae, local};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

use super::pe::{self, FORK, PES_PER_HOST};
use super::{ALL, KILLED, Trial, launchers};
use crate::support::{LIMIT, as_pe, assert_captured, capture, pids, run, this_test};

/// Runs `body` in a child, which then exits through its exit hooks.
fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the child takes no lock that another thread of a test's PE may hold.
    match Pid::from_raw(unsafe { libc::fork() }) {
        Some(child) => child,
        None => {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
            process::exit(outcome.is_err().into())
        }
    }
}

/// The child outlives every wait of a test. The launcher ends it with the job.
pub fn fork_a_sleeper() -> Pid {
    fork(|| thread::sleep(3 * LIMIT))
}

#[track_caller]
fn await_success(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

#[test]
fn a_child_does_not_hide_its_parents_death_from_the_peers() {
    for lamrun in launchers(ALL) {
        let mut trial = Trial::start(lamrun, 4, &[(PES_PER_HOST, 2)]);
        trial.await_connections();
        trial.put_up(FORK);
        trial.job.stdout.wait_for(1, "forked");
        trial.signal(1, Signal::KILL);
        trial.await_groups(&[&[0, 2, 3]]);
        trial.finish(KILLED, &[&[0, 2, 3]]);
    }
}

#[test]
fn a_child_does_not_hide_its_parents_death_from_the_launcher() {
    as_pe(|job| {
        if job.my_pe() == 1 {
            println!("pid {}", fork_a_sleeper().as_raw_pid());
            return 0;
        }
        let error = job.all_gather(&[], LIMIT / 2).unwrap_err();
        assert_eq!((error.kind(), error.pe()), (ErrorKind::PeerFailed, Some(1)), "{error}");
        3
    });
    // The wrapper lives on, so only the socket can tell of the death.
    let job = capture(2, r#""$@" && exec sleep 200"#);
    for child in pids(&job.stdout) {
        rustix::process::kill_process(child, Signal::KILL).unwrap();
    }
    assert_captured(&job, 3, "lamrun: PE 0 exited with code 3\nlamrun: had to end PE 1\n");
}

/// Has a child misuse and drop its copies of `transport`, and of the memory that this exposes.
fn let_a_child_loose(transport: Box<dyn Lamellae>) -> Box<dyn Lamellae> {
    let (my_pe, peer) = (transport.my_pe(), 1 - transport.my_pe());
    let exposed = transport.memory().unwrap().expose(8).unwrap();
    exposed.pages().write(0, b"parent's").unwrap();
    let window = transport.memory().unwrap().attach(my_pe, &exposed.key()).unwrap();
    let mut copies = Some((transport, exposed, window));
    await_success(fork(|| {
        let (transport, exposed, window) = copies.take().unwrap();
        let (done, outcome) = channel();
        window.start(0, Access::Write(b"child's"), Box::new(move |result| _ = done.send(result)));
        assert!(outcome.try_recv().unwrap().unwrap_err().to_string().contains("forked child"));
        let memory = transport.memory().unwrap();
        assert!(memory.expose(8).is_err() && memory.attach(my_pe, &exposed.key()).is_err());

        assert!(transport.try_send(peer, &[b"from the child"]));
        transport.wait(None);
        let mut lost = Vec::new();
        transport.poll(&mut |event| match event {
            Event::Departed { pe, .. } => lost.push(pe),
            other => panic!("{other:?}"),
        });
        assert_eq!(lost, [peer]);
        transport.close(&Departure::Goodbye);
    }));
    let (transport, exposed, _) = copies.unwrap();
    let mut bytes = [0; 8];
    exposed.pages().read(0, &mut bytes).unwrap();
    assert_eq!(&bytes, b"parent's");
    transport
}

#[track_caller]
fn expect_batch(transport: &dyn Lamellae, expected: &[u8]) {
    let mut batches = Vec::new();
    while batches.is_empty() {
        transport.wait(Some(Duration::from_millis(10)));
        transport.poll(&mut |event| match event {
            Event::Batch { bytes, .. } => batches.push(bytes.to_vec()),
            other => panic!("{other:?}"),
        });
    }
    assert_eq!(batches, [expected]);
}

fn exchange(job: &dyn Bootstrap, transport: &dyn Lamellae, batch: &[u8]) {
    assert!(transport.try_send(1 - job.my_pe(), &[batch]));
    // A sender may have to poll until its batch has left.
    thread::scope(|scope| {
        expect_batch(transport, batch);
        let gather = scope.spawn(|| job.all_gather(&[], LIMIT).unwrap());
        while !gather.is_finished() {
            transport.wait(Some(Duration::from_millis(10)));
        }
    });
}

#[test]
fn a_childs_calls_fail_and_its_drops_and_exit_touch_nothing() {
    as_pe(|job| {
        let transport = pe::connect(job);
        exchange(job, &*transport, b"before");
        let transport = let_a_child_loose(transport);
        exchange(job, &*transport, b"after");
        transport.close(&Departure::Goodbye);
        0
    });
    for mut lamrun in launchers(&["shmem", "tcp", "ofi"]) {
        run(lamrun.arg("-n=2").args(this_test())).assert_ended(0, "");
    }
}

#[test]
fn a_child_leaves_the_threads_of_a_local_job_alone() {
    as_pe(|_| {
        let mut ends = local::mesh(2).unwrap();
        let forker = let_a_child_loose(Box::new(ends.remove(1)));
        assert!(forker.try_send(0, &[b"after"]));
        expect_batch(&ends[0], b"after");
        0
    });
    assert_captured(&capture(1, r#"exec "$@""#), 0, "");
}

#[test]
fn a_child_has_no_launcher() {
    as_pe(|job| {
        await_success(fork(|| {
            assert!(bootstrap::detect(&Config::default()).unwrap().is_none());
            assert!(job.all_gather(b"child", LIMIT).is_err());
            job.announce_failure("is blamed by its child");
        }));
        assert_eq!(job.all_gather(b"parent", LIMIT).unwrap(), [b"parent"]);
        3
    });
    assert_captured(&capture(1, r#"exec "$@""#), 3, "lamrun: PE 0 exited with code 3\n");
}
