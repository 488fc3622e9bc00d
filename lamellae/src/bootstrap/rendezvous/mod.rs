//! Bootstrap without a launcher: PE 0 listens on a TCP port, and the other PEs connect to it.
//!
//! A client's handshake claim is its rank, and the job's size or 0. The two then use `lamrun`'s
//! protocol. The first gather is empty: its end shows that all have connected, and its length is the
//! job's size. PE 0 then stops listening, which frees the port for the next job.

mod address;
mod client;
mod owner;
mod plan;
mod server;

use std::io;
use std::net::TcpStream;

use super::Alone;
use super::external::install;
use crate::contract::{Bootstrap, Config, Result};
use crate::net::JobKey;
use client::RendezvousClient;
pub(super) use plan::{Plan, RUN_ID, VARIABLES};
use server::RendezvousServer;

/// Returns once every PE has connected.
pub(super) fn join(plan: &Plan, config: &Config) -> Result<Box<dyn Bootstrap>> {
    let setup = Setup { plan, config, key: JobKey::new(config.job_key.as_deref(), &plan.salt) };
    Ok(match (plan.my_pe, plan.num_pes) {
        (0, Some(1)) => Box::new(Alone),
        (0, Some(num_pes)) => install(0, num_pes, RendezvousServer::start(&setup, num_pes)?),
        (my_pe, _) => {
            let client = RendezvousClient::connect(&setup)?;
            install(my_pe, client.num_pes(), client)
        }
    })
}

struct Setup<'a> {
    plan: &'a Plan,
    config: &'a Config,
    key: JobKey,
}

impl Setup<'_> {
    fn has_secret(&self) -> bool {
        self.config.job_key.is_some()
    }

    /// With no secret the handshake proves nothing, so the peer must be this user.
    fn check_peer_user(&self, stream: &TcpStream) -> io::Result<()> {
        if self.has_secret() { Ok(()) } else { owner::check_is_this_user(stream) }
    }
}
