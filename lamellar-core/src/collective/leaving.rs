//! What a PE does about other teams' collectives while it waits to shut down.

use std::pin::pin;
use std::time::Duration;

use super::{Collective, Signature};
use crate::objects::WORLD;
use crate::time::timeout;
use crate::{Error, ErrorKind, Result, Team};

/// How long a handler has to turn up and make a call that other members wait in.
const PATIENCE: Duration = Duration::from_secs(1);

impl Team {
    /// The world's last `quiesce`. Members that wait for this PE in another team's collective would
    /// never get here, so that collective fails.
    pub(crate) async fn settle_for_good(&self) -> Result<Option<Error>> {
        let engine = self.engine();
        let mut settling = pin!(self.settle(Signature::of(Collective::Shutdown)));
        let mut seen_before = Vec::new();
        loop {
            if let Ok(outcome) = timeout(PATIENCE, settling.as_mut()).await {
                return outcome.and_then(|(call, failure)| call.end(failure));
            }
            let is_idle = self.state().ledger.finished().is_some();
            let mut seen = Vec::new();
            for team in engine.objects.teams().iter().filter(|team| is_idle && team.id != WORLD) {
                let Some((number, signature, caller)) = team.oldest_open_call() else { continue };
                if seen_before.contains(&(team.id, number)) {
                    let pe = engine.my_pe;
                    let message = format!(
                        "PE {caller} called {signature}, but PE {pe} left `main` without completing it"
                    );
                    team.break_from(
                        engine,
                        number,
                        &Error::on_pe(ErrorKind::Mismatch, pe, message),
                    );
                }
                seen.push((team.id, number));
            }
            seen_before = seen;
        }
    }
}
