//! The limit on locked memory, under which a hardware provider fails with no word of it.

use rustix::process::{Resource, getrlimit};
use rustix::thread::{CapabilitySet, capabilities};

use super::provider_info::ProviderInfo;
use crate::contract::{Error, Result};

/// `verbs;ofi_rxm` locks more than this for its own pools.
const TOO_LITTLE: u64 = 16 << 20;

fn limit() -> Option<u64> {
    getrlimit(Resource::Memlock).current
}

/// Refuses at once what would otherwise look like a peer that does not answer.
pub(super) fn check(candidate: &ProviderInfo) -> Result<()> {
    let is_exempt =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    if candidate.has_layer("verbs") && !is_exempt && limit().is_some_and(|it| it <= TOO_LITTLE) {
        return Err(Error::config(format!(
            "{} needs 64 MiB of locked memory{}",
            candidate.provider(),
            advice()
        )));
    }
    Ok(())
}

/// The end of a message about a hardware provider's failure. It is empty if there is no limit.
pub(super) fn advice() -> String {
    let advice = |bytes| {
        format!("; a PE may lock only {} KiB: raise `ulimit -l` on every host", bytes >> 10)
    };
    limit().map(advice).unwrap_or_default()
}
