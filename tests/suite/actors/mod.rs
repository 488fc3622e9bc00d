//! Actor groups.

mod asking;
mod epochs;
mod mistakes;
mod sending;
mod workloads;

use lamellar::prelude::*;

/// Makes two tests of an `async fn(World)`: updates go directly in one, and by two hops in the other.
/// The least budget makes send buffers and windows short, so that every test fills them.
macro_rules! with_and_without_routing {
    (pes = $pes:tt, $test:ident) => {
        mod $test {
            use lamellar::{Result, Routing, World};

            #[lamellar::test(pes = $pes, builder = World::builder().routing(Routing::Direct).threads(2))]
            async fn direct(world: World) -> Result<()> {
                super::$test(world).await
            }

            #[lamellar::test(pes = $pes, builder = World::builder().routing(Routing::TwoHop).buffer_bytes(64 << 10))]
            async fn two_hop(world: World) -> Result<()> {
                super::$test(world).await
            }
        }
    };
}
use with_and_without_routing;

/// Keeps each message with its source, and answers with the message. It is generic, and needs no
/// registration.
struct Log<T>(Vec<(usize, T)>);

impl<T: lamellar::Value + Clone> Actor for Log<T> {
    type Message = T;
    type Reply = T;

    fn handle(&mut self, message: T, cx: &mut ActorContext<'_, Self>) -> T {
        self.0.push((cx.source(), message.clone()));
        message
    }
}

impl<T: lamellar::Value + Clone> Log<T> {
    async fn group(team: &Team, shards: usize) -> lamellar::Result<ActorGroup<Self>> {
        ActorGroup::with_shards(team, (0..shards).map(|_| Self(Vec::new())).collect()).await
    }

    fn take(&mut self) -> Vec<(usize, T)> {
        std::mem::take(&mut self.0)
    }
}

/// What `source` sent, in the order in which it was handled.
fn from<T: Clone>(log: &[(usize, T)], source: usize) -> Vec<T> {
    log.iter().filter(|entry| entry.0 == source).map(|entry| entry.1.clone()).collect()
}
