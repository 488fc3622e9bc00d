//! The hosts that a job may use, and which PEs go where.

mod allocation;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod ranges;
mod syntax;
#[cfg(test)]
mod tests;
#[cfg(feature = "remote-hosts")]
mod this_host;

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::ops::Range;

pub use allocation::Allocation;
#[cfg(feature = "remote-hosts")]
pub(super) use this_host::ThisHost;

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
    fit: Fit,
    /// The one that is this host, and needs no agent.
    local: Option<String>,
}

/// What slots mean to a job that has more or fewer PEs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fit {
    /// Hosts are filled in order, and take no more.
    Limit,
    /// Hosts are filled in order, and then again.
    Repeat,
    /// Every host gets its proportion, since the user has paid for all.
    Spread,
}

/// The PEs of one host.
#[derive(Clone, Debug)]
pub(super) struct Share {
    pub(super) host: String,
    pub(super) pes: Range<usize>,
    pub(super) is_local: bool,
}

impl Hosts {
    /// Parses entries between commas, as in `a:2,user@b,n[01-16]:4,[2001:db8::1]:4`.
    ///
    /// # Errors
    /// Names the first bad entry, or says that there is no slot.
    pub fn from_list(list: &str) -> Result<Self> {
        Self::from_entries("entry", &mut ranges::split_list(list))
    }

    /// Parses the text of a host file: `host`, `host:N` or `host slots=N` on each line, with
    /// comments after `#`.
    ///
    /// # Errors
    /// Names the first bad line, or says that there is no slot.
    pub fn from_lines(text: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        Self::from_entries(
            "line",
            &mut lines.map(|line| line.split('#').next().unwrap_or_default()),
        )
    }

    /// The slots of all hosts together.
    pub fn slots(&self) -> usize {
        self.slots.iter().map(|(_, slots)| slots).sum()
    }

    /// The same hosts, with so many slots each.
    #[must_use]
    pub fn with_slots(mut self, slots: NonZeroUsize) -> Self {
        self.slots.retain(|(_, slots)| *slots > 0);
        for entry in &mut self.slots {
            entry.1 = slots.get().min(MAX_PES);
        }
        Self { fit: Fit::Limit, ..self }
    }

    /// The same hosts, which take more PEs than they have slots.
    #[must_use]
    pub fn oversubscribed(self) -> Self {
        Self { fit: if self.fit == Fit::Limit { Fit::Repeat } else { self.fit }, ..self }
    }

    /// Makes one entry of all that `is_local` accepts.
    pub(super) fn with_local(mut self, is_local: impl Fn(&str) -> bool) -> Self {
        let Some(first) = self.slots.iter().position(|(name, _)| is_local(name)) else {
            return self;
        };
        let others = self.slots.extract_if(first + 1.., |(name, _)| is_local(name));
        let more: usize = others.map(|(_, slots)| slots).sum();
        self.slots[first].1 += more;
        Self { local: Some(self.slots[first].0.clone()), ..self }
    }

    fn from_entries(unit: &str, entries: &mut dyn Iterator<Item = &str>) -> Result<Self> {
        let mut hosts = Self { slots: Vec::new(), fit: Fit::Repeat, local: None };
        let (mut positions, mut total) = (HashMap::new(), 0);
        for (index, text) in entries.map(str::trim).enumerate().filter(|(_, t)| !t.is_empty()) {
            let refuse = |why| Error::config(format!("{unit} {}: {why}", index + 1));
            for text in ranges::expand(text).map_err(refuse)? {
                let entry = syntax::parse(&text).map_err(refuse)?;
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
                if entry.slots.is_some() {
                    hosts.fit = Fit::Limit;
                }
            }
        }
        if total == 0 {
            return Err(Error::config("there is no host with a slot"));
        }
        Ok(hosts)
    }

    /// Gives each host consecutive PEs. Leaves out those that get none.
    pub(super) fn place(&self, num_pes: usize) -> Result<Vec<Share>> {
        let total = self.slots();
        if num_pes > total && self.fit == Fit::Limit {
            let message = format!("{num_pes} PEs do not fit in the {total} slots of the hosts");
            return Err(Error::config(message));
        }
        let (rounds, rest) = (num_pes / total, num_pes % total);
        let (mut next, mut slots_so_far) = (0, 0);
        let shares = self.slots.iter().map(|(host, slots)| {
            slots_so_far += slots;
            let extra = match self.fit {
                Fit::Spread => (rest * slots_so_far).div_ceil(total),
                Fit::Limit | Fit::Repeat => rest.min(slots_so_far),
            };
            let first = std::mem::replace(&mut next, rounds * slots_so_far + extra);
            Share {
                host: host.clone(),
                pes: first..next,
                is_local: self.local.as_ref() == Some(host),
            }
        });
        Ok(shares.filter(|share| !share.pes.is_empty()).collect())
    }
}
