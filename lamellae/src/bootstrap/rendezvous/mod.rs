//! A job with no launcher to ask: PE 0 listens on a TCP port, and the others call it.
//!
//! A caller's claim in the handshake is its rank, and the job's size or 0. After that, the two speak
//! as a PE and our own launcher do. The first gather is empty: its end shows that all have come,
//! and its length is the job's size. PE 0 then stops listening, so the port is free for the next job.

mod address;
mod hub;
mod owner;
mod plan;
mod spoke;

use std::io;
use std::net::TcpStream;

use super::member::enrol;
use super::{Alone, Bootstrap};
use crate::net::handshake::JobKey;
use crate::{Config, Result};
use hub::Hub;
pub(super) use plan::{Plan, RUN_ID, VARIABLES};
use spoke::Spoke;

/// Returns once every PE has come.
pub(super) fn join(plan: &Plan, config: &Config) -> Result<Box<dyn Bootstrap>> {
    let meeting = Meeting { plan, config, key: JobKey::new(config.job_key.as_deref(), &plan.salt) };
    Ok(match (plan.my_pe, plan.num_pes) {
        (0, Some(1)) => Box::new(Alone),
        (0, Some(num_pes)) => enrol(0, num_pes, Hub::convene(&meeting, num_pes)?),
        (my_pe, _) => {
            let spoke = Spoke::attend(&meeting)?;
            enrol(my_pe, spoke.num_pes(), spoke)
        }
    })
}

struct Meeting<'a> {
    plan: &'a Plan,
    config: &'a Config,
    key: JobKey,
}

impl Meeting<'_> {
    fn has_secret(&self) -> bool {
        self.config.job_key.is_some()
    }

    /// With no secret the handshake proves nothing, so the peer must be this user.
    fn vet(&self, stream: &TcpStream) -> io::Result<()> {
        if self.has_secret() { Ok(()) } else { owner::check_is_this_user(stream) }
    }
}
