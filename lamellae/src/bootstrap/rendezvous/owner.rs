//! Finds the user at the other end of a loopback connection. TCP has no `SO_PEERCRED`, but `/proc`
//! lists each socket with its user.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr, TcpStream};

/// A list that changes while it is read can skip an entry.
const ATTEMPTS: usize = 4;
/// A socket in a later state may have been closed, and is then listed as root's.
const ESTABLISHED: &str = "01";

pub(super) fn check_is_this_user(stream: &TcpStream) -> io::Result<()> {
    let (theirs, ours) = (stream.peer_addr()?, stream.local_addr()?);
    let list = format!("/proc/thread-self/net/tcp{}", if ours.is_ipv6() { "6" } else { "" });
    let wanted = [&format_address(theirs), &format_address(ours), ESTABLISHED];
    for _ in 0..ATTEMPTS {
        for line in BufReader::new(File::open(&list)?).lines() {
            let line = line?;
            let columns: Vec<_> = line.split_whitespace().collect();
            if let [_, local, remote, state, _, _, _, user, ..] = columns[..]
                && [local, remote, state] == wanted
            {
                let is_ours = user.parse() == Ok(rustix::process::geteuid().as_raw());
                return is_ours.then_some(()).ok_or_else(|| {
                    io::Error::other(format!("user {user} owns it, and no LAMELLAR_JOB_KEY is set"))
                });
            }
        }
    }
    Err(io::Error::other(format!("{list} does not show its owner, and no LAMELLAR_JOB_KEY is set")))
}

/// Formats `address` as `/proc/net/tcp` does, with each four bytes as a native integer.
fn format_address(address: SocketAddr) -> String {
    let bytes = match address.ip() {
        IpAddr::V4(v4) => v4.octets().to_vec(),
        IpAddr::V6(v6) => v6.octets().to_vec(),
    };
    let words = bytes.as_chunks().0.iter().map(|&word| format!("{:08X}", u32::from_ne_bytes(word)));
    format!("{}:{:04X}", words.collect::<String>(), address.port())
}
