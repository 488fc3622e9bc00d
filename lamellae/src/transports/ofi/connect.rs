//! Opening an endpoint on every PE, and seeing that the fabric carries their messages.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::Ofi;
use super::choice::{choose, is_hardware};
use super::endpoint::Endpoint;
use super::provider_info::MR_MODES;
use super::shared::Shared;
use super::state::{EndpointState, RECEIVES};
use crate::bootstrap::HostExchange;
use crate::contract::{Context, Error, ErrorKind, Result};
use crate::control::wire;
use crate::membership::{ConnectionManager, MembershipEvent};
use crate::net::JobKey;
use crate::sys::helper_thread;

const PAUSE: Duration = Duration::from_micros(100);

impl Ofi {
    pub(crate) fn connect(exchange: &HostExchange<'_>) -> Result<Self> {
        Self::connect_with(exchange, MR_MODES, |_| {})
    }

    /// Offers the provider `mr_mode`, and lets `adjust` see the endpoint before it is used.
    pub(super) fn connect_with(
        exchange: &HostExchange<'_>,
        mr_mode: i32,
        adjust: impl FnOnce(&mut Endpoint),
    ) -> Result<Self> {
        let (my_pe, num_pes) = (exchange.job.my_pe(), exchange.job.num_pes());
        let address = exchange.choose_address()?;
        let opened = choose(exchange.config, address, mr_mode)
            .and_then(|candidate| Ok((Endpoint::open(&candidate, num_pes, RECEIVES)?, candidate)));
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
        let token = JobKey::new(exchange.config.job_key.as_deref(), &exchange.salt).token();
        let shared = endpoint
            .insert_peers(my_pe, &names)
            .and_then(|()| Shared::new(EndpointState::new(endpoint, my_pe, token)?));
        let shared = Arc::new(agree(exchange, shared)?);
        try_fabric(exchange, &shared, &providers[my_pe])?;

        let listener = shared.clone();
        let manager = ConnectionManager::start(exchange, address, move |event| {
            if let MembershipEvent::Departed(peer_down) = event {
                listener.with(|state| state.depart(peer_down.pe, peer_down.exit.departure()));
            }
        })?;
        Ok(Self {
            my_pe,
            num_pes,
            is_hardware: is_hardware(&candidate),
            has_atomics,
            shared,
            manager,
            pending: Mutex::default(),
            is_closed: AtomicBool::new(false),
        })
    }
}

/// Fails on every PE if it has failed on any.
fn agree<T>(exchange: &HostExchange<'_>, outcome: Result<T>) -> Result<T> {
    exchange.gather(outcome.as_ref().map(|_| Vec::new()).map_err(Error::clone), |_| Some(()))?;
    outcome
}

fn check_agreement(providers: &[String]) -> Result<()> {
    let first = &providers[0];
    let Some(pe) = providers.iter().position(|other| other != first) else { return Ok(()) };
    let message = format!(
        "libfabric's provider must agree, but is {first} on PE 0 and {} on PE {pe}: set \
         LAMELLAR_OFI_PROVIDER",
        providers[pe]
    );
    Err(Error::new(ErrorKind::Config, message).with_pe(pe))
}

/// Has each PE exchange a message with the next. Later, a fabric that carries nothing could not be
/// told from a peer that is busy.
fn try_fabric(exchange: &HostExchange<'_>, shared: &Arc<Shared>, provider: &str) -> Result<()> {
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
        // Sooner than the others' gather ends, so that they hear the cause.
        if start.elapsed() > exchange.config.start_timeout / 2 {
            let message = format!(
                "PE {next} does not answer through libfabric's provider {provider} (see to \
                 LAMELLAR_OFI_PROVIDER, LAMELLAR_INTERFACE, LAMELLAR_JOB_KEY and any firewall)"
            );
            outcome = Err(Error::new(ErrorKind::Config, message));
        }
        thread::sleep(PAUSE.max(start.elapsed() / 100));
    }

    // The PE before this one may not have had its answer yet.
    let is_over = Arc::new(AtomicBool::new(false));
    let (its_shared, its_flag) = (shared.clone(), is_over.clone());
    let responder = helper_thread::spawn("lamellar-ofi", move || {
        while !its_flag.load(SeqCst) {
            its_shared.with(EndpointState::progress);
            thread::park_timeout(PAUSE.max(start.elapsed() / 100));
        }
    });
    let responder = responder.cannot("start a thread");
    let agreed = agree(exchange, outcome.and(responder.as_ref().map(drop).map_err(Error::clone)));
    is_over.store(true, SeqCst);
    if let Ok(responder) = responder {
        responder.thread().unpark();
        let _ = responder.join();
    }
    agreed
}
