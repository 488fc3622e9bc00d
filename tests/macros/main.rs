//! Uses every macro under strict lints, with no import and with the prelude's names taken.

#![forbid(unsafe_code)]
#![warn(missing_docs, unused_qualifications, clippy::pedantic)]

/// Names that an expansion must not rely on.
pub mod shadows {
    /// Not the standard one.
    pub struct Result;
    /// Not the standard one.
    pub struct Option;
    /// Not the standard one.
    pub struct Box;
    /// Not the standard one.
    pub struct ToOwned;
    /// Not the crate.
    pub mod serde {}
    /// Not the crate.
    pub mod core {}
}
pub use shadows::{Box, Option, Result, ToOwned, core, serde};

/// A generic message.
#[lamellar::am(instances(Push<u32>, Push<String>))]
pub struct Push<T> {
    /// What to push.
    pub items: Vec<T>,
}

impl<T: lamellar::Value> lamellar::ActiveMessage for Push<T> {
    type Output = usize;

    async fn exec(self, _: &lamellar::AmContext) -> usize {
        self.items.len()
    }
}

/// A generic message that lists no instance, and so needs no handler yet.
#[lamellar::am]
pub enum Unlisted<T: lamellar::Value> {
    /// One value.
    One(T),
    /// Two values.
    Two((T, T)),
}

#[lamellar::main(builder = lamellar::World::builder().threads(1))]
async fn main(world: lamellar::World) -> lamellar::Result<()> {
    let (name, items) = ("name", vec![1]);
    let push =
        lamellar::remote!(|cx, name: &str, mut items: Vec<u32>| -> lamellar::Result<usize> {
            items.push(2);
            Ok(name.len() + cx.team().spawn(0, Push { items }).await?)
        });
    assert_eq!(world.spawn(0, push).await??, 6);
    world.send(0, lamellar::remote!(|_| {})).await
}

#[lamellar::test(pes = [1, 3], timeout = 10)]
async fn meets(world: lamellar::World) -> lamellar::Result<()> {
    world.barrier().await
}
