//! One other host, as the supervisor sees it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::agent::Agent;
use super::link::{Break, Outbox, PULSE};
use super::messages::{FromDeputy, GREETING, ToDeputy};
use crate::launch::GRACE;
use crate::launch::crew::{Order, Report};
use crate::launch::hosts::Share;
use crate::launch::verdict::Exit;
use crate::launch::wording::quote;

/// The longest wait between the end of an agent's output and its exit, which together say why.
const EXPLANATION_LIMIT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    /// The deputy has not greeted us, and so has been told nothing.
    Calling,
    Serving,
    /// Nothing that it says counts any more.
    Over,
}

pub(super) struct Outpost<'a> {
    agent: &'a Agent,
    host: &'a str,
    pub(super) pes: Range<usize>,
    pub(super) outbox: Outbox,
    assignment: Vec<u8>,
    pub(super) stage: Stage,
    pub(super) running: BTreeSet<usize>,
    /// Orders to find the dying that it has yet to answer.
    pub(super) open_questions: usize,
    has_hung_up: bool,
    agent_exit: Option<Exit>,
    /// When to stop waiting for the agent to explain itself or, once it is over, to exit.
    pub(super) deadline: Option<Instant>,
}

/// A host's failure.
pub(in crate::launch) struct Trouble {
    pub(crate) line: String,
    pub(crate) was_reached: bool,
    /// The PEs that had not exited.
    pub(crate) lost: Vec<usize>,
}

impl<'a> Outpost<'a> {
    pub(super) fn new(
        agent: &'a Agent,
        share: &'a Share,
        outbox: Outbox,
        assignment: Vec<u8>,
    ) -> Self {
        Self {
            agent,
            host: &share.host,
            pes: share.pes.clone(),
            outbox,
            assignment,
            stage: Stage::Calling,
            running: share.pes.clone().collect(),
            open_questions: 0,
            has_hung_up: false,
            agent_exit: None,
            deadline: None,
        }
    }

    /// The longest silence of a deputy that has answered.
    pub(super) fn silence_limit(agent: &Agent) -> Duration {
        agent.peer_timeout.saturating_add(2 * PULSE)
    }

    pub(super) fn order(&mut self, order: &Order) {
        if self.stage != Stage::Serving {
            return;
        }
        let order = match order {
            Order::Reply { pes, frame } => {
                let pes = Vec::from_iter(pes.iter().copied().filter(|pe| self.pes.contains(pe)));
                if pes.is_empty() {
                    return;
                }
                Order::Reply { pes, frame: frame.clone() }
            }
            other => other.clone(),
        };
        self.open_questions += usize::from(order == Order::FindDying);
        self.outbox.send(ToDeputy::Order(order).encode());
    }

    /// Takes in what the link has brought, and returns a message that is for others to act on.
    pub(super) fn hear(
        &mut self,
        frame: Result<Vec<u8>, Break>,
    ) -> Result<Option<FromDeputy>, Trouble> {
        let why = match (self.stage, frame) {
            (Stage::Over, _) => return Ok(None),
            (Stage::Calling, Ok(body)) if body == GREETING.as_bytes() => {
                self.stage = Stage::Serving;
                self.outbox.send(std::mem::take(&mut self.assignment));
                return Ok(None);
            }
            (Stage::Calling, Ok(body)) => {
                let theirs = quote(&String::from_utf8_lossy(&body));
                format!("its lamrun is version {theirs}, but this one is {GREETING:?}")
            }
            (Stage::Serving, Ok(body)) => match FromDeputy::parse(&body, &self.pes) {
                Some(FromDeputy::Failed(why)) => {
                    return Err(self.trouble_told_as(format!("host {}: {why}", self.host)));
                }
                Some(message) => {
                    self.keep_track(&message);
                    return Ok(Some(message));
                }
                None => "it sent a malformed message".to_owned(),
            },
            (_, Err(Break::Closed)) => {
                self.has_hung_up = true;
                self.await_explanation();
                return Ok(None);
            }
            (_, Err(Break::Noise(text))) => format!(
                "something there wrote {} to stdout, where a login must print nothing",
                quote(text.lines().find(|line| !line.trim().is_empty()).unwrap_or(&text))
            ),
            (Stage::Calling, Err(Break::Silent)) => {
                format!("no answer within {:?} (LAMELLAR_START_SECONDS)", self.agent.start_timeout)
            }
            (Stage::Serving, Err(Break::Silent)) => {
                format!("silent for over {:?} (LAMELLAR_PEER_SECONDS)", self.agent.peer_timeout)
            }
        };
        Err(self.trouble(&why))
    }

    fn keep_track(&mut self, message: &FromDeputy) {
        match message {
            FromDeputy::Report(Report::Exited { pe, .. }) => _ = self.running.remove(pe),
            FromDeputy::Report(Report::CannotRun { pe, .. }) => _ = self.running.split_off(pe),
            FromDeputy::Report(Report::Dying(_)) => {
                self.open_questions = self.open_questions.saturating_sub(1);
            }
            FromDeputy::Finished => self.close(),
            _ => {}
        }
    }

    pub(super) fn agent_exited(&mut self, exit: Exit) {
        self.agent_exit = Some(exit);
        match self.stage {
            Stage::Over => self.deadline = None,
            // After a good exit, the last frames may still be on their way.
            _ if exit == Exit::Code(0) => {}
            _ => self.await_explanation(),
        }
    }

    fn await_explanation(&mut self) {
        self.deadline.get_or_insert_with(|| Instant::now() + EXPLANATION_LIMIT);
    }

    /// Fails once it is clear that the agent has gone too soon.
    pub(super) fn settle(&mut self, now: Instant) -> Result<(), Trouble> {
        let is_due = self.deadline.take_if(|deadline| *deadline <= now).is_some();
        let is_clear = is_due || (self.has_hung_up && self.agent_exit.is_some());
        if self.stage == Stage::Over || !is_clear {
            return Ok(());
        }
        let how = self.agent_exit.map_or("closed its output".to_owned(), |exit| exit.to_string());
        let mut why = format!("the launch agent {how}");
        // The code with which a shell says that it found no such command.
        if let (Stage::Calling, Some(Exit::Code(127)), Some(deputy)) =
            (self.stage, self.agent_exit, self.agent.deputy.first())
        {
            why += &format!("; does that host have {}?", deputy.display());
        }
        Err(self.trouble(&why))
    }

    pub(super) fn trouble(&self, why: &str) -> Trouble {
        let verb = if self.stage == Stage::Calling { "cannot reach" } else { "lost" };
        self.trouble_told_as(format!("{verb} host {}: {why}", self.host))
    }

    fn trouble_told_as(&self, line: String) -> Trouble {
        let lost = self.running.iter().copied().collect();
        Trouble { line, was_reached: self.stage != Stage::Calling, lost }
    }

    /// Closes the deputy's stdin, at which it kills any PEs, and gives the agent time to exit.
    pub(super) fn close(&mut self) {
        self.outbox.close();
        self.stage = Stage::Over;
        self.running.clear();
        self.open_questions = 0;
        self.deadline = self.agent_exit.is_none().then(|| Instant::now() + GRACE);
    }
}

impl Drop for Outpost<'_> {
    fn drop(&mut self) {
        self.outbox.close();
    }
}
