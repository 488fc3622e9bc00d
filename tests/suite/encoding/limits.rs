//! Values that are nested too deeply are refused by their sender, and abort nothing.

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::support::{expect_error, next_pe};

#[derive(Serialize, Deserialize)]
struct List(Option<Box<List>>);

impl List {
    fn of(len: usize) -> Self {
        (0..len).fold(Self(None), |rest, _| Self(Some(Box::new(rest))))
    }

    fn len(&self) -> usize {
        std::iter::successors(self.0.as_deref(), |list| list.0.as_deref()).count()
    }
}

impl Drop for List {
    fn drop(&mut self) {
        while let Some(mut rest) = self.0.take() {
            self.0 = rest.0.take();
        }
    }
}

#[lamellar::test(pes = [2])]
async fn a_long_list_arrives_or_is_refused_at_a_stated_depth(world: World) -> Result<()> {
    let measure =
        |list| world.spawn(next_pe(&world), remote!(|_, list: List| -> usize { list.len() }));
    assert_eq!(measure(List::of(500)).await?, 500);
    let error = expect_error(measure(List::of(70_000)).await, ErrorKind::Codec, "levels deep");
    assert!(error.to_string().starts_with("cannot encode"), "{error}");
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn deep_json_arrives_or_is_refused_at_a_stated_depth(world: World) -> Result<()> {
    let nested = |depth| (0..depth).fold(serde_json::Value::Null, |inner, _| vec![inner].into());
    let echo = |value| {
        let echo = remote!(|_, value: serde_json::Value| -> serde_json::Value { value });
        world.spawn(next_pe(&world), echo)
    };
    assert_eq!(echo(nested(200)).await?, nested(200));
    expect_error(echo(nested(600)).await, ErrorKind::Codec, "more than 512 levels deep");
    Ok(())
}
