//! Reads a job's rendezvous address, ports and ranks from the environment.

use std::fmt;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use crate::bootstrap::variables::{MAX_PES, Variables};
use crate::contract::{Error, Result};
use crate::control::wire;

pub(in crate::bootstrap) const RUN_ID: &str = "TORCHELASTIC_RUN_ID";
const RESTART_COUNT: &str = "TORCHELASTIC_RESTART_COUNT";
const PORT: &str = "LAMELLAR_PORT";

/// The variables that identify a job and a rank in it.
pub(in crate::bootstrap) const VARIABLES: [&str; 7] =
    ["RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", PORT, RUN_ID, RESTART_COUNT];

/// Clear of PyTorch's 29400 and 29500, and below the ports that the kernel hands out.
const DEFAULT_PORTS: RangeInclusive<u16> = 29640..=29655;

pub(in crate::bootstrap) struct Plan {
    pub(super) my_pe: usize,
    /// Always known on PE 0.
    pub(super) num_pes: Option<usize>,
    pub(super) host: Host,
    /// PE 0 takes the first that is free, and the others try them all.
    pub(super) ports: RangeInclusive<u16>,
    /// Tells apart jobs that have the same secret.
    pub(super) salt: Vec<u8>,
}

/// Where PE 0 is.
#[derive(Debug, PartialEq)]
pub(super) enum Host {
    /// This process is PE 0, and was not given its address.
    Unnamed,
    Address(IpAddr),
    Name(String),
}

const LOOPBACK: Host = Host::Address(super::address::LOOPBACK);

impl Plan {
    pub(in crate::bootstrap) fn read(variables: &Variables) -> Result<Self> {
        let my_pe = variables.required("RANK", 0..=MAX_PES - 1, "WORLD_SIZE")?;
        let num_pes = variables.number("WORLD_SIZE", 1..=MAX_PES)?;
        let is_torchrun = variables.has(RUN_ID);
        let (mut host, mut port) =
            variables.text("MASTER_ADDR").map_or(Ok((Host::Unnamed, None)), split_address)?;
        if is_torchrun
            && num_pes.is_some()
            && variables.text("LOCAL_WORLD_SIZE") == variables.text("WORLD_SIZE")
        {
            host = LOOPBACK;
        }
        if my_pe == 0 && num_pes.is_none() {
            return Err(Error::config("RANK is 0, so WORLD_SIZE must be the number of PEs"));
        }
        if my_pe != 0 && host == Host::Unnamed {
            let message = format!("RANK is {my_pe}, so MASTER_ADDR must name the host of PE 0");
            return Err(Error::config(message));
        }

        let port_in = |name| -> Result<_> {
            Ok(variables.number(name, 1..=u16::MAX.into())?.map(|port| port as u16))
        };
        // torchrun's own store, or else the program's PyTorch, listens on the master's port.
        port = if is_torchrun { None } else { port.or(port_in("MASTER_PORT")?) };
        let ports = port_in(PORT)?.or(port).map_or(DEFAULT_PORTS, |port| port..=port);

        // The run id is "none" unless the user has chosen one, and then only the port is unique.
        // The restart count is left out, since each node's agent counts only its own failures.
        let run = [RUN_ID, "MASTER_PORT"]
            .map(|name| variables.text(name).filter(|_| is_torchrun).unwrap_or("").as_bytes());
        Ok(Self { my_pe, num_pes, host, ports, salt: wire::encode(&[], &run) })
    }

    pub(super) fn has_named_port(&self) -> bool {
        self.ports != DEFAULT_PORTS
    }

    /// "port 7", or "ports 7-9".
    pub(super) fn name_ports(&self) -> String {
        let (first, last) = (self.ports.start(), self.ports.end());
        if first == last { format!("port {first}") } else { format!("ports {first}-{last}") }
    }

    /// "node1, port 7".
    pub(super) fn place(&self) -> String {
        match &self.host {
            Host::Unnamed => format!("this host, {}", self.name_ports()),
            Host::Address(address) => format!("{address}, {}", self.name_ports()),
            Host::Name(name) => format!("{name}, {}", self.name_ports()),
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "this is PE {}, and the job meets on {}", self.my_pe, self.place())
    }
}

/// Takes `host`, `host:port`, a bare IPv6 address, and one in brackets with or without a port.
fn split_address(text: &str) -> Result<(Host, Option<u16>)> {
    let refusal =
        || Error::config(format!("MASTER_ADDR must be a host or host:port, not {text:?}"));
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if text.parse::<IpAddr>().is_err() && !text.ends_with(']') => {
            (host, Some(port.parse().ok().filter(|&port| port != 0).ok_or_else(refusal)?))
        }
        _ => (text, None),
    };
    let bare = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let host = match bare.parse::<IpAddr>() {
        Ok(address) => Host::Address(address.to_canonical()),
        Err(_) if host.eq_ignore_ascii_case("localhost") => LOOPBACK,
        Err(_) if host.is_empty() || host.contains([':', '[', ']', '/', ' ']) => {
            return Err(refusal());
        }
        Err(_) => Host::Name(host.into()),
    };
    Ok((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(words: &str) -> Result<Plan> {
        Plan::read(&Variables::of(words))
    }

    #[test]
    fn the_place_comes_from_the_most_specific_variable() {
        let torchrun = "TORCHELASTIC_RUN_ID=a MASTER_ADDR=n1 MASTER_PORT=7 WORLD_SIZE=4";
        for (words, place) in [
            ("MASTER_ADDR=n1", "n1, ports 29640-29655"),
            ("MASTER_ADDR=n1 MASTER_PORT=7", "n1, port 7"),
            ("MASTER_ADDR=n1:8 MASTER_PORT=7", "n1, port 8"),
            ("MASTER_ADDR=n1:8 LAMELLAR_PORT=9", "n1, port 9"),
            ("MASTER_ADDR=::1 MASTER_PORT=7", "::1, port 7"),
            ("MASTER_ADDR=[::1] MASTER_PORT=7", "::1, port 7"),
            ("MASTER_ADDR=[::1]:8", "::1, port 8"),
            ("MASTER_ADDR=LocalHost:8", "127.0.0.1, port 8"),
            ("RANK=0 WORLD_SIZE=2 MASTER_PORT=7", "this host, port 7"),
            (torchrun, "n1, ports 29640-29655"),
            (&format!("{torchrun} LOCAL_WORLD_SIZE=4 LAMELLAR_PORT=9"), "127.0.0.1, port 9"),
        ] {
            assert_eq!(read(&format!("RANK=1 {words}")).unwrap().place(), place, "{words}");
        }
    }

    #[test]
    fn a_bad_or_missing_variable_is_named() {
        for (words, culprit) in [
            ("RANK=-1 MASTER_ADDR=n1", "RANK must"),
            ("WORLD_SIZE=2 MASTER_ADDR=n1", "RANK must"),
            ("RANK=0 MASTER_ADDR=n1", "WORLD_SIZE must"),
            ("RANK=0 WORLD_SIZE=0", "WORLD_SIZE must"),
            ("RANK=0 WORLD_SIZE=99999999999", "WORLD_SIZE must"),
            ("RANK=1 WORLD_SIZE=2", "MASTER_ADDR must"),
            ("RANK=1 MASTER_ADDR=n1:http", "MASTER_ADDR must"),
            ("RANK=1 MASTER_ADDR=:7", "MASTER_ADDR must"),
            ("RANK=1 MASTER_ADDR=tcp://n1:7", "MASTER_ADDR must"),
            ("RANK=1 MASTER_ADDR=n1 MASTER_PORT=65536", "MASTER_PORT must"),
            ("RANK=1 MASTER_ADDR=n1 LAMELLAR_PORT=0", "LAMELLAR_PORT must"),
        ] {
            let error = read(words).err().expect(words).to_string();
            assert!(error.contains(culprit), "{words}: {error}");
        }
    }
}
