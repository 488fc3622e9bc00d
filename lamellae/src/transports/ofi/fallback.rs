//! Tries the hardware providers in turn. That libfabric lists one does not show that it works.

use std::io::{self, Write};

use super::choice::{self, HARDWARE, NO_PROVIDER, SOFTWARE};
use super::startup::Fabric;
use crate::bootstrap::HostExchange;
use crate::contract::{ErrorKind, Result};
use crate::control::wire;

/// What a PE has, or has been told.
struct Offer {
    /// Empty unless `LAMELLAR_OFI_PROVIDER` is set.
    named: String,
    hardware: String,
    /// Why its device has no provider, if so.
    problem: String,
}

/// Opens the provider that is named, or else the best hardware one that works on all PEs. Collective.
///
/// With `None` the caller uses its `fallback`. If hardware has been passed over, PE 0 says why.
pub(super) fn open_best(exchange: &HostExchange<'_>, fallback: &str) -> Result<Option<Fabric>> {
    let named = exchange.config.ofi_provider.as_deref();
    let (found, problem) = match named.map_or_else(choice::hardware, |_| Ok(Vec::new())) {
        Ok(found) => (found.join(" "), String::new()),
        Err(error) => (String::new(), error.to_string()),
    };
    let mine = wire::encode(&[], &[named.unwrap_or_default(), &found, &problem].map(str::as_bytes));
    let offers = exchange.gather(Ok(mine), |fields| {
        Some(Offer { named: fields.text()?, hardware: fields.text()?, problem: fields.text()? })
    })?;
    if offers.iter().any(|offer| offer.named == NO_PROVIDER) {
        return Ok(None);
    }
    if offers.iter().any(|offer| !offer.named.is_empty()) {
        return Fabric::open(exchange, named.unwrap_or(SOFTWARE)).map(Some);
    }
    let (opened, reasons) = first_that_works(&offers, |provider| Fabric::open(exchange, provider))?;
    if !reasons.is_empty() && exchange.job.my_pe() == 0 {
        let chosen = opened.as_ref().map_or(fallback, |fabric| &fabric.provider);
        let line = format!(
            "lamellar: using {chosen}, since {} (with LAMELLAR_OFI_PROVIDER={NO_PROVIDER}, no hardware is tried)\n",
            reasons.join(", and ")
        );
        let _ = io::stderr().write_all(line.as_bytes());
    }
    Ok(opened)
}

/// Also gives the reasons for passing over better ones. `open` must fail on all PEs or on none.
fn first_that_works<T>(
    offers: &[Offer],
    mut open: impl FnMut(&str) -> Result<T>,
) -> Result<(Option<T>, Vec<String>)> {
    if let Some(pe) = offers.iter().position(|offer| !offer.problem.is_empty()) {
        return Ok((None, vec![format!("PE {pe} has an RDMA device, but {}", offers[pe].problem)]));
    }
    let mut reasons = Vec::new();
    for provider in HARDWARE {
        let has_it = |offer: &Offer| offer.hardware.split(' ').any(|name| name == provider);
        match offers.iter().position(|offer| !has_it(offer)) {
            Some(pe) if offers.iter().any(has_it) => {
                reasons.push(format!("PE {pe} has no {provider}"))
            }
            Some(_) => {}
            None => match open(provider) {
                Ok(opened) => return Ok((Some(opened), reasons)),
                Err(error) if error.kind() == ErrorKind::Config => {
                    reasons.push(format!("{provider} has failed: {error}"));
                }
                Err(error) => return Err(error),
            },
        }
    }
    Ok((None, reasons))
}

#[test]
fn each_provider_that_all_have_is_tried_and_the_others_are_explained() {
    let offers = ["cxi efa verbs", "efa verbs"].map(|hardware| Offer {
        named: String::new(),
        hardware: hardware.into(),
        problem: String::new(),
    });
    let outcome = |working: &str, kind| {
        let open = |provider: &str| match provider == working {
            true => Ok(provider.to_owned()),
            false => Err(crate::Error::new(kind, "no service")),
        };
        first_that_works(&offers, open)
            .map(|(opened, reasons)| format!("{opened:?}: {}", reasons.join("; ")))
    };
    let passed_over = "PE 1 has no cxi; efa has failed: no service";
    assert_eq!(outcome("verbs", ErrorKind::Config), Ok(format!("Some(\"verbs\"): {passed_over}")));
    assert_eq!(
        outcome("", ErrorKind::Config),
        Ok(format!("None: {passed_over}; verbs has failed: no service"))
    );
    assert!(
        outcome("verbs", ErrorKind::PeerFailed).is_err(),
        "a job that has lost a PE cannot try again"
    );
}
