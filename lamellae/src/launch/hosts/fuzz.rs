//! Reads any text as a list and as a file of hosts.

use super::{Fit, Hosts, MAX_PES};
use crate::net::fuzz_support::assert_printable;

pub(crate) fn text(text: &str) {
    for hosts in [Hosts::from_list(text), Hosts::from_lines(text)] {
        match hosts {
            Ok(hosts) => {
                assert!((1..=MAX_PES).contains(&hosts.slots()));
                for (name, _) in &hosts.slots {
                    assert_harmless(name);
                }
                assert_round_trip(&hosts);
                for n in [1, text.len(), hosts.slots()] {
                    assert_placed(&hosts, n);
                }
            }
            Err(error) => assert_printable(&error),
        }
    }
}

/// A name becomes an argument of `ssh`, which may give it to a shell.
fn assert_harmless(name: &str) {
    let host = name.rsplit('@').next().unwrap();
    assert!(!host.is_empty() && !host.starts_with('-') && !name.starts_with('-'), "{name:?}");
    assert!(name.chars().all(|sign| sign.is_ascii_alphanumeric() || "._-@:%".contains(sign)));
}

fn assert_round_trip(hosts: &Hosts) {
    let (mut list, mut file) = (String::new(), String::new());
    for (name, slots) in &hosts.slots {
        let (user, host) = name.split_at(name.rfind('@').map_or(0, |at| at + 1));
        let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
        list += &format!("{user}{open}{host}{close}:{slots},");
        file += &format!("{name} slots={slots}\n");
    }
    assert_eq!(Hosts::from_list(&list).unwrap().slots, hosts.slots);
    assert_eq!(Hosts::from_lines(&file).unwrap().slots, hosts.slots);
}

/// Every PE gets one host, and no host more than its count.
fn assert_placed(hosts: &Hosts, num_pes: usize) {
    let Ok(shares) = hosts.place(num_pes) else {
        return assert!(hosts.fit == Fit::Limit && num_pes > hosts.slots());
    };
    let (mut next, mut later) = (0, hosts.slots.iter());
    for share in shares {
        let &(_, slots) = later.find(|(name, _)| *name == share.host).unwrap();
        assert!(
            share.pes.start == next
                && slots > 0
                && (hosts.fit != Fit::Limit || share.pes.len() <= slots)
        );
        next = share.pes.end;
    }
    assert_eq!(next, num_pes);
}
