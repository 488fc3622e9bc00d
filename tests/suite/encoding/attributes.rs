//! Types whose serde attributes a positional encoding gets wrong, sent by every route.

use std::collections::BTreeMap;
use std::fmt::Debug;

use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, Value};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::oracle::{by_every_route, through_json};
use crate::support::{expect_error, next_pe};

async fn assert_arrive<T: Value + Clone + Debug + PartialEq>(
    team: &Team,
    values: &[T],
) -> Result<()> {
    let expected: Vec<_> = values.iter().map(|value| through_json(value).unwrap()).collect();
    by_every_route(team, values, &expected).await
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Page {
    #[serde(default, skip_serializing_if = "is_zero")]
    offset: u64,
    rows: Vec<u64>,
}

fn is_zero(number: &u64) -> bool {
    *number == 0
}

#[lamellar::test(pes = [1, 3])]
async fn a_skipped_field_shifts_no_other(world: World) -> Result<()> {
    let pages = [4, 0, 0, 9].map(|offset| Page { offset, rows: vec![2, 5, 7] });
    let page = pages[1].clone();
    let echo = remote!(|_, page: Page| -> Page { page });
    assert_eq!(world.spawn(next_pe(&world), echo).await?, pages[1]);
    assert_arrive(&world, &pages).await
}

#[lamellar::test(pes = [1, 2])]
async fn messages_that_all_skip_a_field_stay_apart(world: World) -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Deposit {
        amount: u64,
        #[serde(default, skip_serializing_if = "is_zero")]
        fee: u64,
    }
    // Two of these have as many bytes as one that skips nothing.
    assert_arrive(&world, &[1, 2, 3, 4].map(|amount| Deposit { amount, fee: 0 })).await
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Command {
    #[serde(skip)]
    Local,
    Read(u32),
    Write(u32),
    Delete(u32),
}

#[lamellar::test(pes = [1, 2])]
async fn a_skipped_variant_shifts_no_other(world: World) -> Result<()> {
    let show = |command| remote!(|_, command: Command| -> String { format!("{command:?}") });
    assert_eq!(world.spawn(next_pe(&world), show(Command::Write(7))).await?, "Write(7)");
    let refused = world.spawn(next_pe(&world), show(Command::Local)).await;
    expect_error(refused, ErrorKind::Codec, "Command::Local cannot be serialized");
    assert_arrive(&world, &[Command::Write(7), Command::Read(8), Command::Delete(9)]).await
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct OneWay {
    number: u32,
    #[serde(skip_deserializing)]
    only_written: u32,
    inner: OnlyRead,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct OnlyRead {
    #[serde(skip_serializing, default)]
    only_read: u32,
}

#[lamellar::test(pes = [1, 2])]
async fn fields_that_are_only_written_or_read_arrive_as_with_json(world: World) -> Result<()> {
    let inner = OnlyRead { only_read: 5 };
    assert_arrive(&world, &[1, 2, 3, 4].map(|number| OneWay { number, only_written: 999, inner }))
        .await
}

#[lamellar::test(pes = [1, 2])]
async fn a_field_that_is_only_written_starts_no_other_message(world: World) -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Longer {
        number: u64,
        #[serde(skip_deserializing)]
        only_written: u64,
    }
    assert_arrive(&world, &[1, 2, 3, 4].map(|number| Longer { number, only_written: 999 })).await
}

#[lamellar::test(pes = [1, 2])]
async fn a_field_that_is_only_read_takes_nothing_from_the_next_message(world: World) -> Result<()> {
    assert_arrive(&world, &[1, 2, 3, 4].map(|number| (number, OnlyRead { only_read: 5 }))).await
}

#[lamellar::test(pes = [2])]
async fn a_field_that_is_renamed_only_for_writing_is_an_error(world: World) -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Lopsided {
        #[serde(rename(serialize = "total"))]
        sum: Option<u32>,
    }
    let value = Lopsided { sum: Some(1) };
    let reply =
        world.spawn(next_pe(&world), remote!(|_, value: Lopsided| -> Option<u32> { value.sum }));
    expect_error(reply.await, ErrorKind::Codec, "writes the field `total` where it reads `sum`");
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
struct Tagged {
    name: String,
    #[serde(flatten)]
    rest: BTreeMap<String, serde_json::Value>,
}

#[lamellar::test(pes = [2])]
async fn tags_flattened_fields_and_json_values(world: World) -> Result<()> {
    let rest = [("a".into(), json!([1, -2, 0.5, null])), ("b".into(), json!({"c": true}))].into();
    assert_arrive(&world, &[Tagged { name: "first".into(), rest }]).await
}

#[lamellar::test(pes = [2])]
async fn a_struct_with_a_tag_can_be_inserted_in_a_batch(world: World) -> Result<()> {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(tag = "type")]
    struct Record {
        text: String,
    }
    let map = DistMap::<u32, Record>::new(&world, |old, new| *old = new).await?;
    let record = |key: u32| Record { text: key.to_string() };
    map.batch_insert((0..100).map(|key| (key, record(key)))).await?;
    assert!(map.batch_get(0..100).await?.into_iter().eq((0..100).map(|key| Some(record(key)))));
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn handles_travel_in_types_that_need_names(world: World) -> Result<()> {
    #[derive(Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Text(String),
        Shared { number: Darc<usize> },
    }
    let either = Either::Shared { number: Darc::new(&world, world.my_pe()).await? };
    let read = remote!(|_, either: Either| -> Option<usize> {
        if let Either::Shared { number } = either { Some(*number) } else { None }
    });
    assert_eq!(world.spawn(next_pe(&world), read).await?, Some(next_pe(&world)));
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_field_that_is_read_but_never_written_is_an_error(world: World) -> Result<()> {
    #[derive(Serialize, Deserialize)]
    struct Incomplete {
        #[serde(skip_serializing)]
        secret: u32,
        shown: u32,
    }
    let value = Incomplete { secret: 1, shown: 2 };
    let reply =
        world.spawn(next_pe(&world), remote!(|_, value: Incomplete| -> u32 { value.secret }));
    expect_error(reply.await, ErrorKind::Codec, "missing field `secret`");
    Ok(())
}

#[lamellar::test(pes = [1])]
async fn plain_messages_take_only_their_bincode_bytes(world: World) -> Result<()> {
    #[am]
    struct Plain(u64, Option<u16>, String);

    impl ActiveMessage for Plain {
        type Output = ();

        async fn exec(self, _: &AmContext) {}
    }
    let before = world.stats().sent.bytes;
    world.send(0, Plain(1, Some(2), "three".into())).await?;
    // The last two are the record's length.
    assert_eq!(world.stats().sent.bytes - before, 8 + 3 + 8 + 5 + 2);
    Ok(())
}

#[lamellar::test(pes = [2])]
async fn a_struct_can_be_read_as_the_tuple_of_its_fields(world: World) -> Result<()> {
    #[derive(Serialize)]
    struct Span {
        start: u32,
        end: u32,
    }

    impl<'de> Deserialize<'de> for Span {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            Deserialize::deserialize(deserializer).map(|(start, end)| Self { start, end })
        }
    }
    let span = Span { start: 3, end: 10 };
    let len = remote!(|_, span: Span| -> u32 { span.end - span.start });
    assert_eq!(world.spawn(next_pe(&world), len).await?, 7);
    Ok(())
}
