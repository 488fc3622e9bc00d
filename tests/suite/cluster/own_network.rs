//! A network namespace for one test, in which every port is free and every socket is the test's.

use std::process::Command;
use std::{fs, panic, thread};

use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::support::{Job, SCENARIOS, skip};

/// Runs `test` on a thread whose sockets and child processes have only a loopback of their own.
pub fn in_own_network(test: impl FnOnce() + Send) {
    // Cargo builds the programs on first use, and should not do so in there.
    Job::program(SCENARIOS);
    let isolated = || {
        // SAFETY: only the network is unshared, so all threads keep the same descriptors.
        unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.ok()?;
        Command::new("ip").args(["link", "set", "lo", "up"]).status().ok()?.success().then(test)
    };
    match thread::scope(|scope| scope.spawn(isolated).join()) {
        Ok(Some(())) => {}
        Ok(None) => skip("root and iproute2, to make a network namespace"),
        Err(failure) => panic::resume_unwind(failure),
    }
}

#[track_caller]
pub fn ip(arguments: &str) -> String {
    output_of(Command::new("ip").args(arguments.split(' ')))
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The address, as the kernel spells it, and the port of each listener in this thread's network.
pub fn listeners() -> Vec<(String, u16)> {
    sockets("0A")
}

/// How many connections have been made to `port`, and are still open.
pub fn callers(port: u16) -> usize {
    sockets("01").iter().filter(|socket| socket.1 == port).count()
}

fn sockets(state: &str) -> Vec<(String, u16)> {
    let read = |list| fs::read_to_string(format!("/proc/thread-self/net/{list}"));
    let lists = ["tcp", "tcp6"].map(|list| read(list).unwrap_or_default()).concat();
    let parse = |line: &str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let (address, port) = columns[1].split_once(':').filter(|_| columns[3] == state)?;
        Some((address.to_owned(), u16::from_str_radix(port, 16).unwrap()))
    };
    lists.lines().filter_map(parse).collect()
}
