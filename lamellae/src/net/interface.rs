//! Chooses the address at which other hosts can reach this one.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use if_addrs::IfAddr;

use crate::contract::{Context, Error, Result};

/// Bridges to a host's own containers and virtual machines, which seldom lead to another host.
const PRIVATE_BRIDGES: [&str; 7] = ["docker", "br-", "virbr", "podman", "cni", "lxc", "lxd"];

/// One address of one network interface.
pub(crate) struct Interface {
    pub(crate) name: String,
    pub(crate) address: IpAddr,
    prefix_len: u8,
    /// May still be `false` for a moment after the link has begun to work.
    is_running: bool,
}

impl Interface {
    /// Leaves out IPv6 link-local addresses, which mean nothing without their interface.
    pub(crate) fn list() -> Result<Vec<Self>> {
        let all = if_addrs::get_if_addrs().cannot("list the network interfaces")?;
        let describe = |one: if_addrs::Interface| {
            let prefix_len = match &one.addr {
                IfAddr::V4(v4) => v4.prefixlen,
                IfAddr::V6(v6) if v6.ip.is_unicast_link_local() => return None,
                IfAddr::V6(v6) => v6.prefixlen,
            };
            let (address, is_running) = (one.ip(), one.is_oper_up());
            Some(Self { name: one.name, address, prefix_len, is_running })
        };
        Ok(all.into_iter().filter_map(describe).collect())
    }

    #[cfg(test)]
    pub(crate) fn new(address: IpAddr, prefix_len: u8) -> Self {
        Self { name: String::new(), address, prefix_len, is_running: true }
    }

    pub(crate) fn shares_subnet_with(&self, other: IpAddr) -> bool {
        let common_bits = match (self.address, other) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.prefix_len.into()
    }
}

pub(crate) fn describe(interfaces: &[Interface]) -> String {
    let each = interfaces.iter().map(|one| format!("{} ({})", one.name, one.address));
    each.collect::<Vec<_>>().join(", ")
}

/// The address that the kernel would send from. Connecting a UDP socket sends nothing.
pub(crate) fn source_towards(peer: IpAddr) -> Option<IpAddr> {
    let any: IpAddr =
        if peer.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0)).ok()?;
    socket.connect((peer, 9)).ok()?;
    socket.local_addr().ok().map(|address| address.ip())
}

/// Picks one of `mine`. `wanted` is an interface's name or address. `peer` has the addresses of
/// some other host of the job; with none, the choice is loopback whatever is wanted.
pub(crate) fn choose(
    mine: &[Interface],
    wanted: Option<&str>,
    peer: Option<&[IpAddr]>,
    source_towards: fn(IpAddr) -> Option<IpAddr>,
) -> Result<IpAddr> {
    let refuse =
        |problem: &str| Error::config(format!("{problem}; this host has {}", describe(mine)));
    let is_wanted = |one: &&Interface| {
        wanted.is_none_or(|text| {
            one.name.eq_ignore_ascii_case(text) || text.parse() == Ok(one.address)
        })
    };
    if let Some(text) = wanted.filter(|_| !mine.iter().any(|one| is_wanted(&one))) {
        return Err(refuse(&format!("LAMELLAR_INTERFACE is {text:?}, which is no interface")));
    }
    let Some(peer) = peer else {
        let loopback = mine.iter().filter(|one| one.address.is_loopback());
        let best = loopback.min_by_key(|one| (!is_wanted(one), one.address.is_ipv6()));
        return best.map(|one| one.address).ok_or_else(|| refuse("loopback is down"));
    };

    // An address that both hosts have, as `lo` and `docker0` do, leads each to itself.
    let is_mine = |address: &IpAddr| mine.iter().any(|one| one.address == *address);
    let targets: Vec<_> = peer.iter().copied().filter(|address| !is_mine(address)).collect();
    let sources: Vec<_> = targets.iter().filter_map(|&target| source_towards(target)).collect();
    let rank = |one: &&Interface| {
        (
            PRIVATE_BRIDGES.iter().any(|prefix| one.name.starts_with(prefix)),
            !one.is_running,
            !targets.iter().any(|&target| one.shares_subnet_with(target)),
            !sources.contains(&one.address),
            one.address.is_ipv6(),
        )
    };
    let usable =
        mine.iter().filter(|one| !one.address.is_loopback() && !peer.contains(&one.address));
    usable.filter(is_wanted).min_by_key(rank).map(|one| one.address).ok_or_else(|| match wanted {
        Some(text) => {
            refuse(&format!("LAMELLAR_INTERFACE is {text:?}, which other hosts cannot reach"))
        }
        None => refuse("the job spans hosts, but no interface leads to the others"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Interface> {
        let interface = |(name, address, prefix_len): (&str, &str, u8)| Interface {
            name: name.into(),
            address: address.parse().unwrap(),
            prefix_len,
            is_running: name != "unplugged",
        };
        [
            ("lo", "127.0.0.1", 8),
            ("lo", "::1", 128),
            ("docker0", "172.17.0.1", 16),
            ("unplugged", "192.0.2.9", 24),
            ("mgmt", "203.0.113.4", 24),
            ("eth0", "2001:db8::4", 64),
            ("eth0", "192.0.2.4", 24),
        ]
        .map(interface)
        .into()
    }

    /// The default route goes through `eth0`.
    fn choice(wanted: Option<&str>, peer: Option<&str>) -> Result<String, String> {
        let peer: Option<Vec<IpAddr>> =
            peer.map(|list| list.split(' ').map(|address| address.parse().unwrap()).collect());
        let route = |target: IpAddr| target.is_ipv4().then(|| [192, 0, 2, 4].into());
        let chosen = choose(&host(), wanted, peer.as_deref(), route);
        chosen.map(|address| address.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_interface_that_leads_to_the_peers_wins() {
        for (peer, expected) in [
            ("127.0.0.1 172.17.0.1 192.0.2.5", "192.0.2.4"),
            ("127.0.1.1 172.17.0.9 198.51.100.7", "192.0.2.4"),
            ("127.0.0.1 203.0.113.5", "203.0.113.4"),
            ("::1 2001:db8::5", "2001:db8::4"),
        ] {
            assert_eq!(choice(None, Some(peer)).unwrap(), expected, "{peer}");
        }
    }

    #[test]
    fn a_job_on_one_host_stays_on_loopback() {
        assert_eq!(choice(None, None).unwrap(), "127.0.0.1");
        assert_eq!(choice(Some("eth0"), None).unwrap(), "127.0.0.1");
        assert_eq!(choice(Some("::1"), None).unwrap(), "::1");
    }

    #[test]
    fn a_named_interface_is_used_or_refused() {
        let peer = Some("127.0.0.1 192.0.2.5");
        assert_eq!(choice(Some("mgmt"), peer).unwrap(), "203.0.113.4");
        assert_eq!(choice(Some("2001:db8::4"), peer).unwrap(), "2001:db8::4");
        for (name, problem) in [("ib9", "no interface"), ("lo", "cannot reach")] {
            let refusal = choice(Some(name), peer).unwrap_err();
            assert!(refusal.contains(problem) && refusal.contains("eth0 (192.0.2.4)"), "{refusal}");
        }
    }
}
