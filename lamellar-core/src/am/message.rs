//! The active message traits, and the context that a handler receives.

use super::output::ReplyType;
use super::registry::Handler;
use crate::base::codec::vector::Visitor;
use crate::{Team, Value};

/// A value that runs on the PE to which it is sent. Mark the type `#[am]`, and implement this.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no handler",
    label = "this type is not an active message",
    note = "write `impl ActiveMessage for {Self}`, with `type Output` and `async fn exec`"
)]
pub trait ActiveMessage: Value {
    /// What [`Team::spawn`] returns. [`Team::send`] discards it, unless it is the `Err` of a
    /// `Result`, which fails the next [`Team::quiesce`].
    ///
    /// It is a [`Value`], or a `Result` of one whose error is an `anyhow::Error` or a
    /// `Box<dyn Error + Send + Sync>`. Such an error arrives as its text, with that of its causes.
    type Output: Send + 'static;

    /// The handler. It may await, and may send further messages.
    ///
    /// It runs on one of the PE's few handler threads, so give anything that blocks to
    /// [`Team::spawn_blocking`].
    fn exec(self, cx: &AmContext) -> impl Future<Output = Self::Output> + Send;
}

/// A message type that every PE knows by number. `#[am]` implements it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not registered as a message",
    label = "other PEs would not know this type",
    note = "mark the type `#[am]`; if it is generic, list this instance in `#[am(instances(..))]`"
)]
pub trait Registered {
    #[doc(hidden)]
    fn handler() -> &'static Handler;

    #[doc(hidden)]
    fn reply_type() -> ReplyType<<Self as ActiveMessage>::Output>
    where
        Self: ActiveMessage;

    /// Shows the fields that can travel as attachments.
    #[doc(hidden)]
    #[inline]
    fn visit_vectors(&mut self, _visitor: Visitor<'_>) {}
}

/// Where a handler runs, and who asked for it. Ranks are those of the team that carried the message.
#[derive(Debug)]
pub struct AmContext {
    pub(crate) team: Team,
    pub(crate) source: usize,
}

impl AmContext {
    /// The rank of the PE that runs the handler.
    #[inline]
    pub fn my_pe(&self) -> usize {
        self.team.my_pe()
    }

    /// The number of PEs in the team.
    #[inline]
    pub fn num_pes(&self) -> usize {
        self.team.num_pes()
    }

    /// The rank of the PE that sent the message.
    #[inline]
    pub fn source(&self) -> usize {
        self.source
    }

    /// The team that carried the message.
    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }
}
