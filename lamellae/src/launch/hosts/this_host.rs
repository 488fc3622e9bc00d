//! The names of this host. None is looked up in DNS, which could take seconds for each entry of a list.

use std::fs;
use std::net::IpAddr;

use crate::net::interface::Interface;

pub(in crate::launch) struct ThisHost {
    /// The kernel's, in lower case.
    name: String,
    addresses: Vec<IpAddr>,
    /// From `/etc/hosts`.
    aliases: Vec<String>,
}

impl ThisHost {
    pub(crate) fn new() -> Self {
        let addresses = Interface::list().unwrap_or_default().iter().map(|it| it.address).collect();
        let name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        Self::of(&name, addresses, &fs::read_to_string("/etc/hosts").unwrap_or_default())
    }

    fn of(name: &str, addresses: Vec<IpAddr>, hosts_file: &str) -> Self {
        let mut host = Self { name: name.to_ascii_lowercase(), addresses, aliases: Vec::new() };
        for line in hosts_file.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            if words.next().is_some_and(|address| host.has_address(address)) {
                host.aliases.extend(words.map(str::to_ascii_lowercase));
            }
        }
        host
    }

    fn has_address(&self, text: &str) -> bool {
        text.parse()
            .is_ok_and(|address: IpAddr| address.is_loopback() || self.addresses.contains(&address))
    }

    /// `name` is in lower case. One with a user is never this host's.
    pub(crate) fn is_called(&self, name: &str) -> bool {
        let is_short_for =
            |short: &str, full: &str| full.split_once('.').is_some_and(|it| it.0 == short);
        ["localhost", &self.name].contains(&name)
            || self.has_address(name)
            || self.aliases.iter().any(|alias| alias == name)
            || is_short_for(name, &self.name)
            || is_short_for(&self.name, name)
    }
}

#[test]
fn every_name_of_a_host_is_known_and_no_other() {
    let hosts_file = "192.0.2.1 n1-ib # fast\n192.0.2.2 n2\n127.0.1.1 Laptop";
    let host = |name| ThisHost::of(name, vec![[192, 0, 2, 1].into()], hosts_file);
    for name in
        ["localhost", "127.0.0.2", "::1", "192.0.2.1", "n1", "n1.example.org", "n1-ib", "laptop"]
    {
        assert!(host("N1").is_called(name) && host("n1.example.org").is_called(name), "{name}");
    }
    for name in ["n2", "n10", "192.0.2.2", "ada@n1", "n1.example.com", "fast"] {
        assert!(!host("n1.example.org").is_called(name), "{name}");
    }
}
