//! How a handler's output travels. `#[am]` lets the compiler choose between the two ways.

use std::error::Error as StdError;

use crate::engine::requests::OutputType;
use crate::{Error, Value};

/// What a handler may return. `Way` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a handler's output",
    note = "an output implements serde's `Serialize` and `Deserialize`, or is a `Result` whose error is an `anyhow::Error` or a `Box<dyn Error + Send + Sync>`",
    note = "for `io::Result<T>`, write `lamellar::Result<T>`: `?` converts the error"
)]
pub trait HandlerOutput<Way>: Send + Sized + 'static {
    /// What is encoded.
    type Sent: Value;

    /// At the PE that has run the handler.
    fn into_sent(self) -> Self::Sent;

    /// At the PE that awaits the reply.
    fn from_sent(sent: Self::Sent) -> Self;
}

/// The output is a [`Value`].
pub struct AsValue;

impl<T: Value> HandlerOutput<AsValue> for T {
    type Sent = T;

    #[inline(always)]
    fn into_sent(self) -> T {
        self
    }

    #[inline(always)]
    fn from_sent(sent: T) -> T {
        sent
    }
}

/// The output's error may be of any type, so only its text travels.
pub struct AsText;

impl<T: Value, E> HandlerOutput<AsText> for Result<T, E>
where
    E: AsRef<dyn StdError + Send + Sync> + From<Error> + Send + 'static,
{
    type Sent = Result<T, Error>;

    #[inline]
    fn into_sent(self) -> Self::Sent {
        self.map_err(|error| Error::of_dyn(error.as_ref()))
    }

    #[inline]
    fn from_sent(sent: Self::Sent) -> Self {
        sent.map_err(E::from)
    }
}

/// How the reply to a message is read.
pub struct ReplyType<T>(pub(super) OutputType<T>);

impl<T> ReplyType<T> {
    /// For the message type `M`.
    #[inline(always)]
    pub fn of<M, Way>() -> Self
    where
        T: HandlerOutput<Way>,
    {
        let OutputType { abandon, .. } = OutputType::<T::Sent>::of::<M>();
        let poll = |engine: &_, pe, id, waker: &_| {
            (OutputType::<T::Sent>::own().poll)(engine, pe, id, waker).map_ok(T::from_sent)
        };
        Self(OutputType { poll, abandon })
    }
}
