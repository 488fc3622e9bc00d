//! Tests against the real library, over loopback.

mod failures;
mod layout;
mod loading;
pub(super) mod strict;

use parking_lot::Mutex;

use super::Ofi;
use super::abi::FI_MR_BASIC;
use super::buffers::Buffers;
use super::choice::{Placement, choose};
use super::endpoint::Endpoint;
use super::frame::FRAME;
use super::library::Library;
use super::operation::ATOMIC_LEN;
use super::provider_info::MR_MODES;
use super::startup::Fabric;
use super::state::EndpointState;
use crate::auto;
use crate::bootstrap::HostExchange;
use crate::conformance::run;
use crate::conformance::tests::{connect_threads, run_on_threads, skip};
use crate::contract::{Bootstrap, Config, Lamellae, Result};

const RXM: &str = "tcp;ofi_rxm";

/// The settings that name `provider`, or `None` if the test must be skipped.
fn using(provider: &str) -> Option<Config> {
    Library::get().map_err(|_| skip("libfabric")).ok()?;
    Some(Config { ofi_provider: Some(provider.into()), ..Config::default() })
}

fn connect_with(
    mr_mode: i32,
    adjust: fn(&mut Endpoint),
) -> impl Fn(&dyn Bootstrap, &Config) -> Result<Ofi> {
    move |job, config| {
        let (exchange, provider) =
            (HostExchange::run(job, config, "ofi")?, config.ofi_provider.as_deref());
        Ofi::start(
            &exchange,
            Fabric::open_with(&exchange, provider.unwrap_or("tcp"), mr_mode, adjust)?,
        )
    }
}

/// Closed endpoints of the `shm` provider. Those in one process use each other's mappings, so one
/// may not close while another is in use.
static RETIRED: Mutex<Vec<EndpointState>> = Mutex::new(Vec::new());

pub(super) fn retire(state: EndpointState) {
    if state.endpoint.has_text_names {
        RETIRED.lock().push(state);
    }
}

#[test]
fn rxm_conforms() {
    let Some(config) = using(RXM) else { return };
    let check = |endpoint: &mut Endpoint| {
        assert!(endpoint.caps.has_atomics && !endpoint.caps.has_virtual_addresses);
        assert!(endpoint.wait_descriptor().is_some(), "it could not sleep");
    };
    run_on_threads(&config, connect_with(MR_MODES, check));
}

#[test]
fn native_tcp_conforms() {
    let Some(config) = using("tcp") else { return };
    let check = |endpoint: &mut Endpoint| {
        assert!(!endpoint.caps.has_atomics, "it is layered");
        assert!(endpoint.wait_descriptor().is_some(), "it could not sleep");
    };
    run_on_threads(&config, connect_with(MR_MODES, check));
}

#[test]
fn shm_conforms() {
    let Some(config) = using("shm") else { return };
    let check = |endpoint: &mut Endpoint| assert!(endpoint.caps.has_atomics);
    run(|num_pes| {
        RETIRED.lock().clear();
        connect_threads(num_pes, &config, connect_with(MR_MODES, check))
    });
    RETIRED.lock().clear();
}

#[test]
#[ignore = "needs an RDMA device, as `.ci/checks verbs` has"]
fn verbs_conforms() {
    let check =
        |endpoint: &mut Endpoint| assert!(endpoint.caps.locks_memory && endpoint.caps.has_atomics);
    run_on_threads(&using("verbs").unwrap(), connect_with(MR_MODES, check));
}

#[test]
fn basic_registration_conforms() {
    let Some(config) = using(RXM) else { return };
    let check = |endpoint: &mut Endpoint| assert!(endpoint.caps.has_virtual_addresses);
    run_on_threads(&config, connect_with(FI_MR_BASIC, check));
}

#[test]
fn every_hardware_mode_at_once_conforms() {
    let Some(config) = using(RXM) else { return };
    run_on_threads(&config, connect_with(FI_MR_BASIC, strict::impose));
}

#[test]
fn shmem_beside_ofi_conforms() {
    let Some(config) = using(RXM) else { return };
    run_on_threads(&Config { pes_per_host: 2.try_into().ok(), ..config }, |job, config| {
        let transport = auto::connect(job, config)?;
        assert_eq!(transport.name(), if job.num_pes() > 2 { "shmem+ofi" } else { "shmem" });
        Ok(transport)
    });
}

#[test]
fn auto_takes_tcp_if_told_to_use_no_provider() {
    let config = Config {
        pes_per_host: 1.try_into().ok(),
        ofi_provider: Some("none".into()),
        ..Config::default()
    };
    assert_eq!(connect_threads(2, &config, auto::connect)[0].name(), "tcp");
}

#[test]
fn an_endpoint_is_pinned_to_the_chosen_address() {
    let Some(config) = using(RXM) else { return };
    let check =
        |endpoint: &mut Endpoint| assert_eq!(endpoint.name().unwrap()[4..8], [127, 0, 0, 1]);
    connect_threads(2, &Config { ofi_provider: None, ..config }, connect_with(MR_MODES, check));
}

#[test]
fn the_buffer_of_an_atomic_is_one_page() {
    let Some(config) = using(RXM) else { return };
    let check = |endpoint: &mut Endpoint| {
        let buffer = Buffers::default().take(endpoint, ATOMIC_LEN).unwrap();
        assert_eq!(buffer.pages.len(), 4096);
    };
    connect_threads(2, &config, connect_with(MR_MODES, check));
}

#[test]
fn a_frame_is_reused_after_a_burst_of_atomics() {
    let Some(config) = using(RXM) else { return };
    let check = |endpoint: &mut Endpoint| {
        let mut buffers = Buffers::default();
        let frame = buffers.take(endpoint, FRAME).unwrap();
        frame.pages.write(0, &[1]).unwrap();
        let burst = Vec::from_iter((0..5000).map(|_| buffers.take(endpoint, ATOMIC_LEN).unwrap()));
        for buffer in burst.into_iter().chain([frame]) {
            buffers.recycle(buffer);
        }
        let mut mark = [0];
        buffers.take(endpoint, FRAME).unwrap().pages.read(0, &mut mark).unwrap();
        assert_eq!(mark, [1], "the frame is a new one");
    };
    connect_threads(2, &config, connect_with(MR_MODES, check));
}

#[test]
fn an_unfinished_layer_is_used_only_by_name() {
    let Some(_) = using(RXM) else { return };
    let placement = Placement { address: Some([127, 0, 0, 1].into()), ..Placement::default() };
    let provider = |name| choose(name, placement, MR_MODES).map(|it| it.provider()).ok();
    assert_eq!(provider("udp;ofi_rxd").as_deref(), Some("udp;ofi_rxd"));
    // `udp` has reliable endpoints only through that layer, as `verbs` may.
    assert_eq!(provider("udp"), None);
}
