//! Hosts that cannot be reached, cannot run the job, or are lost.

use rustix::process::{Signal, kill_process};

use super::{Scratch, lamrun_across, shells_across};
use crate::support::{Running, eventually, is_alive, pids, run};

const SLEEP: &str = "exec sleep 600";

#[test]
fn an_agent_that_fails_is_quoted() {
    let message = "[refuses] connection refused\n\
        lamrun: cannot reach host refuses: the launch agent exited with code 255\n";
    run(&mut shells_across("--host localhost,a,refuses", SLEEP)).assert_ended(125, message);
    let message = "lamrun: cannot reach host a: the launch agent exited with code 0\n";
    run(&mut shells_across("--host a --launch-agent true", SLEEP)).assert_ended(125, message);
}

#[test]
fn a_missing_agent_or_lamrun_is_named() {
    let message = "lamrun: cannot run the launch agent ./absent for host a: \
        No such file or directory (os error 2)\n";
    run(&mut shells_across("--host a --launch-agent ./absent", SLEEP)).assert_ended(125, message);
    let job = run(&mut shells_across("--host a --remote-lamrun /absent", SLEEP));
    let message = "host a: the launch agent exited with code 127; does that host have /absent?\n";
    assert!(job.code == Some(125) && job.stderr.ends_with(message), "{job:?}");
}

#[test]
fn noise_on_stdout_is_quoted_and_on_stderr_passed_on() {
    for (host, noise) in [("chatty", "Welcome to chatty!"), ("mumbles", "no newline")] {
        let message = format!(
            "lamrun: cannot reach host {host}: something there wrote {noise:?} to stdout, \
            where a login must print nothing\n"
        );
        run(&mut shells_across(&format!("--host a,{host}"), SLEEP)).assert_ended(125, &message);
    }
    run(&mut lamrun_across("--host warns true")).assert_ended(0, "[warns] maintenance at noon\n");
}

#[test]
fn another_version_is_refused() {
    let job = run(&mut shells_across("--host old", SLEEP));
    let message = "lamrun: cannot reach host old: its lamrun is version \"0.0\", but";
    assert!(job.code == Some(125) && job.stderr.starts_with(message), "{job:?}");
}

#[test]
fn an_agent_that_hangs_is_named_and_ended() {
    let unanswered = "cannot reach host hangs: no answer by the end of the job\n";
    for (options, script, code, ending) in [
        ("-x LAMELLAR_START_SECONDS=1", SLEEP, 125, "hangs: no answer within 1s (LAMELLAR_START"),
        ("--timeout 1", SLEEP, 124, unanswered),
        ("", "exit 3", 3, unanswered),
    ] {
        let job = run(&mut shells_across(&format!("--host localhost,hangs {options}"), script));
        assert!(job.code == Some(code) && job.stderr.contains(ending), "{job:?}");
        assert!(!pids(&job.stderr).into_iter().any(is_alive));
    }
}

#[test]
fn a_host_without_the_program_or_the_directory_is_named() {
    let message = "lamrun: cannot run sleep on bare: No such file or directory (os error 2)\n";
    run(&mut lamrun_across("--host a,bare:2 sleep 600")).assert_ended(127, message);

    let folder = Scratch::new();
    let message = format!(
        "lamrun: host homeless: cannot enter {}: No such file or directory (os error 2)\n",
        folder.0.display()
    );
    run(shells_across("--host homeless", SLEEP).current_dir(&folder.0)).assert_ended(125, &message);
}

/// Signals the process that `victim` names on host b, and checks what the launcher makes of that.
fn assert_lost(options: &str, victim: &str, signal: Signal, message: &str) {
    let script = format!("[ $pe = 0 ] || printf 'pid %s\n' {victim} $$; echo ready; {SLEEP}");
    let mut job = Running::start(&mut shells_across(&format!("--host a,b {options}"), &script));
    let on_b = pids(&job.stdout.wait_for(2, "ready"));
    kill_process(on_b[0], signal).unwrap();
    let job = job.finish();
    assert!(job.code == Some(125) && job.stderr.contains(message), "{job:?}");
    eventually("nothing is left", || !on_b.iter().copied().any(is_alive));
}

#[test]
fn a_lost_agent_or_daemon_is_named() {
    assert_lost("", "$AGENT", Signal::KILL, "lost host b: the launch agent was killed by SIGKILL");
    assert_lost("", "$PPID", Signal::KILL, "lost host b: the launch agent ");
    assert_lost("", "$PPID", Signal::TERM, "host b: lamrun was stopped by SIGTERM");
}

#[test]
fn a_silent_host_is_lost_but_an_idle_one_is_not() {
    let options = "-x LAMELLAR_PEER_SECONDS=1";
    assert_lost(options, "$PPID", Signal::STOP, "lost host b: silent for over 1s");
    run(&mut lamrun_across(&format!("--host a {options} sleep 3"))).assert_ended(0, "");
}

#[test]
fn a_silent_host_does_not_hold_up_a_signal() {
    let script = format!("echo pid $PPID; {SLEEP}");
    let mut job = Running::start(&mut shells_across("--host a", &script));
    kill_process(pids(&job.stdout.wait_for(1, "\n"))[0], Signal::STOP).unwrap();
    job.signal(Signal::INT);
    let message =
        "lamrun: stopped by SIGINT\nlamrun: lost host a: no answer by the end of the job\n";
    job.finish().assert_ended(130, message);
}
