//! Chooses the libfabric provider, and decides whether `auto` uses one.

use std::ffi::c_int;
use std::fs;
use std::net::IpAddr;

use super::library::Library;
use super::provider_info::{MR_MODES, ProviderInfo, Query};
use crate::bootstrap::HostExchange;
use crate::contract::{Config, Error, Result};
use crate::control::wire;

/// The providers that drive a fabric of their own, best first.
const HARDWARE: [&str; 5] = ["cxi", "efa", "opx", "psm2", "verbs"];
const FALLBACK: &str = "tcp";

/// Where the kernel lists the devices of those providers.
const DEVICE_CLASSES: [&str; 2] = ["/sys/class/infiniband", "/sys/class/cxi"];

pub(super) fn is_hardware(candidate: &ProviderInfo) -> bool {
    HARDWARE.iter().any(|name| candidate.has_layer(name))
}

/// The provider that `config` names, or else the best. The job's sockets use `address`.
pub(super) fn choose(config: &Config, address: IpAddr, mr_mode: c_int) -> Result<ProviderInfo> {
    let library = Library::get()?;
    let find = |name| find_provider(library, name, Some(address), mr_mode);
    let named = config.ofi_provider.as_deref();
    let found = match named {
        Some(name) => find(name),
        None if address.is_loopback() => find(FALLBACK),
        None => HARDWARE.into_iter().chain([FALLBACK]).find_map(find),
    };
    let problem = match (found, named) {
        (Some(candidate), _) if address.is_loopback() || !candidate.has_layer("shm") => {
            return Ok(candidate);
        }
        (Some(_), _) => "LAMELLAR_OFI_PROVIDER is \"shm\", but the job spans hosts".into(),
        (None, Some(name)) => {
            format!("LAMELLAR_OFI_PROVIDER is {name:?}, which cannot serve {address}")
        }
        (None, None) => format!("neither a hardware provider nor `tcp` can serve {address}"),
    };
    let message = format!("{problem}; libfabric {} has {}", library.version, providers(library));
    Err(Error::config(message))
}

fn find_provider(
    library: &'static Library,
    provider: &str,
    address: Option<IpAddr>,
    mr_mode: c_int,
) -> Option<ProviderInfo> {
    let find = |provider, has_atomics| {
        first_for(
            library,
            Query { provider: Some(provider), source: None, has_atomics, mr_mode },
            address,
        )
    };
    // Asking `tcp` for atomics brings `ofi_rxm`, which doubles the system calls of each message.
    let native = if library.version.is_before(1, 18) { "net" } else { FALLBACK };
    if provider == FALLBACK
        && !library.version.is_before(1, 17)
        && let Some(candidate) =
            find(native, false).filter(|candidate| candidate.provider() == native)
    {
        return Some(candidate);
    }
    find(provider, true).or_else(|| find(provider, false))
}

/// The first answer to `query` that can serve `address`.
fn first_for(
    library: &'static Library,
    query: Query<'_>,
    address: Option<IpAddr>,
) -> Option<ProviderInfo> {
    let mut candidates = query.run(library).into_iter();
    let first = candidates.next()?;
    if !first.uses_ip() || first.source() == address {
        Some(first)
    } else if is_hardware(&first) {
        // A fabric's interface need not be the one that the job's sockets use.
        candidates.find(|candidate| candidate.source() == address).or(Some(first))
    } else {
        let pinned = Query { source: address, ..query }.run(library);
        pinned.into_iter().find(|candidate| candidate.source() == address)
    }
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

/// This host's best hardware provider. Without a device, the library is not even loaded.
fn hardware() -> Option<ProviderInfo> {
    let has_device = |class| fs::read_dir(class).is_ok_and(|mut list| list.next().is_some());
    let library = DEVICE_CLASSES.into_iter().any(has_device).then(Library::get)?.ok()?;
    HARDWARE.into_iter().find_map(|name| find_provider(library, name, None, MR_MODES))
}

/// Whether some PE names a provider, or all have the same hardware one. Collective.
pub(crate) fn is_preferred(exchange: &HostExchange<'_>) -> Result<bool> {
    let is_named = exchange.config.ofi_provider.is_some();
    let provider = exchange.first_beyond_loopback().and_then(|_| hardware());
    let provider = provider.map(|candidate| candidate.provider()).unwrap_or_default();
    let mine = wire::encode(&[is_named.into()], &[provider.as_bytes()]);
    let all = exchange.gather(Ok(mine), |fields| Some((fields.number()? != 0, fields.text()?)))?;
    Ok(all.iter().any(|(is_named, _)| *is_named)
        || !provider.is_empty() && all.iter().all(|(_, theirs)| *theirs == provider))
}

/// Loads libfabric, and describes it, its providers, and which would be used and why.
pub(crate) fn describe(config: &Config) -> String {
    let library = match Library::get() {
        Ok(library) => library,
        Err(error) => return format!("libfabric: missing. {error}"),
    };
    let choice = match (&config.ofi_provider, hardware()) {
        (None, Some(candidate)) => format!(
            "`ofi` would use {} on {} between hosts, since that is a hardware fabric. So would \
             `auto`, if every host has it.",
            candidate.provider(),
            candidate.device()
        ),
        (named, _) => match choose(config, [127, 0, 0, 1].into(), MR_MODES) {
            Ok(candidate) if named.is_some() => format!(
                "`ofi` would use {}, since LAMELLAR_OFI_PROVIDER names it. So would `auto` \
                 between hosts.",
                candidate.provider()
            ),
            Ok(candidate) => format!(
                "`ofi` would use {}, since there is no hardware fabric. `auto` would not use `ofi`.",
                candidate.provider()
            ),
            Err(error) => format!("`ofi` would fail: {error}"),
        },
    };
    format!("libfabric: {}\nproviders: {}\n{choice}", library.version, providers(library))
}
