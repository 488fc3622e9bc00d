//! Opens a provider on all PEs, and checks that it carries a message.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use super::choice::{Placement, choose, is_hardware};
use super::endpoint::Endpoint;
use super::memlock;
use super::provider_info::MR_MODES;
use super::shared::Shared;
use super::state::{EndpointState, RECEIVES};
use crate::bootstrap::HostExchange;
use crate::contract::{Context, Departure, Error, Result};
use crate::control::wire;
use crate::net::JobKey;
use crate::sys::helper_thread;

const PAUSE: Duration = Duration::from_micros(100);

/// An endpoint that has reached its next peer, as has every other PE's.
pub(super) struct Fabric {
    pub(super) provider: String,
    pub(super) is_hardware: bool,
    pub(super) has_atomics: bool,
    /// That of the job's sockets.
    pub(super) address: IpAddr,
    pub(super) shared: Arc<Shared>,
}

impl Fabric {
    /// Fails on all PEs or on none. Collective.
    pub(super) fn open(exchange: &HostExchange<'_>, provider: &str) -> Result<Self> {
        Self::open_with(exchange, provider, MR_MODES, |_| {})
    }

    /// Offers the provider `mr_mode`, and lets `adjust` see the endpoint before it is used.
    pub(super) fn open_with(
        exchange: &HostExchange<'_>,
        provider: &str,
        mr_mode: i32,
        adjust: impl FnOnce(&mut Endpoint),
    ) -> Result<Self> {
        let (my_pe, num_pes, config) =
            (exchange.job.my_pe(), exchange.job.num_pes(), exchange.config);
        let address = exchange.choose_address()?;
        let placement = Placement {
            address: Some(address),
            named: config.interface.as_ref().map(|_| address),
            rank_on_host: exchange.neighbours().partition_point(|&pe| pe < my_pe),
        };
        let opened = choose(provider, placement, mr_mode).and_then(|candidate| {
            memlock::check(&candidate)?;
            Ok((Endpoint::open(&candidate, num_pes, RECEIVES)?, candidate))
        });
        let mine = opened.as_ref().map_err(Error::clone).and_then(|(endpoint, candidate)| {
            Ok(wire::encode(&[], &[candidate.provider().as_bytes(), &endpoint.name()?]))
        });
        let all =
            exchange.gather(mine, |fields| Some((fields.text()?, fields.bytes()?.to_vec())))?;
        let (providers, names): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        check_agreement(&providers)?;
        let (mut endpoint, candidate) = opened?;
        adjust(&mut endpoint);

        let has_atomics = endpoint.caps.has_atomics;
        let token = JobKey::new(config.job_key.as_deref(), &exchange.salt).token();
        let shared = endpoint
            .insert_peers(my_pe, &names)
            .and_then(|()| Shared::new(EndpointState::new(endpoint, my_pe, token)?));
        let shared = Arc::new(exchange.agree(shared)?);
        let (provider, is_hardware) = (candidate.provider(), is_hardware(&candidate));
        let fabric = Self { provider, is_hardware, has_atomics, address, shared };
        ping_next(exchange, &fabric)
            .inspect_err(|error| fabric.shared.close(&Departure::Failed(error.to_string())))?;
        Ok(fabric)
    }
}

fn check_agreement(providers: &[String]) -> Result<()> {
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
fn ping_next(exchange: &HostExchange<'_>, fabric: &Fabric) -> Result<()> {
    let Fabric { provider, shared, .. } = fabric;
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
        if start.elapsed() > exchange.config.start_timeout / 4 {
            let advice = if fabric.is_hardware { memlock::advice() } else { String::new() };
            outcome = Err(Error::config(format!(
                "PE {next} does not answer through libfabric's provider {provider} (see to \
                 LAMELLAR_OFI_PROVIDER, LAMELLAR_INTERFACE, LAMELLAR_JOB_KEY and any firewall){advice}"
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
