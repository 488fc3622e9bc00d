//! Claiming a rank, and gathering.

use std::io::Write;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use lamellae::ErrorKind;
use lamellae::bootstrap::detect;

use crate::support::{
    LIMIT, as_pe, assert_captured, capture, capture_this_test, command, in_pe, run, this_test,
};

#[test]
fn gathers_repeat_and_keep_pe_order() {
    as_pe(|job| {
        assert!(std::ptr::addr_eq(job, detect(&Default::default()).unwrap().unwrap()));
        assert_eq!(job.num_pes(), 5);
        for length in [0, 1, 200_000, 7, 7, 7] {
            let part = |pe: usize| vec![pe as u8; length * pe];
            let all = job.all_gather(&part(job.my_pe()), Duration::MAX).unwrap();
            assert!(all == (0..5).map(part).collect::<Vec<_>>());
        }
        0
    });
    assert_captured(&capture(5, r#"sleep 0.0$((8 - 2 * pe)); exec "$@""#), 0, "");
}

#[test]
fn a_pe_that_never_connects_fails_the_gather() {
    as_pe(|job| {
        let error = job.all_gather(&[], LIMIT * 2).unwrap_err();
        assert_eq!((error.kind(), error.pe()), (ErrorKind::PeerFailed, Some(2)));
        assert_eq!(error.to_string(), "PE 2 exited before it joined");
        0
    });
    assert_captured(&capture(4, r#"[ $pe = 2 ] || exec "$@""#), 0, "");
}

#[test]
fn a_pe_that_skips_a_later_round_fails_it() {
    as_pe(|job| {
        job.all_gather(&[], LIMIT).unwrap();
        if job.my_pe() != 1 {
            let error = job.all_gather(&[], LIMIT * 2).unwrap_err();
            assert_eq!((error.kind(), error.pe()), (ErrorKind::PeerFailed, Some(1)));
        }
        0
    });
    assert_captured(&capture_this_test(3), 0, "");
}

#[test]
fn late_pes_are_named() {
    as_pe(|job| {
        let error = job.all_gather(&[], Duration::from_millis(100)).unwrap_err();
        assert_eq!((error.kind(), error.pe()), (ErrorKind::Timeout, Some(0)));
        job.announce_failure(&format!("says: {error}"));
        1
    });
    let job = capture(3, r#"[ $pe = 1 ] && exec "$@"; exec sleep 600"#);
    let message = "PE 1 says: PEs 0, 2 did not join within 100ms";
    assert_captured(&job, 1, &format!("lamrun: {message}\nlamrun: had to end PEs 0, 2\n"));
}

/// In a PE, prints what `detect` finds wrong and exits.
fn report_detection() {
    if in_pe() {
        match detect(&Default::default()) {
            Ok(job) => eprintln!("{:?}", job.map(|job| job.my_pe())),
            Err(error) => eprintln!("{:?} {:?}: {error}", error.kind(), error.pe()),
        }
        std::process::exit(0);
    }
}

#[test]
fn wrong_claims_are_refused() {
    report_detection();
    let script = r#"LAMELLAR_MY_PE=1 "$@"; LAMELLAR_NUM_PES=2 "$@"; "$@""#;
    let expected = "\
        Config Some(1): PE 1 is out of range in a job of 1\n\
        Config Some(0): PE 0 expects a job of 2, but the launcher started 1\n\
        Some(0)\n";
    assert_captured(&capture(1, script), 0, expected);
}

#[test]
fn a_process_alone_has_no_launcher_and_a_lost_one_is_an_error() {
    report_detection();
    run(command("env").args(this_test())).assert_ended(0, "None\n");
    let lost = capture(1, r#"LAMELLAR_LAUNCHER=$LAMELLAR_LAUNCHER-gone "$@""#);
    assert!(lost.stderr.starts_with("Config None: cannot reach the launcher"), "{lost:?}");
    let garbled = capture(1, r#"LAMELLAR_MY_PE=x "$@""#);
    assert!(garbled.stderr.contains("LAMELLAR_MY_PE must be a number"), "{garbled:?}");
}

#[test]
fn stray_connections_do_not_disturb_the_job() {
    let mut strays = Vec::new();
    if in_pe() {
        let name = std::env::var("LAMELLAR_LAUNCHER").unwrap();
        let address = SocketAddr::from_abstract_name(name).unwrap();
        let connect = || UnixStream::connect_addr(&address).unwrap();
        drop(connect());
        strays.extend((0..100).map(|_| connect()));
        let short_garbage = b"\x03\0\0\0\0\0\0\0abc";
        for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 8], &[0; 8], &[9], short_garbage] {
            let mut stray = connect();
            // The launcher may have closed it already.
            let _ = stray.write_all(bytes);
            strays.push(stray);
        }
    }
    as_pe(|job| {
        assert_eq!(job.all_gather(&[job.my_pe() as u8], LIMIT).unwrap(), [[0], [1]]);
        0
    });
    assert_captured(&capture_this_test(2), 0, "");
}
