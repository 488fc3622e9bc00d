//! The checks that the PEs make together before they use a fabric.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::shared::Shared;
use super::state::EndpointState;
use crate::bootstrap::HostExchange;
use crate::contract::{Context, Error, Result};
use crate::sys::helper_thread;

const PAUSE: Duration = Duration::from_micros(100);

pub(super) fn check_agreement(providers: &[String]) -> Result<()> {
    let first = &providers[0];
    let Some(pe) = providers.iter().position(|other| other != first) else { return Ok(()) };
    let message = format!(
        "libfabric's provider must agree, but is {first} on PE 0 and {} on PE {pe}: set \
         LAMELLAR_OFI_PROVIDER to one that all have, such as `tcp;ofi_rxm`",
        providers[pe]
    );
    Err(Error::config(message).with_pe(pe))
}

/// Exchanges a message with the next PE. Later on, a broken fabric would look like a busy peer.
pub(super) fn ping_next(
    exchange: &HostExchange<'_>,
    shared: &Arc<Shared>,
    provider: &str,
) -> Result<()> {
    let (my_pe, start) = (exchange.job.my_pe(), Instant::now());
    let next = (my_pe + 1) % exchange.job.num_pes();
    if next == my_pe {
        return Ok(());
    }
    shared.with(|state| state.request_ack(next));
    let is_answered = |state: &mut EndpointState| {
        state.progress();
        state.is_drained()
    };
    let mut outcome = Ok(());
    while outcome.is_ok() && shared.with(is_answered) == Some(false) {
        // Time out before the other PEs' gather does, so that they receive the cause.
        if start.elapsed() > exchange.config.start_timeout / 2 {
            outcome = Err(Error::config(format!(
                "PE {next} does not answer through libfabric's provider {provider} (see to \
                 LAMELLAR_OFI_PROVIDER, LAMELLAR_INTERFACE, LAMELLAR_JOB_KEY and any firewall)"
            )));
        }
        thread::sleep(PAUSE.max(start.elapsed() / 100));
    }

    // Keep making progress, since the previous PE may still be waiting for its ack.
    let is_over = Arc::new(AtomicBool::new(false));
    let (its_shared, its_flag) = (shared.clone(), is_over.clone());
    let responder = helper_thread::spawn("lamellar-ofi", move || {
        while !its_flag.load(SeqCst) {
            its_shared.with(EndpointState::progress);
            thread::park_timeout(PAUSE.max(start.elapsed() / 100));
        }
    });
    let responder = responder.cannot("start a thread");
    let agreed = exchange.agree(outcome.and(responder.as_ref().map_err(Error::clone)).and(Ok(())));
    is_over.store(true, SeqCst);
    if let Ok(responder) = responder {
        responder.thread().unpark();
        let _ = responder.join();
    }
    agreed
}
