//! Exit codes, and who gets the blame.

use std::io::{Read, pipe};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use lamellae::bootstrap::Bootstrap;
use lamellae::launch::GRACE;
use rustix::process::{Signal, getpid, kill_process};

use crate::support::{
    LIMIT, as_pe, assert_captured, capture, capture_this_test, lamrun, run, shells,
};

#[test]
fn the_rest_get_time_to_report_and_are_then_ended() {
    let script = "case $pe in 1) exit 7;; 2) sleep 0.2; echo report;; *) exec sleep 600;; esac";
    let start = Instant::now();
    let job = run(&mut shells("-n 4", script));
    job.assert_ended(7, "lamrun: PE 1 exited with code 7\nlamrun: had to end PEs 0, 3\n");
    assert_eq!(job.stdout, "report\n");
    assert!(start.elapsed() >= GRACE);
}

#[test]
fn a_signal_is_named() {
    let job = run(&mut shells("-n 3", "[ $pe != 2 ] || kill -KILL $$"));
    job.assert_ended(137, "lamrun: PE 2 was killed by SIGKILL\n");
}

#[test]
fn a_timeout_names_the_pes_that_still_ran() {
    let job = run(&mut shells("--timeout 0.5", "exec sleep 600"));
    job.assert_ended(124, "lamrun: timed out after 500ms with PE 0 still running\n");
}

#[test]
fn a_program_that_cannot_run_gets_one_message() {
    let message = "lamrun: cannot run ./absent: No such file or directory (os error 2)\n";
    run(&mut lamrun("-n 4 ./absent")).assert_ended(127, message);
    let message = "lamrun: cannot run /dev/null: Permission denied (os error 13)\n";
    run(&mut lamrun("-n 4 /dev/null")).assert_ended(126, message);
}

#[test]
fn a_closed_stderr_does_not_change_the_code() {
    let (_, writer) = pipe().unwrap();
    assert_eq!(run(shells("", "exit 9").stderr(writer)).code, Some(9));
}

/// Joins two PEs with a socket, on which each sees the other go, as with a transport.
fn link(job: &dyn Bootstrap) -> UnixStream {
    let name = format!("{}-link", std::env::var("LAMELLAR_LAUNCHER").unwrap());
    let address = SocketAddr::from_abstract_name(name).unwrap();
    let listener = (job.my_pe() == 0).then(|| UnixListener::bind_addr(&address).unwrap());
    job.all_gather(&[], LIMIT).unwrap();
    match listener {
        Some(listener) => listener.accept().unwrap().0,
        None => UnixStream::connect_addr(&address).unwrap(),
    }
}

/// PE 0's part: fails as soon as its peer has gone.
fn fall_victim(job: &dyn Bootstrap, mut link: UnixStream) -> i32 {
    assert_eq!(link.read(&mut [0]).unwrap(), 0);
    job.announce_failure("lost its peer");
    1
}

#[test]
fn the_cause_is_blamed_though_its_victim_exits_sooner() {
    as_pe(|job| {
        let link = link(job);
        if job.my_pe() == 0 {
            return fall_victim(job, link);
        }
        job.announce_failure("panicked: boom");
        drop(link);
        // This fails once the victim has exited.
        job.all_gather(&[], LIMIT).unwrap_err();
        101
    });
    assert_captured(&capture_this_test(2), 101, "lamrun: PE 1 panicked: boom\n");
}

#[test]
fn a_killed_pe_is_blamed_though_its_victim_announces() {
    as_pe(|job| {
        let link = link(job);
        if job.my_pe() == 0 {
            return fall_victim(job, link);
        }
        kill_process(getpid(), Signal::KILL).unwrap();
        unreachable!()
    });
    for _ in 0..50 {
        assert_captured(&capture_this_test(2), 137, "lamrun: PE 1 was killed by SIGKILL\n");
    }
    let slow_wrapper = capture(2, r#"exec 2>&-; "$@"; code=$?; sleep 0.$pe; exit $code"#);
    assert_captured(&slow_wrapper, 137, "lamrun: PE 1 exited with code 137\n");
}

#[test]
fn a_pe_that_printed_its_own_error_gets_no_second_message() {
    as_pe(|job| {
        let link = link(job);
        if job.my_pe() == 0 {
            return fall_victim(job, link);
        }
        eprintln!("no such file");
        job.announce_failure("");
        3
    });
    assert_captured(&capture_this_test(2), 3, "no such file\n");
}

#[test]
fn an_announcement_alone_is_no_failure() {
    as_pe(|job| {
        job.announce_failure("had a scare");
        sleep(GRACE + Duration::from_millis(500));
        0
    });
    assert_captured(&capture_this_test(2), 0, "");
}

#[test]
fn a_pe_can_announce_while_another_of_its_threads_gathers() {
    as_pe(|job| {
        if job.my_pe() == 1 {
            sleep(LIMIT * 2);
        }
        std::thread::scope(|scope| {
            scope.spawn(|| job.all_gather(&[], LIMIT * 2));
            sleep(Duration::from_millis(100));
            job.announce_failure("gave up");
            std::process::exit(5)
        })
    });
    let message = "lamrun: PE 0 gave up\nlamrun: had to end PE 1\n";
    assert_captured(&capture_this_test(2), 5, message);
}
