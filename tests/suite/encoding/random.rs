//! Random values of types that mix serde's attributes arrive as they would through JSON.
//!
//! A PE learns about a type from the values that it sends, so each seed is a new job with another
//! order of values.

use std::collections::BTreeMap;
use std::fmt::Debug;

use fastrand::Rng;
use lamellar::prelude::*;
use lamellar::{ErrorKind, Result, Value, sim};
use serde::{Deserialize, Serialize};

use super::oracle::{Echo, by_every_route, through_json};
use crate::support::{expect_error, next_pe, scaled};

trait Random: Value + Clone + Debug + PartialEq {
    fn random(rng: &mut Rng) -> Self;
}

fn random<T: Random>(rng: &mut Rng) -> T {
    T::random(rng)
}

/// Zero is common, since it is what gets skipped. Small numbers pass for lengths and variants.
impl Random for u32 {
    fn random(rng: &mut Rng) -> Self {
        [0, 1, 2, rng.u32(..)][rng.usize(..4)]
    }
}

impl Random for i64 {
    fn random(rng: &mut Rng) -> Self {
        [0, -1, rng.i64(..)][rng.usize(..3)]
    }
}

impl Random for String {
    fn random(rng: &mut Rng) -> Self {
        (0..rng.usize(..3)).map(|_| rng.char('a'..='é')).collect()
    }
}

impl<T: Random> Random for Option<T> {
    fn random(rng: &mut Rng) -> Self {
        rng.bool().then(|| random(rng))
    }
}

impl<T: Random> Random for Vec<T> {
    fn random(rng: &mut Rng) -> Self {
        (0..rng.usize(..3)).map(|_| random(rng)).collect()
    }
}

impl<T: Random> Random for BTreeMap<u32, T> {
    fn random(rng: &mut Rng) -> Self {
        (0..rng.usize(..3)).map(|_| (random(rng), random(rng))).collect()
    }
}

impl Random for serde_json::Value {
    fn random(rng: &mut Rng) -> Self {
        match rng.u8(..7) {
            0 => Self::Null,
            1 => rng.bool().into(),
            2 => i64::random(rng).into(),
            3 => (f64::from(rng.i16(..)) / 8.0).into(),
            4 => String::random(rng).into(),
            5 => Vec::<Self>::random(rng).into(),
            _ => serde_json::json!({ String::random(rng): Self::random(rng) }),
        }
    }
}

/// Declares types with a parameter `T`, each followed by the ways to make one.
macro_rules! random_types {
    ($rng:ident; $($item:item $name:ident: [$($way:expr),*])*) => {$(
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        $item

        impl<T: Random> Random for $name<T> {
            fn random($rng: &mut Rng) -> Self {
                let ways: &[fn(&mut Rng) -> Self] = &[$(|$rng| { let _ = &$rng; $way }),*];
                ways[$rng.usize(..ways.len())]($rng)
            }
        }
    )*};
}

random_types! { r;
    struct Plain<T> { first: u32, inner: T, last: Option<String> }
    Plain: [Self { first: random(r), inner: random(r), last: random(r) }]

    struct Sparse<T> {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        first: Option<u32>,
        inner: T,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        last: Vec<u32>,
    }
    Sparse: [Self { first: random(r), inner: random(r), last: random(r) }]

    struct OneWay<T> { #[serde(skip_deserializing)] written: u32, inner: OnlyRead<T> }
    OneWay: [Self { written: random(r), inner: random(r) }]

    struct OnlyRead<T> {
        #[serde(skip_serializing, default)]
        read: u32,
        #[serde(skip)]
        neither: u32,
        inner: T,
    }
    OnlyRead: [Self { read: random(r), neither: random(r), inner: random(r) }]

    #[serde(rename_all = "UPPERCASE", deny_unknown_fields)]
    struct Renamed<T> {
        #[serde(alias = "ALPHA", alias = "ZETA")]
        first: u32,
        #[serde(rename = "other")]
        inner: T,
    }
    Renamed: [Self { first: random(r), inner: random(r) }]

    struct Flat<T> { number: i64, #[serde(flatten)] inner: Sparse<T> }
    Flat: [Self { number: random(r), inner: random(r) }]

    #[serde(tag = "type")]
    struct WithTag<T> { inner: T, text: String }
    WithTag: [Self { inner: random(r), text: random(r) }]

    struct Tuple<T>(u32, T, #[serde(default, skip_serializing_if = "Option::is_none")] Option<u32>);
    Tuple: [Self(random(r), random(r), random(r))]

    enum Skipping<T> {
        First(u32),
        #[serde(skip)]
        Local,
        #[serde(skip_deserializing)]
        Unreadable(u32),
        Read(u32),
        Write(u32),
        Inner(T),
        Last,
    }
    Skipping: [
        Self::First(random(r)), Self::Local, Self::Unreadable(random(r)), Self::Read(random(r)),
        Self::Write(random(r)), Self::Inner(random(r)), Self::Last
    ]

    enum Aliased<T> {
        #[serde(alias = "Add", alias = "Zip")]
        Put(u32),
        Take(u32),
        Both { inner: T, #[serde(default, skip_serializing_if = "String::is_empty")] note: String },
    }
    Aliased: [Self::Put(random(r)), Self::Take(random(r)), Self::Both { inner: random(r), note: random(r) }]

    #[serde(tag = "kind")]
    enum Internal<T> { Empty, Fields { inner: T, number: u32 }, Wrapped(Plain<u32>), #[serde(other)] Unknown }
    Internal: [Self::Empty, Self::Fields { inner: random(r), number: random(r) }, Self::Wrapped(random(r)), Self::Unknown]

    #[serde(tag = "t", content = "c")]
    enum Adjacent<T> { Empty, One(T), Two(u32, String) }
    Adjacent: [Self::Empty, Self::One(random(r)), Self::Two(random(r), random(r))]

    #[serde(untagged)]
    enum Untagged<T> { Number(i64), Text(String), Pair(u32, u32), Named { named: T } }
    Untagged: [
        Self::Number(random(r)), Self::Text(random(r)), Self::Pair(random(r), random(r)),
        Self::Named { named: random(r) }
    ]

    enum PartlyTagged<T> { Known(T), Other(u32), #[serde(untagged)] Number(i64) }
    PartlyTagged: [Self::Known(random(r)), Self::Other(random(r)), Self::Number(random(r))]
}

fn seeded() -> Rng {
    Rng::with_seed(sim::random(u64::MAX))
}

/// What JSON cannot carry must arrive equal, or be refused.
async fn matches_json<T: Random>(team: &Team) -> Result<()> {
    let (messenger, mut rng) = (team.register::<Echo<T>>().await?, seeded());
    for _ in 0..12 {
        let value = T::random(&mut rng);
        let reply = messenger.spawn(next_pe(team), Echo(value.clone())).await;
        match through_json(&value) {
            Some(expected) => assert_eq!(reply?, (format!("{expected:?}"), expected), "{value:?}"),
            None if reply.as_ref().is_ok_and(|(_, echo)| *echo == value) => {}
            None => _ = expect_error(reply, ErrorKind::Codec, "Echo<"),
        }
    }
    Ok(())
}

#[lamellar::test(pes = 2, seeds = 0..scaled(20, 60) as u64)]
async fn messages_and_replies_match_json(world: World) -> Result<()> {
    matches_json::<Plain<BTreeMap<u32, Vec<i64>>>>(&world).await?;
    matches_json::<Vec<Sparse<u32>>>(&world).await?;
    matches_json::<Plain<Option<OneWay<u32>>>>(&world).await?;
    matches_json::<Renamed<Aliased<u32>>>(&world).await?;
    matches_json::<Aliased<Skipping<u32>>>(&world).await?;
    matches_json::<Skipping<Tuple<String>>>(&world).await?;
    matches_json::<Tuple<Vec<WithTag<u32>>>>(&world).await?;
    matches_json::<Option<Flat<Internal<String>>>>(&world).await?;
    matches_json::<Adjacent<Untagged<OneWay<u32>>>>(&world).await?;
    matches_json::<Internal<PartlyTagged<serde_json::Value>>>(&world).await?;
    matches_json::<PartlyTagged<BTreeMap<u32, Adjacent<u32>>>>(&world).await
}

async fn every_route_matches_json<T: Random>(team: &Team) -> Result<()> {
    let mut rng = Rng::with_seed(team.broadcast_value(0, Some(seeded().u64(..))).await?);
    let (values, expected): (Vec<T>, Vec<T>) = std::iter::repeat_with(|| T::random(&mut rng))
        .filter_map(|value| through_json(&value).map(|expected| (value, expected)))
        .take(20)
        .unzip();
    by_every_route(team, &values, &expected).await
}

#[lamellar::test(pes = [2, 3], seeds = 0..scaled(5, 20) as u64)]
async fn actors_maps_and_collectives_match_json(world: World) -> Result<()> {
    every_route_matches_json::<Skipping<Sparse<u32>>>(&world).await?;
    every_route_matches_json::<Plain<Option<Adjacent<Flat<serde_json::Value>>>>>(&world).await
}
