//! The addresses that PE 0 listens on and the others dial. A job with no key stays on loopback.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, ToSocketAddrs};

use rustix::net::{AddressFamily, SocketType, socket};

use super::plan::Host;
use crate::contract::{Context, Error, Result};

pub(super) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub(super) fn to_dial(host: &Host, has_key: bool) -> Result<Vec<IpAddr>> {
    let addresses = match host {
        Host::Unnamed => vec![LOOPBACK],
        Host::Address(address) => vec![*address],
        Host::Name(name) => resolve(name)?,
    };
    match addresses.iter().find(|address| !address.is_loopback()) {
        Some(address) if !has_key => Err(Error::config(format!(
            "MASTER_ADDR leads to {address}, which is not loopback, so every PE needs the same \
             secret in LAMELLAR_JOB_KEY (make one with `openssl rand -hex 32`); for a job on one \
             host, set MASTER_ADDR to 127.0.0.1"
        ))),
        _ => Ok(addresses),
    }
}

pub(super) fn to_listen_on(host: &Host, has_key: bool) -> Result<IpAddr> {
    match host {
        // How a name resolves here says nothing about other hosts: Debian gives a host's own name
        // as 127.0.1.1. But only a job that has a key can span hosts.
        Host::Unnamed | Host::Name(_) if has_key => Ok(every_interface()),
        _ => Ok(to_dial(host, has_key)?[0]),
    }
}

fn resolve(name: &str) -> Result<Vec<IpAddr>> {
    let found = (name, 0).to_socket_addrs().cannot(format_args!("resolve MASTER_ADDR {name:?}"))?;
    let mut addresses: Vec<_> = found.map(|address| address.ip()).collect();
    // The name is this host's own, and PE 0 is on 127.0.0.1 unless it was given an address.
    if addresses.iter().any(IpAddr::is_loopback) {
        return Ok(vec![LOOPBACK]);
    }
    addresses.sort_unstable();
    addresses.dedup();
    Ok(addresses)
}

fn every_interface() -> IpAddr {
    let has_ipv6 = socket(AddressFamily::INET6, SocketType::STREAM, None).is_ok();
    if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() }
}
