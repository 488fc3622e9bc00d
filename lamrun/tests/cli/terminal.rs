//! Jobs whose standard streams are a terminal.

use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::fs::{Mode, OFlags};
use rustix::process::{ioctl_tiocsctty, setsid};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::termios::{Winsize, tcsetwinsize};

use crate::hosts::shells_across;
use crate::support::{Collector, Running, eventually, in_shell, shells};

/// Starts `command` as the session leader of a new terminal, and returns the keyboard too.
fn start(mut command: Command) -> (Running, File) {
    let master = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
    unlockpt(&master).unwrap();
    tcsetwinsize(&master, Winsize { ws_row: 31, ws_col: 97, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let (path, flags) = (ptsname(&master, []).unwrap(), OFlags::RDWR | OFlags::NOCTTY);
    let open = || rustix::fs::open(&*path, flags | OFlags::CLOEXEC, Mode::empty()).unwrap();
    command.stdin(open()).stdout(open()).stderr(open());
    // SAFETY: the closure only makes system calls.
    unsafe {
        command.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?))
    };
    (Running::start(&mut command), master.into())
}

fn screen(keyboard: &File) -> Collector {
    Collector::new(keyboard.try_clone().ok())
}

#[test]
fn pes_see_a_terminal_of_the_same_size() {
    let (job, keyboard) = start(shells("-n 2", "[ -t 1 ] && [ -t 2 ] && stty size <&2"));
    assert_eq!(screen(&keyboard).all(), "31 97\r\n31 97\r\n");
    assert_eq!(job.finish().code, Some(0));
}

#[test]
fn a_redirected_stream_is_no_terminal() {
    let (job, _keyboard) = start(in_shell(r#""$0" sh -c '[ ! -t 1 ] && [ -t 2 ]' >/dev/null"#));
    assert_eq!(job.finish().code, Some(0));
}

#[test]
fn a_prompt_shows_before_its_line_ends() {
    let (job, mut keyboard) = start(shells("--tag-output", "printf 'name? '; read n; echo hi $n"));
    let mut screen = screen(&keyboard);
    screen.wait_for(1, "name? ");
    keyboard.write_all(b"Ada\n").unwrap();
    assert_eq!(screen.all(), "[0] name? Ada\r\nhi Ada\r\n");
    assert_eq!(job.finish().code, Some(0));
}

#[test]
fn another_pe_breaks_an_unfinished_line() {
    let script = r"stty -echo </dev/tty
        if [ $pe = 0 ]; then printf '\r50%%'; else read key </dev/tty; echo other >&2; fi
        exec sleep 600";
    let (_job, mut keyboard) = start(shells("-n 2", script));
    let mut screen = screen(&keyboard);
    screen.wait_for(1, "50%");
    keyboard.write_all(b"\n").unwrap();
    assert_eq!(screen.wait_for(1, "other\r\n"), "\r50%\r\nother\r\n");
}

#[test]
fn ctrl_c_is_not_relayed_on_top_of_the_terminals_own() {
    // PE 1 leaves the terminal's session, so only a relayed signal could reach it.
    let script = r#"[ $pe = 1 ] && leave=setsid; exec $leave sh -c 'echo ready; exec sleep 600'"#;
    let (job, mut keyboard) = start(shells("-n 2", script));
    let mut screen = screen(&keyboard);
    screen.wait_for(2, "ready");
    keyboard.write_all(b"\x03").unwrap();
    let shown = screen.all();
    assert!(shown.ends_with("stopped by SIGINT\r\nlamrun: had to end PE 1\r\n"), "{shown:?}");
    assert_eq!(job.finish().code, Some(130));
}

#[test]
fn closing_the_terminal_ends_the_job() {
    let (job, keyboard) = start(shells("-n 2", "echo ready; exec sleep 600"));
    let has_output = || rustix::io::ioctl_fionread(&keyboard).unwrap() == 14;
    eventually("both PEs are ready", has_output);
    drop(keyboard);
    assert_eq!(job.finish().code, Some(129));
}

#[test]
fn a_pe_on_another_host_gets_the_size_the_keys_and_ctrl_c() {
    let script = "trap 'echo caught; exit' INT; stty size <&2; printf 'name? '; read n
        sleep 600 & echo hi $n; wait";
    let (job, mut keyboard) = start(shells_across("--host a", script));
    let mut screen = screen(&keyboard);
    screen.wait_for(1, "name? ");
    keyboard.write_all(b"Ada\n").unwrap();
    assert_eq!(screen.wait_for(1, "hi Ada\r\n"), "31 97\r\nname? Ada\r\nhi Ada\r\n");
    keyboard.write_all(b"\x03").unwrap();
    let shown = screen.all().replace("^C", "");
    assert!(shown.ends_with("caught\r\nlamrun: stopped by SIGINT\r\n"), "{shown:?}");
    assert_eq!(job.finish().code, Some(130));
}
