//! Finds libfabric's providers on this host, and chooses among a provider's cards.

use std::ffi::c_int;
use std::fs;
use std::net::IpAddr;

use super::library::Library;
use super::provider_info::{MR_MODES, ProviderInfo, Query};
use crate::contract::{Config, Error, Result};
use crate::net::interface::Interface;

/// The providers that drive a fabric of their own, best first.
pub(super) const HARDWARE: [&str; 5] = ["cxi", "efa", "opx", "psm2", "verbs"];
pub(super) const SOFTWARE: &str = "tcp";
/// The value of `LAMELLAR_OFI_PROVIDER` that keeps `auto` from libfabric.
pub(super) const NO_PROVIDER: &str = "none";
/// A layer that its manual calls unfinished, and on which jobs hang. It is used only by name.
const UNFINISHED: &str = "ofi_rxd";

/// Where the kernel lists the devices of those providers.
const DEVICE_CLASSES: [&str; 2] = ["/sys/class/infiniband", "/sys/class/cxi"];

pub(super) fn is_hardware(candidate: &ProviderInfo) -> bool {
    HARDWARE.iter().any(|name| candidate.has_layer(name))
}

/// Where a PE is, which decides its card.
#[derive(Clone, Copy, Default)]
pub(super) struct Placement {
    /// That of the job's sockets.
    pub(super) address: Option<IpAddr>,
    /// The address of the interface that the user has named.
    pub(super) named: Option<IpAddr>,
    pub(super) rank_on_host: usize,
}

pub(super) fn choose(provider: &str, placement: Placement, mr_mode: c_int) -> Result<ProviderInfo> {
    let (library, is_local) =
        (Library::get()?, placement.address.is_none_or(|it| it.is_loopback()));
    let problem = match find_provider(library, provider, placement, mr_mode) {
        Some(candidate) if is_local || !candidate.has_layer("shm") => return Ok(candidate),
        Some(_) => "LAMELLAR_OFI_PROVIDER is \"shm\", but the job spans hosts".into(),
        None => {
            let place = placement.address.map_or("this host".into(), |it| it.to_string());
            format!("the provider {provider:?} (LAMELLAR_OFI_PROVIDER) cannot serve {place}")
        }
    };
    let message = format!("{problem}; libfabric {} has {}", library.version, providers(library));
    Err(Error::config(message))
}

fn find_provider(
    library: &'static Library,
    provider: &str,
    placement: Placement,
    mr_mode: c_int,
) -> Option<ProviderInfo> {
    let find = |provider, has_atomics| {
        best_for(
            library,
            Query { provider: Some(provider), source: None, has_atomics, mr_mode },
            placement,
        )
    };
    // Asking `tcp` for atomics brings `ofi_rxm`, which doubles the system calls of each message.
    let native = if library.version.is_before(1, 18) { "net" } else { SOFTWARE };
    if provider == SOFTWARE
        && !library.version.is_before(1, 17)
        && let Some(candidate) =
            find(native, false).filter(|candidate| candidate.provider() == native)
    {
        return Some(candidate);
    }
    find(provider, true).or_else(|| find(provider, false))
}

/// The answer to `query` that suits `placement`.
fn best_for(
    library: &'static Library,
    query: Query<'_>,
    placement: Placement,
) -> Option<ProviderInfo> {
    let is_allowed = |it: &ProviderInfo| {
        !it.has_layer(UNFINISHED) || query.provider.is_some_and(|name| name.contains(UNFINISHED))
    };
    let mut candidates = Vec::from_iter(query.run(library).into_iter().filter(is_allowed));
    let first = candidates.first()?;
    if is_hardware(first) {
        let provider = first.provider();
        candidates.retain(|candidate| candidate.provider() == provider);
        let cards = Vec::from_iter(candidates.iter().map(|it| (it.device(), it.source())));
        let chosen = choose_card(&cards, &Interface::list().unwrap_or_default(), placement);
        return Some(candidates.swap_remove(chosen));
    }
    if !first.uses_ip() || first.source() == placement.address {
        return Some(candidates.swap_remove(0));
    }
    let pinned = Query { source: placement.address, ..query }.run(library);
    pinned.into_iter().filter(is_allowed).find(|candidate| candidate.source() == placement.address)
}

/// Deals a host's PEs over the cards that are like its best: on that one's subnet, if it has an address.
/// Takes the name and the address of each offer, and gives the position of one.
fn choose_card(
    offers: &[(String, Option<IpAddr>)],
    interfaces: &[Interface],
    placement: Placement,
) -> usize {
    let with_address =
        |wanted: Option<IpAddr>| offers.iter().position(|it| wanted.is_some() && it.1 == wanted);
    if let Some(named) = with_address(placement.named) {
        return named;
    }
    // A fabric's interface need not be the one that the job's sockets use.
    let best = with_address(placement.address)
        .or_else(|| offers.iter().position(|it| it.1.is_some()))
        .unwrap_or(0);
    let interface = interfaces.iter().find(|it| Some(it.address) == offers[best].1);
    let mut cards = Vec::<usize>::new();
    for (at, (name, address)) in offers.iter().enumerate() {
        let is_alike = *address == offers[best].1
            || interface.zip(*address).is_some_and(|(it, address)| it.shares_subnet_with(address));
        if is_alike && cards.iter().all(|&card| offers[card].0 != *name) {
            cards.push(at);
        }
    }
    cards[placement.rank_on_host % cards.len()]
}

fn providers(library: &'static Library) -> String {
    let query = Query { provider: None, source: None, has_atomics: false, mr_mode: MR_MODES };
    let mut names = Vec::new();
    for info in &query.run(library) {
        if !names.contains(&info.provider()) {
            names.push(info.provider());
        }
    }
    if names.is_empty() { "no usable provider".into() } else { names.join(", ") }
}

/// Those of [`HARDWARE`] that this host has, best first. Without a device, the library is not even loaded.
///
/// # Errors
/// There is a device, and no provider for it.
pub(super) fn hardware() -> Result<Vec<&'static str>> {
    let has_device = |class| fs::read_dir(class).is_ok_and(|mut list| list.next().is_some());
    if !DEVICE_CLASSES.into_iter().any(has_device) {
        return Ok(Vec::new());
    }
    let library = Library::get()?;
    let is_there =
        |name: &&str| find_provider(library, name, Placement::default(), MR_MODES).is_some();
    let found = Vec::from_iter(HARDWARE.into_iter().filter(is_there));
    if found.is_empty() {
        let (version, others) = (library.version, providers(library));
        return Err(Error::config(format!(
            "libfabric {version} has no finished provider for it, only {others}"
        )));
    }
    Ok(found)
}

/// Loads libfabric, and describes it, its providers, and which would be used and why.
pub(crate) fn describe(config: &Config) -> String {
    let library = match Library::get() {
        Ok(library) => library,
        Err(error) => return format!("libfabric: missing. {error}"),
    };
    let placement = Placement { address: Some([127, 0, 0, 1].into()), ..Placement::default() };
    let named = config.ofi_provider.as_deref().filter(|&name| name != NO_PROVIDER);
    let best = hardware()
        .ok()
        .and_then(|found| found.first().copied())
        .filter(|_| config.ofi_provider.is_none());
    let choice = match choose(named.or(best).unwrap_or(SOFTWARE), placement, MR_MODES) {
        Ok(candidate) if named.is_some() => format!(
            "`ofi` would use {}, since LAMELLAR_OFI_PROVIDER names it. So would `auto` between hosts.",
            candidate.provider()
        ),
        Ok(candidate) if best.is_some() => format!(
            "`ofi` would use {} on {}, since that is a hardware fabric. So would `auto` between hosts, \
             if it works on all.",
            candidate.provider(),
            candidate.device()
        ),
        Ok(candidate) => format!(
            "`ofi` would use {}, since there is no hardware fabric. `auto` would not use `ofi`.",
            candidate.provider()
        ),
        Err(error) => format!("`ofi` would fail: {error}"),
    };
    format!("libfabric: {}\nproviders: {}\n{choice}", library.version, providers(library))
}

#[test]
fn pes_spread_over_the_cards_of_one_network() {
    let address = |text: &str| text.parse::<IpAddr>().ok();
    let cards_of = |offers: &[(&str, &str)], address_of_job, named| {
        let interfaces =
            Vec::from_iter(offers.iter().filter_map(|it| Some(Interface::new(address(it.1)?, 24))));
        let listed = Vec::from_iter(offers.iter().map(|it| (it.0.to_owned(), address(it.1))));
        let placement = |rank_on_host| Placement {
            address: address(address_of_job),
            named: address(named),
            rank_on_host,
        };
        [0, 1, 2].map(|rank| choose_card(&listed, &interfaces, placement(rank)))
    };
    assert_eq!(cards_of(&[("cxi0", ""), ("cxi0", ""), ("cxi1", "")], "192.0.2.1", ""), [0, 2, 0]);
    let verbs = [("bare", ""), ("a", "198.51.100.1"), ("slow", "192.0.2.1"), ("b", "198.51.100.2")];
    assert_eq!(cards_of(&verbs, "203.0.113.1", ""), [1, 3, 1]);
    assert_eq!(cards_of(&verbs, "192.0.2.1", ""), [2, 2, 2]);
    assert_eq!(cards_of(&verbs, "198.51.100.2", "198.51.100.2"), [3, 3, 3]);
}
