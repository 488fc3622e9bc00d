//! The one list of the services that an engine runs.

use std::sync::Arc;

use lamellae::Lamellae;

use super::settings::Settings;
use crate::Team;
use crate::actor::service::ActorService;
use crate::am::service::AmService;
use crate::collective::service::CollectiveService;
use crate::engine::service::Services;
use crate::engine::{Driver, Engine, EngineConfig};
use crate::p2p::service::P2pService;
use crate::recovery::service::RecoveryService;
use crate::region::service::RegionService;

pub(super) fn all_services(num_pes: usize) -> Services {
    Services::default()
        .with(AmService::new())
        .with(CollectiveService::default())
        .with(P2pService::new(num_pes))
        .with(ActorService::default())
        .with(RegionService::default())
        .with(RecoveryService::default())
}

/// Starts an engine with every service, and returns its world.
pub(super) fn start_engine(
    settings: &Settings,
    transport: Box<dyn Lamellae>,
    driver: Arc<dyn Driver>,
    host_id: u64,
    max_threads: usize,
) -> Team {
    let Settings { buffer_bytes, max_message, rdma, routing, .. } = *settings;
    Team::new(Engine::start(EngineConfig {
        services: all_services(transport.num_pes()),
        transport: transport.into(),
        driver,
        buffer_bytes,
        max_message,
        max_threads,
        routing,
        rdma,
        host_id,
    }))
}
