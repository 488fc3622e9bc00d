//! The hosts that a job may use, and which PEs go where. It does no I/O.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod syntax;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::ops::Range;

use super::MAX_PES;
use crate::contract::{Error, Result};

/// Hosts in order, each with room for a number of PEs: its slots.
///
/// A host with no count has one slot, and one that is named again gains the slots of that entry.
///
/// ```
/// use lamellae::launch::Hosts;
///
/// let hosts = Hosts::from_list("a:2,b,b")?;
/// assert_eq!(hosts.slots(), 4);
/// assert_eq!(hosts, Hosts::from_lines("a slots=2\nb:2 # the new one\n")?);
/// # Ok::<(), lamellae::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hosts {
    slots: Vec<(String, usize)>,
    /// Whether any entry gave a count. If none did, the slots are proportions and no limit.
    counted: bool,
}

/// The PEs of one host.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub(super) host: String,
    pub(super) pes: Range<usize>,
}

impl Share {
    pub(super) fn is_local(&self) -> bool {
        self.host == "localhost"
    }
}

impl Hosts {
    /// Parses entries between commas, as in `a:2,user@b,[2001:db8::1]:4`.
    ///
    /// # Errors
    /// Names the first bad entry, or says that there is no slot.
    pub fn from_list(list: &str) -> Result<Self> {
        Self::from_entries("entry", list.split(','))
    }

    /// Parses the text of a host file: `host`, `host:N` or `host slots=N` on each line, with
    /// comments after `#`.
    ///
    /// # Errors
    /// Names the first bad line, or says that there is no slot.
    pub fn from_lines(text: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        Self::from_entries("line", lines.map(|line| line.split('#').next().unwrap_or_default()))
    }

    /// The slots of all hosts together.
    pub fn slots(&self) -> usize {
        self.slots.iter().map(|(_, slots)| slots).sum()
    }

    fn from_entries<'a>(unit: &str, entries: impl Iterator<Item = &'a str>) -> Result<Self> {
        let mut hosts = Self { slots: Vec::new(), counted: false };
        let (mut positions, mut total) = (HashMap::new(), 0);
        for (index, text) in entries.map(str::trim).enumerate().filter(|(_, t)| !t.is_empty()) {
            let refuse = |why| Error::config(format!("{unit} {}: {why}", index + 1));
            let entry = syntax::parse(text).map_err(refuse)?;
            let slots = entry.slots.unwrap_or(1);
            total += slots;
            if total > MAX_PES {
                return Err(refuse(format!("that makes more than {MAX_PES} slots")));
            }
            let position = *positions.entry(entry.name.clone()).or_insert_with(|| {
                hosts.slots.push((entry.name, 0));
                hosts.slots.len() - 1
            });
            hosts.slots[position].1 += slots;
            hosts.counted |= entry.slots.is_some();
        }
        if total == 0 {
            return Err(Error::config("there is no host with a slot"));
        }
        Ok(hosts)
    }

    /// Fills the hosts in order, each with consecutive PEs. Leaves out those that get none.
    pub(super) fn place(&self, num_pes: usize) -> Result<Vec<Share>> {
        let total = self.slots();
        if num_pes > total && self.counted {
            let message = format!("{num_pes} PEs do not fit in the {total} slots of the hosts");
            return Err(Error::config(message));
        }
        let (rounds, mut rest, mut next) = (num_pes / total, num_pes % total, 0);
        let shares = self.slots.iter().map(|(host, slots)| {
            let (first, extra) = (next, rest.min(*slots));
            rest -= extra;
            next += rounds * slots + extra;
            Share { host: host.clone(), pes: first..next }
        });
        Ok(shares.filter(|share| !share.pes.is_empty()).collect())
    }
}
