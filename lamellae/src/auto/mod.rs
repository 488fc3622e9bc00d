//! The quickest way between each two PEs: shared memory within a host, and the network between.

mod hybrid;
mod wake_bridge;

use crate::bootstrap::HostExchange;
use crate::contract::{Bootstrap, Config, ForkGuard, Lamellae, MpiUse, Result};
use crate::net::interface::{self, Interface};
use crate::transports::mpi::Mpi;
use crate::transports::ofi::{self, Ofi};
use crate::transports::tcp::Tcp;
use crate::transports::{Network, shmem};
use hybrid::Hybrid;

/// Joins the other PEs of `job`. Collective.
///
/// The network is [`ofi`] if a provider is named or a hardware one works on every PE. Otherwise it is
/// [`mpi`](crate::mpi) if `job` can carry that, and else [`tcp`](crate::tcp). With
/// [`MpiUse::Always`] it is `mpi`.
///
/// ```
/// use lamellae::{Config, auto, bootstrap};
///
/// let transport = auto::connect(&bootstrap::Alone, &Config::default())?;
/// assert_eq!((transport.name(), transport.num_pes()), ("shmem", 1));
/// # Ok::<(), lamellae::Error>(())
/// ```
///
/// # Errors
/// Those of the transports that it picks.
pub fn connect(job: &dyn Bootstrap, config: &Config) -> Result<Box<dyn Lamellae>> {
    let needs_mpi = config.mpi == MpiUse::Always;
    let exchange = HostExchange::run(job, config, if needs_mpi { "mpi" } else { "auto" })?;
    if needs_mpi {
        Mpi::check(job)?;
    }
    if exchange.first_on_second_host().is_none() {
        return Ok(Box::new(ForkGuard::new(shmem::connect_neighbours(&exchange)?)));
    }
    let has_mpi = Mpi::check(job).is_ok();
    let fallback = if has_mpi { "mpi between hosts" } else { "tcp between hosts" };
    let ofi = if needs_mpi { None } else { Ofi::connect_best(&exchange, fallback)? };
    let network: Box<dyn Network> = match ofi {
        Some(ofi) => Box::new(ofi),
        None if has_mpi => Box::new(Mpi::connect(&exchange)?),
        None => Box::new(Tcp::connect(&exchange)?),
    };
    if exchange.has_no_neighbours() {
        return Ok(Box::new(ForkGuard::new(network)));
    }
    let hybrid =
        Hybrid::new(shmem::connect_neighbours(&exchange)?, exchange.neighbours(), network)?;
    Ok(Box::new(ForkGuard::new(hybrid)))
}

/// Some lines that say which transports [`connect`] would use on this host, and why.
#[doc(hidden)] // Not stable: only for `lamrun --info`.
pub fn describe(config: &Config) -> String {
    let interfaces = Interface::list().and_then(|all| {
        // This only checks the name, since the choice depends on the other hosts.
        interface::choose(&all, config.interface.as_deref(), None, |_| None)?;
        Ok(interface::describe(&all))
    });
    let choice = match &config.interface {
        Some(wanted) => format!("{wanted}, since LAMELLAR_INTERFACE names it"),
        None => "the one that leads to the other hosts".into(),
    };
    let interfaces = match interfaces {
        Ok(all) => format!(
            "interfaces: {all}\nA job on one host would use loopback, and any other {choice}."
        ),
        Err(error) => format!("interfaces: {error}"),
    };
    let backends = "`auto` would use `local` for one PE, `shmem` within a host, and `tcp` between hosts \
                    unless it can use `ofi`, or `mpi` under an MPI's launcher.";
    format!("{backends}\n{interfaces}\n{}", ofi::describe(config))
}
