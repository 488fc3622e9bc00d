//! The first gather of a job, in which the PEs learn each other's hosts.

use std::collections::HashSet;
use std::net::IpAddr;

use crate::contract::{Bootstrap, Config, Context, Error, Result, machine_id};
use crate::control::{Fields, wire};
use crate::net::interface::{self, Interface};
use crate::sys::random;

pub(crate) struct HostExchange<'a> {
    pub(crate) job: &'a dyn Bootstrap,
    pub(crate) config: &'a Config,
    /// Random bytes from PE 0, so that no two jobs derive the same key.
    pub(crate) salt: Vec<u8>,
    entries: Vec<Entry>,
}

struct Entry {
    machine: u64,
    host: u64,
}

impl<'a> HostExchange<'a> {
    /// Collective. It fails unless all PEs ask for the same `backend`.
    pub(crate) fn run(job: &'a dyn Bootstrap, config: &'a Config, backend: &str) -> Result<Self> {
        let salt = random::bytes::<32>().cannot("make a job key")?;
        let salt = if job.my_pe() == 0 { &salt[..] } else { &[] };
        let mine =
            wire::encode(&[machine_id(), config.host_id(job.my_pe())], &[backend.as_bytes(), salt]);
        let mut exchange = Self { job, config, salt: Vec::new(), entries: Vec::new() };
        let answers = exchange.gather(Ok(mine), |fields| {
            let entry = Entry { machine: fields.number()?, host: fields.number()? };
            Some((entry, fields.text()?, fields.bytes()?.to_vec()))
        })?;
        if let Some(pe) = answers.iter().position(|answer| answer.1 != answers[0].1) {
            let (first, other) = (&answers[0].1, &answers[pe].1);
            let message = format!(
                "LAMELLAR_BACKEND must agree, but is {first} on PE 0 and {other} on PE {pe}"
            );
            return Err(Error::config(message).with_pe(pe));
        }
        exchange.salt.clone_from(&answers[0].2);
        exchange.entries = answers.into_iter().map(|answer| answer.0).collect();
        Ok(exchange)
    }

    /// Gathers and parses every PE's `mine`. If any PE gives an error, all return the first.
    pub(crate) fn gather<T>(
        &self,
        mine: Result<Vec<u8>>,
        parse: impl Fn(&mut Fields<'_>) -> Option<T>,
    ) -> Result<Vec<T>> {
        let mut parsed = Vec::new();
        self.gather_each(mine, &mut |fields| parse(fields).map(|answer| parsed.push(answer)))?;
        Ok(parsed)
    }

    fn gather_each(
        &self,
        mine: Result<Vec<u8>>,
        accept: &mut dyn FnMut(&mut Fields<'_>) -> Option<()>,
    ) -> Result<()> {
        let (failure, body) = match mine {
            Ok(body) => (String::new(), body),
            Err(error) => (error.to_string(), Vec::new()),
        };
        let mine = [wire::encode(&[], &[failure.as_bytes()]), body].concat();
        for (pe, answer) in
            self.job.all_gather(&mine, self.config.start_timeout)?.iter().enumerate()
        {
            let mut fields = Fields(answer);
            let message = match fields.text() {
                Some(failure) if !failure.is_empty() => format!("PE {pe}: {failure}"),
                _ if accept(&mut fields).is_some() => continue,
                _ => format!("PE {pe} runs a different version of Lamellar"),
            };
            return Err(Error::config(message).with_pe(pe));
        }
        Ok(())
    }

    /// Returns `outcome`, unless it is an error on any PE. Collective.
    pub(crate) fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        self.gather(outcome.as_ref().map(|_| Vec::new()).map_err(Error::clone), |_| Some(()))?;
        outcome
    }

    /// The PEs on this one's host, in order.
    pub(crate) fn neighbours(&self) -> Vec<usize> {
        let host = self.entries[self.job.my_pe()].host;
        (0..self.entries.len()).filter(|&pe| self.entries[pe].host == host).collect()
    }

    /// A PE on another host than PE 0's, if there is one.
    pub(crate) fn first_on_second_host(&self) -> Option<usize> {
        self.entries.iter().position(|entry| entry.host != self.entries[0].host)
    }

    /// Whether no two PEs share a host.
    pub(crate) fn has_no_neighbours(&self) -> bool {
        let hosts: HashSet<_> = self.entries.iter().map(|entry| entry.host).collect();
        hosts.len() == self.entries.len()
    }

    /// A PE that this one cannot reach over loopback, if there is one.
    pub(crate) fn first_beyond_loopback(&self) -> Option<usize> {
        let machine = self.entries[self.job.my_pe()].machine;
        self.entries.iter().position(|entry| entry.machine != machine)
    }

    /// The address at which the other PEs should reach this one. Collective.
    pub(crate) fn choose_address(&self) -> Result<IpAddr> {
        let mine = Interface::list();
        let listed = mine.as_ref().map_err(Error::clone).map(|mine| {
            let addresses: Vec<_> = mine.iter().map(|one| one.address.to_string()).collect();
            wire::encode(&[], &[addresses.join(" ").as_bytes()])
        });
        let lists = self.gather(listed, |fields| fields.text())?;
        let peer: Option<Vec<IpAddr>> = self
            .first_beyond_loopback()
            .map(|pe| lists[pe].split(' ').filter_map(|address| address.parse().ok()).collect());
        let wanted = self.config.interface.as_deref();
        self.agree(interface::choose(&mine?, wanted, peer.as_deref(), interface::source_towards))
    }
}
